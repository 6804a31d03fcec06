//! What is in sled, and a commit that really reaches the disk.

use std::{fs::File, path::Path};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use super::{block::Block, catalog::Catalog, frame};

/// sled holds a segment's worth of memory, and its file grows by segments.
const SEGMENT: usize = 512 << 10;
/// sled keeps a page over a quarter of a segment in a file that it never syncs, and a page holds about 16 values. So
/// values are stored in pieces.
const PIECE: usize = 4 << 10;

#[derive(Clone, Copy, strum::Display)]
#[repr(u8)]
pub(super) enum Entry {
    #[strum(to_string = "the archive's bookmark")]
    Bookmark = b'a',
    #[strum(to_string = "the catalog")]
    Catalog = b'c',
    #[strum(to_string = "the saved state")]
    State = b's',
}

/// Turns go by their place in the tail, so the same keys are used over and over and sled's tree does not grow.
const TAIL: u8 = b't';

pub struct Live {
    db: sled::Db,
    /// sled's `flush` does not reach the drive's own cache, so we sync its file ourselves. None if nothing is synced.
    file: Option<File>,
}

/// Changes that reach the disk together or not at all.
pub(super) struct Write<'a> {
    live: &'a Live,
    batch: sled::Batch,
}

impl Live {
    pub fn open(path: &Path) -> Result<Self> {
        let unsynced = Self::open_unsynced(path)?;
        Ok(Self { file: Some(File::open(path.join("db"))?), ..unsynced })
    }

    /// Commits reach the file when this is dropped.
    pub(super) fn open_unsynced(path: &Path) -> Result<Self> {
        // sled's threads keep its lock for a moment after its last user has let go.
        if let Ok(file) = File::open(path.join("db")) {
            file.lock().and_then(|()| file.unlock())?;
        }
        Ok(Self { db: config(path).open()?, file: None })
    }

    /// The files are removed afterwards.
    pub(super) fn open_copy(path: &Path) -> Result<Self> {
        Ok(Self { db: config(path).temporary(true).open()?, file: None })
    }

    /// Makes it an empty journal.
    pub fn create(&self) -> Result<()> {
        let mut write = self.write();
        write.put(Entry::Catalog, &Catalog::default())?;
        write.commit()
    }

    pub(super) fn write(&self) -> Write<'_> {
        Write { live: self, batch: sled::Batch::default() }
    }

    pub(super) fn get<T: DeserializeOwned>(&self, entry: Entry) -> Result<Option<T>> {
        let bytes = self.joined(entry as u8)?;
        (!bytes.is_empty()).then(|| frame::read(&bytes)).transpose().with_context(|| format!("{entry} is damaged"))
    }

    /// The turns that are not yet sealed, a block each.
    pub(super) fn tail(&self) -> Result<Vec<Block>> {
        let bytes = self.joined(TAIL)?;
        let (mut rest, mut blocks) = (&bytes[..], Vec::new());
        while !rest.is_empty() {
            blocks.push(frame::take(&mut rest).context("a turn is damaged")?);
        }
        Ok(blocks)
    }

    /// Commits the turn that has `place` others before it in the tail.
    pub(super) fn add_turn(&self, place: u32, turn: &Block) -> Result<()> {
        let (bytes, mut write) = (frame::of(turn), self.write());
        let mut pieces = pieces(&[&[TAIL][..], &place.to_be_bytes()].concat(), &bytes);
        // One insert is atomic as it is, and sled does less for it than for a batch.
        if bytes.len() <= PIECE {
            pieces.try_for_each(|(key, piece)| self.db.insert(key, piece).map(drop))?;
            return self.sync();
        }
        pieces.for_each(|(key, piece)| write.batch.insert(key, piece));
        write.commit()
    }

    fn joined(&self, prefix: u8) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for piece in self.db.scan_prefix([prefix]).values() {
            bytes.extend_from_slice(&piece?);
        }
        Ok(bytes)
    }

    fn sync(&self) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        self.db.flush()?;
        Ok(file.sync_data()?)
    }
}

fn config(path: &Path) -> sled::Config {
    sled::Config::new().path(path).segment_size(SEGMENT).cache_capacity(4 << 20).flush_every_ms(None)
}

fn pieces<'a>(prefix: &[u8], bytes: &'a [u8]) -> impl Iterator<Item = (Vec<u8>, &'a [u8])> + use<'a> {
    let prefix = prefix.to_vec();
    bytes.chunks(PIECE).zip(0u32..).map(move |(piece, number)| ([&prefix[..], &number.to_be_bytes()].concat(), piece))
}

impl Write<'_> {
    /// Writes only the pieces that differ, so a long catalog costs little to add to. Returns the value's size.
    pub fn put(&mut self, entry: Entry, value: &impl Serialize) -> Result<u64> {
        let (bytes, mut old) = (frame::of(value), self.live.db.scan_prefix([entry as u8]).fuse());
        for (key, piece) in pieces(&[entry as u8], &bytes) {
            if old.next().transpose()?.is_none_or(|(_, held)| held != piece) {
                self.batch.insert(key, piece);
            }
        }
        self.remove_all(old)?;
        Ok(bytes.len() as u64)
    }

    pub fn remove(&mut self, entry: Entry) -> Result<()> {
        self.remove_all(self.live.db.scan_prefix([entry as u8]))
    }

    pub fn clear_tail(&mut self) -> Result<()> {
        self.remove_all(self.live.db.scan_prefix([TAIL]))
    }

    fn remove_all(&mut self, mut pieces: impl Iterator<Item = sled::Result<(sled::IVec, sled::IVec)>>) -> Result<()> {
        Ok(pieces.try_for_each(|piece| piece.map(|(key, _)| self.batch.remove(key)))?)
    }

    pub fn commit(self) -> Result<()> {
        self.live.db.apply_batch(self.batch)?;
        self.live.sync()
    }
}
