//! Lists a Node's pods and evicts them through the Eviction API, which enforces disruption budgets.

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{Kube, Raw, Resource, sight::wall};
use crate::rules::{event::Refusal, failure::Failure, seen::PodSeen};

const EVICTIONS_AT_ONCE: usize = 8;

pub async fn pods(kube: &Kube, node: &str) -> Result<Vec<PodSeen>, Failure> {
    kube.list(&Resource::PODS, &[("fieldSelector", &format!("spec.nodeName={node}"))], movable).await
}

fn movable(pod: Raw) -> Option<PodSeen> {
    let meta = &pod.metadata;
    let tolerates_cordon = |toleration: &Value| {
        let [key, effect] = ["key", "effect"].map(|field| toleration[field].as_str().unwrap_or_default());
        matches!(key, "" | "node.kubernetes.io/unschedulable") && matches!(effect, "" | "NoSchedule")
    };
    (!pod.is_mirror_pod() && (!pod.is_daemon_pod() || pod.is_finished_pod())).then(|| PodSeen {
        namespace: meta.namespace.clone().unwrap_or_default(),
        name: pod.name().into(),
        uid: pod.uid(),
        created: wall(&meta.creation_timestamp).unwrap_or_default(),
        terminating: meta.deletion_timestamp.is_some(),
        tolerates_cordon: pod.spec["tolerations"].as_array().into_iter().flatten().any(tolerates_cordon),
    })
}

pub async fn evict(kube: &Kube, pods: &[PodSeen], grace_seconds: Option<u32>) -> Result<Vec<Refusal>, Failure> {
    let answers = stream::iter(pods).map(|pod| evict_one(kube, pod, grace_seconds)).buffered(EVICTIONS_AT_ONCE);
    Ok(answers.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

async fn evict_one(kube: &Kube, pod: &PodSeen, grace_seconds: Option<u32>) -> Result<Option<Refusal>, Failure> {
    let eviction = json!({
        "apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace_seconds},
    });
    let pods = Resource::PODS.within(&pod.namespace);
    let status =
        match kube.request::<IgnoredAny>(Method::POST, &pods, &[&pod.name, "eviction"], &[], Some(&eviction)).await {
            Ok(_) => return Ok(None),
            Err(kube::Error::Api(status)) => status,
            Err(error) => return Err(error.into()),
        };
    // Gone, or replaced by another pod of its name. The next listing says what is left.
    if matches!(status.code, 404 | 409) {
        return Ok(None);
    }
    // The budget's name is given only in prose: "The disruption budget db needs 1 healthy pods…".
    let causes = status.details.iter().flat_map(|details| &details.causes);
    let named = causes.filter_map(|cause| cause.message.split_once("disruption budget ")?.1.split(' ').next()).next();
    let budget = named.map(|name| format!("{}/{name}", pod.namespace));
    Ok(Some(Refusal { pod: pod.to_string(), budget, message: Failure::from(kube::Error::Api(status)).message }))
}
