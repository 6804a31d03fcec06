//! Checks a stored journal without changing it, and names its damage.

use std::{
    fs::{self, File},
    io::ErrorKind,
    path::Path,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Folder, Live, Store, private, view::View};
use crate::{migrations, rules::record::Seq};

const SCRATCH: &str = "machinist-copy-";

impl Folder {
    /// Reads a copy of sled's files, made in `scratch`. Opening lets sled erase all that follows a damaged spot, so the
    /// files themselves are opened only after a copy has proved whole.
    pub(super) fn with_copy<T>(&self, scratch: &Path, format: u32, read: impl FnOnce(Live) -> Result<T>) -> Result<T> {
        let copy = private::scratch().prefix(SCRATCH).tempdir_in(scratch)?;
        // sled removes its folder, which must not free the name before `copy` is done with it.
        let path = copy.path().join("sled");
        ensure!(self.sled().join("db").exists(), self.damaged(anyhow!("sled/db is missing")));
        copy_tree(&self.sled(), &path)
            .with_context(|| format!("cannot copy the journal in {self} to {} to read it", scratch.display()))?;
        let open = || {
            let live = Live::open_copy(&path)?;
            migrations::run(migrations::STEPS, &live, format, |_| Ok(()))?;
            read(live)
        };
        open().map_err(|error| self.damaged(error))
    }

    /// The journal as a stopped daemon left it. Fails if any of it is missing.
    pub(super) fn inspect(&self, scratch: &Path, format: u32) -> Result<View> {
        self.with_copy(scratch, format, |live| {
            let store = Store::new(live, self.shelf(), None)?;
            let (snapshot, state) = (store.snapshot()?, store.live_state()?);
            self.check_length(snapshot.head().seq)?;
            self.shelf().check(&snapshot.catalog, snapshot.head().seq)?;
            Ok(View::new(self.shelf(), snapshot, move || Ok(state.clone())))
        })
    }

    /// Removes the copy that a killed start left behind.
    pub(super) fn sweep(&self) -> Result<()> {
        for entry in fs::read_dir(self.path())?.flatten() {
            if entry.file_name().to_string_lossy().starts_with(SCRATCH) {
                fs::remove_dir_all(entry.path())?;
            }
        }
        Ok(())
    }

    /// Fails if the journal ends before a record that is known to have been committed.
    pub(super) fn check_length(&self, head: Seq) -> Result<()> {
        let committed = self.committed()?;
        ensure!(head >= committed, "it can be read up to record {head}, but {committed} was committed");
        Ok(())
    }

    pub(super) fn damaged(&self, cause: anyhow::Error) -> anyhow::Error {
        if is_disk_full(&cause) {
            return cause;
        }
        Damaged { folder: self.clone(), cause }.into()
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the journal in {folder} is damaged: {cause:#}. Nothing was changed. The fleet does not depend on it: to carry on, \
     save what can be read with `machinist export --salvage FILE`, move the folder aside and start again"
)]
pub(super) struct Damaged {
    folder: Folder,
    pub cause: anyhow::Error,
}

pub(super) fn is_disk_full(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let sled = cause.downcast_ref().and_then(|error| if let sled::Error::Io(io) = error { Some(io) } else { None });
        let io: Option<&std::io::Error> = sled.or(cause.downcast_ref());
        io.is_some_and(|io| matches!(io.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
    })
}

fn copy_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            // Not `fs::copy`, which would carry over the permissions of a read-only folder.
            std::io::copy(&mut File::open(entry.path())?, &mut File::create(target)?)?;
        }
    }
    Ok(())
}
