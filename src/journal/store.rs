//! The journal's keys in sled, and a commit that really reaches the disk.

use std::{fs::File, path::Path, sync::Arc};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{
    block::{Block, Link},
    compress, decode, encode,
};
use crate::rules::{record::Seq, state::State};

const HEAD: &[u8] = b"h";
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

    pub fn block(&mut self, block: &Block) {
        self.put(key(BLOCKS, block.before.seq.next()), &encode(block));
    }

    /// Only for a block of one piece.
    pub fn forget_block(&mut self, first: Seq) {
        self.0.remove(key(BLOCKS, first));
    }

    pub fn checkpoint(&mut self, link: Link, state: &impl Serialize) -> Result<()> {
        self.put(key(CHECKPOINTS, link.seq), &encode(&Checkpoint { link, compressed: compress(&encode(state))? }));
        Ok(())
    }

    /// A short piece is the last.
    fn put(&mut self, key: Vec<u8>, value: &[u8]) {
        let end = value.len().is_multiple_of(PIECE).then_some(&[][..]);
        for (piece, number) in value.chunks(PIECE).chain(end).zip(0..) {
            self.0.insert(if number == 0 { key.clone() } else { overflow_key(&key, number) }, piece);
        }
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
        Ok(Self { db: config.open()?, file: Arc::new(File::open(path.join("db"))?) })
    }

    pub fn commit(&self, write: Write) -> Result<()> {
        self.db.apply_batch(write.0)?;
        self.db.flush()?;
        Ok(self.file.sync_data()?)
    }

    pub fn head(&self) -> Result<Link> {
        Ok(decode(&self.db.get(HEAD)?.context("the chain's head is missing")?)?.0)
    }

    /// The block that holds `seq`, or the last one before it.
    pub fn block(&self, seq: Seq) -> Result<Option<Block>> {
        self.latest(BLOCKS, seq)
    }

    pub fn checkpoint(&self, at_most: Seq) -> Result<Option<Checkpoint>> {
        self.latest(CHECKPOINTS, at_most)
    }

    fn latest<T: serde::de::DeserializeOwned>(&self, kind: u8, at_most: Seq) -> Result<Option<T>> {
        let Some((key, first)) = self.db.range(key(kind, Seq(0))..=key(kind, at_most)).next_back().transpose()? else {
            return Ok(None);
        };
        // sled trims its cache only every so many accesses, so a scan would otherwise pull in the whole journal.
        for _ in 0..8 {
            self.db.get(&key)?;
        }
        let (mut value, mut number) = (first.to_vec(), 1);
        while value.len() == number as usize * PIECE {
            value.extend_from_slice(&self.db.get(overflow_key(&key, number))?.context("part of a value is missing")?);
            number += 1;
        }
        Ok(Some(decode(&value)?.0))
    }
}
