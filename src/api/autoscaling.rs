//! The ClusterAutoscaler and MachineAutoscaler resources, and the keys that autoscalers read.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// OpenShift reads only the ClusterAutoscaler of this name.
pub const DEFAULT: &str = "default";
/// The Lease that a running cluster autoscaler holds.
pub const LEASE: &str = "cluster-autoscaler";

/// On a MachineSet: above 0, it belongs to the cluster autoscaler.
pub const MIN_SIZE: &str = "machine.openshift.io/cluster-api-autoscaler-node-group-min-size";
pub const MAX_SIZE: &str = "machine.openshift.io/cluster-api-autoscaler-node-group-max-size";
pub const VCPU: &str = "machine.openshift.io/vCPU";
pub const MEMORY_MB: &str = "machine.openshift.io/memoryMb";
pub const GPU: &str = "machine.openshift.io/GPU";
/// On a MachineSet: what its nodes will be like, for when it has none.
pub const CAPACITY_PREFIX: &str = "capacity.cluster-autoscaler.kubernetes.io/";
/// On a MachineSet: the `<name>/<uid>` of each Machine that `replicas` was lowered for.
pub const RETIRED: &str = "machinist.io/retired";

pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const ACCELERATOR: &str = "cluster-api/accelerator";
pub const ARCH: &str = "kubernetes.io/arch";
pub const NVIDIA_GPU: &str = "nvidia.com/gpu";
/// Tells our deletion taint from the cluster autoscaler's, whose value is a time.
pub const TAINT_VALUE: &str = "machinist";
/// On either resource. OpenShift's definitions have no status field that could hold this.
pub const NOT_HONOURED: &str = "machinist.io/not-honoured";

/// Turns autoscaling on, and sets its cluster-wide limits and delays.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "autoscaling.openshift.io", version = "v1", kind = "ClusterAutoscaler", shortname = "ca")]
#[kube(doc = "Turns autoscaling on, and sets its cluster-wide limits and delays.")]
#[serde(rename_all = "camelCase")]
pub struct ClusterAutoscalerSpec {
    pub balance_similar_node_groups: Option<bool>,
    pub enforce_node_group_min_size: Option<Switch>,
    pub max_node_provision_time: Option<String>,
    pub pod_priority_threshold: Option<i32>,
    pub resource_limits: Option<ResourceLimits>,
    pub scale_down: Option<ScaleDown>,
    pub scale_up: Option<ScaleUp>,
    pub startup_taints: Option<Vec<String>>,
    // The rest are accepted so that OpenShift's manifests apply, and are reported as not honoured.
    pub balancing_ignored_labels: Option<Vec<String>>,
    pub expanders: Option<Vec<String>>,
    pub ignore_daemonsets_utilization: Option<bool>,
    pub log_verbosity: Option<i32>,
    pub max_pod_grace_period: Option<i32>,
    pub skip_nodes_with_local_storage: Option<bool>,
}

/// The fields of a ClusterAutoscaler's spec that take effect, with all that is under them.
pub const HONOURED: [&str; 12] = [
    "balanceSimilarNodeGroups",
    "enforceNodeGroupMinSize",
    "maxNodeProvisionTime",
    "podPriorityThreshold",
    "resourceLimits",
    "scaleDown.enabled",
    "scaleDown.unneededTime",
    "scaleDown.delayAfterAdd",
    "scaleDown.delayAfterDelete",
    "scaleDown.delayAfterFailure",
    "scaleUp.newPodScaleUpDelay",
    "startupTaints",
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Switch {
    Enabled,
    Disabled,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceLimits {
    pub max_nodes_total: Option<u32>,
    pub cores: Option<Range>,
    /// In GiB.
    pub memory: Option<Range>,
    pub gpus: Option<Vec<GpuLimit>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Range {
    pub min: u32,
    pub max: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GpuLimit {
    /// The value of the nodes' cluster-api/accelerator label.
    #[serde(rename = "type")]
    pub kind: String,
    pub min: u32,
    pub max: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleDown {
    pub enabled: bool,
    pub unneeded_time: Option<String>,
    pub delay_after_add: Option<String>,
    pub delay_after_delete: Option<String>,
    pub delay_after_failure: Option<String>,
    pub utilization_threshold: Option<String>,
    pub cordon_node_before_terminating: Option<Switch>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleUp {
    pub new_pod_scale_up_delay: Option<String>,
}

/// Lets the autoscaler resize one MachineSet.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "autoscaling.openshift.io", version = "v1beta1", kind = "MachineAutoscaler", namespaced)]
#[kube(shortname = "ma", doc = "Lets the autoscaler resize one MachineSet.")]
#[kube(
    printcolumn = r#"{"name":"Set","type":"string","jsonPath":".spec.scaleTargetRef.name"}"#,
    printcolumn = r#"{"name":"Min","type":"integer","jsonPath":".spec.minReplicas"}"#,
    printcolumn = r#"{"name":"Max","type":"integer","jsonPath":".spec.maxReplicas"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MachineAutoscalerSpec {
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub scale_target_ref: TargetRef,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetRef {
    pub api_version: Option<String>,
    pub kind: String,
    pub name: String,
}
