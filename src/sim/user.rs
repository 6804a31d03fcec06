//! What people and other controllers do to a cluster, simulated or real. A step that fails panics: these are scripts.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    api::{
        keys::{self, API_VERSION},
        machine::Phase,
        time::WallTime,
    },
    cluster::{self, Kube, Resource},
    rules::{failure::Failure, seen::MachineSeen},
};

pub const CLUSTER: &str = "demo";
pub const SET_LABEL: &str = "machine.openshift.io/cluster-api-machineset";

/// A usual worker's providerSpec, with `changes` merged in.
pub fn provider_spec(changes: Value) -> Value {
    let mut spec = json!({
        "apiVersion": API_VERSION, "kind": "AWSMachineProviderConfig",
        "ami": {"id": "ami-0123456789abcdef0"}, "instanceType": "m6i.large", "iamInstanceProfile": {"id": "worker"},
        "blockDevices": [{"ebs": {"volumeSize": 120, "volumeType": "gp3", "encrypted": true}}],
        "placement": {"region": "us-east-2", "availabilityZone": "us-east-2a"},
        "subnet": {"filters": [{"name": "tag:Name", "values": ["private"]}]},
        "securityGroups": [{"filters": [{"name": "tag:Name", "values": ["workers"]}]}],
        "credentialsSecret": {"name": "aws-cloud-credentials"}, "userDataSecret": {"name": "worker-user-data"},
    });
    json_patch::merge(&mut spec, &changes);
    spec
}

/// Waits until `holds` does, and panics if it has not within `seconds`.
pub async fn until(what: &str, seconds: u64, mut holds: impl AsyncFnMut() -> bool) {
    let (began, patience) = (Instant::now(), Duration::from_secs(seconds));
    while !holds().await {
        assert!(began.elapsed() < patience, "not within {seconds} s: {what}");
        sleep((began.elapsed() / 20).max(Duration::from_millis(100))).await;
    }
}

#[derive(Clone)]
pub struct User {
    pub kube: Kube,
}

impl User {
    pub const BUDGETS: Resource = Resource::ours("policy/v1", "poddisruptionbudgets");

    pub fn new(kube: Kube) -> Self {
        Self { kube }
    }

    pub fn named(&self, manager: &str) -> Self {
        Self::new(self.kube.acting_as(manager))
    }

