//! A copy of history that outlives the disk: exports in S3 or a folder, laid out by cluster and day.

mod fetch;
mod keeper;
mod layout;
mod place;
mod upload;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::{
    fetch::{Fetched, Gap, fetch},
    keeper::Keeper,
    place::is_archive,
    upload::Uploader,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArchiveSettings {
    /// `s3://bucket/prefix` or a folder. Empty turns the archive off.
    pub to: String,
    pub cluster: String,
}

impl ArchiveSettings {
    pub fn is_on(&self) -> bool {
        !self.to.is_empty()
    }

    pub fn check(&self) -> Result<()> {
        if !self.is_on() {
            return Ok(());
        }
        place::Place::parse(&self.to)?;
        let fits = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        ensure!(
            !self.cluster.is_empty() && self.cluster.chars().all(fits),
            "archive.cluster must name this cluster within the archive, in letters, digits, dots, dashes and underscores"
        );
        Ok(())
    }
}
