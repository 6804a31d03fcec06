//! `machinist serve`

use std::{
    io::Write,
    net::{SocketAddr, TcpListener},
};

use anyhow::{Context, Result, ensure};

use super::query::{Source, Times};
use crate::{
    settings::Settings,
    web::{self, Journals},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the page: a loopback address. Port 0 takes any free port
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9441")]
    listen: SocketAddr,
    #[command(flatten)]
    times: Times,
    #[command(flatten)]
    source: Source,
}

pub fn run(Args { listen, times, source }: Args, settings: &Settings) -> Result<()> {
    ensure!(
        listen.ip().is_loopback(),
        "the page has no login, so it is served only on loopback, and {listen} is not; \
         reach it with `kubectl port-forward` or `ssh -L`"
    );
    let period = times.period()?;
    let listener = TcpListener::bind(listen)
        .with_context(|| format!("cannot listen on {listen}; choose another address with --listen"))?;
    let journals = Journals::open(source.followed(settings), || Ok(source.open(settings, period)?.journals))?;
    let ends = [("since", period.since), ("until", period.until)];
    let range = itertools::join(ends.iter().filter_map(|(key, time)| Some(format!("{key}={}", (*time)?))), "&");
    let (address, mark) = (listener.local_addr()?, if range.is_empty() { "" } else { "#" });
    writeln!(std::io::stdout(), "The page is at http://{address}/{mark}{range}\nCtrl-C stops serving it.")?;
    web::serve(listener, journals, period)
}
