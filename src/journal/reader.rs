//! History as queries read it: from a running daemon, a stopped one's folder or an export, all alike.
//!
//! Every record is checked against the hash chain as it is read.

use std::{path::Path, thread, time::Duration};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Folder, Link, Period, Sieve, Store,
    folder::Replica,
    import::Exports,
    socket::{Remote, Source},
};
use crate::{
    api::time::WallTime,
    migrations,
    rules::{
        facts::Woken,
        record::{Record, Seq},
        state::State,
    },
};

/// Progress is reported once in this many records.
const PROGRESS_STEP: u64 = 1 << 14;

pub struct History {
    origin: Origin,
    progress: Option<Box<dyn Fn(u64)>>,
}

enum Origin {
    /// Read up to `end`, so that several passes see the same records.
    Journal {
        source: Box<dyn Source>,
        start: Link,
        end: Link,
        /// None if a running daemon has the store.
        copy: Option<Replica>,
    },
    Exports(Box<Exports>),
}

impl From<Exports> for History {
    fn from(files: Exports) -> Self {
        Self { origin: Origin::Exports(Box::new(files)), progress: None }
    }
}

impl History {
    pub fn open(folder: &Folder) -> Result<Self> {
        ensure!(folder.has_journal(), "there is no journal in {folder}; name the daemon's folder with --data-dir");
        // A daemon that is starting has the lock a little before it has the socket.
        for _ in 0..300 {
            let format = folder.format()?;
            if let Some(lock) = folder.lock_shared()? {
                let copy = folder.replica(&std::env::temp_dir())?;
                let check = migrations::run(migrations::STEPS, &copy.store, format, |_| Ok(()));
                check.and_then(|()| folder.check_length(&copy.store)).map_err(|error| folder.damaged(error))?;
                drop(lock);
                return Self::journal(Box::new(copy.store.clone()), Some(copy));
            }
            if let Ok(remote) = Remote::connect(folder) {
                return Self::journal(Box::new(remote), None);
            }
            thread::sleep(Duration::from_millis(100));
        }
        bail!("another process has {folder} open and does not answer on its socket")
    }

    /// `-` is standard input.
    pub fn from_export(path: &Path) -> Result<Self> {
        Exports::single(path).map(Self::from)
    }

    pub fn of(store: Store) -> Result<Self> {
        Self::journal(Box::new(store), None)
    }

    fn journal(mut source: Box<dyn Source>, copy: Option<Replica>) -> Result<Self> {
        let (start, end) = source.ends()?;
        Ok(Self { origin: Origin::Journal { start, end, source, copy }, progress: None })
    }

    pub(super) fn of_copy(copy: Replica, start: Link, end: Link) -> Self {
        let source = Box::new(copy.store.clone());
        Self { origin: Origin::Journal { start, end, source, copy: Some(copy) }, progress: None }
    }

    /// Whether a running daemon answers, so that the end of this history is the present.
    pub fn is_live(&self) -> bool {
        matches!(self.origin, Origin::Journal { copy: None, .. })
    }

    /// `report` is told how many more records have been read.
    pub fn on_progress(&mut self, report: impl Fn(u64) + 'static) {
        self.progress = Some(Box::new(report));
    }

    /// The last record that is not here: record 0 unless retention or an export has cut.
    pub fn start(&self) -> Link {
        match &self.origin {
            Origin::Journal { start, .. } => *start,
            Origin::Exports(files) => files.start,
        }
    }

    /// The last record of a journal. An export's is not known until it has been read.
    pub fn end(&self) -> Option<Link> {
        match &self.origin {
            Origin::Journal { end, .. } => Some(*end),
            Origin::Exports(_) => None,
        }
    }

    /// Where history begins, and the state there.
    pub fn beginning(&mut self) -> Result<(Link, State)> {
        self.saved_state(self.start().seq)
    }

    /// When the first record here was made, if there is one.
    pub fn first_time(&mut self) -> Result<Option<WallTime>> {
        let (start, mut time) = (self.start(), None);
        self.scan_through(start, start.seq.next(), |record, _| {
            time = Some(record.stamp.time);
            Ok(())
        })?;
        Ok(time)
    }

    /// Visits every record after `after`, in order.
    pub fn scan(&mut self, after: Link, visit: impl FnMut(Record, Link) -> Result<()>) -> Result<()> {
        self.scan_through(after, Seq::LAST, visit)
    }

    pub fn scan_through(
        &mut self,
        after: Link,
        through: Seq,
        mut visit: impl FnMut(Record, Link) -> Result<()>,
    ) -> Result<()> {
        self.read(after.seq, Some(after), through, &mut visit)
    }

