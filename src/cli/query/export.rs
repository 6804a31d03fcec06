//! `machinist export`

use std::{
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::{
    print::local,
    source::{Source, Times},
};
use crate::{
    journal::{History, Period, export},
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write; - is standard output. A name that ends in .zst is compressed
    file: PathBuf,
    #[command(flatten)]
    times: Times,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let period = args.times.period()?;
    let mut history = only(args.source.open_with_progress(settings, period)?.journals, period)?;
    if args.file == Path::new("-") {
        return export(&mut history, period, out).map(drop);
    }
    // An export that fails must not take an earlier one with it.
    let cannot = || format!("cannot write {}", args.file.display());
    let path = std::path::absolute(&args.file)?;
    let mut draft =
        BufWriter::new(tempfile::NamedTempFile::new_in(path.parent().with_context(cannot)?).with_context(cannot)?);
    let records = if path.extension().is_some_and(|extension| extension == "zst") {
        let mut compressed = zstd::Encoder::new(&mut draft, 9)?;
        let records = export(&mut history, period, &mut compressed)?;
        compressed.finish().with_context(cannot)?;
        records
    } else {
        export(&mut history, period, &mut draft)?
    };
    let draft = draft.into_inner().with_context(cannot)?;
    draft.as_file().sync_all().with_context(cannot)?;
    draft.persist(&path).with_context(cannot)?;
    Ok(writeln!(out, "Wrote {records} records to {}.", args.file.display())?)
}

/// An export is one hash chain, so it cannot hold two journals.
fn only(mut journals: Vec<History>, period: Period) -> Result<History> {
    if journals.len() == 1 {
        return Ok(journals.remove(0));
    }
    let mut within = Vec::new();
    for mut history in journals {
        let (first, last) = (history.first_time()?.unwrap_or_default(), history.latest()?.stamp.time);
        within.extend(period.overlaps(first, last).then(|| (format!("{} to {}", local(first), local(last)), history)));
    }
    let (spans, mut journals): (Vec<_>, Vec<_>) = within.into_iter().unzip();
    if journals.len() > 1 {
        bail!("an export holds one journal; choose one with --since and --until:\n  {}", spans.join("\n  "));
    }
    journals.pop().context("the archive holds nothing from that time")
}
