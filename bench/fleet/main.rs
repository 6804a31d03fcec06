//! The daemon with a fleet to run: `bench/run --bench fleet -- NAME [SIZE]`, or all but the soak at their usual size.

mod commands;
mod growth;
mod restart;
mod scale;
mod soak;
#[allow(dead_code, unused_imports, reason = "shared with the tests, which use all of it")]
#[path = "../../tests/suite/support/mod.rs"]
mod support;
mod usage;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, ValueEnum)]
enum Bench {
    /// One set from none to SIZE machines and back, and then a burst of spot notices
    Scale,
    /// A start on SIZE machines, with the journal and without it
    Restart,
    /// SIZE machines in simulation, as one set
    Growth,
    /// SIZE machines in simulation, as sets of 100
    GrowthInSets,
    /// The other commands and the webhook, on SIZE objects
    Commands,
    /// SIZE minutes of churn, with retention on
    Soak,
}

#[derive(Parser)]
struct Args {
    name: Option<Bench>,
    size: Option<u32>,
    /// cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let Args { name, size, .. } = Args::parse();
    let Some(name) = name else {
        // Each has a process of its own, so that its peak memory is its own.
        for name in ["scale", "restart", "growth", "growth-in-sets", "commands"] {
            assert!(std::process::Command::new(std::env::current_exe().unwrap()).arg(name).status().unwrap().success());
        }
        return;
    };
    match name {
        Bench::Scale => actix::System::new().block_on(scale::run(size.unwrap_or(100))),
        Bench::Restart => actix::System::new().block_on(restart::run(size.unwrap_or(1000))),
        Bench::Growth => growth::run(1, size.unwrap_or(1000)),
        Bench::GrowthInSets => growth::run(size.unwrap_or(1000).div_ceil(100), 100),
        Bench::Commands => actix::System::new().block_on(commands::run(size.unwrap_or(1000))),
        Bench::Soak => actix::System::new().block_on(soak::run(size.unwrap_or(20))),
    }
}
