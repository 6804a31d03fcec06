//! The list of what is sealed. Bytes on the shelf count only once it names them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Link, block::Block, shelf::Name, volume::Volume};
use crate::rules::record::Seq;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Catalog {
    /// The last record that retention has dropped.
    pub start: Link,
    /// What there was at `start`, as records that can be looked up.
    pub opening: Option<Volume>,
    /// The saved states that have a file, and its size.
    pub states: BTreeMap<Seq, u64>,
    /// The newest, which is in sled.
    pub live_state: Option<(Seq, u64)>,
    /// In order, with no gaps. A closed file has one as a rule, and the open file has one for each batch so far.
    pub volumes: Vec<Volume>,
}

impl Catalog {
    /// The last record that is sealed or dropped.
    pub fn sealed(&self) -> Link {
        self.volumes.last().map_or(self.start, |volume| volume.stretch.last)
    }

    /// Those of the file that the next batch goes in. None if it begins a new one.
    pub fn open_volumes(&self) -> &[Volume] {
        &self.volumes[self.volumes.partition_point(|volume| volume.closed)..]
    }

    /// The volumes of each file of records.
    pub fn by_file(&self) -> impl Iterator<Item = &[Volume]> {
        self.volumes.chunk_by(|a, b| a.file == b.file)
    }

    /// Oldest first.
    pub fn saved(&self) -> impl DoubleEndedIterator<Item = (Seq, u64)> {
        self.states.iter().map(|(seq, bytes)| (*seq, *bytes)).chain(self.live_state)
    }

    /// Each file, and how much of it counts.
    pub fn files(&self) -> BTreeMap<Name, u64> {
        let volumes = self.opening.iter().chain(&self.volumes).map(|volume| (volume.file, volume.end));
        volumes.chain(self.states.iter().map(|(seq, bytes)| (Name::State(*seq), *bytes))).collect()
    }

    pub fn bytes(&self) -> u64 {
        self.files().into_values().chain(self.live_state.map(|(_, bytes)| bytes)).sum()
    }
}

/// The journal at one moment. Sealed bytes never change, so this is all that a reader needs of whoever has sled open.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub catalog: Catalog,
    pub tail: Vec<Block>,
}

impl Snapshot {
    pub fn head(&self) -> Link {
        self.tail.last().map_or(self.catalog.sealed(), |turn| turn.stretch.last)
    }
}
