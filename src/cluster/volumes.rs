//! Finds the volumes that a drained Node has yet to let go of.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::{Kube, Raw, Resource};
use crate::rules::failure::Failure;

impl Resource {
    pub const VOLUME_ATTACHMENTS: Self = Self::global("storage.k8s.io/v1", "volumeattachments");
    pub const VOLUME_CLAIMS: Self = Self::ours("v1", "persistentvolumeclaims");
}

/// Attachments cannot be listed by node, so the drains of one scale-down share a listing.
const SHARED_FOR: Duration = Duration::from_secs(1);

type ByNode = BTreeMap<String, Vec<String>>;

#[derive(Default)]
pub struct Attachments(Mutex<Option<(Instant, Result<ByNode, Failure>)>>);

impl Attachments {
    /// The attached volumes that no pod still on the Node uses.
    pub async fn leaving(&self, kube: &Kube, node: &str) -> Result<Vec<String>, Failure> {
        let mut volumes = self.attached(kube, node).await?;
        if volumes.is_empty() {
            return Ok(volumes);
        }
        let here = [("fieldSelector", &*format!("spec.nodeName={node}"))];
        for (namespace, claims) in kube.list(&Resource::PODS, &here, claims).await? {
            for name in claims {
                let claim = kube.get(&Resource::VOLUME_CLAIMS.within(&namespace), &name).await?.unwrap_or_default();
                volumes.retain(|volume| claim.spec["volumeName"] != *volume);
            }
        }
        Ok(volumes)
    }

    async fn attached(&self, kube: &Kube, node: &str) -> Result<Vec<String>, Failure> {
        let mut shared = self.0.lock().await;
        let (at, listing) = match shared.take() {
            Some(recent) if recent.0.elapsed() < SHARED_FOR => recent,
            _ => {
                let listing = list(kube).await;
                (Instant::now(), listing)
            }
        };
        let listing = shared.insert((at, listing)).1.as_ref().map_err(Failure::clone)?;
        Ok(listing.get(node).cloned().unwrap_or_default())
    }
}

async fn list(kube: &Kube) -> Result<ByNode, Failure> {
    let mut by_node = ByNode::new();
    let note = |attachment: Raw| {
        let volume = attachment.spec["source"]["persistentVolumeName"].as_str().unwrap_or(attachment.name());
        by_node.entry(attachment.spec["nodeName"].as_str()?.into()).or_default().push(volume.into());
        None::<()>
    };
    kube.list(&Resource::VOLUME_ATTACHMENTS, &[], note).await?;
    Ok(by_node)
}

/// A pod's namespace and the names of its claims.
fn claims(pod: Raw) -> Option<(String, Vec<String>)> {
    let claim = |volume: &Value| match volume["persistentVolumeClaim"]["claimName"].as_str() {
        Some(name) => Some(name.into()),
        None => volume.get("ephemeral").and(volume["name"].as_str()).map(|name| format!("{}-{name}", pod.name())),
    };
    Some((pod.metadata.namespace.clone()?, pod.spec["volumes"].as_array()?.iter().filter_map(claim).collect()))
}
