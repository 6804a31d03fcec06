//! The commands that read history.

mod audit;
mod export;
mod replay;
mod status;
mod why;

use std::{
    io::{BufWriter, Write},
    path::PathBuf,
};

use anyhow::Result;
use comfy_table::{Table, presets};

pub use self::why::print_story;
use crate::{api::time::WallTime, journal::History, settings::Settings, text::plain};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the fleet, and what each waiting thing waits for
    Status(status::Args),
    /// Explain what happened to a machine, node, instance or set
    Why(why::Args),
    /// List decisions
    Audit(audit::Args),
    /// Verify the hash chain and decide history again; exit 0 only if all agrees
    Replay(replay::Args),
    /// Write the journal as JSON Lines
    Export(export::Args),
}

impl Command {
    pub fn run(self, settings: &Settings) -> Result<()> {
        let out = &mut BufWriter::new(std::io::stdout().lock());
        match self {
            Self::Status(args) => status::run(args, settings, out),
            Self::Why(args) => why::run(args, settings, out),
            Self::Audit(args) => audit::run(args, settings, out),
            Self::Replay(args) => replay::run(args, settings, out),
            Self::Export(args) => export::run(args, settings, out),
        }?;
        Ok(out.flush()?)
    }
}

#[derive(clap::Args)]
struct Source {
    /// Read an export instead of the data folder; - is standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
}

impl Source {
    fn open(&self, settings: &Settings) -> Result<History> {
        let folder = settings.folder();
        match &self.from {
            Some(file) => History::from_export(file),
            None if !folder.has_journal() && folder.demo().has_journal() => {
                eprintln!("No daemon has written to {folder}; this is the demo's journal.");
                History::open(&folder.demo())
            }
            None => History::open(&folder),
        }
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
}

fn print_table(out: &mut dyn Write, rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.iter().map(plain).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    Ok(writeln!(out, "{}", table.trim_fmt())?)
}

fn heading(titles: &[&str]) -> Vec<String> {
    titles.iter().map(ToString::to_string).collect()
}

fn cell(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

fn local(time: WallTime) -> String {
    time.timestamp().to_zoned(jiff::tz::TimeZone::system()).strftime("%F %T%.2f").to_string()
}
