//! `machinist run`: the turn loop and deciding actors on this thread, and all I/O on another.

use std::{net::SocketAddr, rc::Rc};

use actix::{Arbiter, System};
use anyhow::{Context, Result, ensure};
use tokio::sync::{oneshot, watch};

use crate::{
    actors::{Clock, Executors, Inbox, Turns},
    api::ids::Digest,
    archive::Keeper,
    aws::Aws,
    cluster::Kube,
    journal::Journal,
    notices,
    rules::event::Start,
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /healthz and /readyz [default: 127.0.0.1:9440]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Only record: write nothing to the cluster or EC2. Safe beside the stock controllers
    #[arg(long)]
    observe: bool,
}

pub fn run(args: Args, settings: Settings) -> Result<()> {
    super::start_logging();
    // An actor that panics dies in silence. Starting again from the journal is the one way to recover.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(70);
    }));
    let settings = Settings { listen: args.listen.unwrap_or(settings.listen), ..settings };
    System::new().block_on(serve(settings, args.observe))
}

async fn serve(settings: Settings, observing: bool) -> Result<()> {
    let mut stop = Box::pin(super::stop_signal()?);
    let (ready, readiness) = watch::channel(false);
    super::probes::serve(settings.listen, readiness.clone())?;
    // Reading a queue takes its messages from whoever manages the fleet.
    let queue = (!settings.queue.url.is_empty() && !observing).then(|| settings.queue.region()).transpose()?;

    let io = Arbiter::new();
    let namespace = settings.namespace.clone();
    let mut kube = on(&io, async move || Kube::connect(&namespace).await).await??;
    kube.observing = observing;
    let folder = settings.folder();
    ensure!(
        !folder.demo_marker().exists(),
        "{folder} is the demo's, and the next demo would erase it; choose another --data-dir"
    );
    let (mut journal, state) = tokio::select! {
        opened = Journal::open(&folder) => opened?,
        () = &mut stop => return Ok(()),
    };
    journal.serve()?;
    let _keeper = Keeper::start(journal.store(), settings.retention, settings.archive)?;
    let role = if observing { "observing" } else { "managing" };
    tracing::info!("{role} namespace {}; the journal in {folder} is at record {}", settings.namespace, state.seq);

    let start = Start { observing, ..Start::new(&settings.namespace, settings.rules, Digest::of(&fastrand::u128(..))) };
    let connect = |inbox: Inbox| {
        on(&io, async move || {
            if let Some(region) = queue {
                let tls = aws_smithy_http_client::tls::Provider::Rustls(
                    aws_smithy_http_client::tls::rustls_provider::CryptoMode::Ring,
                );
                let config = aws_config::from_env()
                    .http_client(aws_smithy_http_client::Builder::new().tls_provider(tls).build_https())
                    .region(aws_config::Region::new(region.to_string()))
                    .load()
                    .await;
                actix::spawn(notices::consume(config, settings.queue.url, inbox.clone(), readiness));
            }
            Executors::start(kube, Rc::new(Aws::default()), settings.ec2, inbox)
        })
    };
    Turns::start((journal, state), start, Clock::System, connect).await?.run(stop, ready).await?;
    tracing::info!("stopped");
    Ok(())
}

/// Runs `work` on another thread.
async fn on<T: Send + 'static>(thread: &Arbiter, work: impl AsyncFnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, result) = oneshot::channel();
    thread.spawn_fn(move || drop(actix::spawn(async move { sender.send(work().await).is_ok() })));
    result.await.context("the I/O thread has stopped")
}
