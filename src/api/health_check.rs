//! The MachineHealthCheck resource.

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::util::intstr::IntOrString};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{condition::Condition, selector::Selector};

/// Replaces the selected Machines when they are unhealthy.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "machine.openshift.io", version = "v1beta1", kind = "MachineHealthCheck", namespaced)]
#[kube(status = "MachineHealthCheckStatus", shortname = "mhc", shortname = "mhcs")]
#[kube(doc = "Replaces the selected Machines when they are unhealthy.")]
#[kube(
    printcolumn = r#"{"name":"MaxUnhealthy","type":"string","jsonPath":".spec.maxUnhealthy"}"#,
    printcolumn = r#"{"name":"ExpectedMachines","type":"integer","jsonPath":".status.expectedMachines"}"#,
    printcolumn = r#"{"name":"CurrentHealthy","type":"integer","jsonPath":".status.currentHealthy"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MachineHealthCheckSpec {
    /// Empty selects every Machine.
    #[serde(default)]
    pub selector: Selector,
    #[schemars(length(min = 1))]
    pub unhealthy_conditions: Option<Vec<UnhealthyCondition>>,
    /// A number or a percentage. With more machines unhealthy than this, none is repaired.
    #[serde(default = "everything")]
    pub max_unhealthy: IntOrString,
    /// How long a machine may take to become a Node. "0" turns this off.
    #[serde(default = "ten_minutes")]
    pub node_startup_timeout: String,
    pub remediation_template: Option<ObjectReference>,
}

fn everything() -> IntOrString {
    IntOrString::String("100%".into())
}

fn ten_minutes() -> String {
    "10m".into()
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UnhealthyCondition {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub status: Option<String>,
    pub timeout: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineHealthCheckStatus {
    pub expected_machines: i32,
    pub current_healthy: i32,
    pub remediations_allowed: i32,
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MaxUnhealthy {
    Machines(u32),
    Percent(u32),
}

impl MaxUnhealthy {
    pub fn of(self, expected: u32) -> u32 {
        match self {
            Self::Machines(count) => count,
            Self::Percent(percent) => expected.saturating_mul(percent) / 100,
        }
    }
}

impl std::str::FromStr for MaxUnhealthy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.parse().ok().map(Self::Machines),
        };
        read.ok_or(r#"expected a number of machines or 0% to 100%, such as 2 or "40%""#)
    }
}
