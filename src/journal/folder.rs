//! The data folder: what it holds, and who may open it.

use std::{
    fs::{self, File, TryLockError},
    io::ErrorKind,
    num::NonZero,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use super::{private, shelf::Shelf};
use crate::{migrations::FORMAT, rules::record::Seq};

#[derive(Clone, Debug, derive_more::Display)]
#[display("{}", _0.display())]
pub struct Folder(PathBuf);

/// Holds a folder until it is dropped.
pub(super) struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough: a child that another thread is starting has a copy of the file, and so the lock.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl Folder {
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn sled(&self) -> PathBuf {
        self.0.join("sled")
    }

    pub(super) fn shelf(&self) -> Shelf {
        Shelf::new(self.0.join("sealed"))
    }

    pub(super) fn socket(&self) -> PathBuf {
        self.0.join("query.sock")
    }

    /// Holds the number of the last record committed. sled drops a damaged end in silence; this shows that it did.
    pub(super) fn witness(&self) -> PathBuf {
        self.0.join("HEAD")
    }

    pub fn has_journal(&self) -> bool {
        self.0.join("FORMAT").exists() || self.witness().exists() || self.shelf().path().exists()
    }

    pub(super) fn require_journal(&self) -> Result<()> {
        ensure!(self.has_journal(), "there is no journal in {self}; name the daemon's folder with --data-dir");
        Ok(())
    }

    /// The demo keeps its journal apart, so that it can never be mixed with a real one.
    pub fn demo(&self) -> Self {
        Self(self.0.join("demo"))
    }

    /// Present in a folder that the demo made.
    pub fn demo_marker(&self) -> PathBuf {
        self.0.join("DEMO")
    }

    /// The disk that it takes.
    pub fn bytes(&self) -> u64 {
        disk_usage(&self.0)
    }

    pub fn create(&self) -> Result<()> {
        private::claim(&self.0).with_context(|| format!("cannot create the data folder {self}"))
    }

    /// Keeps others out. None if someone else has the folder.
    pub(super) fn lock(&self) -> Result<Option<Lock>> {
        self.create()?;
        self.try_lock(File::try_lock)
    }

    pub(super) fn lock_shared(&self) -> Result<Option<Lock>> {
        self.try_lock(File::try_lock_shared)
    }

    fn try_lock(&self, lock: fn(&File) -> Result<(), TryLockError>) -> Result<Option<Lock>> {
        let folder = File::open(&self.0).with_context(|| format!("cannot open the data folder {self}"))?;
        match lock(&folder) {
            Ok(()) => Ok(Some(Lock(folder))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {self}")),
        }
    }

    /// 0 for a folder with no journal yet.
    pub(super) fn format(&self) -> Result<u32> {
        if !self.has_journal() {
            return Ok(0);
        }
        let read = || anyhow::Ok(fs::read_to_string(self.0.join("FORMAT"))?.trim().parse::<NonZero<u32>>()?.get());
        let format = read().context("its FORMAT file cannot be read").map_err(|error| self.damaged(error))?;
        if format > FORMAT {
            bail!(
                "the journal in {self} has format {format}, and this machinist reads up to format {FORMAT}; \
                 use the newer machinist that wrote it. Nothing was changed"
            );
        }
        Ok(format)
    }

    pub(super) fn set_format(&self, format: u32) -> Result<()> {
        File::open(self.sled())?.sync_all()?;
        let draft = self.0.join("FORMAT.new");
        fs::write(&draft, format!("{format}\n"))?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, self.0.join("FORMAT"))?;
        Ok(File::open(&self.0)?.sync_all()?)
    }

    /// Better to wait here than to start and fail at the first commit.
    pub(super) fn check_room(&self) -> Result<()> {
        Ok(std::io::Write::write_all(&mut tempfile::tempfile_in(&self.0)?, &vec![1; 1 << 20])?)
    }

    /// A record that is known to have been committed: as a rule the last.
    pub fn committed(&self) -> Result<Seq> {
        let committed = match fs::read(self.witness()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            read => read?,
        };
        // The witness is not synced, so a power cut can leave it empty or behind, though never ahead.
        Ok(Seq(String::from_utf8_lossy(&committed).trim().parse().unwrap_or(0)))
    }
}

/// Files come and go meanwhile, so one that cannot be read counts as nothing.
fn disk_usage(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| {
        let found = entry.metadata().ok()?;
        Some(if found.is_dir() { disk_usage(&entry.path()) } else { found.blocks() * 512 })
    };
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(size).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_the_locked_file_does_not_keep_the_folder() {
        let home = tempfile::tempdir().unwrap();
        let folder = Folder::new(home.path().join("data"));
        let lock = folder.lock().unwrap().unwrap();
        let _inherited = lock.0.try_clone().unwrap();
        assert!(folder.lock().unwrap().is_none());
        drop(lock);
        assert!(folder.lock().unwrap().is_some());
    }
}
