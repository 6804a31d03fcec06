//! The commands that read history.

mod audit;
mod checks;
mod export;
mod listing;
mod print;
mod replay;
mod source;
mod status;
mod why;

use std::io::{BufWriter, Write};

use anyhow::Result;

pub use self::{
    print::local,
    source::{Source, Times},
    why::print_story,
};
use crate::settings::Settings;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the fleet, and what each waiting thing waits for
    Status(status::Args),
    /// Explain what happened to a machine, node, instance or set
    Why(why::Args),
    /// List decisions
    Audit(audit::Args),
    /// Verify the hash chain and decide history again; exit 0 only if all agrees. Or try other settings on it
    Replay(replay::Args),
    /// Write the journal, or a stretch of it, as JSON Lines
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
