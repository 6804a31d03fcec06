//! Sealed records with their index.
//!
//! A file is a series of batches. Each is a heading, its blocks, and an index: a row for each block, a directory of
//! buckets, and the buckets, which list each key's records. A file is closed by a batch with no blocks, whose index
//! covers all the others.

use std::{fs::File, ops::Range, os::unix::fs::FileExt};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    Key, Link,
    block::{Block, Run, Stretch},
    decode, encode, frame,
    index::Labeller,
    shelf::{Name, Shelf},
};
use crate::{
    api::time::WallTime,
    rules::record::{Record, Seq},
};

/// A look-up reads one bucket whole.
const POSTINGS_PER_BUCKET: usize = 256;
/// A directory entry is where a bucket begins, counted from the directory's end.
const ENTRY: u64 = 4;

/// A key, and a record that has it, counted from the record before the volume.
pub type Posting = (Key, u32);
/// Its number, and for each key the steps from one record to the next, encoded apart so that others' cost nothing.
type Bucket<Steps> = (u32, Vec<(Key, Steps)>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    pub file: Name,
    pub stretch: Stretch,
    /// Where the rows are in the file. The directory follows them.
    rows: Range<u64>,
    buckets: u32,
    /// The file's length once this was written.
    pub end: u64,
    /// Nothing more goes in its file.
    pub closed: bool,
}

/// A block's records, times and place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub last: Seq,
    pub earliest: WallTime,
    pub latest: WallTime,
    pub place: Range<u64>,
}

impl Row {
    pub fn new(Stretch { last, earliest, latest, .. }: Stretch, place: Range<u64>) -> Self {
        Self { last: last.seq, earliest, latest, place }
    }
}

/// Lets a salvage walk a file with no catalog.
#[derive(Serialize, Deserialize)]
struct Heading {
    blocks: u32,
    /// Of fixed width, so that a heading's size is known before what follows it is.
    index_bytes: [u8; 8],
}

/// Records on their way into a volume.
pub struct Batch {
    pub stretch: Stretch,
    run: Run,
    blocks: Vec<Block>,
    postings: Vec<Posting>,
    labeller: Labeller,
}

impl Batch {
    pub fn after(link: Link) -> Self {
        let (blocks, postings, labeller) = Default::default();
        Self { stretch: Stretch::after(link), run: Run::after(link), blocks, postings, labeller }
    }

    /// Returns the record as `Run::append` takes it.
    pub fn push(&mut self, record: &Record) -> (Stretch, &[u8]) {
        if self.run.is_full() {
            self.blocks.push(self.run.cut());
        }
        let (alone, bytes) = self.run.push(record);
        self.stretch.extend(&alone);
        let place = self.stretch.records() as u32;
        self.postings.extend(self.labeller.keys(record).map(|key| (key, place)));
        (alone, bytes)
    }

    /// The bytes to put at `at` in `file`, and the volume that they are. The batch is left empty, to go on from there.
    pub fn bind(&mut self, file: Name, at: u64) -> (Volume, Vec<u8>) {
        if self.run.stretch.records() > 0 {
            self.blocks.push(self.run.cut());
        }
        let (empty, blocks) = (Stretch::after(self.stretch.last), std::mem::take(&mut self.blocks));
        let stretch = std::mem::replace(&mut self.stretch, empty);
        bind(file, at, stretch, &blocks, Vec::new(), std::mem::take(&mut self.postings))
    }
}

/// `rows` are those of earlier blocks that the index is to cover as well.
fn bind(
    file: Name,
    at: u64,
    stretch: Stretch,
    blocks: &[Block],
    mut rows: Vec<Row>,
    postings: Vec<Posting>,
) -> (Volume, Vec<u8>) {
    let heading = |index_bytes: u64| Heading { blocks: blocks.len() as u32, index_bytes: index_bytes.to_le_bytes() };
    let mut bytes = frame::of(&heading(0));
    let place = |bytes: &Vec<u8>| at + bytes.len() as u64;
    for block in blocks {
        let from = place(&bytes);
        frame::put(&mut bytes, block);
        rows.push(Row::new(block.stretch, from..place(&bytes)));
    }
    let from = place(&bytes);
    frame::put(&mut bytes, &rows);
    let rows = from..place(&bytes);
    let buckets = put_buckets(&mut bytes, postings);
    let end = place(&bytes);
    let heading = frame::of(&heading(end - from));
    bytes[..heading.len()].copy_from_slice(&heading);
    (Volume { file, stretch, rows, buckets, end, closed: false }, bytes)
}