    /// Visits, in order, at least the records that `sieve` asks for.
    pub fn sift(&mut self, sieve: &Sieve, mut visit: impl FnMut(Record, Link) -> Result<()>) -> Result<()> {
        let mut after = self.start().seq;
        let skips = match &mut self.origin {
            Origin::Journal { source, .. } => source.skips(sieve)?,
            Origin::Exports(_) => Vec::new(),
        };
        for (first, last) in skips {
            self.read(after, None, Seq(first.0 - 1), &mut visit)?;
            after = after.max(last);
        }
        self.read(after, None, Seq::LAST, &mut visit)
    }

    /// `known` is the link at `after`, if the caller has it.
    fn read(
        &mut self,
        mut after: Seq,
        mut known: Option<Link>,
        through: Seq,
        visit: &mut dyn FnMut(Record, Link) -> Result<()>,
    ) -> Result<()> {
        let mut visit = |record: Record, link| {
            if let Some(report) = self.progress.as_ref().filter(|_| record.seq.0.is_multiple_of(PROGRESS_STEP)) {
                report(PROGRESS_STEP);
            }
            visit(record, link)
        };
        let (source, end) = match &mut self.origin {
            Origin::Exports(files) => return files.scan(after, through, &mut visit),
            Origin::Journal { source, end, .. } => (source, *end),
        };
        let through = through.min(end.seq);
        while after < through {
            let blocks = source.blocks(after.next(), through)?;
            let held = blocks.first().is_some_and(|block| block.before.seq <= after);
            ensure!(held, "record {} is missing; if retention has just dropped it, ask again", after.next());
            for block in blocks {
                let mut before = block.before;
                for (record, link) in block.records()? {
                    // A small block may have been merged into a larger one since we read it.
                    if link.seq > after && link.seq <= through {
                        let follows = known.is_none_or(|known| known == before);
                        ensure!(follows, "record {} does not follow from the one before it", link.seq);
                        visit(record, link)?;
                        (after, known) = (link.seq, Some(link));
                    }
                    before = link;
                }
            }
        }
        let whole = known.is_none_or(|known| known.seq != end.seq || known == end);
        ensure!(whole, "the last record, {}, does not match the chain's head", end.seq);
        Ok(())
    }

    /// The last record before the first one made after `time`. It ends a turn, whose records share their time.
    pub fn seq_at(&mut self, time: WallTime) -> Result<Seq> {
        let mut after = self.start().seq;
        let skips = match &mut self.origin {
            Origin::Journal { source, .. } => {
                let period = Period { since: Some(WallTime(time.0 + 1)), until: None };
                source.skips(&Sieve { period, keys: Vec::new() })?
            }
            Origin::Exports(_) => Vec::new(),
        };
        #[derive(Debug, thiserror::Error)]
        #[error("found")]
        struct Found(Seq);
        let mut look = |record: Record, _| match record.stamp.time > time {
            true => Err(Found(Seq(record.seq.0 - 1)).into()),
            false => Ok(()),
        };
        for (first, last) in skips.into_iter().chain([(Seq::LAST, Seq::LAST)]) {
            if let Err(error) = self.read(after, None, Seq(first.0 - 1), &mut look) {
                return error.downcast().map(|Found(seq)| seq);
            }
            after = after.max(last);
        }
        Ok(Seq::LAST)
    }

    /// The state after the last record.
    pub fn latest(&mut self) -> Result<State> {
        Ok(self.state_at(Seq::LAST)?.1)
    }

    /// The state after record `seq`, or the nearest to it that history has.
    pub fn state_at(&mut self, seq: Seq) -> Result<(Link, State)> {
        let (mut at, mut state) = self.saved_state(seq)?;
        self.scan_through(at, seq, |record, link| {
            state.fold(&record, &mut Woken::new());
            at = link;
            Ok(())
        })?;
        Ok((at, state))
    }

    /// The latest saved state that reflects no record after `at_most`.
    fn saved_state(&mut self, at_most: Seq) -> Result<(Link, State)> {
        let (source, start, end) = match &mut self.origin {
            Origin::Exports(files) => return Ok((files.start, files.state.clone())),
            Origin::Journal { source, start, end, .. } => (source, start, end),
        };
        match source.checkpoint(at_most.clamp(start.seq, end.seq)).context("a saved state is damaged")? {
            Some(checkpoint) => Ok((checkpoint.link, checkpoint.state()?)),
            None if start.seq == Seq(0) => Ok(Default::default()),
            None => bail!("the state at {} is missing; if retention has just dropped it, ask again", start.seq),
        }
    }
}
