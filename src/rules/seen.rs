//! Sightings: the little of each object that rules read.
//!
//! They leave out resource versions and heartbeats, so that an object that has not changed adds nothing to the log.

use std::{collections::BTreeMap, sync::Arc};

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::api::{
    Labels,
    condition::Condition,
    ids::*,
    keys,
    machine::{Address, Hooks, Phase, Taint},
    machine_set::{DeletePolicy, MachineSetStatus},
    provider::{ProviderSpec, SpecError},
    selector::Selector,
    time::WallTime,
};

/// Why an object is not ours to act on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum HandsOff {
    #[display("its authoritativeAPI is {_0}")]
    OtherAuthority(String),
    #[display("it cannot be read: {_0}")]
    Unreadable(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MachineSeen {
    pub name: MachineName,
    pub uid: Uid,
    pub created: WallTime,
    pub deleted: Option<WallTime>,
    pub hands_off: Option<HandsOff>,
    pub labels: Labels,
    pub annotations: Labels,
    pub owner: Option<Owner>,
    pub finalizer: bool,
    pub mark: Option<Mark>,
    pub provider_id: Option<String>,
    pub hooks: Hooks,
    pub for_node: NodeTrim,
    pub provider: Result<Arc<ProviderSpec>, SpecError>,
    pub credentials: Option<SecretName>,
    pub status: Status,
}

/// The controlling owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
    pub uid: Uid,
}

/// A request that this Machine be the one to go when its set shrinks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub at: Option<WallTime>,
    /// The field manager that wrote it.
    pub by: Option<String>,
}

/// What a Machine wants on its Node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeTrim {
    pub labels: Labels,
    pub annotations: Labels,
    pub taints: Vec<Taint>,
}

/// A Machine's status, as read and as written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub phase: Option<Phase>,
    pub node: Option<NodeRef>,
    pub addresses: Vec<Address>,
    pub instance: Option<InstanceId>,
    pub instance_state: Option<String>,
    pub error_reason: Option<String>,
    pub error_message: Option<String>,
    pub conditions: Vec<Condition>,
    pub provider_conditions: Vec<Condition>,
    /// The dedicated host that was allocated for it.
    pub host: Option<crate::api::provider::HostId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRef {
    pub name: NodeName,
    pub uid: Option<Uid>,
}

impl MachineSeen {
    /// Only another's finalizer keeps it, so we do nothing more for it.
    pub fn is_let_go(&self) -> bool {
        self.deleted.is_some() && !self.finalizer
    }

    pub fn provider_id(&self) -> Option<ProviderId> {
        ProviderId::parse(self.provider_id.as_deref()?)
    }

    /// The instance that this Machine names. Status comes first because an edit of the spec cannot change it.
    pub fn claim(&self) -> Option<InstanceId> {
        self.status.instance.clone().or_else(|| Some(self.provider_id()?.instance))
    }

    /// Once true, the Machine is never launched for again.
    pub fn has_had_instance(&self) -> bool {
        self.provider_id.is_some() || self.status.instance.is_some() || !self.status.addresses.is_empty()
    }

    /// The status shows a deletion only some time after it.
    pub fn phase(&self) -> Option<Phase> {
        if self.deleted.is_some() { Some(Phase::Deleting) } else { self.status.phase }
    }

    pub fn has_failed(&self) -> bool {
        self.status.phase == Some(Phase::Failed)
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.labels.get(keys::CLUSTER).filter(|id| !id.is_empty()).map(ClusterId::new)
    }

    pub fn set(&self) -> Option<SetName> {
        self.owner.as_ref().filter(|owner| owner.kind == "MachineSet").map(|owner| SetName::new(&owner.name))
    }

