//! Reads a damaged journal up to the first damage, and changes nothing. Sealed records are saved even if sled is lost.

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    Folder, History, Link, Store,
    block::Block,
    catalog::Snapshot,
    inspect::{Damaged, is_disk_full},
    shelf::{Name, Shelf},
    spool::Spool,
    volume,
};
use crate::{
    migrations::FORMAT,
    rules::{
        record::{Record, Seq},
        state::State,
    },
};

pub struct Salvage {
    pub history: History,
    /// Why it ends where it does, if the journal went on.
    pub damage: Option<anyhow::Error>,
}

impl Salvage {
    pub fn of(folder: &Folder) -> Result<Self> {
        folder.require_journal()?;
        let _lock = folder.lock_shared()?.with_context(|| format!("a daemon has {folder} open; stop it first"))?;
        let hopeless = |cause: anyhow::Error| anyhow!("no record in {folder} can be saved: {cause:#}");
        // The records are checked against their hashes, so a lost FORMAT file need not cost them.
        let format = folder.format().or_else(|error| error.downcast::<Damaged>().map(|_| FORMAT))?;
        let shelf = folder.shelf();
        let live =
            folder.with_copy(&std::env::temp_dir(), format, |live| Store::new(live, shelf.clone(), None)?.snapshot());
        let live = live.map_err(|error| error.downcast().map_or_else(|other| other, |Damaged { cause, .. }| cause));

        let files: Vec<_> = shelf.list()?.into_iter().map(|(name, _)| name).collect();
        let (start, state) = beginning(&shelf, &files, live.as_ref().ok()).map_err(hopeless)?;
        let mut saver = Saver { spool: Spool::new(start, state)?, at: start, turn: Vec::new() };
        let damage = saver.save(folder, &files, live).err();
        match damage {
            Some(cause) if is_disk_full(&cause) => Err(cause),
            Some(cause) if saver.spool.head() == start => Err(hopeless(cause)),
            damage => Ok(Self { history: saver.spool.finish()?, damage }),
        }
    }
}

/// The earliest point that records follow and whose state can be read. A damaged catalog may be out of date, so its word
/// counts only if there is no such point.
fn beginning(shelf: &Shelf, files: &[Name], live: Option<&Snapshot>) -> Result<(Link, State)> {
    let listed = live.map_or(Seq(0), |live| live.catalog.start.seq);
    let state = |seq| match seq {
        Seq(0) => Ok(Default::default()),
        _ => shelf.checkpoint(seq).and_then(|saved| Ok((saved.link, saved.state()?))),
    };
    let mut followed = files.iter().filter(|name| matches!(name, Name::Records(seq) if *seq >= listed));
    followed.find_map(|name| state(name.seq()).ok()).map_or_else(|| state(listed), Ok)
}

struct Saver {
    spool: Spool,
    /// The last record read.
    at: Link,
    /// A block can end within a turn, and half a turn would not replay.
    turn: Vec<Record>,
}

impl Saver {
    fn save(&mut self, folder: &Folder, files: &[Name], live: Result<Snapshot>) -> Result<()> {
        let (committed, start) = (folder.committed()?, self.at.seq);
        // Where sled is whole, what lies past its catalog never came to count.
        let counted = live.as_ref().ok().filter(|live| live.head().seq >= committed).map(|live| live.catalog.files());
        for &name in files.iter().filter(|name| matches!(name, Name::Records(seq) if *seq >= start)) {
            let mut bytes = folder.shelf().read(name)?;
            if let Some(counted) = &counted {
                bytes.truncate(counted.get(&name).map_or(0, |bytes| *bytes as usize));
            }
            volume::walk(&bytes, |block| self.take(&block)).with_context(|| format!("in the sealed file {name}"))?;
            // Only whole turns are sealed, and a batch that lacked some would have failed.
            self.end_turn()?;
        }
        let live = live?;
        for turn in &live.tail {
            if turn.stretch.last.seq > self.at.seq {
                self.take(turn)?;
                self.end_turn()?;
            }
        }
        ensure!(self.at.seq >= live.head().seq, "record {} is missing", self.at.seq.next());
        folder.check_length(self.at.seq)
    }

    fn take(&mut self, block: &Block) -> Result<()> {
        ensure!(block.stretch.before == self.at, "record {} is missing", self.at.seq.next());
        for record in block.records()? {
            if record.seq == record.stamp.turn {
                self.end_turn()?;
            }
            self.turn.push(record);
        }
        self.at = block.stretch.last;
        Ok(())
    }

    fn end_turn(&mut self) -> Result<()> {
        self.turn.drain(..).try_for_each(|record| self.spool.push(&record).map(drop))
    }
}
