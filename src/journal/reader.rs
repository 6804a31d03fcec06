//! History as queries read it: from a running daemon, a stopped one's folder or an export, all alike.
//!
//! Every record is checked against the hash chain as it is read.

use std::{path::Path, thread, time::Duration};

use anyhow::{Context, Result, bail, ensure};

use super::{
    Folder, Link, Store,
    export::ExportFile,
    folder::Replica,
    socket::{Remote, Source},
};
use crate::{
    migrations,
    rules::{
        facts::Woken,
        record::{Record, Seq},
        state::State,
    },
};

pub struct History(Origin);

enum Origin {
    /// Read up to `end`, so that several passes see the same records.
    Journal {
        source: Box<dyn Source>,
        end: Link,
        _copy: Option<Replica>,
    },
    Export(Box<ExportFile>),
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

    pub fn from_export(path: &Path) -> Result<Self> {
        Ok(Self(Origin::Export(Box::new(ExportFile::open(path)?))))
    }

    pub(super) fn of(store: Store) -> Result<Self> {
        Self::journal(Box::new(store), None)
    }

    fn journal(mut source: Box<dyn Source>, copy: Option<Replica>) -> Result<Self> {
        Ok(Self(Origin::Journal { end: source.head()?, source, _copy: copy }))
    }

    /// Where history begins, and the state there.
    pub fn beginning(&mut self) -> Result<(Link, State)> {
        match &self.0 {
            Origin::Journal { .. } => Ok(Default::default()),
            Origin::Export(file) => Ok(file.beginning()),
        }
    }

    /// Visits every record after `after`, in order.
    pub fn scan(&mut self, after: Link, mut visit: impl FnMut(Record, Link) -> Result<()>) -> Result<()> {
        let (source, end) = match &mut self.0 {
            Origin::Export(file) => return file.scan(after, &mut visit),
            Origin::Journal { source, end, .. } => (source, *end),
        };
        let mut at = after;
        while at.seq < end.seq {
            let blocks = source.blocks(at.seq.next())?;
            ensure!(!blocks.is_empty(), "record {} is missing", at.seq.next());
            for block in blocks {
                let mut before = block.before;
                for (record, link) in block.records()? {
                    // A small block may have been merged into a larger one since we read it.
                    if link.seq > at.seq && link.seq <= end.seq {
                        ensure!(before == at, "record {} does not follow from the one before it", link.seq);
                        visit(record, link)?;
                        at = link;
                    }
                    before = link;
                }
            }
        }
        ensure!(at == end, "the last record, {}, does not match the chain's head", end.seq);
        Ok(())
    }

    /// The state after the last record.
    pub fn latest(&mut self) -> Result<State> {
        let (link, mut state) = self.saved_state(Seq(u64::MAX))?;
        self.scan(link, |record, _| {
            state.fold(&record, &mut Woken::new());
            Ok(())
        })?;
        Ok(state)
    }

    /// The latest saved state that reflects no record after `at_most`.
    fn saved_state(&mut self, at_most: Seq) -> Result<(Link, State)> {
        if let Origin::Journal { source, end, .. } = &mut self.0
            && let Some(checkpoint) = source.checkpoint(at_most.min(end.seq)).context("a saved state is damaged")?
        {
            return Ok((checkpoint.link, checkpoint.state()?));
        }
        self.beginning()
    }
}