/// Writes the directory and the buckets, and returns their number.
fn put_buckets(out: &mut Vec<u8>, mut postings: Vec<Posting>) -> u32 {
    postings.sort_unstable();
    let count = (postings.len() / POSTINGS_PER_BUCKET) as u32 + 1;
    let (mut keys, mut buckets) = (postings.chunk_by(|a, b| a.0 == b.0).peekable(), Vec::new());
    let entry = |postings: &[Posting]| {
        let steps = postings.iter().scan(0, |before, (_, place)| Some(place - std::mem::replace(before, *place)));
        (postings[0].0, serde_bytes::ByteBuf::from(encode(&steps.collect::<Vec<u32>>())))
    };
    out.extend(0u32.to_le_bytes());
    for number in 0..count {
        let own = std::iter::from_fn(|| keys.next_if(|postings| postings[0].0.bucket(count) == number));
        let bucket: Bucket<_> = (number, own.map(entry).collect());
        frame::put(&mut buckets, &bucket);
        out.extend((buckets.len() as u32).to_le_bytes());
    }
    out.extend(buckets);
    count
}

impl Volume {
    /// The bytes that close the file of `parts`, and the one volume that then stands for them all.
    pub fn merge(shelf: &Shelf, parts: &[Self]) -> Result<(Self, Vec<u8>)> {
        let (first, last) = parts.first().zip(parts.last()).context("a file has a volume")?;
        let (file, mut stretch) = (shelf.open(first.file)?, Stretch::after(first.stretch.before));
        let (mut rows, mut postings) = (Vec::new(), Vec::new());
        for part in parts {
            let earlier = stretch.records() as u32;
            rows.extend(part.rows(&file)?);
            for number in 0..part.buckets {
                part.bucket(&file, number, |_| true, |key, place| postings.push((key, earlier + place)))?;
            }
            stretch.extend(&part.stretch);
        }
        Ok(bind(first.file, last.end, stretch, &[], rows, postings))
    }

    pub fn rows(&self, file: &File) -> Result<Vec<Row>> {
        self.in_index(|| frame::read(&self.bytes(file, self.rows.clone())?))
    }

    pub fn block(&self, file: &File, row: &Row) -> Result<Block> {
        let read = || frame::read(&self.bytes(file, row.place.clone())?);
        read().with_context(|| {
            format!("the block that ends at record {} in the sealed file {} is damaged", row.last, self.file)
        })
    }

    /// Adds the records that have `key` to `found`.
    pub fn find(&self, file: &File, key: Key, found: &mut Vec<Seq>) -> Result<()> {
        let add = |_, place| found.push(Seq(self.stretch.before.seq.0 + u64::from(place)));
        self.bucket(file, key.bucket(self.buckets), |other| other == key, add)
    }

    fn bucket(
        &self,
        file: &File,
        number: u32,
        wanted: impl Fn(Key) -> bool,
        mut add: impl FnMut(Key, u32),
    ) -> Result<()> {
        self.in_index(|| {
            let entry = |number: u32| self.rows.end + ENTRY * u64::from(number);
            let ends = self.bytes(file, entry(number)..entry(number + 2))?;
            let end = |at: usize| entry(self.buckets + 1) + u64::from(u32::from_le_bytes(ends.as_chunks().0[at]));
            let bytes = self.bytes(file, end(0)..end(1))?;
            // The directory has no checksum, but a damaged entry cannot lead to a sound frame with this number.
            let (found, keys): Bucket<&[u8]> = frame::read(&bytes)?;
            ensure!(found == number, "its directory is wrong");
            for (key, steps) in keys.into_iter().filter(|(key, _)| wanted(*key)) {
                let mut place = 0;
                for step in decode::<Vec<u32>>(steps)? {
                    place += step;
                    add(key, place);
                }
            }
            Ok(())
        })
    }

    fn in_index<T>(&self, read: impl FnOnce() -> Result<T>) -> Result<T> {
        read().with_context(|| format!("the index of {} in the sealed file {} is damaged", self.stretch, self.file))
    }

    fn bytes(&self, file: &File, place: Range<u64>) -> Result<Vec<u8>> {
        ensure!(place.start <= place.end && place.end <= self.end, "it points outside the file");
        let mut bytes = vec![0; (place.end - place.start) as usize];
        file.read_exact_at(&mut bytes, place.start).context("it cannot be read")?;
        Ok(bytes)
    }
}

/// Visits the blocks of a whole file, with no help from its indexes.
pub fn walk(mut bytes: &[u8], mut visit: impl FnMut(Block) -> Result<()>) -> Result<()> {
    while !bytes.is_empty() {
        let Heading { blocks, index_bytes } = frame::take(&mut bytes)?;
        (0..blocks).try_for_each(|_| visit(frame::take(&mut bytes)?))?;
        bytes = bytes.get(u64::from_le_bytes(index_bytes) as usize..).context("it is cut short")?;
    }
    Ok(())
}
