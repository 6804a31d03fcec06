//! `machinist doctor`

use std::{cell::RefCell, io::Write};

use anyhow::{Result, ensure};

use crate::{
    doctor::{Finding, Grade, examine},
    settings::Settings,
    text::plain,
};

#[derive(clap::Args)]
pub struct Args {
    /// Check for `run --observe`
    #[arg(long)]
    observe: bool,
    /// Check for `run --autoscale`
    #[arg(long)]
    autoscale: bool,
}

pub fn run(args: Args, mut settings: Settings) -> Result<()> {
    settings.rules.autoscale |= args.autoscale;
    let grades = RefCell::new(Vec::new());
    let print = |Finding { grade, topic, text, remedy }| {
        grades.borrow_mut().push(grade);
        let remedy = remedy.map(|remedy| format!("\n{:15}To mend: {}", "", plain(remedy))).unwrap_or_default();
        // A reader that has left must not turn the verdict into a success.
        let _ = writeln!(std::io::stdout(), "{:<6}{topic:<9}{}{remedy}", grade.to_string(), plain(text));
    };
    actix::System::new().block_on(examine(&settings, args.observe, &print));
    let count = |grade| grades.borrow().iter().filter(|found| **found == grade).count();
    let summary = format!("failures: {}, warnings: {}", count(Grade::Fail), count(Grade::Warn));
    ensure!(count(Grade::Fail) == 0, "{summary}");
    Ok(writeln!(std::io::stdout(), "{summary}")?)
}
