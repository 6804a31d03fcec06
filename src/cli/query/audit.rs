//! `machinist audit`

use std::{io::Write, time::Duration};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use strum::VariantNames;

use super::{
    listing::{Format, Listing, Row},
    print::{action, cell, local},
    source::{Source, Times},
};
use crate::{
    history::{
        audit::{Count, Counts, Cursor, Entry, Filter, audit},
        name::Name,
    },
    journal::{Folder, Hangup, History},
    rules::action::Verb,
    settings::Settings,
    text::plain,
};

const LOOK_EVERY: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    times: Times,
    /// Only these actions
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Verb::VARIANTS).try_map(|name| name.parse::<Verb>()))]
    action: Vec<Verb>,
    /// Only this Machine
    #[arg(long)]
    machine: Option<String>,
    /// Only this Node, by its short or full name
    #[arg(long)]
    node: Option<String>,
    /// Only this instance, by its id or providerID
    #[arg(long)]
    instance: Option<String>,
    /// Only this MachineSet
    #[arg(long)]
    set: Option<String>,
    /// Only reasons with this code, as --count lists them, or with these words
    #[arg(long)]
    reason: Option<String>,
    /// Also list status writes, look-ups and other routine
    #[arg(long)]
    all: bool,
    /// Count the decisions by action and reason
    #[arg(long)]
    count: bool,
    /// Keep listing decisions as they are made
    #[arg(long, short, conflicts_with_all = ["count", "from", "until"])]
    follow: bool,
    #[arg(long, short, default_value = "table")]
    output: Format,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let [set, machine, node, instance] =
        [args.set, args.machine, args.node, args.instance].map(|name| name.as_deref().map(Name::new));
    let (period, actions, reason) = (args.times.period()?, args.action, args.reason);
    let filter = Filter { period, actions, set, machine, node, instance, reason, all: args.all };
    if args.count {
        let mut counts = Counts::default();
        for mut history in args.source.open_with_progress(settings, period)?.journals {
            audit(&mut history, &filter, |entry| {
                counts.add(entry);
                Ok(())
            })?;
        }
        let mut listing = Listing::begin::<Count>(args.output, out)?;
        counts.most_first().try_for_each(|count| listing.add(count))?;
        return end(&mut listing, &filter);
    }
    let journals = args.source.open(settings, period)?.journals;
    let (mut listing, mut cursor) = (Listing::begin::<Entry>(args.output, out)?, None);
    for mut history in journals {
        cursor = Some(audit(&mut history, &filter, |entry| listing.add(entry))?);
    }
    end(&mut listing, &filter)?;
    match cursor.filter(|_| args.follow) {
        Some(cursor) => follow(&Source::folder(settings), cursor, &filter, &mut listing),
        None => Ok(()),
    }
}

/// An empty list must not pass for proof that nothing was done to a machine.
fn end(listing: &mut Listing, filter: &Filter) -> Result<()> {
    listing.flush()?;
    match filter.narrowest() {
        _ if !listing.is_empty => {}
        Some(name) => eprintln!(
            "No decision matches. `machinist why {}` also finds a node that never joined, and suggests near names.",
            plain(name.as_str())
        ),
        None => eprintln!("No decision matches."),
    }
    Ok(())
}

/// Opens the journal anew each time, and so outlasts a restart of the daemon.
fn follow(folder: &Folder, mut cursor: Cursor, filter: &Filter, listing: &mut Listing) -> Result<()> {
    loop {
        std::thread::sleep(LOOK_EVERY);
        if folder.committed()? > cursor.at.seq {
            match History::open(folder).and_then(|mut more| cursor.go_on(&mut more, filter, |entry| listing.add(entry)))
            {
                Err(error) if !error.is::<Hangup>() => return Err(error),
                _ => listing.flush()?,
            }
        }
    }
}

impl Row for Entry {
    const TITLES: &[&str] = &["TIME", "SEQ", "ACTION", "MACHINE", "NODE", "INSTANCE", "REASON"];
    const FIELDS: &[&str] =
        &["seq", "time", "action", "set", "machine", "node", "instance", "code", "reason", "cause", "withheld"];

    fn cells(self) -> Vec<String> {
        let node = self.node.as_ref().map(|node| crate::journal::short_name(node.as_str()));
        let (when, what) = (local(self.time), action(self.action, self.withheld));
        let reason = match &self.set {
            Some(set) if self.machine.is_none() => format!("set {set}: {}", self.reason),
            _ => self.reason,
        };
        vec![when, self.seq.to_string(), what, cell(&self.machine), cell(&node), cell(&self.instance), reason]
    }
}

impl Row for Count {
    const TITLES: &[&str] = &["COUNT", "ACTION", "CODE", "LATEST"];
    const FIELDS: &[&str] = &["count", "action", "code", "withheld", "example"];

    fn cells(self) -> Vec<String> {
        vec![self.count.to_string(), action(self.action, self.withheld), self.code.into(), self.example]
    }
}
