//! What users write: that it is checked at each door, and that every field of it reaches AWS.

mod credentials;
mod deleting;
mod hosts;
mod requests;
mod validate;
mod webhook;

const SETS: &str = include_str!("files/sets.yaml");
const WORKERS: &str = include_str!("../../../config/examples/workers.yaml");

/// The incident: `filters` as a map instead of a list.
fn malformed() -> String {
    let list = "                - name: tag:Name\n                  values: [demo-node]";
    assert!(WORKERS.contains(list));
    WORKERS.replace(list, "                id: sg-0123456789abcdef0")
}

fn dynamic_host() -> serde_json::Value {
    let host = serde_json::json!({"allocationStrategy": "Dynamic",
        "dynamicHostAllocation": {"tags": [{"name": "licence", "value": "byol"}]}});
    serde_json::json!({"placement": {"tenancy": "host", "host": {"affinity": "DedicatedHost", "dedicatedHost": host}}})
}

/// Makes the cluster look like OpenShift, with `aws` as its platform status.
pub async fn infrastructure(user: &machinist::sim::User, aws: serde_json::Value) {
    use machinist::cluster::Resource;
    use serde_json::json;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "infrastructures.config.openshift.io"}, "spec": {
        "group": "config.openshift.io", "scope": "Cluster", "names": {"kind": "Infrastructure", "plural": "infrastructures"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}});
    user.install(&[vec![definition], machinist::install::crds()].concat()).await.unwrap();
    let object = json!({"apiVersion": "config.openshift.io/v1", "kind": "Infrastructure",
        "metadata": {"name": "cluster"}, "status": {"platformStatus": {"aws": aws}}});
    let create = async || user.kube.create(&Resource::INFRASTRUCTURES, &object).await.is_ok();
    machinist::sim::until("the Infrastructure kind is served", 60, create).await;
}
