//! Autoscaling in a simulated cluster: the resources that turn it on, pods to place, and a stand-in scheduler.

use std::{pin::pin, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};

use super::{User, World};
use crate::{
    api::{autoscaling::DEFAULT, keys},
    cluster::{
        Kube, Resource,
        autoscaling::{CLUSTER_AUTOSCALERS, MACHINE_AUTOSCALERS, sight},
    },
    rules::{
        autoscaler::{NodeShape, Unmodelled},
        failure::Failure,
    },
};

impl World {
    /// Restarts the daemon with its autoscaler on, under a ClusterAutoscaler with this spec, and starts a scheduler.
    pub async fn start_autoscaling(&mut self, spec: Value) {
        self.prepare_autoscaling(spec).await;
        if self.is_running() {
            self.stop().await;
        }
        self.start().await;
    }

    /// For daemons that have yet to start.
    pub async fn prepare_autoscaling(&mut self, spec: Value) {
        self.settings.rules.autoscale = true;
        self.cluster_autoscaler(spec).await;
        actix::spawn(schedule(self.kube.acting_as("kube-scheduler")));
    }
}

impl User {
    pub async fn cluster_autoscaler(&self, spec: Value) {
        let object = json!({"apiVersion": CLUSTER_AUTOSCALERS.api_version, "kind": "ClusterAutoscaler",
            "metadata": {"name": DEFAULT}, "spec": spec});
        self.create(&CLUSTER_AUTOSCALERS, object).await;
    }

    pub async fn machine_autoscaler(&self, set: &str, min: u32, max: u32) {
        let target = json!({"apiVersion": keys::API_VERSION, "kind": "MachineSet", "name": set});
        let object = json!({"apiVersion": MACHINE_AUTOSCALERS.api_version, "kind": "MachineAutoscaler",
            "metadata": {"name": set}, "spec": {"minReplicas": min, "maxReplicas": max, "scaleTargetRef": target}});
        self.create(&MACHINE_AUTOSCALERS, object).await;
    }

    /// A pod for the scheduler to place, with `changes` merged into its spec. A usual worker has 2 cores.
    pub async fn pending_pod(&self, name: &str, cpu: &str, changes: Value) {
        let mut spec =
            json!({"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}}]});
        json_patch::merge(&mut spec, &changes);
        self.create(&self.pods(), json!({"metadata": {"name": name}, "spec": spec})).await;
    }

    /// The node that the pod is bound to.
    pub async fn node_of_pod(&self, name: &str) -> Option<String> {
        let pod = self.kube.get(&self.pods(), name).await.expect("the pod is read")?;
        pod.spec["nodeName"].as_str().map(Into::into)
    }

    pub async fn end_pod(&self, name: &str) {
        self.kube.delete(&self.pods(), name, &json!({"gracePeriodSeconds": 0})).await.expect("the pod is deleted");
    }

    fn pods(&self) -> Resource {
        Resource::PODS.within(&self.kube.namespace)
    }
}

async fn schedule(kube: Kube) {
    let watch = |resource| watcher(kube.api(resource), watcher::Config::default()).default_backoff();
    let mut changes = pin!(stream::select(watch(&Resource::PODS), watch(&Resource::NODES)));
    while changes.next().await.is_some() {
        tokio::time::sleep(Duration::from_millis(200)).await;
        while changes.next().now_or_never().flatten().is_some() {}
        if let Err(failure) = place_all(&kube).await {
            tracing::warn!("the stand-in scheduler failed: {failure}");
        }
    }
}

/// First fit. A pod with a volume is never placed, and one with any other unmodelled constraint needs a node to itself.
async fn place_all(kube: &Kube) -> Result<(), Failure> {
    let pods = kube.list(&Resource::PODS, &[], Some).await?;
    let (bound, unbound): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod.spec["nodeName"].is_string());
    if unbound.is_empty() {
        return Ok(());
    }
    let open = |raw| {
        let node = Some(crate::cluster::sight::node(&raw)).filter(|node| node.is_ready() && !node.cordoned)?;
        let (mut shape, mut used) =
            (NodeShape { labels: node.labels, taints: node.taints, room: node.size.allocatable }, false);
        for pod in bound.iter().filter(|pod| pod.spec["nodeName"] == node.name.as_str()) {
            shape.room.take(&sight::pod_shape(&pod.spec).requests, 1);
            used |= sight::is_workload(pod);
        }
        Some((node.name, shape, used))
    };
    let mut nodes = kube.list(&Resource::NODES, &[], open).await?;
    for pod in unbound.into_iter().filter(|pod| pod.spec["schedulerName"].is_null()) {
        let (shape, pods) =
            (sight::pod_shape(&pod.spec), Resource::PODS.within(pod.metadata.namespace.as_deref().unwrap_or_default()));
        let allows = |used: bool| shape.unmodelled.is_none_or(|constraint| constraint != Unmodelled::Volume && !used);
        if let Some((name, node, used)) =
            nodes.iter_mut().find(|(_, node, used)| allows(*used) && node.holds(&shape).is_ok())
        {
            node.room.take(&shape.requests, 1);
            *used = true;
            kube.patch(&pods, &[pod.name()], &json!({"spec": {"nodeName": name}})).await?;
        } else if !sight::is_unschedulable(pod) {
            let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
            kube.patch(&pods, &[pod.name(), "status"], &json!({"status": {"conditions": [condition]}})).await?;
        }
    }
    Ok(())
}
