//! `machinist status`

use std::io::Write;

use anyhow::Result;

use super::{Output, Source, cell, heading, local, print_table};
use crate::{history::status::fleet, settings::Settings};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, short, default_value = "table")]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let fleet = fleet(&args.source.open(settings)?.latest()?);
    if args.output == Output::Json {
        return Ok(writeln!(out, "{}", serde_json::to_string(&fleet)?)?);
    }
    writeln!(out, "As of record {}, {}\n", fleet.seq, local(fleet.time))?;
    let sets = fleet.sets.iter().map(|set| {
        vec![
            set.name.to_string(),
            set.desired.to_string(),
            set.current.to_string(),
            set.ready.to_string(),
            cell(&set.waiting),
        ]
    });
    print_table(out, [heading(&["SET", "DESIRED", "CURRENT", "READY", "WAITING"])].into_iter().chain(sets))?;
    writeln!(out)?;
    let machines = fleet.machines.iter().map(|m| {
        vec![m.name.to_string(), cell(&m.phase), cell(&m.node), cell(&m.instance), cell(&m.state), cell(&m.waiting)]
    });
    print_table(
        out,
        [heading(&["MACHINE", "PHASE", "NODE", "INSTANCE", "STATE", "WAITING"])].into_iter().chain(machines),
    )
}
