//! Boils objects down to sightings.

use std::{cell::RefCell, collections::HashMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, Time};
use kube::api::ObjectMeta;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Raw, Resource};
use crate::{
    actors::{Input, Sighting},
    api::{
        Labels,
        ids::{Digest, InstanceId},
        keys,
        machine::{Address, MachineSpec, MachineStatus},
        machine_set::MachineSetSpec,
        provider::{self, ProviderSpec, SpecError},
        time::WallTime,
    },
    rules::{
        event::{Event, Kind, Object},
        seen::*,
    },
};

/// A kind that is watched.
pub struct Watched {
    pub kind: Kind,
    pub resource: Resource,
    /// The one object of the kind that matters, if not all do.
    pub only: Option<&'static str>,
    object: fn(&str) -> Object,
    event: fn(&Raw) -> Event,
}

pub static MACHINES: Watched = Watched {
    kind: Kind::Machines,
    resource: Resource::MACHINES,
    only: None,
    object: |name| Object::Machine(name.into()),
    event: |raw| Event::Machine(Arc::new(machine(raw))),
};
pub static SETS: Watched = Watched {
    kind: Kind::Sets,
    resource: Resource::SETS,
    only: None,
    object: |name| Object::Set(name.into()),
    event: |raw| Event::Set(Box::new(set(raw))),
};
pub static NODES: Watched = Watched {
    kind: Kind::Nodes,
    resource: Resource::NODES,
    only: None,
    object: |name| Object::Node(name.into()),
    event: |raw| Event::Node(Arc::new(node(raw))),
};

pub static CHECKS: Watched = Watched {
    kind: Kind::Checks,
    resource: Resource::CHECKS,
    only: None,
    object: |name| Object::Check(name.into()),
    event: |raw| Event::Check(Box::new(super::repair::check(raw))),
};
pub static CONTROLS: Watched = Watched {
    kind: Kind::Controls,
    resource: Resource::CONFIG_MAPS,
    only: Some(keys::CONTROLS),
    object: |_| Object::Controls,
    event: |raw| Event::Controls(Box::new(super::repair::controls(raw))),
};

impl Watched {
    pub fn sighting(&self, raw: &Raw) -> Sighting {
        let version = raw.metadata.resource_version.as_ref().and_then(|version| version.parse().ok());
        Sighting { event: (self.event)(raw), version }
    }

    pub fn deleted(&self, name: &str, uid: crate::api::ids::Uid) -> Input {
        Input::Deleted((self.object)(name), uid)
    }
}

pub fn wall(time: &Option<Time>) -> Option<WallTime> {
    time.as_ref().map(|time| time.0.into())
}

pub(super) fn read<T: DeserializeOwned>(part: &str, value: &Value) -> Result<T, HandsOff> {
    let empty = Value::Object(Default::default());
    let value = if value.is_null() { &empty } else { value };
    serde_path_to_error::deserialize(value).map_err(|error| HandsOff::Unreadable(format!("{part}.{error}")))
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn other_authority(raw: &Raw) -> Option<HandsOff> {
    let mut named = [&raw.status, &raw.spec].into_iter().filter_map(|part| text(&part["authoritativeAPI"]));
    named.find(|authority| *authority != "MachineAPI").map(|authority| HandsOff::OtherAuthority(authority.into()))
}

fn recorded_annotations(metadata: &ObjectMeta) -> Labels {
    let ours = |(key, _): &(&String, &String)| keys::RECORDED_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix));
    metadata.annotations.iter().flatten().filter(ours).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// The field manager that last wrote the field at `path`, which must be among those that `Raw` keeps track of.
pub(super) fn writer<'a>(metadata: &'a ObjectMeta, path: &[&str]) -> Option<&'a ManagedFieldsEntry> {
    let owns = |entry: &&ManagedFieldsEntry| {
        let fields = entry.fields_v1.as_ref().map(|fields| &fields.0);
        fields
            .and_then(|fields| path.iter().try_fold(fields, |fields, step| fields.get(format!("f:{step}"))))
            .is_some_and(Value::is_object)
    };
    metadata.managed_fields.iter().flatten().filter(owns).max_by_key(|entry| wall(&entry.time))
}

fn mark(metadata: &ObjectMeta) -> Option<Mark> {
    let marks = keys::DELETE_MARKS.iter().filter_map(|key| {
        let value = metadata.annotations.as_ref()?.get(*key).filter(|value| !value.is_empty())?;
        let writer = writer(metadata, &["metadata", "annotations", key]);
        // The cluster autoscaler writes a Go time, such as `2026-01-02 15:04:05.9 +0000 UTC m=+1.5`.
        let stated = value.splitn(4, ' ').take(3).collect::<Vec<_>>().join(" ");
        let stated =
            value.parse().or_else(|_| jiff::Timestamp::strptime("%F %T%.f %z", stated)).ok().map(WallTime::from);
        Some(Mark { at: stated.or_else(|| wall(&writer?.time)), by: writer.and_then(|writer| writer.manager.clone()) })
    });
    marks.max_by_key(|mark| mark.at)
}

/// A set's Machines all have the same one, so it is decoded once and shared.
fn provider_spec(value: &Value) -> Result<Arc<ProviderSpec>, SpecError> {
    const MOST_KEPT: usize = 2000;
    thread_local! {
        static DECODED: RefCell<HashMap<blake3::Hash, Result<Arc<ProviderSpec>, SpecError>>> = RefCell::default();
    }
    DECODED.with_borrow_mut(|decoded| {
        if decoded.len() >= MOST_KEPT {
            decoded.clear();
        }
        let text = serde_json::to_vec(value).expect("JSON can be written as JSON");
        decoded.entry(blake3::hash(&text)).or_insert_with(|| provider::decode(Some(value)).map(Arc::new)).clone()
    })
}

