//! `machinist status`

use std::io::Write;

use anyhow::Result;

use super::{
    print::{Output, cell, heading, local, print_json, print_table},
    source::Source,
};
use crate::{
    actors::Clock,
    history::{moment::Moment, status::fleet_at},
    journal::Period,
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    /// As it was at this time: 2h, 14:05, "2026-03-02 14:05" or RFC 3339; a day means its end
    #[arg(long, value_name = "TIME")]
    at: Option<Moment>,
    #[arg(long, short, default_value = "table")]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let at = args.at.map(|at| at.last);
    let period = Period { since: Some(at.unwrap_or_else(|| Clock::System.now())), until: at };
    let fleet = fleet_at(&mut args.source.open_with_progress(settings, period)?.journals, at)?;
    if args.output == Output::Json {
        return print_json(out, &fleet);
    }
    writeln!(out, "As of record {}, {}", fleet.seq, local(fleet.time))?;
    fleet.warnings(usize::MAX).iter().try_for_each(|warning| writeln!(out, "{warning}"))?;
    writeln!(out)?;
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