    /// Adds whichever of the CRDs, the namespace and the two Secrets are missing.
    pub async fn install(&self, crds: &[Value]) -> Result<(), Failure> {
        let definitions = Resource::global("apiextensions.k8s.io/v1", "customresourcedefinitions");
        let secret = |name: &str, data: Value| (Resource::SECRETS, json!({"metadata": {"name": name}, "data": data}));
        let encoded = |text: &str| BASE64_STANDARD.encode(text);
        let keys = json!({"aws_access_key_id": encoded("AKIASANDBOX"), "aws_secret_access_key": encoded("sandbox-secret-key")});
        let objects = crds.iter().map(|crd| (definitions.clone(), crd.clone())).chain([
            (Resource::global("v1", "namespaces"), json!({"metadata": {"name": self.kube.namespace}})),
            secret("aws-cloud-credentials", keys),
            secret("worker-user-data", json!({"userData": encoded("sandbox-user-data")})),
        ]);
        for (resource, object) in objects {
            match self.kube.create(&resource, &object).await {
                Err(failure) if failure.code != "AlreadyExists" => return Err(failure),
                _ => {}
            }
        }
        // A new kind is served a moment after its definition is accepted.
        for _ in 0..100 {
            if self.kube.list(&Resource::SETS, &[], |_| Some(())).await.is_ok() {
                break;
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    pub async fn create(&self, resource: &Resource, object: Value) {
        self.kube.create(resource, &object).await.expect("the create is accepted");
    }

    /// `path` is a name, or `name/subresource`.
    pub async fn patch(&self, resource: &Resource, path: impl ToString, patch: Value) {
        let path = path.to_string();
        let patched = self.kube.patch(resource, &path.split('/').collect::<Vec<_>>(), &patch).await;
        patched.expect("the patch is accepted").expect("the object exists");
    }

    pub async fn delete(&self, resource: &Resource, name: impl ToString) {
        self.kube.delete(resource, &name.to_string(), &json!({})).await.expect("the delete is accepted");
    }

    /// `changes` are merged into the set's spec.
    pub async fn machine_set(&self, name: &str, replicas: u32, provider: Value, changes: Value) {
        let labels = json!({keys::CLUSTER: CLUSTER, SET_LABEL: name});
        let mut spec = json!({"replicas": replicas, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"providerSpec": {"value": provider_spec(provider)}}}});
        json_patch::merge(&mut spec, &changes);
        let set = json!({"apiVersion": API_VERSION, "kind": "MachineSet", "metadata": {"name": name}, "spec": spec});
        self.create(&Resource::SETS, set).await;
    }

    /// A check on one set's Machines that gives a Node five minutes to be Ready again, with `changes` merged into its spec.
    pub async fn health_check(&self, set: &str, changes: Value) {
        let not_ready = ["False", "Unknown"].map(|status| json!({"type": "Ready", "status": status, "timeout": "5m"}));
        let mut spec = json!({"selector": {"matchLabels": {SET_LABEL: set}}, "unhealthyConditions": not_ready});
        json_patch::merge(&mut spec, &changes);
        let check =
            json!({"apiVersion": API_VERSION, "kind": "MachineHealthCheck", "metadata": {"name": set}, "spec": spec});
        self.create(&Resource::CHECKS, check).await;
    }

    /// A set of usual workers, once all are Running.
    pub async fn fleet(&self, name: &str, replicas: u32) -> Vec<MachineSeen> {
        self.machine_set(name, replicas, json!({}), json!({})).await;
        self.until_running(name, replicas).await
    }

    pub async fn scale(&self, set: &str, replicas: u32) {
        self.patch(&Resource::SETS, format!("{set}/scale"), json!({"spec": {"replicas": replicas}})).await;
    }

    pub async fn mark(&self, machine: &MachineSeen) {
        self.patch(
            &Resource::MACHINES,
            &machine.name,
            json!({"metadata": {"annotations": {keys::DELETE_MARKS[0]: "true"}}}),
        )
        .await;
    }

    /// A set's Machines, by name.
    pub async fn machines(&self, set: &str) -> Vec<MachineSeen> {
        let selector = [("labelSelector", &*format!("{SET_LABEL}={set}"))];
        self.kube
            .list(&Resource::MACHINES, &selector, |raw| Some(cluster::sight::machine(&raw)))
            .await
            .expect("Machines are listed")
    }

    pub async fn machine(&self, name: impl ToString) -> Option<MachineSeen> {
        let raw = self.kube.get(&Resource::MACHINES, &name.to_string()).await.expect("the Machine is read");
        raw.as_ref().map(cluster::sight::machine)
    }

    /// Waits until the set has exactly `count` Machines, all Running.
    pub async fn until_running(&self, set: &str, count: u32) -> Vec<MachineSeen> {
        let running = |machine: &MachineSeen| machine.status.phase == Some(Phase::Running) && machine.deleted.is_none();
        until(&format!("set {set} has {count} Running machines"), 120 + u64::from(count), async || {
            let machines = self.machines(set).await;
            machines.len() == count as usize && machines.iter().all(running)
        })
        .await;
        self.machines(set).await
    }

    /// A running pod labelled `app=<name>`, with `changes` merged in.
    pub async fn pod(&self, name: &str, node: impl ToString, changes: Value) {
        let mut pod = json!({"metadata": {"name": name, "labels": {"app": name}},
            "spec": {"nodeName": node.to_string(), "containers": [{"name": "app", "image": "app"}]}});
        json_patch::merge(&mut pod, &changes);
        let pods = Resource::PODS.within(&self.kube.namespace);
        self.create(&pods, pod).await;
        let running = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        self.patch(&pods, format!("{name}/status"), running).await;
    }

    /// Sets how many pods labelled `app=<name>` may be evicted.
    pub async fn budget(&self, name: &str, allowed: u32) {
        let budget = json!({"metadata": {"name": name}, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": name}}}});
        if self.kube.get(&Self::BUDGETS, name).await.expect("the budget is read").is_none() {
            self.create(&Self::BUDGETS, budget).await;
        }
        let status = json!({"status": {"observedGeneration": 1, "disruptionsAllowed": allowed,
            "currentHealthy": 1 + allowed, "desiredHealthy": 1, "expectedPods": 1 + allowed}});
        self.patch(&Self::BUDGETS, format!("{name}/status"), status).await;
    }

    pub async fn set_condition(&self, node: &str, kind: &str, status: &str, since: WallTime) -> Result<(), Failure> {
        let Some(raw) = self.kube.get(&Resource::NODES, node).await? else { return Ok(()) };
        let others =
            raw.status["conditions"].as_array().into_iter().flatten().filter(|other| other["type"] != kind).cloned();
        let new = json!({"type": kind, "status": status, "lastTransitionTime": since.whole_seconds()});
        let patch = json!({"status": {"conditions": others.chain([new]).collect::<Value>()}});
        self.kube.patch(&Resource::NODES, &[node, "status"], &patch).await.map(drop)
    }
}
