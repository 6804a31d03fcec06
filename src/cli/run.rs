//! `machinist run`: the turn loop and deciding actors on this thread, and all I/O on another.

use std::{net::SocketAddr, os::unix::fs::MetadataExt, rc::Rc, sync::Arc};

use actix::{Arbiter, System};
use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use tokio::{
    sync::{oneshot, watch},
    time::Instant,
};

use super::probes::{self, Probed};
use crate::{
    actors::{Clock, Executors, Inbox, Turns, Vitals},
    admission::Webhook,
    api::ids::{Digest, Region},
    archive::Keeper,
    aws::{Aws, Login},
    cluster::Kube,
    journal::{Folder, Journal},
    leadership::{Election, Standing, Term},
    metrics::{Counted, Metrics},
    notices,
    rules::{event::Start, state::State},
    settings::{LogFormat, Settings},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /healthz, /readyz and /metrics [default: 127.0.0.1:9440]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// Only record: write nothing to the cluster or EC2. Safe beside the stock controllers
    #[arg(long)]
    observe: bool,
    /// Add machines for unschedulable pods and remove empty nodes, as ClusterAutoscaler and MachineAutoscalers say
    #[arg(long)]
    autoscale: bool,
    /// How to write the log [default: text]
    #[arg(long, value_name = "FORMAT")]
    log_format: Option<LogFormat>,
}

pub fn run(args: Args, mut settings: Settings) -> Result<()> {
    settings.log_format = args.log_format.unwrap_or(settings.log_format);
    super::start_logging(&settings)?;
    // An actor that panics dies in silence. Starting again from the journal is the one way to recover.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(70);
    }));
    // By default, memory that a burst has freed stays ours for seconds, and adds to the next burst's.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    settings.listen = args.listen.unwrap_or(settings.listen);
    settings.rules.autoscale |= args.autoscale;
    match (settings.log_format, System::new().block_on(serve(settings, args.observe))) {
        // The line that says why the daemon ended is the one that a log collector must not drop.
        (LogFormat::Json, Err(error)) => {
            tracing::error!("{error:#}");
            std::process::exit(1)
        }
        (_, ended) => ended,
    }
}

struct Daemon {
    settings: Settings,
    observing: bool,
    aws: Aws,
    webhook: Arc<Webhook>,
    /// Set if a queue is to be read.
    queue: Option<Region>,
    vitals: watch::Sender<Vitals>,
    metrics: Metrics,
}

type Opened = (Journal, State, Keeper);

async fn serve(settings: Settings, observing: bool) -> Result<()> {
    let stop = super::stop_signal()?.shared();
    let (standing, vitals) = (watch::Sender::default(), watch::Sender::default());
    let folder = settings.folder();
    ensure!(
        !folder.demo_marker().exists(),
        "{folder} is the demo's, and the next demo would erase it; choose another --data-dir"
    );
    let metrics = Metrics::default();
    if settings.archive.is_on() {
        // An archive that has never been reached lags from the start.
        metrics.archived(Instant::now());
    }
    let probed = Probed {
        standing: standing.subscribe(),
        vitals: vitals.subscribe(),
        metrics: metrics.clone(),
        folder: folder.clone(),
    };
    probes::serve(settings.listen, probed)?;
    let kube = reach_cluster(&settings, observing).await?;
    let (aws, webhook) = (Aws::new(settings.aws)?, Webhook::start(&settings, kube.clone())?);
    // Reading a queue takes its messages from whoever manages the fleet.
    let queue = (!settings.queue.url.is_empty() && !observing).then(|| settings.queue.region()).transpose()?;
    let daemon = Daemon { settings, observing, aws, webhook, queue, vitals, metrics };

    if observing {
        let opened = tokio::select! {
            opened = daemon.open(&folder) => opened?,
            () = stop.clone() => return Ok(()),
        };
        standing.send_replace(Standing::Observing);
        daemon.act(opened, Term { over: stop.boxed_local(), fence: None }).await?;
    } else {
        let process = format!("{:08x}", fastrand::u32(..));
        let election =
            Election::new(kube, Clock::System, &seat(&folder)?, &process, standing, daemon.vitals.subscribe());
        election
            .lead(stop, async || daemon.open(&folder).await, async |opened, term| daemon.act(opened, term).await)
            .await?;
    }
    tracing::info!("stopped");
    Ok(())
}

async fn reach_cluster(settings: &Settings, observing: bool) -> Result<Kube> {
    let mut kube = Kube::connect(&settings.namespace).await?;
    (kube.observing, kube.cluster) = (observing, settings.cluster());
    Ok(kube)
}

/// The same for each start on this host and folder, and for no copy of the folder.
fn seat(folder: &Folder) -> Result<String> {
    folder.create()?;
    let (inode, host) = (folder.path().metadata()?, hostname::get()?);
    Ok(format!("{}-{}", host.to_string_lossy(), Digest::of(&(inode.ino(), inode.created().ok()))))
}

impl Daemon {
    async fn open(&self, folder: &Folder) -> Result<Opened> {
        let (mut journal, state) = Journal::open(folder).await?;
        journal.serve()?;
        journal.seal_for(&self.settings.retention);
        let (Settings { retention, archive, .. }, metrics) = (self.settings.clone(), self.metrics.clone());
        let keeper = Keeper::start(journal.store(), retention, archive, move |as_of| metrics.archived(as_of))?;
        let role = if self.observing { "observing" } else { "managing" };
        tracing::info!(
            "{role} namespace {}; the journal in {folder} is at record {}",
            self.settings.namespace,
            state.seq
        );
        Ok((journal, state, keeper))
    }

    /// One term. Its I/O has a thread of its own, so that nothing in flight outlives it.
    async fn act(&self, (journal, state, _keeper): Opened, Term { over, fence }: Term<'_>) -> Result<()> {
        let io = Arbiter::new();
        let Self { settings, observing, .. } = self;
        let start = Start::new(&settings.namespace, settings.rules.clone(), Digest::of(&fastrand::u128(..)));
        let connect = async |inbox: Inbox| {
            self.webhook.record_in(&inbox);
            let (settings, observing, aws) = (settings.clone(), *observing, self.aws.clone());
            let (queue, vitals, metrics) = (self.queue.clone(), self.vitals.subscribe(), self.metrics.clone());
            let start_executors = async move || {
                let kube = reach_cluster(&settings, observing).await?.fenced(fence);
                if let Some(region) = queue {
                    let (aws, login) = (aws.clone(), Login::own(region));
                    let config = async move || aws.config(&login).await;
                    actix::spawn(notices::consume(config, settings.queue.url, inbox.clone(), vitals));
                }
                Ok(Executors::start(kube, Rc::new(Counted(aws, metrics)), settings.ec2, inbox))
            };
            on(&io, start_executors).await?
        };
        let start = Start { observing: *observing, ..start };
        let turns = Turns::start((journal, state), start, Clock::System, &self.metrics, connect).await?;
        let over = async {
            over.await;
            io.stop();
        };
        turns.run(over, &self.vitals).await
    }
}

/// Runs `work` on another thread.
async fn on<T: Send + 'static>(thread: &Arbiter, work: impl AsyncFnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, result) = oneshot::channel();
    thread.spawn_fn(move || drop(actix::spawn(async move { sender.send(work().await).is_ok() })));
    result.await.context("the I/O thread has stopped")
}
