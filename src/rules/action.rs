//! What can be decided. Most actions are commands, which are safe to repeat and end in an outcome.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use strum::{EnumDiscriminants, EnumString, IntoStaticStr, VariantNames};

use super::{
    autoscaler::{Reported, seen::InstanceType},
    brake::Book,
    health::{Remedy, TemplateRef},
    launcher::Launch,
    machine::{
        balancers::Membership,
        host::{HostClaim, HostRelease},
    },
    seen::{NodeTrim, PodSeen, Scope, Status},
};
use crate::api::{
    Labels, health_check::MachineHealthCheckStatus, ids::*, machine_set::MachineSetStatus, provider::ProviderSpec,
    time::Span,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, EnumDiscriminants)]
#[serde(rename_all = "kebab-case")]
#[strum_discriminants(name(Verb), derive(Serialize, Deserialize, PartialOrd, Ord))]
#[strum_discriminants(derive(EnumString, IntoStaticStr, VariantNames, strum::Display))]
#[strum_discriminants(serde(rename_all = "kebab-case"), strum(serialize_all = "kebab-case"))]
pub enum Action {
    /// Wait, for `after` at most, or else until something changes.
    Requeue {
        after: Option<Span>,
    },
    /// The wait is over and nothing needs doing.
    Resume,

    /// Create the subject Machine from its set's template.
    Create {
        generation: i64,
    },
    Adopt,
    /// Read the set, its Machines and the marked ones' Nodes afresh.
    Review {
        generation: i64,
        selector: String,
    },
    /// Delete the subject Machine.
    Remove,
    SetStatus(Box<MachineSetStatus>),
    LookUpType {
        scope: Scope,
        name: String,
    },
    /// Write the scale-from-zero annotations.
    AnnotateSet(InstanceType),

    /// Raise the subject set's `replicas`. `shapes` are the pods that it is a trial for.
    Scale {
        from: u32,
        to: u32,
        shapes: Vec<Digest>,
    },
    /// Tell these pods why no machine is added for them.
    Decline {
        shape: Digest,
        pods: Vec<PodSeen>,
    },
    Taint,
    Untaint,
    /// Read the tainted Node's pods afresh.
    Recheck,
    /// Lower `replicas` by one, and name the subject Machine in the same write.
    Retire {
        from: u32,
    },
    /// Say on an autoscaling resource what of it has no effect.
    Report {
        on: Reported,
        text: Option<String>,
    },

    /// A health check finds the subject Machine sick.
    Condemn,
    Acquit,
    CheckStatus(Box<MachineHealthCheckStatus>),
    /// The subject Machine would be repaired, but for the reason.
    Hold,
    Unhold,
    /// Replace the brake's book in the cluster, if it is still at `version`.
    Book {
        version: Option<String>,
        book: Book,
    },
    /// Ask another controller to mend the subject Machine.
    Remediate {
        check: CheckName,
        remedy: Remedy,
    },
    EndRemediation(TemplateRef),

    /// Look up what a providerSpec names by filter.
    Resolve {
        group: Digest,
        scope: Scope,
        spec: Arc<ProviderSpec>,
    },
    /// Change the open launches kept in the cluster, if they are still at `version`.
    Ledger {
        version: Option<String>,
        open: Vec<Launch>,
        close: Vec<Token>,
    },
    Launch(Box<Launch>),
    /// These Machines' launch has failed and will be tried again.
    Postpone {
        machines: Vec<MachineName>,
    },
    /// These Machines can never be launched.
    Reject {
        machines: Vec<MachineName>,
    },

    AddFinalizer,
    /// Write the providerID.
    Claim(Box<MachinePatch>),
    Annotate(Box<MachinePatch>),
    Status(Box<Status>),
    Tag {
        at: Place,
        tags: Labels,
    },
    /// Put a Machine's labels, annotations and taints on its Node.
    Link(Box<NodeTrim>),
    /// Put the instance behind its load balancers.
    Register(Box<Membership>),
    Deregister(Box<Membership>),
    /// Write on the Machine how far its dedicated host has got.
    NoteHost(Box<MachinePatch>),
    AllocateHost(Box<HostClaim>),
    ReleaseHost(Box<HostRelease>),
    Fail,
    /// Read afresh whether the instance has a Node.
    FindNode,
    Cordon,
    ListPods,
    Evict {
        pods: Vec<PodSeen>,
        grace_seconds: Option<u32>,
    },
    Drained,
    ListVolumes,
    Terminate {
        at: Place,
    },
    DeleteNode,
    /// Drop the finalizer.
    Release,
}

/// Where a command must find an instance. In any other account it does nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub scope: Scope,
    pub account: AccountId,
    pub zone: Zone,
}

/// What a Machine's metadata and spec lack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MachinePatch {
    pub provider_id: Option<ProviderId>,
    pub labels: Labels,
    pub annotations: Labels,
    pub node_labels: Labels,
}

/// Who carries out a command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Executor {
    Ec2,
    Cluster,
}

impl Action {
    pub fn verb(&self) -> Verb {
        self.into()
    }

    /// The Machines that a decision about several of them covers.
    pub fn machines(&self) -> Vec<&MachineName> {
        match self {
            Self::Launch(launch) => launch.machines.iter().map(|(name, _)| name).collect(),
            Self::Postpone { machines } | Self::Reject { machines } => machines.iter().collect(),
            _ => Vec::new(),
        }
    }
}

impl Verb {
    /// None for a decision that is complete once it is recorded.
    pub fn executor(self) -> Option<Executor> {
        match self {
            Self::Requeue | Self::Resume | Self::Postpone | Self::Reject | Self::Fail | Self::Drained => None,
            Self::Condemn | Self::Acquit | Self::Hold | Self::Unhold => None,
            Self::Resolve | Self::Launch | Self::Tag | Self::Terminate => Some(Executor::Ec2),
            Self::Register | Self::Deregister | Self::AllocateHost | Self::ReleaseHost => Some(Executor::Ec2),
            Self::LookUpType => Some(Executor::Ec2),
            _ => Some(Executor::Cluster),
        }
    }

    /// Upkeep only reports or labels. It holds nothing up, and yields to other commands.
    pub fn is_upkeep(self) -> bool {
        matches!(self, Self::Status | Self::SetStatus | Self::CheckStatus | Self::Annotate | Self::Tag | Self::Link)
            || matches!(self, Self::LookUpType | Self::AnnotateSet)
    }

    /// Left out of `audit` and `why` unless asked for.
    pub fn is_routine(self) -> bool {
        self.is_upkeep()
            || matches!(self, Self::FindNode | Self::ListVolumes | Self::NoteHost)
            || matches!(
                self,
                Self::Review
                    | Self::Resolve
                    | Self::Ledger
                    | Self::Book
                    | Self::ListPods
                    | Self::Recheck
                    | Self::AddFinalizer
                    | Self::Postpone
            )
    }
}
