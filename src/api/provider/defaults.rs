//! What the stock admission webhook fills in.

use serde_json::{Value, json};

use super::decode::field;

/// The keys that `value` lacks, each with its default.
pub fn missing_defaults(value: &Value) -> Vec<(&'static str, Value)> {
    // The stock default follows the architecture of the control plane, which is where this runs.
    let instance_type = if cfg!(target_arch = "aarch64") { "m6g.large" } else { "m5.large" };
    let defaults = [
        ("instanceType", json!(instance_type)),
        ("userDataSecret", json!({"name": "worker-user-data"})),
        ("credentialsSecret", json!({"name": "aws-cloud-credentials"})),
    ];
    defaults.into_iter().filter(|(key, _)| value.is_object() && field(value, key).is_none()).collect()
}
