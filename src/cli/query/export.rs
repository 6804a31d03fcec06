//! `machinist export`

use std::{
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::Source;
use crate::{journal::export, settings::Settings};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write; - is standard output
    file: PathBuf,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let mut history = args.source.open(settings)?;
    if args.file == Path::new("-") {
        return export(&mut history, out).map(drop);
    }
    // An export that fails must not take an earlier one with it.
    let cannot = || format!("cannot write {}", args.file.display());
    let path = std::path::absolute(&args.file)?;
    let mut draft =
        BufWriter::new(tempfile::NamedTempFile::new_in(path.parent().with_context(cannot)?).with_context(cannot)?);
    let records = export(&mut history, &mut draft)?;
    let draft = draft.into_inner().with_context(cannot)?;
    draft.as_file().sync_all().with_context(cannot)?;
    draft.persist(&path).with_context(cannot)?;
    Ok(writeln!(out, "Wrote {records} records to {}.", args.file.display())?)
}
