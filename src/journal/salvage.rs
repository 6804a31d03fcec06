//! Reads a copy of a damaged journal, up to the first damage.

use anyhow::{Context, Result, anyhow, ensure};

use super::{Folder, History, Link, Store, folder::Damaged};
use crate::migrations::{self, FORMAT};

pub struct Salvage {
    pub history: History,
    /// Why it ends where it does, if the journal went on.
    pub damage: Option<anyhow::Error>,
}

impl Salvage {
    pub fn of(folder: &Folder) -> Result<Self> {
        ensure!(folder.has_journal(), "there is no journal in {folder}; name the daemon's folder with --data-dir");
        let _lock = folder.lock_shared()?.with_context(|| format!("a daemon has {folder} open; stop it first"))?;
        let hopeless = |cause: anyhow::Error| anyhow!("no record in {folder} can be saved: {cause:#}");
        // The records are checked against their hashes, so a lost FORMAT file need not cost them.
        let format = folder.format().or_else(|error| error.downcast::<Damaged>().map(|_| FORMAT))?;
        let copy = folder.replica(&std::env::temp_dir());
        let copy =
            copy.map_err(|error| hopeless(error.downcast().map_or_else(|other| other, |Damaged { cause, .. }| cause)))?;
        migrations::run(migrations::STEPS, &copy.store, format, |_| Ok(())).map_err(hopeless)?;
        let start = copy.store.start().map_err(hopeless)?;
        let mut end = start;
        match walk(&copy.store, &mut end).and_then(|()| folder.check_length(&copy.store)).err() {
            Some(cause) if end == start => Err(hopeless(cause)),
            damage => Ok(Self { history: History::of_copy(copy, start, end), damage }),
        }
    }
}

/// Moves `end` past each whole turn. A block can end within one, and half a turn would not replay.
fn walk(store: &Store, end: &mut Link) -> Result<()> {
    let mut at = *end;
    while let Some(block) = store.block(at.seq.next())?.filter(|block| block.before == at) {
        for (record, link) in block.records()? {
            if record.seq == record.stamp.turn {
                *end = at;
            }
            at = link;
        }
    }
    ensure!(at == store.head()?, "record {} is missing", at.seq.next());
    *end = at;
    Ok(())
}
