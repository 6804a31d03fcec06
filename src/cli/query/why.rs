//! `machinist why`

use std::io::Write;

use anyhow::Result;

use super::{Source, local, print_table};
use crate::{
    history::why::{Story, why},
    settings::Settings,
    text::plain,
};

#[derive(clap::Args)]
pub struct Args {
    /// A machine, node, instance id or set, present or long gone
    name: String,
    #[command(flatten)]
    source: Source,
}

pub fn run(args: Args, settings: &Settings, out: &mut dyn Write) -> Result<()> {
    for (index, story) in why(&mut args.source.open(settings)?, args.name.trim())?.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        print_story(out, story)?;
    }
    Ok(())
}

pub fn print_story(out: &mut dyn Write, story: &Story) -> Result<()> {
    writeln!(out, "{}\n", plain(&story.answer))?;
    let rows = story.lines.iter().map(|line| {
        let action = line.action.map(|action| action.to_string()).unwrap_or_default();
        vec![format!("  {}", local(line.time)), line.seq.to_string(), action, line.text.clone()]
    });
    print_table(out, rows)
}
