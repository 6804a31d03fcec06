//! The journal's keys in sled, and a commit that really reaches the disk.

use std::{fs::File, path::Path, sync::Arc};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    block::{Block, Link},
    compress, decode, encode,
    index::Label,
};
use crate::rules::{record::Seq, state::State};

const HEAD: &[u8] = b"h";
/// The last record that retention has dropped.
const START: &[u8] = b"s";
/// How far the archive has got.
const BOOKMARK: &[u8] = b"a";
const LABELS: u8 = b'l';
const CHECKPOINT_SIZES: u8 = b'z';
const BLOCKS: u8 = b'b';
const CHECKPOINTS: u8 = b'c';
/// Where a value goes on past its first piece.
const OVERFLOW: u8 = b'o';
/// sled keeps a page over a quarter of a segment in a file that it never syncs, and a page holds about 16 values.
const PIECE: usize = 64 << 10;

#[derive(Clone)]
pub struct Store {
    db: sled::Db,
    /// sled's `flush` does not reach the drive's own cache, so we sync its file ourselves.
    file: Arc<File>,
    /// The data folder's lock, so that no one else opens the store until its last user here is done.
    pub(super) lock: Option<Arc<File>>,
}

/// The facts and every actor's own state, as they were at `link`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub link: Link,
    #[serde(with = "serde_bytes")]
    compressed: Vec<u8>,
}

impl Checkpoint {
    pub fn state(&self) -> Result<State> {
        let read = || anyhow::Ok(decode(&zstd::decode_all(&self.compressed[..])?)?.0);
        read().with_context(|| format!("the state saved at {} is damaged", self.link.seq))
    }
}

fn key(kind: u8, seq: Seq) -> Vec<u8> {
    [&[kind][..], &seq.0.to_be_bytes()].concat()
}

fn overflow_key(key: &[u8], piece: u32) -> Vec<u8> {
    [&[OVERFLOW], key, &piece.to_be_bytes()].concat()
}

/// Changes that reach the disk together or not at all.
#[derive(Default)]
pub struct Write(sled::Batch);

impl Write {
    pub fn head(&mut self, link: &Link) {
        self.0.insert(HEAD, encode(link));
    }

    pub(super) fn start(&mut self, link: &Link) {
        self.0.insert(START, encode(link));
    }

    pub fn bookmark(&mut self, bookmark: &impl Serialize) {
        self.0.insert(BOOKMARK, encode(bookmark));
    }

    /// Returns the bytes that it takes.
    pub fn block(&mut self, block: &Block) -> u64 {
        self.put(key(BLOCKS, block.before.seq.next()), &encode(block))
    }

    pub(super) fn label(&mut self, label: &Label) {
        self.put(key(LABELS, label.first), &encode(label));
    }

    pub(super) fn drop_block(&mut self, store: &Store, first: Seq) -> Result<()> {
        [BLOCKS, LABELS].into_iter().try_for_each(|kind| self.remove(store, key(kind, first)))
    }

    pub(super) fn drop_checkpoint(&mut self, store: &Store, seq: Seq) -> Result<()> {
        [CHECKPOINTS, CHECKPOINT_SIZES].into_iter().try_for_each(|kind| self.remove(store, key(kind, seq)))
    }

    fn remove(&mut self, store: &Store, key: Vec<u8>) -> Result<()> {
        for piece in store.db.scan_prefix([&[OVERFLOW], &key[..]].concat()).keys() {
            self.0.remove(piece?);
        }
        self.0.remove(key);
        Ok(())
    }

    /// Only for a block of one piece.
    pub fn forget_block(&mut self, first: Seq) {
        self.0.remove(key(BLOCKS, first));
    }

