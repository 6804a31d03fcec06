//! Appends turns. When `commit` returns, the whole turn is on disk; if it fails, all or none of it is.

use std::{fs::File, os::unix::fs::FileExt, time::Duration};

use anyhow::{Context, Result};

use super::{
    Folder, History, Link, Live, Retention, Store,
    block::{Run, Stretch},
    checkpoint::Checkpoint,
    folder::Lock,
    inspect::is_disk_full,
    private,
    socket::{self, Server},
    volume::Batch,
};
use crate::{
    migrations,
    rules::{
        record::{Record, Seq},
        state::State,
    },
};

/// Retention drops whole files, so a quiet fleet's must not go on for ever.
const LONGEST_FILE: Duration = Duration::from_secs(24 * 3600);

/// In records. Each ends with the turn that reaches it.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// How many wait in sled to be sealed. They have no index, so every query reads them all.
    pub batch: u64,
    /// A query looks in each file's index, and retention drops a file at a time.
    pub file: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self { batch: 2048, file: 65_536 }
    }
}

pub struct Journal {
    pub sizes: Sizes,
    pub saved: Seq,
    longest_file: Duration,
    /// The records in sled's tail, as they will be sealed.
    batch: Batch,
    /// Those and the sealed ones that they will share a file with.
    file: Stretch,
    witness: File,
    folder: Folder,
    server: Option<Server>,
    store: Store,
}

impl Journal {
    /// Opens or creates the journal, and returns it with the state after its last record.
    /// Waits while another process has the folder or the disk is full.
    pub async fn open(folder: &Folder) -> Result<(Self, State)> {
        let (mut waited, mut told) = (false, None);
        loop {
            let obstacle = match Self::try_open(folder) {
                Ok(Some(opened)) => return Ok(opened),
                Ok(None) => "another process has it",
                Err(error) if is_disk_full(&error) => "its disk is full",
                Err(error) => return Err(error),
            };
            // The threads of our own last term take a moment to let go, which is not worth a warning.
            if std::mem::replace(&mut waited, true) && told.replace(obstacle) != Some(obstacle) {
                tracing::warn!("waiting for the data folder {folder}: {obstacle}");
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    fn try_open(folder: &Folder) -> Result<Option<(Self, State)>> {
        let Some(lock) = folder.lock()? else { return Ok(None) };
        let format = folder.format()?;
        folder.sweep()?;
        let mut state = State::default();
        if format > 0 {
            let mut history = History::in_daemon(folder.inspect(folder.path(), format)?);
            state = history.latest().map_err(|error| folder.damaged(error))?;
        }
        folder.check_room()?;
        private::close(&folder.sled())?;
        Ok(Some((Self::resume(folder, lock, format, Live::open(&folder.sled())?)?, state)))
    }

    /// For the simulator, where a crash drops the journal, the power never fails and no disk is damaged. It spares the
    /// cost of checking a copy and of syncing each turn, and is otherwise the same.
    pub fn open_simulated(folder: &Folder) -> Result<(Self, State)> {
        let lock = folder.lock()?.with_context(|| format!("another daemon has {folder} open"))?;
        let journal = Self::resume(folder, lock, folder.format()?, Live::open_unsynced(&folder.sled())?)?;
        let state = History::of(journal.store())?.latest()?;
        Ok((journal, state))
    }

    fn resume(folder: &Folder, lock: Lock, format: u32, live: Live) -> Result<Self> {
        migrations::run(migrations::STEPS, &live, format, |format| folder.set_format(format))?;
        private::close(folder.shelf().path())?;
        let store = Store::new(live, folder.shelf(), Some(lock))?;
        let snapshot = store.snapshot()?;
        let catalog = &snapshot.catalog;
        folder.shelf().tidy(catalog)?;

        let mut batch = Batch::after(catalog.sealed());
        for turn in &snapshot.tail {
            turn.records()?.iter().for_each(|record| _ = batch.push(record));
        }
        let parts = catalog.open_volumes().iter().map(|volume| volume.stretch);
        let mut file = parts.clone().next().unwrap_or(batch.stretch);
        parts.chain([batch.stretch]).for_each(|part| file.extend(&part));
        let saved = catalog.saved().next_back().map(|(seq, _)| seq).unwrap_or_default();
        let witness = File::options().create(true).write(true).truncate(false).open(folder.witness())?;
        let (sizes, folder) = (Sizes::default(), folder.clone());
        Ok(Self { sizes, saved, longest_file: LONGEST_FILE, batch, file, witness, folder, server: None, store })
    }

    /// For retention and the archive, which work beside the turn loop.
    pub fn store(&self) -> Store {
        self.store.clone()
    }

    /// Seals often enough for `retention`, which does not see what is in sled.
    pub fn seal_for(&mut self, retention: &Retention) {
        self.longest_file = LONGEST_FILE.min(retention.step());
    }

    /// Lets other processes read the journal for as long as it is open.
    pub fn serve(&mut self) -> Result<()> {
        self.server = Some(socket::serve(&self.folder, self.store.clone())?);
        Ok(())
    }

    pub fn head(&self) -> Link {
        self.batch.stretch.last
    }

    /// Takes one turn, or several whole ones. After an error the journal must be opened anew.
    pub fn commit(&mut self, turn: &[Record]) -> Result<()> {
        let Some(first) = turn.first() else { return Ok(()) };
        if first.stamp.time.since(self.file.earliest) > self.longest_file {
            self.seal(true, None)?;
        }
        if self.batch.stretch.records() + (turn.len() as u64) < self.sizes.batch {
            let mut run = Run::after(self.head());
            turn.iter().for_each(|record| run.append(self.batch.push(record)));
            self.file.extend(&run.stretch);
            self.store.add_turn(&run.cut())?;
        } else {
            // The seal is then this turn's commit.
            turn.iter().for_each(|record| _ = self.batch.push(record));
            self.file.extend(&self.batch.stretch);
            self.seal(self.file.records() >= self.sizes.file, None)?;
        }
        Ok(self.witness.write_all_at(format!("{:020}\n", self.head().seq.0).as_bytes(), 0)?)
    }

    /// In records. A save costs about as much as a few for each actor, and a start or `status` folds all since the last.
    pub fn save_every(actors: usize) -> u64 {
        10_000 + 8 * actors as u64
    }

    /// Saves the state after the last record, so that the next start need not fold the log again.
    pub fn save(&mut self, state: &State) -> Result<()> {
        assert_eq!(state.seq, self.head().seq, "the state reflects the whole log");
        self.seal(self.file.records() >= self.sizes.file, Some(&Checkpoint::new(self.head(), state)?))?;
        self.saved = state.seq;
        Ok(())
    }

    fn seal(&mut self, close: bool, state: Option<&Checkpoint>) -> Result<()> {
        self.store.seal(&mut self.batch, close, state)?;
        if close {
            self.file = self.batch.stretch;
        }
        Ok(())
    }
}
