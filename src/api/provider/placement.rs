//! Where an instance runs: its zone, and whose hardware.

use serde::{Deserialize, Serialize};

use super::Tag;
use crate::api::ids::{Region, Zone};

/// A dedicated host's id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
#[serde(transparent)]
pub struct HostId(pub String);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub region: Option<Region>,
    pub availability_zone: Option<Zone>,
    pub tenancy: Option<Tenancy>,
    pub host: Option<HostPlacement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Tenancy {
    Default,
    Dedicated,
    Host,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HostPlacement {
    pub affinity: Option<HostAffinity>,
    pub dedicated_host: Option<DedicatedHost>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum HostAffinity {
    AnyAvailable,
    DedicatedHost,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DedicatedHost {
    pub allocation_strategy: Allocation,
    /// Under `Dynamic`, the host that machinist has allocated for this Machine.
    pub id: Option<HostId>,
    pub dynamic_host_allocation: Option<HostAllocation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Allocation {
    #[default]
    UserProvided,
    Dynamic,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostAllocation {
    pub tags: Vec<Tag>,
}

impl Placement {
    pub fn dedicated_host(&self) -> Option<&DedicatedHost> {
        self.host.as_ref()?.dedicated_host.as_ref()
    }

    pub fn dynamic_host(&self) -> Option<&DedicatedHost> {
        self.dedicated_host().filter(|host| host.allocation_strategy == Allocation::Dynamic)
    }

    /// Whether a host must be allocated before anything can be launched.
    pub fn awaits_host(&self) -> bool {
        self.dynamic_host().is_some_and(|host| host.id.is_none())
    }
}
