//! The cluster actor: watches Kubernetes, and carries out the commands that read or change it.

use std::rc::Rc;

use actix::prelude::*;
use tokio::sync::Semaphore;

use super::{Inbox, Order};
use crate::{
    cluster::{self, Announcement, Commands, Kube},
    rules::action::Verb,
};

/// Calls in flight. Upkeep has a lane of its own, so that relabelling a fleet never delays a launch or a drain.
const STEPS_AT_ONCE: usize = 24;
const UPKEEP_AT_ONCE: usize = 12;
const EVENTS_AT_ONCE: usize = 2;
/// Events are a courtesy. Past this backlog they are dropped; the journal has it all.
const EVENT_BACKLOG: usize = 20_000;

pub struct ClusterActor {
    kube: Kube,
    inbox: Inbox,
    commands: Rc<Commands>,
    steps: Rc<Semaphore>,
    upkeep: Rc<Semaphore>,
    events: Rc<Semaphore>,
}

impl ClusterActor {
    pub fn new(kube: Kube, inbox: Inbox) -> Self {
        let [steps, upkeep, events] = [STEPS_AT_ONCE, UPKEEP_AT_ONCE, EVENTS_AT_ONCE].map(Semaphore::new).map(Rc::new);
        Self { commands: Rc::new(Commands::new(kube.clone())), kube, inbox, steps, upkeep, events }
    }
}

impl Actor for ClusterActor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        cluster::watch_all(&self.kube, &self.inbox);
    }
}

/// Starts the watches that only the built-in autoscaler needs.
#[derive(Message)]
#[rtype(result = "()")]
pub struct WatchPods;

impl Handler<WatchPods> for ClusterActor {
    type Result = ();

    fn handle(&mut self, _: WatchPods, _: &mut Context<Self>) {
        cluster::autoscaling::watch(&self.kube, &self.inbox);
    }
}

impl Handler<Order> for ClusterActor {
    type Result = ();

    fn handle(&mut self, order: Order, _: &mut Context<Self>) {
        let verb = order.decision.action.verb();
        // Every launch or repair waits on one of these writes, and there is only ever one of each.
        let lane = (!matches!(verb, Verb::Ledger | Verb::Book))
            .then(|| if verb.is_upkeep() { &self.upkeep } else { &self.steps });
        let (lane, commands, inbox) = (lane.cloned(), self.commands.clone(), self.inbox.clone());
        actix::spawn(async move {
            let _turn = match &lane {
                Some(lane) => lane.acquire().await.ok(),
                None => None,
            };
            let mut seen = Vec::new();
            let result = Box::pin(commands.carry_out(&order, &mut seen)).await;
            inbox.answer(&order, seen, result);
        });
    }
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Announce(Announcement);

impl Announce {
    pub fn of(order: &Order) -> Option<Self> {
        Announcement::of(order).map(Self)
    }
}

impl Handler<Announce> for ClusterActor {
    type Result = ();

    fn handle(&mut self, Announce(announcement): Announce, _: &mut Context<Self>) {
        if Rc::strong_count(&self.events) > EVENT_BACKLOG {
            return;
        }
        let (lane, kube) = (self.events.clone(), self.kube.clone());
        actix::spawn(async move {
            let _turn = lane.acquire().await;
            if let Err(failure) = Box::pin(announcement.post(&kube)).await {
                tracing::debug!("an Event was not written: {failure}");
            }
        });
    }
}
