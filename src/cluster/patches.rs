//! The bodies of our writes to Machines.

use serde_json::{Value, json};

use super::{Raw, target::Target};
use crate::{
    api::{
        condition::stamped,
        keys::{API_VERSION, FINALIZER},
        time::WallTime,
    },
    rules::{action::MachinePatch, seen::Status},
};

pub fn owner_reference(set: &Target) -> Value {
    json!({"apiVersion": API_VERSION, "kind": "MachineSet", "name": set.name, "uid": set.uid,
           "controller": true, "blockOwnerDeletion": true})
}

pub fn adopt(machine: &Raw, set: &Target) -> Option<Value> {
    let owners = || machine.metadata.owner_references.iter().flatten();
    let free = machine.metadata.deletion_timestamp.is_none() && owners().all(|owner| owner.controller != Some(true));
    let others = owners().filter(|owner| owner.uid != set.uid.as_str()).map(|owner| json!(owner));
    free.then(|| json!({"metadata": {"ownerReferences": others.chain([owner_reference(set)]).collect::<Value>()}}))
}

pub fn with_finalizer(machine: &Raw, wanted: bool) -> Option<Value> {
    let present = machine.metadata.finalizers.clone().unwrap_or_default();
    let others = present.iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
    let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
    (finalizers.len() != present.len()).then(|| json!({"metadata": {"finalizers": finalizers}}))
}

pub fn machine_patch(change: &MachinePatch) -> Value {
    let mut patch = json!({"metadata": {"labels": change.labels, "annotations": change.annotations}});
    if let Some(id) = &change.provider_id {
        patch["spec"]["providerID"] = id.to_string().into();
    }
    if !change.node_labels.is_empty() {
        patch["spec"]["metadata"]["labels"] = json!(change.node_labels);
    }
    patch
}

pub fn status_patch(status: &Status, now: WallTime) -> Value {
    let mut patch = json!({"status": {
        "phase": status.phase,
        "lastUpdated": now.whole_seconds(),
        "addresses": (!status.addresses.is_empty()).then_some(&status.addresses),
        "errorReason": status.error_reason,
        "errorMessage": status.error_message,
        "conditions": stamped(&status.conditions, now),
        "providerStatus": {
            "apiVersion": API_VERSION, "kind": "AWSMachineProviderStatus",
            "dedicatedHost": status.host.as_ref().map(|id| json!({"id": id})),
            "conditions": stamped(&status.provider_conditions, now).iter().map(without_nulls).collect::<Value>(),
        },
    }});
    // These are never cleared, so a write decided before we knew them must not name them.
    if let Some(node) = &status.node {
        patch["status"]["nodeRef"] = json!({"kind": "Node", "name": node.name, "uid": node.uid});
    }
    if let Some(instance) = &status.instance {
        patch["status"]["providerStatus"]["instanceId"] = json!(instance);
        patch["status"]["providerStatus"]["instanceState"] = json!(status.instance_state);
    }
    patch
}

/// The API server prunes nulls only where it has a schema, and providerStatus has none.
pub fn without_nulls(value: &impl serde::Serialize) -> Value {
    let mut pruned = json!({});
    json_patch::merge(&mut pruned, &json!(value));
    pruned
}