pub fn machine(raw: &Raw) -> MachineSeen {
    let (spec, status) = (read::<MachineSpec>("spec", &raw.spec), read::<MachineStatus>("status", &raw.status));
    let hands_off = other_authority(raw).or(spec.as_ref().err().or(status.as_ref().err()).cloned());
    let (meta, spec, status) = (&raw.metadata, spec.unwrap_or_default(), status.unwrap_or_default());
    let (value, provider_status) = (&raw.spec["providerSpec"]["value"], &raw.status["providerStatus"]);
    let for_node = spec.metadata.unwrap_or_default();
    let owner = meta.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
    let filled = |text: Option<String>| text.filter(|text| !text.is_empty());
    let seen = MachineSeen {
        name: raw.name().into(),
        uid: raw.uid(),
        created: wall(&meta.creation_timestamp).unwrap_or_default(),
        deleted: wall(&meta.deletion_timestamp),
        hands_off,
        labels: meta.labels.clone().unwrap_or_default(),
        annotations: recorded_annotations(meta),
        owner: owner.map(|owner| Owner {
            kind: owner.kind.clone(),
            name: owner.name.clone(),
            uid: owner.uid.as_str().into(),
        }),
        finalizer: meta.finalizers.iter().flatten().any(|finalizer| finalizer == keys::FINALIZER),
        mark: mark(meta),
        // From the raw object, so that even an unreadable Machine keeps its claim.
        provider_id: text(&raw.spec["providerID"]).map(Into::into),
        hooks: spec.lifecycle_hooks.unwrap_or_default(),
        for_node: NodeTrim {
            labels: for_node.labels.unwrap_or_default(),
            annotations: for_node.annotations.unwrap_or_default(),
            taints: spec.taints.unwrap_or_default(),
        },
        provider: provider_spec(value),
        credentials: provider::credentials_secret(value),
        status: Status {
            phase: status.phase.and_then(|phase| phase.parse().ok()),
            node: (status.node_ref).and_then(|node| {
                Some(NodeRef { name: node.name?.as_str().into(), uid: node.uid.as_deref().map(Into::into) })
            }),
            addresses: status.addresses.unwrap_or_default(),
            instance: text(&provider_status["instanceId"]).map(InstanceId::new),
            instance_state: text(&provider_status["instanceState"]).map(Into::into),
            error_reason: filled(status.error_reason),
            error_message: filled(status.error_message),
            conditions: status.conditions.unwrap_or_default(),
            provider_conditions: Deserialize::deserialize(&provider_status["conditions"]).unwrap_or_default(),
            host: text(&provider_status["dedicatedHost"]["id"]).map(|id| provider::HostId(id.into())),
        },
    };
    crate::rules::machine::host::placed_on_host(seen)
}

pub fn set(raw: &Raw) -> SetSeen {
    let spec = read::<MachineSetSpec>("spec", &raw.spec);
    let negative = spec.as_ref().is_ok_and(|spec| spec.replicas < 0);
    let hands_off = (other_authority(raw).or(spec.as_ref().err().cloned()))
        .or(negative.then(|| HandsOff::Unreadable("spec.replicas is negative".into())));
    let spec = spec.unwrap_or_default();
    SetSeen {
        name: raw.name().into(),
        uid: raw.uid(),
        created: wall(&raw.metadata.creation_timestamp).unwrap_or_default(),
        generation: raw.metadata.generation.unwrap_or_default(),
        deleted: raw.metadata.deletion_timestamp.is_some(),
        hands_off,
        annotations: recorded_annotations(&raw.metadata),
        replicas: spec.replicas.max(0) as u32,
        scaled_by: writer(&raw.metadata, &["spec", "replicas"]).and_then(|writer| writer.manager.clone()),
        min_ready_seconds: spec.min_ready_seconds.unwrap_or_default().max(0) as u32,
        policy: spec.delete_policy.unwrap_or_default(),
        selector: spec.selector,
        template_labels: spec.template.unwrap_or_default().labels(),
        template: Digest::of_bytes(raw.spec["template"].to_string().as_bytes()),
        blueprint: super::autoscaling::sight::blueprint(raw),
        status: read("status", &raw.status).unwrap_or_default(),
    }
}

pub fn node(raw: &Raw) -> NodeSeen {
    let meta = &raw.metadata;
    let addresses = Vec::<Address>::deserialize(&raw.status["addresses"]).unwrap_or_default();
    let condition = |condition: &Value| NodeCondition {
        kind: text(&condition["type"]).unwrap_or_default().into(),
        status: text(&condition["status"]).unwrap_or_default().into(),
        since: Deserialize::deserialize(&condition["lastTransitionTime"]).ok(),
    };
    let annotations = meta.annotations.iter().flatten();
    NodeSeen {
        name: raw.name().into(),
        uid: raw.uid(),
        created: wall(&meta.creation_timestamp).unwrap_or_default(),
        deleted: meta.deletion_timestamp.is_some(),
        provider_id: text(&raw.spec["providerID"]).map(Into::into),
        internal_ip: addresses.into_iter().find(|address| address.kind == "InternalIP").map(|address| address.address),
        cordoned: raw.spec["unschedulable"] == true,
        size: super::autoscaling::sight::node_size(raw),
        labels: meta.labels.clone().unwrap_or_default(),
        annotations: annotations.map(|(key, value)| (key.clone(), Digest::of_bytes(value.as_bytes()))).collect(),
        taints: Deserialize::deserialize(&raw.spec["taints"]).unwrap_or_default(),
        conditions: raw.status["conditions"].as_array().into_iter().flatten().map(condition).collect(),
    }
}
