//! `machinist why`

use std::io::Write;

use anyhow::Result;

use super::{
    print::{Output, action, local, print_json, print_table},
    source::{Source, Times},
};
use crate::{
    api::time::Span,
    history::why::{Story, why_across},
    settings::Settings,
    text::plain,
};

#[derive(clap::Args)]
pub struct Args {
    /// A machine, node, instance id, providerID, private IP or set, present or long gone
    name: String,
    #[command(flatten)]
    times: Times,
    #[arg(long, short, default_value = "table")]
    output: Output,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    let period = args.times.period()?;
    let stories = why_across(&mut args.source.open_with_progress(settings, period)?.journals, &args.name, period)?;
    if args.output == Output::Json {
        return stories.iter().try_for_each(|story| print_json(out, story));
    }
    if stories.len() > 1 {
        writeln!(out, "{} machines have had this name; the oldest comes first.", stories.len())?;
    }
    for story in &stories {
        if stories.len() > 1 {
            writeln!(out)?;
        }
        print_story(out, story)?;
    }
    Ok(())
}

pub fn print_story(out: &mut dyn Write, story: &Story) -> Result<()> {
    [&story.answer].into_iter().chain(&story.notes).try_for_each(|sentence| writeln!(out, "{}", plain(sentence)))?;
    writeln!(out)?;
    let rows = story.lines.iter().map(|line| {
        let action = line.action.map(|verb| action(verb, line.withheld)).unwrap_or_default();
        let text = match (line.times, line.last.since(line.time).as_secs()) {
            (1, _) => line.text.clone(),
            (times, seconds) => format!("{} ({times} times in {})", line.text, Span::seconds(seconds.max(1))),
        };
        vec![format!("  {}", local(line.time)), line.seq.to_string(), action, text]
    });
    print_table(out, rows)
}
