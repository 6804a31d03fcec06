//! `machinist audit`

use std::io::Write;

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

use super::{Output, Source, cell, heading, local, print_table};
use crate::{
    history::audit::{Filter, audit},
    rules::action::Verb,
    settings::Settings,
};

/// A table is laid out this many rows at a time, so that memory does not grow with the journal.
const PAGE: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// Only these actions
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Verb::VARIANTS).try_map(|name| name.parse::<Verb>()))]
    action: Vec<Verb>,
    /// Only this Machine
    #[arg(long)]
    machine: Option<String>,
    /// Only this MachineSet
    #[arg(long)]
    set: Option<String>,
    /// Also list status writes, look-ups and other routine
    #[arg(long)]
    all: bool,
    #[arg(long, short, default_value = "table")]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let (set, machine) = (args.set.as_deref().map(Into::into), args.machine.as_deref().map(Into::into));
    let filter = Filter { actions: args.action, set, machine, all: args.all };
    let mut history = args.source.open(settings)?;
    if args.output == Output::Json {
        return audit(&mut history, &filter, |entry| Ok(writeln!(out, "{}", serde_json::to_string(&entry)?)?));
    }
    let mut rows = vec![heading(&["TIME", "SEQ", "ACTION", "MACHINE", "NODE", "INSTANCE", "REASON"])];
    audit(&mut history, &filter, |entry| {
        if rows.len() == PAGE {
            print_table(out, rows.drain(..))?;
        }
        let (machine, node, instance) = (cell(&entry.machine), cell(&entry.node), cell(&entry.instance));
        rows.push(vec![
            local(entry.time),
            entry.seq.to_string(),
            entry.action.to_string(),
            machine,
            node,
            instance,
            entry.reason,
        ]);
        Ok(())
    })?;
    print_table(out, rows)
}
