//! The hash chain, and the blocks that records are stored in.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{compress, decode, encode};
use crate::rules::record::{Record, Seq};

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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block {
    pub before: Link,
    pub last: Link,
    #[serde(with = "serde_bytes")]
    compressed: Vec<u8>,
}

impl Block {
    /// Fails, before giving any record, if the block is not what its hashes say.
    pub fn records(&self) -> Result<Vec<(Record, Link)>> {
        let read = || {
            let bytes = zstd::decode_all(&self.compressed[..])?;
            let (mut rest, mut link, mut records) = (&bytes[..], self.before, Vec::new());
            while !rest.is_empty() {
                let (record, length): (Record, _) = decode(rest)?;
                link = link.then(&rest[..length]);
                records.push((record, link));
                rest = &rest[length..];
            }
            ensure!(link == self.last, "they do not match their hash");
            Ok(records)
        };
        read().with_context(|| format!("records {} to {} are damaged", self.before.seq.next(), self.last.seq))
    }
}

/// Records on their way into a block.
#[derive(Clone, Debug)]
pub struct Run {
    pub before: Link,
    pub last: Link,
    bytes: Vec<u8>,
}

impl Run {
    pub fn after(link: Link) -> Self {
        Self { before: link, last: link, bytes: Vec::new() }
    }

    pub fn push(&mut self, record: &Record) {
        assert_eq!(record.seq, self.last.seq.next(), "records are numbered without gaps");
        let encoded = encode(record);
        self.last = self.last.then(&encoded);
        self.bytes.extend(encoded);
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Enough records to compress well, and few enough to read one cheaply.
    pub fn is_full(&self) -> bool {
        self.last.seq.0 - self.before.seq.0 >= 256 || self.bytes.len() >= 256 << 10
    }

    pub fn mark(&self) -> (Link, usize) {
        (self.last, self.bytes.len())
    }

    /// A block of what was pushed since `mark`.
    pub fn block_since(&self, (before, offset): (Link, usize)) -> Result<Block> {
        Ok(Block { before, last: self.last, compressed: compress(&self.bytes[offset..])? })
    }

    pub fn block(&self) -> Result<Block> {
        self.block_since((self.before, 0))
    }
}
