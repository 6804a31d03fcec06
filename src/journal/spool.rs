//! Records from outside a sound journal, sealed into a temporary one so that queries can use its index.

use anyhow::Result;

use super::{
    History, Link, Sizes,
    catalog::{Catalog, Snapshot},
    checkpoint::Checkpoint,
    opening,
    shelf::{Name, Shelf},
    view::View,
    volume::Batch,
};
use crate::rules::{record::Record, state::State};

pub struct Spool {
    shelf: Shelf,
    catalog: Catalog,
    state: Checkpoint,
    batch: Batch,
}

impl Spool {
    pub fn new(start: Link, state: State) -> Result<Self> {
        let saved = Checkpoint::new(start, &state)?;
        let (opening, bytes) = opening::bind(state);
        let shelf = Shelf::scratch([opening.file, Name::Records(start.seq)])?;
        shelf.write(opening.file, 0, &bytes)?;
        let catalog = Catalog { start, opening: Some(opening), live_state: Some((start.seq, 0)), ..Catalog::default() };
        Ok(Self { shelf, catalog, state: saved, batch: Batch::after(start) })
    }

    pub fn head(&self) -> Link {
        self.batch.stretch.last
    }

    /// Takes the next record, and returns its link.
    pub fn push(&mut self, record: &Record) -> Result<Link> {
        if self.batch.stretch.records() == Sizes::default().file {
            self.seal()?;
        }
        Ok(self.batch.push(record).0.last)
    }

    fn seal(&mut self) -> Result<()> {
        let at = self.catalog.volumes.last().map_or(0, |volume| volume.end);
        let (volume, bytes) = self.batch.bind(Name::Records(self.catalog.start.seq), at);
        self.shelf.write(volume.file, at, &bytes)?;
        self.catalog.volumes.push(volume);
        Ok(())
    }

    pub fn finish(mut self) -> Result<History> {
        if self.batch.stretch.records() > 0 {
            self.seal()?;
        }
        let Self { shelf, catalog, state, .. } = self;
        Ok(History::new(View::new(shelf, Snapshot { catalog, tail: Vec::new() }, move || Ok(Some(state.clone())))))
    }
}
