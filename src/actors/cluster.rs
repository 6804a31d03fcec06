//! The cluster actor: watches Kubernetes, and carries out the commands that read or change it.

use std::rc::Rc;

use actix::prelude::*;

use super::{
    Inbox, Order,
    lanes::{Lane, Lanes},
};
use crate::cluster::{self, Announcement, Commands, Kube, Ledger};

/// Events are a courtesy. Past this backlog they are dropped; the journal has it all.
const EVENT_BACKLOG: usize = 20_000;

pub struct ClusterActor {
    kube: Kube,
    inbox: Inbox,
    ledger: Rc<Ledger>,
    commands: Rc<Commands>,
    lanes: Lanes,
}

impl ClusterActor {
    pub fn new(kube: Kube, inbox: Inbox) -> Self {
        let ledger = Rc::<Ledger>::default();
        let commands = Rc::new(Commands::new(kube.clone(), ledger.clone()));
        Self { kube, inbox, ledger, commands, lanes: Lanes::default() }
    }
}

impl Actor for ClusterActor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        cluster::watch_all(&self.kube, &self.ledger, &self.inbox);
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
        let (lane, commands, inbox) =
            (Lane::of(order.decision.action.verb()), self.commands.clone(), self.inbox.clone());
        let call = async move || {
            let mut seen = Vec::new();
            let result = commands.carry_out(&order, &mut seen).await;
            inbox.answer(&order, seen, result);
        };
        match lane {
            Some(lane) => self.lanes.push(lane, call),
            None => drop(actix::spawn(async move { call().await })),
        }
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
        if self.lanes.backlog(Lane::Event) > EVENT_BACKLOG {
            return;
        }
        let kube = self.kube.clone();
        self.lanes.push(Lane::Event, async move || {
            if let Err(failure) = announcement.post(&kube).await {
                tracing::debug!("an Event was not written: {failure}");
            }
        });
    }
}
