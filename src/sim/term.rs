//! One daemon's connections to the simulated world, and a term of acting through them.

use std::rc::Rc;

use tokio::{sync::watch, task::LocalSet, time::Instant};

use super::{SimCloud, World};
use crate::{
    actors::{Clock, Executors, Turns, Vitals},
    api::ids::Digest,
    cluster::Kube,
    journal::Journal,
    leadership::Term,
    metrics::{Counted, Metrics},
    rules::{event::Start, state::State},
    settings::Settings,
};

pub(super) struct Wiring {
    pub kube: Kube,
    pub clock: Clock,
    pub vitals: watch::Sender<Vitals>,
    ec2: SimCloud,
    settings: Settings,
    metrics: Metrics,
}

impl Wiring {
    pub fn new(world: &World, connection: &'static str) -> Self {
        let mut kube = world.cluster.connect(&world.settings.namespace, Some(connection));
        kube.observing = world.observing;
        Self {
            kube,
            clock: Clock::Simulated { from: world.clock.now(), at: Instant::now(), skewed: true },
            vitals: watch::Sender::default(),
            ec2: world.ec2.clone(),
            settings: world.settings.clone(),
            metrics: world.metrics.clone(),
        }
    }

    pub async fn act(&self, opened: (Journal, State), seed: Digest, term: Term<'_>) -> anyhow::Result<()> {
        let Self { kube, settings, metrics, .. } = self;
        let start =
            Start { observing: kube.observing, ..Start::new(&settings.namespace, settings.rules.clone(), seed) };
        let cloud = Rc::new(Counted(self.ec2.clone(), metrics.clone()));
        let connect = async |inbox| Ok(Executors::start(kube.fenced(term.fence), cloud, settings.ec2, inbox));
        let turns = async {
            Turns::start(opened, start, self.clock, metrics, connect).await?.run(term.over, &self.vitals).await
        };
        // All of the term's tasks belong to a set of their own, so that they end together as a process's do.
        LocalSet::new().run_until(turns).await
    }
}
