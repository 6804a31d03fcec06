//! The folder of sealed files. A file is only ever added to, and goes whole.

use std::{
    collections::BTreeMap,
    fmt,
    fs::{self, File},
    io::ErrorKind,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{catalog::Catalog, checkpoint::Checkpoint, frame};
use crate::rules::record::Seq;

/// Each goes by the point in the log where it begins: a file of records, by the record before its first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Name {
    Records(Seq),
    State(Seq),
    Opening(Seq),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self {
            Self::Records(_) => "records",
            Self::State(_) => "state",
            Self::Opening(_) => "opening",
        };
        write!(f, "{:012}.{kind}", self.seq().0)
    }
}

impl Name {
    pub fn seq(self) -> Seq {
        let (Self::Records(seq) | Self::State(seq) | Self::Opening(seq)) = self;
        seq
    }

    fn parse(text: &str) -> Option<Self> {
        let seq = Seq(text.split_once('.')?.0.parse().ok()?);
        [Self::Records(seq), Self::State(seq), Self::Opening(seq)].into_iter().find(|name| name.to_string() == text)
    }
}

#[derive(Clone)]
pub struct Shelf {
    path: PathBuf,
    /// Files with no name on disk, so that even a killed query leaves nothing behind.
    scratch: Option<Arc<BTreeMap<Name, File>>>,
}

impl Shelf {
    pub fn new(path: PathBuf) -> Self {
        Self { path, scratch: None }
    }

    /// One that is never synced, and goes with its last user.
    pub fn scratch(names: [Name; 2]) -> Result<Self> {
        let files: std::io::Result<_> = names.into_iter().map(|name| Ok((name, tempfile::tempfile()?))).collect();
        Ok(Self { path: std::env::temp_dir(), scratch: Some(Arc::new(files.context("cannot make a temporary file")?)) })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn open(&self, name: Name) -> Result<File> {
        if let Some(files) = &self.scratch {
            return Ok(files.get(&name).with_context(|| format!("there is no {name}"))?.try_clone()?);
        }
        match File::open(self.path.join(name.to_string())) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("the sealed file {name} is missing; if retention has just dropped it, ask again")
            }
            opened => opened.with_context(|| format!("cannot open the sealed file {name}")),
        }
    }

    pub fn read(&self, name: Name) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut self.open(name)?, &mut bytes)?;
        Ok(bytes)
    }

    pub fn checkpoint(&self, seq: Seq) -> Result<Checkpoint> {
        let checkpoint: Result<Checkpoint> = frame::read(&self.read(Name::State(seq))?);
        let checkpoint = checkpoint.with_context(|| format!("the sealed file {} is damaged", Name::State(seq)))?;
        ensure!(checkpoint.link.seq == seq, "the sealed file {} holds another state", Name::State(seq));
        Ok(checkpoint)
    }

    /// Returns once the bytes are on disk. Whatever followed `at` was left by a write that never counted.
    pub fn write(&self, name: Name, at: u64, bytes: &[u8]) -> Result<()> {
        let write = || {
            if let Some(files) = &self.scratch {
                return files[&name].write_all_at(bytes, at);
            }
            let path = self.path.join(name.to_string());
            let file = File::options().create(at == 0).write(true).truncate(false).open(path)?;
            if file.metadata()?.len() < at {
                return Err(std::io::Error::other("it has been cut short"));
            }
            file.set_len(at)?;
            file.write_all_at(bytes, at)?;
            file.sync_data()?;
            // A new file's name must last too, and so must the shelf's own.
            for folder in self.path.ancestors().take(if at == 0 { 2 } else { 0 }) {
                File::open(folder)?.sync_all()?;
            }
            Ok(())
        };
        write().with_context(|| format!("cannot write {name} in {}", self.path.display()))
    }

    /// Our own files, with their sizes, oldest first.
    pub fn list(&self) -> Result<Vec<(Name, u64)>> {
        let mut files = Vec::new();
        if self.path.exists() {
            for entry in fs::read_dir(&self.path)? {
                let entry = entry?;
                if let Some(name) = entry.file_name().to_str().and_then(Name::parse) {
                    files.push((name, entry.metadata()?.len()));
                }
            }
        }
        files.sort_by_key(|(name, _)| (name.seq(), *name));
        Ok(files)
    }

    /// Fails if a file is missing or cut short, or shows that the journal once went past `head`.
    pub fn check(&self, catalog: &Catalog, head: Seq) -> Result<()> {
        let mut wanted = catalog.files();
        for (name, size) in self.list()? {
            ensure!(name.seq() <= head, "it can be read up to record {head}, but the sealed file {name} is later");
            ensure!(size >= wanted.remove(&name).unwrap_or(0), "the sealed file {name} is cut short");
        }
        wanted.keys().next().map_or(Ok(()), |name| bail!("the sealed file {name} is missing"))
    }

    /// Removes what a crash left: files that retention had dropped, and bytes that never came to count.
    pub fn tidy(&self, catalog: &Catalog) -> Result<()> {
        let wanted = catalog.files();
        for (name, size) in self.list()? {
            match wanted.get(&name) {
                None => self.remove(name)?,
                Some(&counted) if counted < size => self.write(name, counted, &[])?,
                Some(_) => {}
            }
        }
        Ok(())
    }

    pub fn remove(&self, name: Name) -> Result<()> {
        match fs::remove_file(self.path.join(name.to_string())) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {name}")),
        }
    }
}
