//! What machinist learns: changes in the cluster and in EC2, and how its own commands ended.

use std::sync::Arc;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{
    brake::Book,
    bystander::{CertificateRequest, Remark},
    failure::Failure,
    health::{CheckSeen, ControlsSeen, Notice},
    launcher::{Launch, Resolved},
    policy::Policy,
    record::{ActorId, Seq},
    seen::*,
};
use crate::api::ids::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Started(Box<Start>),
    /// This kind has been listed in full since the start. Nothing is decided until every kind has.
    Synced(Kind),
    /// Its watch has failed, so what is held of this kind may be out of date.
    Unsynced(Kind),
    Machine(Arc<MachineSeen>),
    Set(Box<SetSeen>),
    Node(Arc<NodeSeen>),
    Check(Box<CheckSeen>),
    Controls(Box<ControlsSeen>),
    Autoscaling(Box<super::autoscaler::seen::Observed>),
    Gone(Object),
    Infrastructure(Infrastructure),
    /// The open launches kept in the cluster have changed.
    Ledger {
        version: Option<String>,
        opened: Vec<Launch>,
        closed: Vec<Token>,
    },
    /// The brake's book in the cluster has changed.
    Book {
        version: Option<String>,
        book: Book,
    },
    Notice {
        instance: InstanceId,
        notice: Notice,
    },
    /// Whose account a scope's credentials reach, or why they reach none.
    Access {
        scope: Scope,
        account: Result<AccountId, Failure>,
    },
    /// These credentials may tag an instance only as they launch it.
    TaggingDenied(Scope),
    Instance(Arc<InstanceSeen>),
    /// Asked for by id in this account, and not there.
    InstanceAbsent {
        id: InstanceId,
        account: AccountId,
    },
    /// An instance that no Machine claims is no longer listed.
    InstanceUnlisted(InstanceId),
    Outcome {
        actor: ActorId,
        of: Seq,
        outcome: Outcome,
    },
    /// Admission saw this user ask for this.
    Asked {
        object: Object,
        uid: Uid,
        request: Request,
        user: String,
    },
    Remark(Box<Remark>),
    Certificate(Box<CertificateRequest>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    Delete,
    Scale { replicas: u32 },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub version: String,
    pub rules: u32,
    /// Names, tokens and jitter derive from this.
    pub seed: Digest,
    pub namespace: String,
    pub policy: Policy,
    /// Commands that write are withheld.
    pub observing: bool,
}

impl Start {
    pub fn new(namespace: &str, policy: Policy, seed: Digest) -> Self {
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            rules: super::VERSION,
            seed,
            namespace: namespace.into(),
            policy,
            observing: false,
        }
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::EnumCount, strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Machines,
    Sets,
    Nodes,
    Checks,
    Controls,
    Infrastructure,
    Ledger,
    Book,
}

/// A watched object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Object {
    #[display("machine {_0}")]
    Machine(MachineName),
    #[display("set {_0}")]
    Set(SetName),
    #[display("node {_0}")]
    Node(NodeName),
    #[display("health check {_0}")]
    Check(CheckName),
    #[display("the fleet's controls")]
    Controls,
}

impl Object {
    pub fn name(&self) -> &str {
        match self {
            Self::Machine(name) => name.as_str(),
            Self::Set(name) => name.as_str(),
            Self::Node(name) => name.as_str(),
            Self::Check(name) => name.as_str(),
            Self::Controls => crate::api::keys::CONTROLS,
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Machine(_) => Kind::Machines,
            Self::Set(_) => Kind::Sets,
            Self::Node(_) => Kind::Nodes,
            Self::Check(_) => Kind::Checks,
            Self::Controls => Kind::Controls,
        }
    }

    pub fn actor(&self) -> Option<ActorId> {
        match self {
            Self::Machine(name) => Some(ActorId::Machine(name.clone())),
            Self::Set(name) => Some(ActorId::Set(name.clone())),
            Self::Check(name) => Some(ActorId::Check(name.clone())),
            Self::Node(_) | Self::Controls => None,
        }
    }
}

impl Event {
    /// The object that this is a sighting of.
    pub fn sighted(&self) -> Option<(Object, &Uid)> {
        match self {
            Self::Machine(seen) => Some((Object::Machine(seen.name.clone()), &seen.uid)),
            Self::Set(seen) => Some((Object::Set(seen.name.clone()), &seen.uid)),
            Self::Node(seen) => Some((Object::Node(seen.name.clone()), &seen.uid)),
            Self::Check(seen) => Some((Object::Check(seen.name.clone()), &seen.uid)),
            Self::Controls(seen) => Some((Object::Controls, &seen.uid)),
            _ => None,
        }
    }
}

/// How a command ended. Whatever it changed or read is recorded just before.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// Not carried out, because machinist only observes.
    Withheld,
    Failed(Failure),
    Resolved(Box<Resolved>),
    /// A consistent read found this many Machines under the set's selector.
    Reviewed {
        matching: u32,
    },
    Pods(Vec<PodSeen>),
    /// The volumes that have yet to leave a Node.
    Volumes(Vec<String>),
    Host(crate::api::provider::HostId),
    Evicted {
        refused: Vec<Refusal>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// `<namespace>/<name>`.
    pub pod: String,
    /// The disruption budget that holds the pod, where the API server names one.
    pub budget: Option<String>,
    pub message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.budget {
            Some(budget) => write!(f, "pod {} is held by budget {budget}", self.pod),
            None => write!(f, "pod {} cannot be evicted: {}", self.pod, self.message),
        }
    }
}

impl Outcome {
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            _ => None,
        }
    }
}
