//! The Machine resource.

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Labels, condition::Condition, time::WallTime};

/// One server of the cluster: an EC2 instance and the Node that it becomes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "machine.openshift.io", version = "v1beta1", kind = "Machine", namespaced)]
#[kube(status = "MachineStatus", doc = "One server of the cluster: an EC2 instance and its Node.")]
#[kube(
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".metadata.labels['machine\\.openshift\\.io/instance-type']"}"#,
    printcolumn = r#"{"name":"Region","type":"string","jsonPath":".metadata.labels['machine\\.openshift\\.io/region']"}"#,
    printcolumn = r#"{"name":"Zone","type":"string","jsonPath":".metadata.labels['machine\\.openshift\\.io/zone']"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Node","type":"string","priority":1,"jsonPath":".status.nodeRef.name"}"#,
    printcolumn = r#"{"name":"ProviderID","type":"string","priority":1,"jsonPath":".spec.providerID"}"#,
    printcolumn = r#"{"name":"State","type":"string","priority":1,"jsonPath":".metadata.annotations['machine\\.openshift\\.io/instance-state']"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MachineSpec {
    /// Labels and annotations for the Node.
    pub metadata: Option<Meta>,
    pub lifecycle_hooks: Option<Hooks>,
    /// Taints for the Node.
    pub taints: Option<Vec<Taint>>,
    pub provider_spec: Option<RawProviderSpec>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    /// Anything but MachineAPI hands the object to another controller.
    #[serde(rename = "authoritativeAPI")]
    pub authoritative_api: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Meta {
    pub name: Option<String>,
    pub generate_name: Option<String>,
    pub namespace: Option<String>,
    pub labels: Option<Labels>,
    pub annotations: Option<Labels>,
    pub owner_references: Option<Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference>>,
}

/// Each hook holds a step of deletion until its owner removes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Hooks {
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pre_drain: Vec<Hook>,
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pre_terminate: Vec<Hook>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, derive_more::Display)]
#[display("{name} (owner {owner})")]
pub struct Hook {
    #[schemars(length(min = 3, max = 256))]
    pub name: String,
    #[schemars(length(min = 3, max = 512))]
    pub owner: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    pub value: Option<String>,
    pub effect: String,
    pub time_added: Option<WallTime>,
}

impl Taint {
    /// A Node holds one taint for each key and effect.
    pub fn is_among(&self, taints: &[Taint]) -> bool {
        taints.iter().any(|other| (&other.key, &other.effect) == (&self.key, &self.effect))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RawProviderSpec {
    /// An AWSMachineProviderConfig.
    #[serde(default)]
    #[schemars(schema_with = "free_form")]
    pub value: Option<Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineStatus {
    /// Provisioning, Provisioned, Running, Deleting or Failed.
    pub phase: Option<String>,
    pub node_ref: Option<k8s_openapi::api::core::v1::ObjectReference>,
    pub addresses: Option<Vec<Address>>,
    pub last_updated: Option<WallTime>,
    pub error_reason: Option<String>,
    /// Set only when the Machine has failed for good.
    pub error_message: Option<String>,
    #[serde(default)]
    #[schemars(schema_with = "free_form")]
    pub provider_status: Option<Value>,
    pub conditions: Option<Vec<Condition>>,
    #[serde(rename = "authoritativeAPI")]
    pub authoritative_api: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    #[serde(rename = "type")]
    pub kind: String,
    pub address: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
)]
pub enum Phase {
    Provisioning,
    Provisioned,
    Running,
    Deleting,
    Failed,
}

fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
