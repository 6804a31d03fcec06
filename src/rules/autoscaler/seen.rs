//! What autoscaling learns of the cluster and of EC2.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{PodShape, Resources};
use crate::{
    api::{Labels, ids::*, machine::Taint, time::Span},
    rules::seen::PodSeen,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observed {
    ClusterAutoscalers(Vec<Manifest<Tuning>>),
    MachineAutoscalers(Vec<Manifest<Bounds>>),
    /// Why another autoscaler is, or may be, at work.
    Rival(Option<String>),
    Daemons(Vec<PodShape>),
    Pods(PodChanges),
    InstanceType(InstanceType),
}

/// A ClusterAutoscaler or a MachineAutoscaler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest<T> {
    pub name: String,
    pub spec: Result<T, String>,
    /// Fields that are set and have no effect.
    pub ignored: Vec<String>,
    /// What we last wrote on it.
    pub report: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    pub balance: bool,
    pub enforce_min: bool,
    pub provision_time: Span,
    pub least_priority: i32,
    pub new_pod_delay: Span,
    pub startup_taints: Vec<String>,
    pub limits: Vec<Limit>,
    pub scale_down: bool,
    pub unneeded_time: Span,
    pub delay_after_add: Span,
    pub delay_after_delete: Span,
    pub delay_after_failure: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub of: Measure,
    pub min: u64,
    pub max: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    #[display("maxNodesTotal")]
    Nodes,
    #[display("cores")]
    Millicores,
    #[display("memory")]
    Memory,
    #[display("gpus of type {_0}")]
    Gpus(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    pub set: SetName,
    pub min: u32,
    pub max: u32,
}

/// How the pods differ from the last report. The first after a start is complete.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodChanges {
    /// Nodes that now run something besides DaemonSet and mirror pods.
    pub occupied: Vec<NodeName>,
    pub vacated: Vec<NodeName>,
    /// By the shape's digest. None once no such pod is unschedulable.
    pub pending: Vec<(Digest, Option<Pending>)>,
}

/// The unschedulable pods of one shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pending {
    pub shape: PodShape,
    pub count: u32,
    /// The newest few, as they were when the count last changed. Never empty.
    pub examples: Vec<PodSeen>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstanceType {
    pub name: String,
    pub vcpus: u32,
    pub memory_mib: u64,
    pub gpus: u32,
    pub is_arm: bool,
}

impl InstanceType {
    pub fn architecture(&self) -> &'static str {
        if self.is_arm { "arm64" } else { "amd64" }
    }
}

/// What a set's template says of the nodes that it will make.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Blueprint {
    /// None if the providerSpec is invalid.
    pub instance_type: Option<String>,
    pub region: Option<Region>,
    pub zone: Option<Zone>,
    pub credentials: Option<SecretName>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSize {
    pub capacity: Resources,
    pub allocatable: Resources,
}
