//! `machinist report`

use std::{
    fs::{File, Permissions},
    io::{Read, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::query::{Source, Times, local};
use crate::{
    rules::reason::counted,
    settings::Settings,
    web::{self, DOCTYPE, Journals, Report},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write, such as incident.html; - is standard output
    file: PathBuf,
    #[command(flatten)]
    times: Times,
    #[command(flatten)]
    source: Source,
}

pub fn run(Args { file, times, source }: Args, settings: &Settings) -> Result<()> {
    let (period, name, is_piped) = (times.period()?, file.display(), file == Path::new("-"));
    ensure!(
        is_piped || may_replace(&file).with_context(|| format!("cannot read {name}"))?,
        "{name} is not a report, so it is left alone; name a new file to write, and an export to read with --from"
    );
    let journals = Journals::open(None, || Ok(source.open_with_progress(settings, period)?.journals))?;
    let Report { html, since, until, machines, explained } = web::report(journals, period)?;
    if is_piped {
        std::io::stdout().write_all(html.as_bytes())?;
    } else {
        write_private(&file, &html).with_context(|| format!("cannot write {name}"))?;
        eprintln!(
            "Wrote {name}: {}, from {} to {}.",
            counted(machines, "machine", "machines"),
            local(since),
            local(until)
        );
    }
    if explained < machines {
        eprintln!("It has every decision, and the `why` of the {explained} machines that most happened to.");
    }
    Ok(())
}

fn write_private(path: &Path, html: &str) -> std::io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(0o600))?;
    }
    file.write_all(html.as_bytes())
}

/// `report FILE` is easily typed for `report --from FILE`.
fn may_replace(path: &Path) -> std::io::Result<bool> {
    let mut top = Vec::new();
    if path.is_file() {
        File::open(path)?.take(DOCTYPE.len() as u64).read_to_end(&mut top)?;
    }
    Ok(top.is_empty() || top == DOCTYPE.as_bytes())
}
