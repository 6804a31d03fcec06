//! What the outside sends to the turn loop.

use std::{collections::BTreeSet, sync::Arc};

use tokio::{sync::mpsc, time::Instant};

use super::Order;
use crate::{
    api::ids::{AccountId, InstanceId, Uid},
    rules::{
        event::{Event, Kind, Object, Outcome},
        failure::Failure,
        launcher::Launch,
        record::ActorId,
        seen::{InstanceSeen, InstanceState, Scope},
    },
};

#[derive(Debug)]
pub enum Input {
    Event(Event),
    Sighted(Sighting),
    Deleted(Object, Uid),
    /// All objects of a kind, from a consistent read begun at `since`.
    Listed {
        kind: Kind,
        since: Instant,
        items: Vec<Sighting>,
    },
    Ledger {
        version: Option<String>,
        launches: Vec<Launch>,
    },
    /// All instances that a scope's listing showed.
    InstancesListed {
        scope: Scope,
        account: AccountId,
        ids: BTreeSet<InstanceId>,
    },
    InstanceBecame(InstanceId, InstanceState),
    Timer(ActorId),
    /// Answered once all that was sent with it is on disk.
    Receipt(tokio::sync::oneshot::Sender<()>),
}

#[derive(Debug)]
pub struct Sighting {
    pub event: Event,
    /// The object's resourceVersion, which rises with each write.
    pub version: Option<u64>,
}

impl From<InstanceSeen> for Input {
    fn from(instance: InstanceSeen) -> Self {
        Self::Event(Event::Instance(Arc::new(instance)))
    }
}

/// What is sent together is taken in one turn.
#[derive(Clone)]
pub struct Inbox(mpsc::UnboundedSender<Sending>);

/// Inputs, and when they were sent.
pub(super) type Sending = (Instant, Vec<Input>);

impl Inbox {
    pub(super) fn new() -> (Self, mpsc::UnboundedReceiver<Sending>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    pub fn send(&self, inputs: impl IntoIterator<Item = impl Into<Input>>) {
        // With the loop gone, the process is on its way out.
        let _ = self.0.send((Instant::now(), inputs.into_iter().map(Into::into).collect()));
    }

    /// Reports how an order ended, after what it saw on the way.
    pub fn answer(&self, order: &Order, seen: Vec<Input>, result: Result<Outcome, Failure>) {
        let (actor, outcome) = (order.decision.actor.clone(), result.unwrap_or_else(Outcome::Failed));
        self.send(seen.into_iter().chain([Input::Event(Event::Outcome { actor, of: order.seq, outcome })]));
    }
}
