//! `machinist replay`

use std::io::Write;

use anyhow::Result;

use super::Source;
use crate::{
    history::replay::{Replayed, replay},
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let Replayed { records, decisions, head } = replay(&mut args.source.open(settings)?)?;
    writeln!(out, "All {decisions} decisions in {records} records are reproduced.")?;
    Ok(writeln!(out, "The hash chain holds. Its head is {} at record {}.", head.hash, head.seq)?)
}
