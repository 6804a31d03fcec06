//! A journal's files, changed so that a crash at any point leaves either the old journal or the new.
//!
//! Every change has the same three steps: add to the shelf and sync; commit the catalog in sled; remove what the catalog
//! no longer names.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Link,
    block::Block,
    catalog::{Catalog, Snapshot},
    checkpoint::Checkpoint,
    folder::Lock,
    frame,
    live::{Entry, Live, Write},
    shelf::{Name, Shelf},
    view::View,
    volume::{Batch, Volume},
};

/// Shared by the writer, retention, the archive and the socket.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    /// Held while sled is read or written, since sled's scans see a batch half applied.
    held: Mutex<Held>,
    live: Live,
    shelf: Shelf,
    opened_at: Link,
    /// The data folder's lock, so that no one else opens the store until its last user here is done.
    _lock: Option<Lock>,
}

struct Held {
    catalog: Catalog,
    head: Link,
    /// In the tail.
    turns: u32,
    /// A commit failed, so it is not known what sled holds, or which bytes of the shelf count.
    in_doubt: bool,
}

impl Store {
    pub(super) fn new(live: Live, shelf: Shelf, lock: Option<Lock>) -> Result<Self> {
        let catalog: Catalog = live.get(Entry::Catalog)?.context("its catalog is missing")?;
        let mut held = Held { head: catalog.sealed(), turns: 0, in_doubt: false, catalog };
        for turn in live.tail()? {
            ensure!(turn.stretch.before == held.head, "record {} is missing", held.head.seq.next());
            (held.head, held.turns) = (turn.stretch.last, held.turns + 1);
        }
        Ok(Self(Arc::new(Shared { opened_at: held.head, held: Mutex::new(held), live, shelf, _lock: lock })))
    }

