//! The entries of the log.

use std::{ops::Add, sync::Arc};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{action::Action, event::Event, reason::Reason};
use crate::api::{
    ids::{CheckName, InstanceId, MachineName, NodeName, SetName},
    time::{Span, WallTime},
};

/// A record's place in the log. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(transparent)]
#[display("#{_0}")]
pub struct Seq(pub u64);

impl Seq {
    /// Later than any record.
    pub const LAST: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Milliseconds that a daemon has run on this log. Unlike the wall clock it never jumps, so rules time things by it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LogTime(pub u64);

impl LogTime {
    pub fn since(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Span> for LogTime {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

/// What all records of one turn share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    /// The turn's first record.
    pub turn: Seq,
    pub time: WallTime,
    pub clock: LogTime,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub seq: Seq,
    pub stamp: Stamp,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    Event(Event),
    Decision(Arc<Decision>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub actor: ActorId,
    pub subject: Subject,
    pub action: Action,
    pub reason: Reason,
    /// The earlier record that set this off, where there is one.
    pub cause: Option<Seq>,
}

/// What a decision is about. These are the names that its command acts on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub set: Option<SetName>,
    pub machine: Option<MachineName>,
    pub node: Option<NodeName>,
    pub instance: Option<InstanceId>,
}

/// Who decides. A turn's decisions are recorded in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum ActorId {
    #[display("set {_0}")]
    Set(SetName),
    #[display("health check {_0}")]
    Check(CheckName),
    #[display("brake")]
    Brake,
    #[display("autoscaler")]
    Autoscaler,
    #[display("launcher")]
    Launcher,
    #[display("machine {_0}")]
    Machine(MachineName),
}

impl Decision {
    /// The machines, node and instance that it names.
    pub fn acted_on(&self) -> impl Iterator<Item = &str> {
        let Subject { machine, node, instance, .. } = &self.subject;
        let machines = machine.iter().chain(self.action.machines()).map(|name| name.as_str());
        machines.chain(node.iter().map(|name| name.as_str())).chain(instance.iter().map(|id| id.as_str()))
    }
}

impl Record {
    pub fn event(&self) -> Option<&Event> {
        match &self.body {
            Body::Event(event) => Some(event),
            Body::Decision(_) => None,
        }
    }

    pub fn decision(&self) -> Option<&Decision> {
        match &self.body {
            Body::Decision(decision) => Some(decision),
            Body::Event(_) => None,
        }
    }

    /// The one actor whose own state this record changes. `Started` changes everyone's.
    pub fn addressee(&self) -> Option<ActorId> {
        match &self.body {
            Body::Decision(decision) => Some(decision.actor.clone()),
            Body::Event(Event::Outcome { actor, .. }) => Some(actor.clone()),
            Body::Event(Event::Gone(object)) => object.actor(),
            Body::Event(_) => None,
        }
    }
}
