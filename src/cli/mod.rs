//! The command line: a file for each command or group of commands.

mod controls;
mod demo;
mod doctor;
mod logging;
mod manifests;
mod probes;
mod query;
mod report;
mod run;
mod sandbox;
mod serve;
mod takeover;
mod termination_handler;
mod validate;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use serde::Serialize;

use self::logging::start_logging;
use crate::{settings::Settings, text::plain};

/// Runs a Kubernetes cluster's EC2 machines, with every decision on the record.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = "Settings")]
struct Flags {
    /// A settings file, like config/machinist.toml
    #[arg(long, global = true, env = "MACHINIST_CONFIG", value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// The folder that holds the journal [default: ~/.local/state/machinist]
    #[arg(long, global = true, value_name = "FOLDER")]
    #[serde(skip_serializing_if = "Option::is_none")]
    data_dir: Option<PathBuf>,
    /// The namespace of the Machines [default: openshift-machine-api]
    #[arg(long, short, global = true)]
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Run(run::Args),
    #[command(flatten)]
    Query(query::Command),
    /// Show the fleet and its timeline in a browser, read-only and on loopback
    Serve(serve::Args),
    /// Write a stretch of time, by default the last day on the record, as one HTML file
    Report(report::Args),
    #[command(flatten)]
    Controls(controls::Command),
    #[command(flatten)]
    Takeover(takeover::Command),
    /// On a spot instance: mark its Node when EC2 gives notice
    TerminationHandler(termination_handler::Args),
    /// Play known incidents on a simulated cluster and EC2, and leave a journal to query
    Demo,
    /// Serve a simulated EC2 and play its kubelets in a throw-away cluster
    Sandbox(sandbox::Args),
    /// Check Machines, MachineSets and MachineHealthChecks in files, with no cluster
    Validate(validate::Args),
    /// Print what to apply to install machinist; with no mode, only the CRDs for plain Kubernetes
    Manifests(manifests::Args),
    /// Check the cluster, rights, credentials, EC2 and disk, and say how to mend what is wrong
    Doctor(doctor::Args),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    match dispatch(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read our output has had enough, as `head` does.
        Err(error)
            if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == std::io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("machinist: {}", format!("{error:#}").lines().map(plain).collect::<Vec<_>>().join("\n"));
            ExitCode::FAILURE
        }
    }
}

fn dispatch(Cli { command, flags }: Cli) -> Result<()> {
    let settings = Settings::load(flags.config.as_deref(), &flags)?;
    match command {
        Command::Run(args) => run::run(args, settings),
        Command::Query(command) => command.run(&settings),
        Command::Serve(args) => serve::run(args, &settings),
        Command::Report(args) => report::run(args, &settings),
        Command::Controls(command) => command.run(&settings),
        Command::Takeover(command) => command.run(&settings),
        Command::TerminationHandler(args) => termination_handler::run(args, &settings),
        Command::Demo => demo::run(&settings),
        Command::Sandbox(args) => sandbox::run(args, &settings),
        Command::Validate(args) => validate::run(args),
        Command::Manifests(args) => manifests::run(args, settings),
        Command::Doctor(args) => doctor::run(args, settings),
        Command::Completions { shell } => {
            // Through a buffer, because the generator panics if its reader leaves.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "machinist", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
        }
    }
}

/// Listens from now on. The future ends at SIGTERM or SIGINT.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