    fn held(&self) -> Result<MutexGuard<'_, Held>> {
        self.0.held.lock().ok().filter(|held| !held.in_doubt).context("an earlier write to the journal failed")
    }

    pub fn head(&self) -> Result<Link> {
        Ok(self.held()?.head)
    }

    /// A standby has its journal open too, but only a term writes to it, beginning with its start.
    pub(super) fn is_recording(&self) -> Result<bool> {
        Ok(self.head()? != self.0.opened_at)
    }

    /// The last record that retention has dropped.
    pub fn start(&self) -> Result<Link> {
        Ok(self.held()?.catalog.start)
    }

    /// What sealed records and saved states take. sled's file adds a few MiB that do not grow with the journal.
    pub fn bytes(&self) -> Result<u64> {
        Ok(self.held()?.catalog.bytes())
    }

    /// How far the archive has got.
    pub fn bookmark<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let _held = self.held()?;
        self.0.live.get(Entry::Bookmark)
    }

    pub fn set_bookmark(&self, bookmark: &impl Serialize) -> Result<()> {
        let (_held, mut write) = (self.held()?, self.0.live.write());
        write.put(Entry::Bookmark, bookmark)?;
        write.commit()
    }

    pub(super) fn catalog(&self) -> Result<Catalog> {
        Ok(self.held()?.catalog.clone())
    }

    pub(super) fn snapshot(&self) -> Result<Snapshot> {
        let held = self.held()?;
        Ok(Snapshot { catalog: held.catalog.clone(), tail: self.0.live.tail()? })
    }

    pub(super) fn live_state(&self) -> Result<Option<Checkpoint>> {
        let _held = self.held()?;
        self.0.live.get(Entry::State)
    }

    pub(super) fn view(&self) -> Result<View> {
        let store = self.clone();
        Ok(View::new(self.0.shelf.clone(), self.snapshot()?, move || store.live_state()))
    }

    pub(super) fn add_turn(&self, turn: &Block) -> Result<()> {
        let mut held = self.held()?;
        self.0.live.add_turn(held.turns, turn).inspect_err(|_| held.in_doubt = true)?;
        (held.head, held.turns) = (turn.stretch.last, held.turns + 1);
        Ok(())
    }

    /// Puts `batch`, which holds at least the tail's records, in the tail's place. `state` becomes the newest.
    pub(super) fn seal(&self, batch: &mut Batch, close: bool, state: Option<&Checkpoint>) -> Result<()> {
        let (mut held, shelf, mut write) = (self.held()?, &self.0.shelf, self.0.live.write());
        let mut catalog = held.catalog.clone();
        if batch.stretch.records() > 0 {
            let open = catalog.open_volumes().last().map(|volume| (volume.file, volume.end));
            let (file, at) = open.unwrap_or((Name::Records(batch.stretch.before.seq), 0));
            let (volume, bytes) = batch.bind(file, at);
            shelf.write(file, at, &bytes)?;
            catalog.volumes.push(volume);
            write.clear_tail()?;
        }
        if close {
            self.close_file(&mut catalog)?;
        }
        if let Some(state) = state {
            let older = self.0.live.get::<Checkpoint>(Entry::State)?;
            if let Some(older) = older.filter(|older| older.link.seq < state.link.seq) {
                self.shelve(&older, &mut catalog)?;
            }
            catalog.live_state = Some((state.link.seq, write.put(Entry::State, state)?));
        }
        let head = catalog.sealed();
        held.commit(catalog, write)?;
        (held.head, held.turns) = (head, 0);
        Ok(())
    }

    /// Has the next batch begin a new file.
    pub(super) fn close(&self) -> Result<()> {
        let mut held = self.held()?;
        let mut catalog = held.catalog.clone();
        self.close_file(&mut catalog)?;
        held.commit(catalog, self.0.live.write())
    }

    fn close_file(&self, catalog: &mut Catalog) -> Result<()> {
        let parts = catalog.open_volumes();
        let first = catalog.volumes.len() - parts.len();
        if let [_, .., last] = parts {
            match Volume::merge(&self.0.shelf, parts) {
                Ok((whole, bytes)) => {
                    self.0.shelf.write(whole.file, last.end, &bytes)?;
                    catalog.volumes.splice(first.., [whole]);
                }
                // One index for the file only makes queries quicker, and is no reason to stop the fleet.
                Err(error) => tracing::warn!("{error:#}"),
            }
        }
        catalog.volumes[first..].iter_mut().for_each(|volume| volume.closed = true);
        Ok(())
    }

    fn shelve(&self, state: &Checkpoint, catalog: &mut Catalog) -> Result<()> {
        if let std::collections::btree_map::Entry::Vacant(place) = catalog.states.entry(state.link.seq) {
            let bytes = frame::of(state);
            self.0.shelf.write(Name::State(state.link.seq), 0, &bytes)?;
            place.insert(bytes.len() as u64);
        }
        Ok(())
    }

    /// Drops the records up to `state`, unless more have gone into the last one's file since it was chosen.
    pub(super) fn drop_through(&self, state: &Checkpoint, (opening, bytes): (Volume, Vec<u8>)) -> Result<()> {
        let (mut held, cut, mut write) = (self.held()?, state.link, self.0.live.write());
        let (mut catalog, before) = (held.catalog.clone(), held.catalog.files());
        if !catalog.by_file().any(|file| file.last().is_some_and(|volume| volume.stretch.last == cut)) {
            return Ok(());
        }
        self.shelve(state, &mut catalog)?;
        self.0.shelf.write(opening.file, 0, &bytes)?;
        (catalog.start, catalog.opening) = (cut, Some(opening));
        catalog.volumes.retain(|volume| volume.stretch.last.seq > cut.seq);
        catalog.states.retain(|seq, _| *seq >= cut.seq);
        if catalog.live_state.take_if(|(seq, _)| *seq < cut.seq).is_some() {
            write.remove(Entry::State)?;
        }
        let kept = catalog.files();
        held.commit(catalog, write)?;
        drop(held);
        before.into_keys().filter(|name| !kept.contains_key(name)).try_for_each(|name| self.0.shelf.remove(name))
    }
}

impl Held {
    fn commit(&mut self, catalog: Catalog, mut write: Write) -> Result<()> {
        write.put(Entry::Catalog, &catalog)?;
        write.commit().inspect_err(|_| self.in_doubt = true)?;
        self.catalog = catalog;
        Ok(())
    }
}
