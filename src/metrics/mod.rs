//! Prometheus metrics. `docs/monitoring.md` lists them.
//!
//! A turn only bumps counters. Whatever describes the fleet is read from the facts when a scrape asks, between turns.
//! Each daemon has a registry of its own, and no rule ever reads one.

mod cloud;
mod fleet;
mod meter;
mod sheet;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder, core::Collector,
};
use strum::VariantNames;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use self::sheet::Sheet;
pub use self::{cloud::Counted, meter::Meter};
use crate::{journal::Folder, leadership::Standing};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

/// How long a scrape waits for the turn loop, and for the disk. Both together stay within Prometheus's usual 10 s.
const PATIENCE: Duration = Duration::from_secs(3);
const QUICK_BUCKETS: [f64; 13] = [0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10.];
/// The stock controller's, so that its histograms and ours add up.
const PHASE_BUCKETS: [f64; 13] = [5., 10., 20., 30., 60., 90., 120., 180., 240., 300., 360., 480., 600.];

#[derive(Clone, Default, derive_more::Deref)]
#[deref(forward)]
pub struct Metrics(Arc<Instruments>);

pub struct Instruments {
    registry: Registry,
    decisions: IntCounterVec,
    events: IntCounter,
    aws_calls: IntCounterVec,
    commit: Histogram,
    event_to_command: Histogram,
    phase_transition: HistogramVec,
    /// When the turn under way began.
    turn: Mutex<Option<Instant>>,
    /// The archive has every record from before this. Unset while there is no archive.
    archived: Mutex<Option<Instant>>,
    /// Reaches the turn loop, and is closed between terms.
    surveys: Mutex<Option<mpsc::Sender<oneshot::Sender<Sheet>>>>,
    /// Held while the data folder is measured, so that a hung disk ties up one thread and no more.
    measuring: Arc<tokio::sync::Mutex<()>>,
}

impl Default for Instruments {
    fn default() -> Self {
        fn add<C: Collector + Clone + 'static>(registry: &Registry, made: prometheus::Result<C>) -> C {
            let collector = made.expect("its name and labels are valid");
            registry.register(Box::new(collector.clone())).expect("its name is new");
            collector
        }
        let registry = Registry::new();
        let counters = |name, help, labels| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));
        let timer = |name, help| {
            add(&registry, Histogram::with_opts(HistogramOpts::new(name, help).buckets(QUICK_BUCKETS.into())))
        };
        let phases = HistogramOpts::new(
            "mapi_machine_phase_transition_seconds",
            "Time from a Machine's creation until it entered a phase.",
        );
        Self {
            decisions: counters("machinist_decisions_total", "Decisions recorded.", &["action", "reason"]),
            events: add(&registry, IntCounter::new("machinist_events_total", "Events recorded.")),
            aws_calls: counters("machinist_ec2_calls_total", "Calls to AWS, by how they ended.", &["call", "result"]),
            commit: timer("machinist_commit_seconds", "Time to write and sync a turn."),
            event_to_command: timer(
                "machinist_event_to_command_seconds",
                "Time from the arrival of a turn's oldest input until its commands are sent.",
            ),
            phase_transition: add(&registry, HistogramVec::new(phases.buckets(PHASE_BUCKETS.into()), &["phase"])),
            turn: Mutex::default(),
            archived: Mutex::default(),
            surveys: Mutex::default(),
            measuring: Arc::default(),
            registry,
        }
    }
}

/// Ends a turn when it is dropped.
pub struct Busy(Metrics);

impl Drop for Busy {
    fn drop(&mut self) {
        *self.0.turn.lock().unwrap() = None;
    }
}

impl Metrics {
    /// Counts as a turn under way until the result is dropped.
    pub fn busy(&self) -> Busy {
        *self.turn.lock().unwrap() = Some(Instant::now());
        Busy(self.clone())
    }

    /// How long the turn under way has taken so far.
    pub fn stalled_for(&self) -> Duration {
        self.turn.lock().unwrap().map(|began| began.elapsed()).unwrap_or_default()
    }

    pub fn archived(&self, as_of: Instant) {
        *self.archived.lock().unwrap() = Some(as_of);
    }

    /// Everything, in Prometheus's text format. It answers even while the turn loop or the disk does not.
    pub async fn scrape(&self, standing: &Standing, folder: &Folder) -> String {
        let mut sheet = match timeout(PATIENCE, self.survey()).await {
            Ok(survey) => survey.unwrap_or_default(),
            Err(_) => fleet::collector_up(false),
        };
        if let Ok(Some(bytes)) = timeout(PATIENCE, self.measure(folder)).await {
            sheet.one("machinist_journal_size_bytes", "Disk space that the data folder takes.", bytes as f64);
        }
        let version = [([env!("CARGO_PKG_VERSION")], 1)];
        sheet.gauge("machinist_build_info", "The version that is running.", ["version"], version);
        sheet.one("machinist_leader", "Whether this daemon is acting.", *standing == Standing::Leading);
        let standings = Standing::VARIANTS.iter().map(|&name| ([name], name == <&str>::from(standing)));
        sheet.gauge("machinist_standing", "Where this daemon stands.", ["standing"], standings);
        let stalled = self.stalled_for().as_secs_f64();
        sheet.one("machinist_journal_stalled_seconds", "How long the turn under way has taken so far.", stalled);
        if let Some(as_of) = *self.archived.lock().unwrap() {
            let help = "Time since the archive was last known to have every record.";
            sheet.one("machinist_archive_lag_seconds", help, as_of.elapsed().as_secs_f64());
        }
        let families: Vec<_> = sheet.families().chain(self.registry.gather()).collect();
        TextEncoder::new().encode_to_string(&families).expect("no family is empty")
    }

    /// None if no turn loop is running.
    async fn survey(&self) -> Option<Sheet> {
        let (turns, (ask, answer)) = (self.surveys.lock().unwrap().clone()?, oneshot::channel());
        turns.send(ask).await.ok()?;
        answer.await.ok()
    }

    async fn measure(&self, folder: &Folder) -> Option<u64> {
        let (turn, folder) = (self.measuring.clone().lock_owned().await, folder.clone());
        tokio::task::spawn_blocking(move || (folder.bytes(), turn).0).await.ok()
    }
}
