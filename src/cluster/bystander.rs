//! Watches that only explain: kubelets' certificate requests and, when observing, other controllers' Events.
//!
//! Nothing waits for them, so a missing right costs detail in `why` and no more.

use std::{collections::BTreeMap, fmt::Debug, pin::pin};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::Event as KubeEvent};
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;

use super::{Kube, Resource, sight::wall};
use crate::{
    actors::{Inbox, Input},
    api::ids::NodeName,
    rules::{
        bystander::{Approval, CertificateRequest, Remark},
        event::{Event, Object},
    },
    text::plain,
};

/// Of the many Events about a Node, those that tell who is taking it away.
const NODE_REASONS: [&str; 5] = ["ScaleDown", "ScaleDownFailed", "DeletingNode", "RemovingNode", "Rebooted"];
const LONGEST_MESSAGE: usize = 400;

pub fn watch(kube: &Kube, inbox: &Inbox) {
    let client = kube.api(&Resource::EVENTS).into_client();
    actix::spawn(relay(Api::all(client.clone()), "", "certificate requests", certificate, inbox.clone()));
    if kube.observing {
        let ours = Api::namespaced(client.clone(), &kube.namespace);
        actix::spawn(relay(ours, "", "Events about Machines", remark, inbox.clone()));
        // Events about an object with no namespace are kept in `default`.
        if kube.namespace != "default" {
            let nodes = Api::namespaced(client, "default");
            actix::spawn(relay(nodes, "involvedObject.kind=Node", "Events about Nodes", remark, inbox.clone()));
        }
    }
}

/// Passes on each object's sighting when it is new or has changed.
async fn relay<K>(api: Api<K>, fields: &str, what: &str, sight: fn(&K) -> Option<Event>, inbox: Inbox)
where
    K: kube::Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut changes = pin!(watcher(api, watcher::Config::default().fields(fields)).default_backoff());
    let (mut told, mut before_listing, mut warned) = (BTreeMap::new(), BTreeMap::new(), false);
    while let Some(change) = changes.next().await {
        match change {
            Ok(watcher::Event::Init) => before_listing.append(&mut told),
            Ok(watcher::Event::InitDone) => (before_listing, warned) = (BTreeMap::new(), false),
            Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) => {
                let Some(event) = sight(&object) else { continue };
                let earlier = told.insert(object.uid(), event.clone()).or_else(|| before_listing.remove(&object.uid()));
                if earlier.as_ref() != Some(&event) {
                    inbox.send([Input::Event(event)]);
                }
            }
            Ok(watcher::Event::Delete(object)) => drop(told.remove(&object.uid())),
            // The watcher lists again by itself.
            Err(watcher::Error::WatchError(_)) => {}
            Err(error) if !std::mem::replace(&mut warned, true) => {
                tracing::warn!("cannot watch {what}, so `why` will not mention them: {}", plain(error));
            }
            Err(_) => {}
        }
    }
}

fn remark(event: &KubeEvent) -> Option<Event> {
    let (about, reason) = (&event.involved_object, event.reason.clone()?);
    let name = about.name.as_deref()?;
    let object = match about.kind.as_deref()? {
        // The stock controller reports an `Update` as a matter of routine.
        "Machine" if reason != "Update" => Object::Machine(name.into()),
        "MachineSet" => Object::Set(name.into()),
        "Node" if NODE_REASONS.contains(&reason.as_str()) => Object::Node(name.into()),
        _ => return None,
    };
    let source = event.source.as_ref().and_then(|source| source.component.clone());
    let by = source.into_iter().chain(event.reporting_component.clone()).find(|by| !by.is_empty());
    // As with a failure of our own, later lines can quote a signed request.
    let message = event.message.as_deref().unwrap_or_default().lines().next().unwrap_or_default();
    (by.as_deref() != Some("machinist")).then(|| {
        Event::Remark(Box::new(Remark {
            object,
            uid: about.uid.as_deref().map(Into::into),
            by,
            reason,
            message: message.chars().take(LONGEST_MESSAGE).collect(),
            at: wall(&event.first_timestamp).or(wall(&event.metadata.creation_timestamp)).unwrap_or_default(),
        }))
    })
}

fn certificate(request: &CertificateSigningRequest) -> Option<Event> {
    let serving = match request.spec.signer_name.as_str() {
        "kubernetes.io/kube-apiserver-client-kubelet" => false,
        "kubernetes.io/kubelet-serving" => true,
        _ => return None,
    };
    let conditions = request.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let has = |kind: &str| conditions.clone().any(|condition| condition.type_ == kind && condition.status == "True");
    let approval = match (has("Denied"), has("Approved")) {
        (true, _) => Approval::Denied,
        (_, true) => Approval::Approved,
        _ => Approval::Pending,
    };
    let node = requesting_node(&request.spec.request.0)?;
    Some(Event::Certificate(Box::new(CertificateRequest { name: request.name_any(), node, serving, approval })))
}

/// A new node asks as the shared bootstrap user, so only the request's subject, `system:node:<name>`, names it.
fn requesting_node(pem: &[u8]) -> Option<NodeName> {
    const PREFIX: &str = "system:node:";
    let body: String = str::from_utf8(pem).ok()?.lines().map(str::trim).filter(|line| !line.starts_with('-')).collect();
    let der = BASE64_STANDARD.decode(body).ok()?;
    // In DER a string follows its length, which for under 256 bytes ends in one byte that holds it all.
    let at = der.windows(PREFIX.len()).position(|window| window == PREFIX.as_bytes())?;
    let common_name = der.get(at..at + usize::from(*der.get(at.checked_sub(1)?)?))?;
    str::from_utf8(common_name).ok()?.strip_prefix(PREFIX).map(NodeName::new)
}
