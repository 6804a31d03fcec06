//! `machinist export`

use std::{
    fs::File,
    io::{BufWriter, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use super::{
    print::local,
    source::{Source, Times},
};
use crate::{
    journal::{History, Period, Salvage, export},
    rules::record::Seq,
    settings::Settings,
    text::plain,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write; - is standard output. A name that ends in .zst is compressed
    file: PathBuf,
    /// From a damaged data folder, save every record up to the first damage. The folder is not changed
    #[arg(long, conflicts_with = "from")]
    salvage: bool,
    #[command(flatten)]
    times: Times,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let period = args.times.period()?;
    let mut history = match args.salvage {
        true => salvage(settings)?,
        false => only(args.source.open_with_progress(settings, period)?.journals, period)?,
    };
    if args.file == Path::new("-") {
        return export(&mut history, period, out).map(drop);
    }
    let cannot = || format!("cannot write {}", args.file.display());
    let path = std::path::absolute(&args.file)?;
    let mut fill = |file: &File| {
        let mut file = BufWriter::new(file);
        let records = if path.extension().is_some_and(|extension| extension == "zst") {
            let mut compressed = zstd::Encoder::new(&mut file, 3)?;
            let records = export(&mut history, period, &mut compressed)?;
            compressed.finish().with_context(cannot)?;
            records
        } else {
            export(&mut history, period, &mut file)?
        };
        file.flush().with_context(cannot)?;
        anyhow::Ok(format!("Wrote {records} records to {}.", args.file.display()))
    };
    // An export that fails must not take an earlier one with it, so a file is drafted first.
    if path.symlink_metadata().ok().is_none_or(|target| target.is_file()) {
        let draft = tempfile::NamedTempFile::new_in(path.parent().with_context(cannot)?).with_context(cannot)?;
        let summary = fill(draft.as_file())?;
        draft.as_file().sync_all().with_context(cannot)?;
        draft.persist(&path).with_context(cannot)?;
        return Ok(writeln!(out, "{summary}")?);
    }
    // A rename would destroy a link, a pipe or a device.
    let summary = if path.is_file() {
        let mut draft = tempfile::tempfile()?;
        let summary = fill(&draft)?;
        draft.rewind()?;
        File::create(&path).and_then(|mut linked| std::io::copy(&mut draft, &mut linked)).with_context(cannot)?;
        summary
    } else {
        fill(&File::create(&path).with_context(cannot)?)?
    };
    // The target may be standard output by another name.
    eprintln!("{summary}");
    Ok(())
}

fn salvage(settings: &Settings) -> Result<History> {
    let Salvage { mut history, damage } = Salvage::of(&Source::folder(settings))?;
    let (last, time) = (history.end().unwrap_or_default().seq, local(history.last_time()?));
    if history.start().seq > Seq(0) {
        eprintln!("The salvage begins at record {}.", history.start().seq.next());
    }
    match damage {
        Some(cause) => eprintln!("The salvage stops after record {last}, {time}: {}.", plain(format!("{cause:#}"))),
        None => eprintln!("No record in it is damaged. The last is {last}, {time}."),
    }
    Ok(history)
}

/// An export is one hash chain, so it cannot hold two journals.
fn only(mut journals: Vec<History>, period: Period) -> Result<History> {
    if journals.len() == 1 {
        return Ok(journals.remove(0));
    }
    let mut within = Vec::new();
    for mut history in journals {
        let (first, last) = (history.first_time()?.unwrap_or_default(), history.last_time()?);
        within.extend(period.overlaps(first, last).then(|| (format!("{} to {}", local(first), local(last)), history)));
    }
    let (spans, mut journals): (Vec<_>, Vec<_>) = within.into_iter().unzip();
    if journals.len() > 1 {
        bail!("an export holds one journal; choose one with --since and --until:\n  {}", spans.join("\n  "));
    }
    journals.pop().context("the archive holds nothing from that time")
}
