//! Where a query reads from, and for which time.

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use super::print::local;
use crate::{
    archive::{self, Fetched},
    history::moment::Moment,
    journal::{Folder, History, Period},
    rules::record::Seq,
    settings::Settings,
    text::plain,
};

/// Work that ends sooner shows no progress.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Source {
    /// Read an export (- is standard input) or an archive (a folder or s3://bucket/prefix) instead of the data folder
    #[arg(long, value_name = "PLACE")]
    from: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Times {
    /// From this time: 2h, yesterday, 14:05, 2026-03-02, "2026-03-02 14:05" or RFC 3339
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Up to this time; a day counts to its end
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
}

impl Times {
    pub fn period(&self) -> Result<Period> {
        let (since, until) = (self.since.map(|since| since.first), self.until.map(|until| until.last));
        if let Some((since, until)) = since.zip(until) {
            ensure!(
                since <= until,
                "--since is later than --until: they are read as {} and {}",
                local(since),
                local(until)
            );
        }
        Ok(Period { since, until })
    }
}

impl Source {
    pub fn folder(settings: &Settings) -> Folder {
        let folder = settings.folder();
        if !folder.has_journal() && folder.demo().has_journal() { folder.demo() } else { folder }
    }

    /// Where more may yet be written to what is read.
    pub fn followed(&self, settings: &Settings) -> Option<Folder> {
        self.from.is_none().then(|| Self::folder(settings))
    }

    /// Only an archive can hold several journals, or have gaps. Of an archive, only the days of `period` are read.
    pub fn open(&self, settings: &Settings, period: Period) -> Result<Fetched> {
        let one = |history| Fetched { journals: vec![history], gaps: Vec::new() };
        let mut fetched = match &self.from {
            Some(place) if archive::is_archive(place) => {
                let (bar, place) = (progress("{spinner} fetched {pos} of {len} files"), place.to_string_lossy());
                let report = |done, total| {
                    bar.set_length(total);
                    advance(&bar, done - bar.position());
                };
                let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
                runtime.block_on(archive::fetch(&place, period, report))?
            }
            Some(file) => one(History::from_export(file)?),
            None => {
                let folder = Self::folder(settings);
                if folder.path() != settings.folder().path() {
                    eprintln!("No daemon has written to {}; this is the demo's journal.", settings.folder());
                }
                one(History::open(&folder)?)
            }
        };
        fetched.gaps.iter().for_each(|gap| eprintln!("{}", plain(gap.to_string())));
        ensure!(
            !fetched.journals.is_empty(),
            "no part of the archive can be read: no sound file follows a saved state"
        );
        for history in fetched.journals.iter_mut().filter(|history| history.start().seq > Seq(0)) {
            let time = history.first_time()?.map(|time| format!(", {}", local(time))).unwrap_or_default();
            eprintln!("History begins at record {}{time}.", history.start().seq.next());
        }
        Ok(fetched)
    }

    /// For a query that prints only when it is done.
    pub fn open_with_progress(&self, settings: &Settings, period: Period) -> Result<Fetched> {
        let (mut fetched, bar) = (self.open(settings, period)?, progress("{spinner} read {human_pos} records"));
        for history in &mut fetched.journals {
            let bar = bar.clone();
            history.on_progress(move |more| advance(&bar, more));
        }
        Ok(fetched)
    }
}

/// Shows only on a terminal, and is wiped when dropped.
fn progress(template: &str) -> ProgressBar {
    ProgressBar::hidden().with_style(ProgressStyle::with_template(template).expect("our templates are valid"))
}

fn advance(bar: &ProgressBar, by: u64) {
    if bar.is_hidden() && bar.elapsed() > PATIENCE {
        bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
    }
    bar.inc(by);
}
