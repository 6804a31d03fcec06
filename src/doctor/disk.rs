//! The data folder.

use std::{os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Context, Result};
use bytesize::ByteSize;

use super::{Grade, Report};
use crate::settings::Settings;

/// Below this, the daemon is about to stop.
const NEARLY_FULL: ByteSize = ByteSize::mib(32);

pub fn check(settings: &Settings, report: Report) {
    let folder = settings.folder();
    let free = match free_space(folder.path()) {
        Ok(free) => free,
        Err(error) => {
            let remedy = "give this user the folder, or choose another with --data-dir";
            return report.fault(Grade::Fail, format_args!("{folder} cannot be written: {error:#}"), remedy);
        }
    };
    let (has, most) = (format!("{folder} has {free} free"), settings.retention.room());
    let remedy = "enlarge the volume, or lower retention.max_size";
    if free < NEARLY_FULL {
        report.fault(Grade::Fail, format_args!("{has}, and the daemon stops when it cannot record"), remedy);
    } else if free + ByteSize(folder.bytes()) < most {
        report.fault(Grade::Warn, format_args!("{has}, and the journal may grow to {most}"), remedy);
    } else {
        report.note(Grade::Ok, has);
    }
    if folder.path().metadata().is_ok_and(|found| found.permissions().mode() & 0o077 != 0) {
        let path = shlex::try_quote(&folder.to_string()).map(String::from).unwrap_or_default();
        report.fault(Grade::Warn, format_args!("{folder} is open to other users"), format_args!("chmod 700 {path}"));
    }
}

/// Of the folder or, before the first start, of the one that it would be made in.
fn free_space(folder: &Path) -> Result<ByteSize> {
    let folder = std::path::absolute(folder)?;
    let nearest = folder.ancestors().find(|path| path.exists()).context("no part of its path exists")?;
    tempfile::tempfile_in(nearest)?;
    let volume = rustix::fs::statvfs(nearest)?;
    Ok(ByteSize(volume.f_bavail.saturating_mul(volume.f_frsize)))
}