    pub fn checkpoint(&mut self, link: Link, state: &impl Serialize) -> Result<()> {
        let checkpoint = Checkpoint { link, compressed: compress(&encode(state))? };
        let bytes = self.put(key(CHECKPOINTS, link.seq), &encode(&checkpoint));
        self.0.insert(key(CHECKPOINT_SIZES, link.seq), encode(&(link.seq, bytes)));
        Ok(())
    }

    /// A short piece is the last.
    fn put(&mut self, key: Vec<u8>, value: &[u8]) -> u64 {
        let end = value.len().is_multiple_of(PIECE).then_some(&[][..]);
        for (piece, number) in value.chunks(PIECE).chain(end).zip(0..) {
            self.0.insert(if number == 0 { key.clone() } else { overflow_key(&key, number) }, piece);
        }
        value.len() as u64
    }
}

impl Block {
    pub fn is_one_piece(&self) -> bool {
        encode(self).len() < PIECE
    }
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let config = sled::Config::new().path(path).segment_size(8 << 20).cache_capacity(4 << 20).flush_every_ms(None);
        Ok(Self { db: config.open()?, file: Arc::new(File::open(path.join("db"))?), lock: None })
    }

    pub fn commit(&self, write: Write) -> Result<()> {
        self.db.apply_batch(write.0)?;
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    pub fn head(&self) -> Result<Link> {
        Ok(decode(&self.db.get(HEAD)?.context("the chain's head is missing")?)?.0)
    }

    pub fn start(&self) -> Result<Link> {
        Ok(self.get(START)?.unwrap_or_default())
    }

    pub fn bookmark<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.get(BOOKMARK)
    }

    /// Oldest first. Only the small blocks at the end have none.
    pub(super) fn labels(&self) -> impl DoubleEndedIterator<Item = Result<Label>> {
        self.all(LABELS)
    }

    pub(super) fn checkpoint_sizes(&self) -> Result<Vec<(Seq, u64)>> {
        self.all(CHECKPOINT_SIZES).collect()
    }

    /// What full blocks and saved states take. sled's file is larger: it reuses freed space, but does not shrink.
    pub fn bytes(&self) -> Result<u64> {
        let saved = self.checkpoint_sizes()?.into_iter().map(|(_, bytes)| Ok(bytes));
        self.labels().map(|label| Ok(label?.bytes)).chain(saved).sum()
    }

    /// The block that holds `seq`, or the last one before it.
    pub fn block(&self, seq: Seq) -> Result<Option<Block>> {
        self.latest(BLOCKS, seq)
    }

    pub fn checkpoint(&self, at_most: Seq) -> Result<Option<Checkpoint>> {
        self.latest(CHECKPOINTS, at_most)
    }

    fn get<T: DeserializeOwned>(&self, key: &[u8]) -> Result<Option<T>> {
        self.db.get(key)?.map(|first| self.whole(key, &first)).transpose()
    }

    fn all<T: DeserializeOwned>(&self, kind: u8) -> impl DoubleEndedIterator<Item = Result<T>> {
        self.db.scan_prefix([kind]).map(|entry| {
            let (key, first) = entry?;
            self.whole(&key, &first)
        })
    }

    fn latest<T: DeserializeOwned>(&self, kind: u8, at_most: Seq) -> Result<Option<T>> {
        let Some((key, first)) = self.db.range(key(kind, Seq(0))..=key(kind, at_most)).next_back().transpose()? else {
            return Ok(None);
        };
        // sled trims its cache only every so many accesses, so a scan would otherwise pull in the whole journal.
        for _ in 0..8 {
            self.db.get(&key)?;
        }
        self.whole(&key, &first).map(Some)
    }

    fn whole<T: DeserializeOwned>(&self, key: &[u8], first: &[u8]) -> Result<T> {
        let (mut value, mut number) = (first.to_vec(), 1);
        while value.len() == number as usize * PIECE {
            value.extend_from_slice(&self.db.get(overflow_key(key, number))?.context("part of a value is missing")?);
            number += 1;
        }
        Ok(decode(&value)?.0)
    }
}
