//! The Kubernetes side of autoscaling. Pods are watched only here, and only with the built-in autoscaler on.

mod census;
pub(super) mod commands;
pub mod sight;
mod watch;

pub use self::{census::Census, watch::watch};
use super::Resource;

pub const CLUSTER_AUTOSCALERS: Resource = Resource::global("autoscaling.openshift.io/v1", "clusterautoscalers");
pub const MACHINE_AUTOSCALERS: Resource = Resource::ours("autoscaling.openshift.io/v1beta1", "machineautoscalers");
pub const DAEMON_SETS: Resource = Resource::global("apps/v1", "daemonsets");
