//! Appends turns. When `commit` returns, the whole turn is on disk; if it fails, none of it is.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

use anyhow::{Context, Result};

use super::{
    Folder, History, Link, Store, Write,
    block::Run,
    folder::is_disk_full,
    index::Labeller,
    socket::{self, Server},
};
use crate::{
    migrations,
    rules::{
        record::{Record, Seq},
        state::State,
    },
};

pub struct Journal {
    /// Records that are on disk in small blocks, one a turn, and will be rewritten as one full block.
    tail: Run,
    small_blocks: Vec<Seq>,
    labeller: Labeller,
    pub saved: Seq,
    witness: File,
    folder: Folder,
    server: Option<Server>,
    store: Store,
}

impl Journal {
    /// Opens or creates the journal, and returns it with the state after its last record.
    /// Waits while another process has the folder or the disk is full.
    pub async fn open(folder: &Folder) -> Result<(Self, State)> {
        let mut told = None;
        loop {
            let obstacle = match Self::try_open(folder) {
                Ok(Some(opened)) => return Ok(opened),
                Ok(None) => "another process has it",
                Err(error) if is_disk_full(&error) => "its disk is full",
                Err(error) => return Err(error),
            };
            if told.replace(obstacle) != Some(obstacle) {
                tracing::warn!("waiting for the data folder {folder}: {obstacle}");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    fn try_open(folder: &Folder) -> Result<Option<(Self, State)>> {
        let Some(lock) = folder.lock()? else { return Ok(None) };
        let format = folder.format()?;
        folder.sweep()?;
        let (mut state, mut saved) = Default::default();
        if format > 0 {
            // A journal that fills more than half of its volume leaves no room for the copy there.
            let elsewhere = |error| {
                if is_disk_full(&error) { folder.replica(&std::env::temp_dir()).or(Err(error)) } else { Err(error) }
            };
            let copy = folder.replica(folder.path()).or_else(elsewhere)?;
            let recover = || {
                migrations::run(migrations::STEPS, &copy.store, format, |_| Ok(()))?;
                folder.check_length(&copy.store)?;
                let saved = copy.store.checkpoint(Seq::LAST)?.map(|checkpoint| checkpoint.link.seq);
                anyhow::Ok((History::of(copy.store.clone())?.latest()?, saved.unwrap_or_default()))
            };
            (state, saved) = recover().map_err(|error| folder.damaged(error))?;
        }
        folder.check_room()?;
        super::private::close(&folder.sled())?;
        let mut store = Store::open(&folder.sled())?;
        store.lock = Some(lock.into());
        migrations::run(migrations::STEPS, &store, format, |format| folder.set_format(format))?;
        let witness = File::options().create(true).write(true).truncate(false).open(folder.witness())?;
        let labelled = store.labels().next_back().transpose()?.map(|label| label.last).unwrap_or_default();
        let (tail, small_blocks, labeller) = (Run::after(labelled), Vec::new(), Labeller::default());
        let folder = folder.clone();
        let mut journal = Self { tail, small_blocks, labeller, saved, witness, folder, server: None, store };
        journal.resume_tail().map_err(|error| journal.folder.damaged(error))?;
        Ok(Some((journal, state)))
    }

    /// Takes up the small blocks that a killed daemon left, so that they too end in a full block with a label.
    fn resume_tail(&mut self) -> Result<()> {
        while self.head().seq < self.store.head()?.seq {
            let first = self.head().seq.next();
            let block = self.store.block(first)?.filter(|block| block.before == self.head());
            for (record, _) in block.with_context(|| format!("record {first} is missing"))?.records()? {
                self.push(&record);
            }
            self.small_blocks.push(first);
        }
        Ok(())
    }

    fn push(&mut self, record: &Record) {
        self.tail.push(record);
        self.labeller.note(record);
    }

    /// For retention and the archive, which work beside the turn loop.
    pub fn store(&self) -> Store {
        self.store.clone()
    }

    /// Lets other processes read the journal for as long as it is open.
    pub fn serve(&mut self) -> Result<()> {
        self.server = Some(socket::serve(&self.folder, self.store.clone())?);
        Ok(())
    }

    pub fn head(&self) -> Link {
        self.tail.last
    }

    /// After an error the journal must be opened anew.
    pub fn commit(&mut self, turn: &[Record]) -> Result<()> {
        let mut write = Write::default();
        let mut unwritten = self.tail.mark();
        for record in turn {
            self.push(record);
            if self.tail.is_full() {
                self.merge_tail(&mut write)?;
                unwritten = self.tail.mark();
            }
        }
        if !self.tail.is_empty() {
            let small = self.tail.block_since(unwritten)?;
            if small.is_one_piece() {
                write.block(&small);
                self.small_blocks.push(small.before.seq.next());
            } else {
                self.merge_tail(&mut write)?;
            }
        }
        write.head(&self.head());
        self.store.commit(write)?;
        Ok(self.witness.write_all_at(format!("{:020}\n", self.head().seq.0).as_bytes(), 0)?)
    }

    fn merge_tail(&mut self, write: &mut Write) -> Result<()> {
        self.small_blocks.drain(..).for_each(|first| write.forget_block(first));
        let bytes = write.block(&self.tail.block()?);
        write.label(&self.labeller.finish(self.tail.before.seq.next(), self.tail.last, bytes));
        self.tail = Run::after(self.tail.last);
        Ok(())
    }

    /// Saves the state after the last record, so that the next start need not fold the log again.
    pub fn save(&mut self, state: &State) -> Result<()> {
        assert_eq!(state.seq, self.head().seq, "the state reflects the whole log");
        let mut write = Write::default();
        if !self.tail.is_empty() {
            self.merge_tail(&mut write)?;
        }
        write.checkpoint(self.head(), state)?;
        self.saved = state.seq;
        self.store.commit(write)
    }
}
