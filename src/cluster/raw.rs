//! An object as the API server sends it. Only its metadata is decoded, and only what machinist reads of that.

use std::{borrow::Cow, collections::BTreeMap};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry, OwnerReference, Time};
use kube::{api::ObjectMeta, core::DynamicResourceScope};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use super::Resource;
use crate::api::{Labels, ids::Uid};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Raw {
    #[serde(deserialize_with = "metadata")]
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: Value,
    pub data: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<Labels>,
    annotations: Option<Labels>,
    finalizers: Option<Vec<String>>,
    owner_references: Option<Vec<OwnerReference>>,
    managed_fields: Option<Vec<Writer>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Writer {
    manager: Option<String>,
    time: Option<Time>,
    fields_v1: Option<Written>,
}

/// managedFields are most of an object. These are the fields whose writer is ever asked for.
#[derive(Deserialize, Serialize)]
struct Written {
    #[serde(rename = "f:data")]
    data: Option<Value>,
    #[serde(rename = "f:metadata")]
    metadata: Option<WrittenMetadata>,
    #[serde(rename = "f:spec")]
    spec: Option<WrittenSpec>,
}

#[derive(Deserialize, Serialize)]
struct WrittenMetadata {
    #[serde(rename = "f:annotations")]
    annotations: Option<Value>,
}

#[derive(Deserialize, Serialize)]
struct WrittenSpec {
    #[serde(rename = "f:replicas")]
    replicas: Option<Value>,
}

fn metadata<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    let read = Metadata::deserialize(from)?;
    let entry = |Writer { manager, time, fields_v1 }| {
        let written = fields_v1?;
        let notes = written.metadata.as_ref().and_then(|metadata| metadata.annotations.as_ref());
        notes.or(written.data.as_ref()).or(written.spec.as_ref().and_then(|spec| spec.replicas.as_ref()))?;
        Some(ManagedFieldsEntry { manager, time, fields_v1: Some(FieldsV1(json!(written))), ..Default::default() })
    };
    Ok(ObjectMeta {
        name: read.name,
        namespace: read.namespace,
        uid: read.uid,
        resource_version: read.resource_version,
        generation: read.generation,
        creation_timestamp: read.creation_timestamp,
        deletion_timestamp: read.deletion_timestamp,
        deletion_grace_period_seconds: read.deletion_grace_period_seconds,
        labels: read.labels,
        annotations: read.annotations,
        finalizers: read.finalizers,
        owner_references: read.owner_references,
        managed_fields: read.managed_fields.map(|writers| writers.into_iter().filter_map(entry).collect()),
        ..ObjectMeta::default()
    })
}

impl Raw {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> Uid {
        self.metadata.uid.as_deref().unwrap_or_default().into()
    }

    pub(super) fn is_mirror_pod(&self) -> bool {
        self.metadata.annotations.as_ref().is_some_and(|notes| notes.contains_key("kubernetes.io/config.mirror"))
    }

    pub(super) fn is_daemon_pod(&self) -> bool {
        let mut owners = self.metadata.owner_references.iter().flatten();
        owners.any(|owner| owner.controller == Some(true) && owner.kind == "DaemonSet")
    }

    pub(super) fn is_finished_pod(&self) -> bool {
        matches!(self.status["phase"].as_str(), Some("Succeeded" | "Failed"))
    }
}

impl kube::Resource for Raw {
    type DynamicType = Resource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &Resource) -> Cow<'_, str> {
        Self::plural(resource)
    }

    fn group(resource: &Resource) -> Cow<'_, str> {
        resource.api_version.rsplit_once('/').map_or("", |(group, _)| group).into()
    }

    fn version(resource: &Resource) -> Cow<'_, str> {
        resource.api_version.rsplit('/').next().unwrap_or_default().into()
    }

    fn plural(resource: &Resource) -> Cow<'_, str> {
        Cow::Borrowed(&resource.plural)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
