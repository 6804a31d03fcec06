//! The MachineSet resource.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Labels,
    condition::Condition,
    machine::{MachineSpec, Meta},
    selector::Selector,
};

/// Keeps a number of like Machines.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "machine.openshift.io", version = "v1beta1", kind = "MachineSet", namespaced)]
#[kube(status = "MachineSetStatus", doc = "Keeps a number of like Machines.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.labelSelector"
))]
#[kube(
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"Current","type":"integer","jsonPath":".status.replicas"}"#,
    printcolumn = r#"{"name":"Ready","type":"integer","jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Available","type":"integer","jsonPath":".status.availableReplicas"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MachineSetSpec {
    #[serde(default = "one")]
    pub replicas: i32,
    pub min_ready_seconds: Option<i32>,
    pub delete_policy: Option<DeletePolicy>,
    #[serde(default)]
    pub selector: Selector,
    pub template: Option<Template>,
    /// Anything but MachineAPI hands the object to another controller.
    #[serde(rename = "authoritativeAPI")]
    pub authoritative_api: Option<String>,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum DeletePolicy {
    #[default]
    Random,
    Newest,
    Oldest,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    pub metadata: Option<Meta>,
    pub spec: Option<MachineSpec>,
}

impl Template {
    pub fn labels(&self) -> Labels {
        self.metadata.as_ref().and_then(|meta| meta.labels.clone()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSetStatus {
    pub replicas: i32,
    pub fully_labeled_replicas: i32,
    pub ready_replicas: i32,
    pub available_replicas: i32,
    pub observed_generation: i64,
    pub label_selector: Option<String>,
    pub conditions: Vec<Condition>,
}

/// Why a set's selector cannot work with its template, if it cannot.
pub fn selector_fault(selector: &Selector, template_labels: &Labels) -> Option<String> {
    if selector.is_empty() {
        return Some("the selector is empty, so it would take every Machine".into());
    }
    selector.fault().or_else(|| {
        let fault = || format!("the selector {selector} does not match the template's labels");
        (!selector.matches(template_labels)).then(fault)
    })
}
