//! `machinist replay`

use std::{collections::BTreeSet, io::Write, path::PathBuf, sync::OnceLock};

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::{
    print::{Output, cell, heading, local, print_json, print_table},
    source::Source,
};
use crate::{
    archive::Fetched,
    history::{
        changes::{Changes, Setting},
        replay::{Replayed, replay_with},
        what_if::{Divergence, Step, what_if},
    },
    journal::{Hash, Link, Period},
    rules::reason::counted,
    rules::{action::Verb, state::State},
    settings::Settings,
    text::plain,
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what_if").multiple(true))]
pub struct Args {
    /// What if a setting under [rules] had been this? May be repeated
    #[arg(long, value_name = "KEY=VALUE", group = "what_if")]
    set: Vec<Setting>,
    /// What if the MachineHealthChecks in this file had been in force? Each replaces the recorded one of its name
    #[arg(long, value_name = "FILE", group = "what_if")]
    with: Vec<PathBuf>,
    /// How to list a what-if's differences
    #[arg(long, short, requires = "what_if")]
    output: Option<Output>,
    /// Also fail unless the chain passes through this hash, taken from the daemon's log or an archive
    #[arg(long, value_name = "HASH", conflicts_with = "what_if")]
    expect: Option<Hash>,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let changes = Changes { settings: args.set, checks: super::checks::read(&args.with)? };
    let fetched = args.source.open_with_progress(settings, Period::default())?;
    if changes.is_empty() {
        return verify(fetched, args.expect, out);
    }
    let (mut found, mut recorded) = (Vec::new(), BTreeSet::new());
    for mut history in fetched.journals {
        let findings = what_if(&mut history, &changes)?;
        found.extend(findings.divergences);
        recorded.extend(findings.recorded_checks);
    }
    for new in changes.checks.iter().filter(|check| !recorded.is_empty() && !recorded.contains(&check.name)) {
        let (new, recorded) = (plain(&new.name), plain(recorded.iter().join(", ")));
        eprintln!("The record has no health check {new}, so it is tried beside those that it has: {recorded}.");
    }
    match args.output {
        Some(Output::Json) => found.iter().try_for_each(|divergence| print_json(out, divergence)),
        _ => print_divergences(&found, out),
    }
}

fn verify(Fetched { journals, gaps }: Fetched, expected: Option<Hash>, out: &mut dyn Write) -> Result<()> {
    let (mut tallies, met) = (Vec::new(), OnceLock::new());
    for mut history in journals {
        let passing = |link: Link| {
            if Some(link.hash) == expected {
                met.get_or_init(|| link.seq);
            }
        };
        tallies.push(replay_with(&mut history, State::decide, passing)?);
    }
    ensure!(gaps.is_empty(), "the archive is not whole");
    ensure!(
        expected.is_none() || met.get().is_some(),
        "the chain does not pass through that hash: it was rewritten, or the hash is from outside this history"
    );
    for Replayed { records, decisions, head } in tallies {
        writeln!(out, "All {decisions} decisions in {records} records are reproduced.")?;
        writeln!(out, "The hash chain holds. Its head is {} at record {}.", head.hash, head.seq)?;
    }
    Ok(met.get().map_or(Ok(()), |seq| writeln!(out, "It passes through the expected hash at record {seq}."))?)
}

fn print_divergences(found: &[Divergence], out: &mut dyn Write) -> Result<()> {
    if found.is_empty() {
        return Ok(writeln!(out, "No decision about any machine would have differed.")?);
    }
    let removes =
        |step: &Option<Step>| step.as_ref().is_some_and(|step| matches!(step.action, Verb::Remove | Verb::Terminate));
    let spared = found.iter().filter(|d| d.terminated && removes(&d.recorded) && !removes(&d.instead)).count();
    let added = found.iter().filter(|d| removes(&d.instead) && !removes(&d.recorded)).count();
    writeln!(out, "{} would have been treated differently.", counted(found.len(), "machine", "machines"))?;
    if spared > 0 {
        let (count, they) = (counted(spared, "termination", "terminations"), if spared == 1 { "it" } else { "they" });
        writeln!(out, "{count} would not have happened when {they} did.")?;
    }
    if added > 0 {
        writeln!(
            out,
            "{} would have been removed at a point where the record has no removal.",
            counted(added, "machine", "machines")
        )?;
    }
    writeln!(out)?;
    let show = |step: &Option<Step>| {
        step.as_ref().map_or("nothing".into(), |step| format!("{}: {}", step.action, step.reason))
    };
    let rows = found.iter().flat_map(|d| {
        let (time, machine) = (local(d.time), d.machine.to_string());
        let recorded = vec![time, d.seq.to_string(), machine, cell(&d.instance), format!("was {}", show(&d.recorded))];
        [recorded, heading(&["", "", "", "", &format!("would be {}", show(&d.instead))])]
    });
    print_table(out, [heading(&["TIME", "SEQ", "MACHINE", "INSTANCE", "FIRST DIFFERENCE"])].into_iter().chain(rows))?;
    Ok(writeln!(out, "\nWhat would have followed each difference is unknown: the record holds only what did happen.")?)
}
