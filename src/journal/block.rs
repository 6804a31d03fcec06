//! The hash chain, and the blocks that records are stored in.

use std::{cell::RefCell, fmt};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zstd::bulk::{Compressor, Decompressor};

use super::{BINCODE, COMPRESSION, decode};
use crate::{
    api::time::WallTime,
    rules::record::{Record, Seq},
};

thread_local! {
    // Setting zstd up costs more than a small block does.
    static COMPRESSOR: RefCell<Compressor<'static>> = Compressor::new(COMPRESSION).expect("the level exists").into();
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hash([u8; 32]);

impl Hash {
    pub fn then(&self, bytes: &[u8]) -> Self {
        Self(blake3::Hasher::new().update(&self.0).update(bytes).finalize().into())
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl std::str::FromStr for Hash {
    type Err = blake3::HexError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(hex).map(|hash| Self(hash.into()))
    }
}

impl Serialize for Hash {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        if to.is_human_readable() { to.collect_str(self) } else { self.0.serialize(to) }
    }
}

impl<'de> Deserialize<'de> for Hash {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if !from.is_human_readable() {
            return Deserialize::deserialize(from).map(Self);
        }
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

/// A point in the chain: a record, and the hash of all records up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub seq: Seq,
    pub hash: Hash,
}

impl Link {
    pub fn then(&self, encoded_record: &[u8]) -> Self {
        Self { seq: self.seq.next(), hash: self.hash.then(encoded_record) }
    }
}

/// The records after `before`, up to and including `last`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub before: Link,
    pub last: Link,
    /// The wall clock can go back, so these need not be the first record's and the last's.
    pub earliest: WallTime,
    pub latest: WallTime,
}

impl Stretch {
    /// With no records yet.
    pub fn after(link: Link) -> Self {
        Self { before: link, last: link, earliest: WallTime(i64::MAX), latest: WallTime(i64::MIN) }
    }

    pub fn extend(&mut self, next: &Self) {
        (self.last, self.earliest, self.latest) =
            (next.last, self.earliest.min(next.earliest), self.latest.max(next.latest));
    }

    pub fn records(&self) -> u64 {
        self.last.seq.0 - self.before.seq.0
    }
}

impl fmt::Display for Stretch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "records {} to {}", self.before.seq.next(), self.last.seq)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    pub stretch: Stretch,
    size: usize,
    /// Each record follows its length, so that it can be hashed, or passed over, without being decoded.
    #[serde(with = "serde_bytes")]
    compressed: Vec<u8>,
}

/// A block's records, checked against the chain and not yet decoded.
pub struct Opened {
    before: Link,
    bytes: Vec<u8>,
    records: Vec<(std::ops::Range<usize>, Link)>,
}

impl Block {
    pub fn open(&self) -> Result<Opened> {
        let open = || {
            let bytes = DECOMPRESSOR.with_borrow_mut(|zstd| zstd.decompress(&self.compressed, self.size))?;
            let (mut at, mut link, mut records) = (0, self.stretch.before, Vec::new());
            while let Some(length) = bytes[at..].first_chunk() {
                let place = at + 4..at + 4 + u32::from_le_bytes(*length) as usize;
                (at, link) = (place.end, link.then(bytes.get(place.clone()).context("one is cut short")?));
                records.push((place, link));
            }
            ensure!(link == self.stretch.last, "they do not match their hash");
            Ok(Opened { before: self.stretch.before, bytes, records })
        };
        open().with_context(|| format!("{} are damaged", self.stretch))
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        let opened = self.open()?;
        opened.records.iter().map(|(_, link)| opened.record(link.seq)).collect()
    }
}

impl Opened {
    /// Also of the record before the block.
    pub fn link(&self, seq: Seq) -> Link {
        (seq.0 - self.before.seq.0).checked_sub(1).map_or(self.before, |at| self.records[at as usize].1)
    }

    pub fn record(&self, seq: Seq) -> Result<Record> {
        let (place, _) = &self.records[(seq.0 - self.before.seq.0 - 1) as usize];
        decode(&self.bytes[place.clone()]).with_context(|| format!("record {seq} cannot be read"))
    }
}

/// Records on their way into a block.
pub struct Run {
    pub stretch: Stretch,
    bytes: Vec<u8>,
}

impl Run {
    pub fn after(link: Link) -> Self {
        Self { stretch: Stretch::after(link), bytes: Vec::new() }
    }

    /// Returns the record alone, as `append` takes it.
    pub fn push(&mut self, record: &Record) -> (Stretch, &[u8]) {
        let (before, at, time) = (self.stretch.last, self.bytes.len(), record.stamp.time);
        assert_eq!(record.seq, before.seq.next(), "records are numbered without gaps");
        self.bytes.extend([0; 4]);
        let length = bincode::serde::encode_into_std_write(record, &mut self.bytes, BINCODE).expect("records encode");
        self.bytes[at..at + 4].copy_from_slice(&(length as u32).to_le_bytes());
        let alone = Stretch { before, last: before.then(&self.bytes[at + 4..]), earliest: time, latest: time };
        self.stretch.extend(&alone);
        (alone, &self.bytes[at..])
    }

    pub fn append(&mut self, (stretch, bytes): (Stretch, &[u8])) {
        self.stretch.extend(&stretch);
        self.bytes.extend(bytes);
    }

    /// Enough records to compress well, and few enough to read one cheaply.
    pub fn is_full(&self) -> bool {
        self.stretch.records() >= 128 || self.bytes.len() >= 128 << 10
    }

    /// Leaves the run empty, to go on from there.
    pub fn cut(&mut self) -> Block {
        let compressed = COMPRESSOR.with_borrow_mut(|zstd| zstd.compress(&self.bytes));
        let mut compressed = compressed.expect("any bytes compress");
        compressed.shrink_to_fit();
        let block = Block { stretch: self.stretch, size: self.bytes.len(), compressed };
        self.stretch = Stretch::after(self.stretch.last);
        self.bytes.clear();
        block
    }
}
