//! The journals that the page reads, kept up with a daemon that writes, stops and starts. No lock is held between reads.

use anyhow::Result;

use crate::{
    actors::Clock,
    api::time::WallTime,
    journal::{Folder, History},
    rules::record::Seq,
};

/// Past this many new records, reading afresh from a saved state is the shorter way to the present.
const FAR_BEHIND: u64 = 200_000;

pub struct Journals {
    /// Successive daemons'. There is at least one.
    pub(super) all: Vec<History>,
    /// Where the journal grows, unless it is an export or an archive.
    folder: Option<Folder>,
    /// How far the folder had got just before it was last opened.
    committed: Seq,
}

pub(super) enum Change {
    None,
    Grown,
    /// What was read before is of no more use.
    Other,
}

impl Journals {
    /// `open` reads `folder`, if there is one.
    pub fn open(folder: Option<Folder>, open: impl FnOnce() -> Result<Vec<History>>) -> Result<Self> {
        let committed = folder.as_ref().map(Folder::committed).transpose()?.unwrap_or_default();
        Ok(Self { all: open()?, folder, committed })
    }

    pub(super) fn last(&mut self) -> &mut History {
        self.all.last_mut().expect("there is a journal")
    }

    pub(super) fn is_live(&self) -> bool {
        self.all.iter().any(History::is_live)
    }

    /// Up to when the state after a `last` record holds: while a daemon runs, no record means no change.
    pub(super) fn ends(&self, last: WallTime) -> WallTime {
        if self.is_live() { last.max(Clock::System.now()) } else { last }
    }

    /// Takes in what has been committed meanwhile.
    pub(super) fn refresh(&mut self) -> Result<Change> {
        let Some(folder) = &self.folder else { return Ok(Change::None) };
        let committed = folder.committed()?;
        // An idle daemon writes nothing, so only asking shows that it is still there.
        if committed != self.committed || self.is_live() {
            self.all = vec![History::open(folder)?];
        }
        Ok(match committed.0.checked_sub(std::mem::replace(&mut self.committed, committed).0) {
            Some(0) => Change::None,
            Some(..FAR_BEHIND) => Change::Grown,
            _ => Change::Other,
        })
    }
}