    pub fn internal_ips(&self) -> impl Iterator<Item = &str> {
        self.status.addresses.iter().filter(|a| a.kind == "InternalIP").map(|a| a.address.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SetSeen {
    pub name: SetName,
    pub uid: Uid,
    pub created: WallTime,
    pub generation: i64,
    pub deleted: bool,
    pub hands_off: Option<HandsOff>,
    pub annotations: Labels,
    pub replicas: u32,
    /// The field manager that last wrote `replicas`.
    pub scaled_by: Option<String>,
    pub min_ready_seconds: u32,
    pub policy: DeletePolicy,
    pub selector: Selector,
    pub template_labels: Labels,
    pub template: Digest,
    pub blueprint: super::autoscaler::seen::Blueprint,
    pub status: MachineSetStatus,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeSeen {
    pub name: NodeName,
    pub uid: Uid,
    pub created: WallTime,
    pub deleted: bool,
    pub provider_id: Option<String>,
    pub internal_ip: Option<String>,
    pub cordoned: bool,
    pub size: super::autoscaler::seen::NodeSize,
    pub labels: Labels,
    /// By digest: rules only ask whether a value is the wanted one, and other programs keep anything here.
    pub annotations: BTreeMap<String, Digest>,
    pub taints: Vec<Taint>,
    pub conditions: Vec<NodeCondition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeCondition {
    pub kind: String,
    pub status: String,
    pub since: Option<WallTime>,
}

impl NodeSeen {
    pub fn instance(&self) -> Option<InstanceId> {
        Some(ProviderId::parse(self.provider_id.as_deref()?)?.instance)
    }

    pub fn condition(&self, kind: &str, status: &str) -> Option<&NodeCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind && condition.status == status)
    }

    pub fn is_ready(&self) -> bool {
        self.condition("Ready", "True").is_some()
    }

    pub fn is_unreachable(&self) -> bool {
        self.condition("Ready", "Unknown").is_some()
    }

    pub fn is_control_plane(&self) -> bool {
        keys::CONTROL_PLANE_ROLES.iter().any(|role| self.labels.contains_key(*role))
    }

    /// Some autoscaler, ours or another, is about to remove it.
    pub fn has_autoscaler_taint(&self) -> bool {
        self.taints.iter().any(|taint| taint.key == keys::AUTOSCALER_TAINT)
    }
}

/// A pod that a drain may have to move. Mirror pods and running DaemonSet pods are never listed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[display("{namespace}/{name}")]
pub struct PodSeen {
    pub namespace: String,
    pub name: String,
    pub uid: Uid,
    pub created: WallTime,
    pub terminating: bool,
    pub tolerates_cordon: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceSeen {
    pub id: InstanceId,
    pub account: AccountId,
    pub region: Region,
    pub zone: Zone,
    pub state: InstanceState,
    /// EC2's own code, such as `Server.SpotInstanceTermination`.
    pub state_reason: Option<String>,
    /// False while only the reply to its launch has shown it. Until then EC2 may deny that it exists.
    pub visible: bool,
    pub launched: WallTime,
    pub slot: Option<Slot>,
    pub image: String,
    pub instance_type: String,
    pub spot: bool,
    pub tags: Labels,
    pub network: Network,
}

/// An instance's place in the call that launched it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Slot {
    pub token: Token,
    pub index: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub vpc: Option<String>,
    pub internal_ips: Vec<String>,
    pub public_ip: Option<String>,
    pub private_dns: Option<String>,
    pub public_dns: Option<String>,
    /// The VPC's DHCP domain names, if they could be read. An empty name stands for the bare host name.
    pub domains: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum InstanceState {
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

impl InstanceState {
    /// There is no way back from these.
    pub fn is_ending(self) -> bool {
        matches!(self, Self::ShuttingDown | Self::Terminated)
    }

    pub fn is_changing(self) -> bool {
        matches!(self, Self::Pending | Self::Stopping | Self::ShuttingDown)
    }

    /// EC2's reads can go backwards. A state that cannot follow the one held is old news.
    pub fn can_follow(self, held: Self) -> bool {
        match held {
            Self::Terminated => self == Self::Terminated,
            Self::ShuttingDown => self.is_ending(),
            Self::Running => self != Self::Pending,
            Self::Pending | Self::Stopping | Self::Stopped => true,
        }
    }
}

/// One cluster's instances in one region, as one set of credentials sees them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scope {
    pub region: Region,
    /// Unset means the SDK's default chain.
    pub secret: Option<SecretName>,
    pub cluster: Option<ClusterId>,
}

/// From OpenShift's Infrastructure object. Empty on plain Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Infrastructure {
    pub region: Option<Region>,
    pub tags: Labels,
}
