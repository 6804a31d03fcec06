//! Drops the oldest records, a file at a time. A saved state takes their place, so what remains still replays.

use anyhow::Result;
use bytesize::ByteSize;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{History, Store, catalog::Catalog, checkpoint::Checkpoint, opening, volume::Volume};
use crate::{
    api::time::{Span, WallTime},
    rules::record::Seq,
};

/// Files are kept to this share of either limit, so that the journal stays close to it.
const STEPS: u32 = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {
    pub max_age: Span,
    pub max_size: ByteSize,
}

impl Default for Retention {
    fn default() -> Self {
        Self { max_age: Span::minutes(90 * 24 * 60), max_size: ByteSize::gib(2) }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Trimmed {
    pub dropped: u64,
    /// Records that are past the limits and stay because the archive lacks them.
    pub held: u64,
}

impl Retention {
    /// The disk that a data folder needs. Beside what is sealed there is sled, and at a start a copy of it.
    pub fn room(&self) -> ByteSize {
        ByteSize(self.max_size.0.saturating_add(ByteSize::mib(100).0))
    }

    pub fn check(&self) -> Result<(), String> {
        match self {
            _ if self.max_age < Span::minutes(1) => Err("retention.max_age must be at least 1m".into()),
            _ if self.max_size < ByteSize::mib(16) => Err("retention.max_size must be at least 16 MiB".into()),
            _ => Ok(()),
        }
    }

    /// Drops the files whose records are all past the limits, but no record after `at_most`.
    pub fn trim(&self, store: &Store, now: WallTime, at_most: Seq) -> Result<Trimmed> {
        if self.is_large_step(store.catalog()?.open_volumes(), now) {
            store.close()?;
        }
        let catalog = store.catalog()?;
        let (start, doomed) = (catalog.start.seq, self.doomed(&catalog, now));
        if let Some(cut) = doomed.iter().rfind(|end| **end <= at_most) {
            let (link, state) = History::of(store.clone())?.state_at(*cut)?;
            store.drop_through(&Checkpoint::new(link, &state)?, opening::bind(state))?;
        }
        let held = doomed.last().filter(|end| **end > at_most).map_or(0, |end| end.0 - at_most.max(start).0);
        Ok(Trimmed { dropped: store.start()?.seq.0 - start.0, held })
    }

    pub(super) fn step(&self) -> std::time::Duration {
        self.max_age.duration() / STEPS
    }

    fn is_large_step(&self, file: &[Volume], now: WallTime) -> bool {
        let is_old = |first: &Volume| now.since(first.stretch.earliest) > self.step();
        file.first().is_some_and(is_old)
            || file.last().is_some_and(|last| last.end > self.max_size.0 / u64::from(STEPS))
    }

    /// The last record of each file that should go, oldest first.
    fn doomed(&self, catalog: &Catalog, now: WallTime) -> Vec<Seq> {
        let (total, mut saved, mut doomed) = (catalog.bytes(), catalog.saved().peekable(), Vec::new());
        // A tenth more than needed, so that a full journal is not cut anew at every look.
        let mut excess = if total > self.max_size.0 { total - self.max_size.0 / 10 * 9 } else { 0 };
        // The state at a cut is kept, so the oldest is only replaced.
        saved.next_if(|(seq, _)| *seq == catalog.start.seq);
        for volumes in catalog.by_file() {
            let is_old = volumes.iter().all(|volume| now.since(volume.stretch.latest) > self.max_age.duration());
            let Some(last) = volumes.last().filter(|_| is_old || excess > 0) else { break };
            let states = saved.peeking_take_while(|(seq, _)| *seq < last.stretch.last.seq).map(|(_, bytes)| bytes);
            excess = excess.saturating_sub(last.end + states.sum::<u64>());
            doomed.push(last.stretch.last.seq);
        }
        doomed
    }
}
