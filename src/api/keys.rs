//! The labels, annotations, taints and tags that carry meaning.

pub const API_VERSION: &str = "machine.openshift.io/v1beta1";
pub const FINALIZER: &str = "machine.machine.openshift.io";

pub const CLUSTER: &str = "machine.openshift.io/cluster-api-cluster";
pub const REGION: &str = "machine.openshift.io/region";
pub const ZONE: &str = "machine.openshift.io/zone";
pub const INSTANCE_TYPE: &str = "machine.openshift.io/instance-type";
pub const INTERRUPTIBLE: &str = "machine.openshift.io/interruptible-instance";

pub const INSTANCE_STATE: &str = "machine.openshift.io/instance-state";
pub const SKIP_DRAIN: &str = "machine.openshift.io/exclude-node-draining";
pub const DELETE_MARKS: [&str; 2] =
    ["machine.openshift.io/delete-machine", "machine.openshift.io/cluster-api-delete-machine"];

/// Where a Machine's instance lives, so that deleting it never needs its providerSpec.
pub const HOME_ACCOUNT: &str = "machinist.io/account";
pub const HOME_REGION: &str = "machinist.io/region";
pub const HOME_SECRET: &str = "machinist.io/credentials-secret";

/// Only annotations under these prefixes are recorded. Others can hold anything, secrets included.
pub const RECORDED_ANNOTATIONS: [&str; 5] = [
    super::autoscaling::CAPACITY_PREFIX,
    "machine.openshift.io/",
    "machinist.io/",
    "cluster.x-k8s.io/",
    "host.metal3.io/",
];

/// On a Node: `<namespace>/<name>` of its Machine.
pub const NODE_MACHINE: &str = "machine.openshift.io/machine";
pub const CONTROL_PLANE_ROLES: [&str; 2] = ["node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"];
pub const AUTOSCALER_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

pub const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";
pub const NAME_TAG: &str = "Name";

pub const MACHINE_ROLES: [&str; 2] =
    ["machine.openshift.io/cluster-api-machine-role", "machine.openshift.io/cluster-api-machine-type"];
/// The Node condition that passes on a spot notice.
pub const TERMINATING: &str = "Terminating";
/// On a Machine: how long its drain may take before disruption budgets are overridden.
pub const DRAIN_DEADLINE: &str = "machinist.io/drain-deadline";

pub const CHECK_PAUSED: &str = "cluster.x-k8s.io/paused";
pub const REMEDIATION_STRATEGY: &str = "machine.openshift.io/remediation-strategy";
pub const BARE_METAL_REMEDIATION: &str = "host.metal3.io/external-remediation";
/// On a Machine: the health check for which a remediation request exists.
pub const REMEDIATED_FOR: &str = "machinist.io/remediated-for";

/// On a MachineSet: why nothing may be removed from it.
pub const PAUSED: &str = "machinist.io/paused";
/// The ConfigMaps of open launches and of repairs.
pub const LEDGER: &str = "machinist-launches";
pub const BOOK: &str = "machinist-repairs";
/// The ConfigMap in which operators pause the fleet or lift the brake, and its keys.
pub const CONTROLS: &str = "machinist-controls";
pub const PAUSE_KEY: &str = "paused";
pub const LIFT_UNTIL_KEY: &str = "brake-lifted-until";
pub const LIFT_REASON_KEY: &str = "brake-lifted-because";
pub const TAKEOVER_KEY: &str = "takeover";
