//! Drops the oldest records. A saved state takes their place, so what remains still replays.

use anyhow::Result;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::{History, Store, Write};
use crate::{
    api::time::{Span, WallTime},
    rules::{facts::Woken, record::Seq},
};

/// The daemon's commits wait while a batch is applied, so batches stay small.
const DROPS_AT_ONCE: usize = 256;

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
    pub fn check(&self) -> Result<(), String> {
        match self {
            _ if self.max_age < Span::minutes(60) => Err("retention.max_age must be at least 1h".into()),
            _ if self.max_size < ByteSize::mib(16) => Err("retention.max_size must be at least 16 MiB".into()),
            _ => Ok(()),
        }
    }

    /// Drops what is past the limits, but no record after `at_most`, which must end a turn.
    pub fn trim(&self, store: &Store, now: WallTime, at_most: Seq) -> Result<Trimmed> {
        let mut history = History::of(store.clone())?;
        let (start, wanted) = (history.start().seq, self.last_to_drop(store, now)?);
        if wanted.min(at_most) > start {
            // A block can end inside a turn, and replay cannot begin there.
            let (mut cut, mut state) = history.state_at(wanted.min(at_most))?;
            let mut inside = true;
            while inside && cut.seq < at_most {
                inside = false;
                history.scan_through(cut, Seq(cut.seq.0 + 1024), |record, link| {
                    inside = record.stamp.turn == state.stamp.turn;
                    if inside {
                        state.fold(&record, &mut Woken::new());
                        cut = link;
                    }
                    Ok(())
                })?;
            }
            let mut write = Write::default();
            write.checkpoint(cut, &state)?;
            write.start(&cut);
            store.commit(write)?;
        }
        let cut = store.start()?.seq;
        sweep(store, cut)?;
        Ok(Trimmed { dropped: cut.0 - start.0, held: wanted.0.saturating_sub(cut.0) })
    }

    fn last_to_drop(&self, store: &Store, now: WallTime) -> Result<Seq> {
        let (mut sizes, mut aged, mut old) = (store.checkpoint_sizes()?, Seq(0), true);
        for label in store.labels() {
            let label = label?;
            old &= now.since(label.latest) > self.max_age.duration();
            if old {
                aged = label.last.seq;
            }
            sizes.push((label.last.seq, label.bytes));
        }
        sizes.sort();
        let total: u64 = sizes.iter().map(|(_, bytes)| bytes).sum();
        // A tenth more than needed, so that a full journal is not cut anew at every look.
        let mut excess = if total > self.max_size.0 { total - self.max_size.0 / 10 * 9 } else { 0 };
        let oversize = sizes.iter().take_while(|(_, bytes)| {
            let left = excess.saturating_sub(*bytes);
            std::mem::replace(&mut excess, left) > 0
        });
        Ok(oversize.last().map_or(aged, |(seq, _)| aged.max(*seq)))
    }
}

/// Removes what lies before `cut`. If a crash interrupts this, the next trim finishes it.
fn sweep(store: &Store, cut: Seq) -> Result<()> {
    let mut blocks = Vec::new();
    for label in store.labels() {
        let label = label?;
        blocks.push(label.first);
        if label.last.seq > cut {
            break;
        }
    }
    // Either it holds later records, or it is the newest, whose label tells the next start where the small blocks begin.
    blocks.pop();
    for batch in blocks.chunks(DROPS_AT_ONCE) {
        let mut write = Write::default();
        batch.iter().try_for_each(|first| write.drop_block(store, *first))?;
        store.commit(write)?;
    }
    for (seq, _) in store.checkpoint_sizes()?.into_iter().filter(|(seq, _)| *seq < cut) {
        let mut write = Write::default();
        write.drop_checkpoint(store, seq)?;
        store.commit(write)?;
    }
    Ok(())
}
