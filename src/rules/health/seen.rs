//! Sightings of what repair depends on: health checks, the operator's controls and AWS's notices.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{
    api::{
        health_check::{MachineHealthCheckStatus, MaxUnhealthy},
        ids::{CheckName, Uid},
        selector::Selector,
        time::{Span, WallTime},
    },
    rules::seen::{HandsOff, InstanceState},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckSeen {
    pub name: CheckName,
    pub uid: Uid,
    pub hands_off: Option<HandsOff>,
    pub paused: bool,
    pub selector: Selector,
    pub conditions: Vec<Unhealthy>,
    pub max_unhealthy: MaxUnhealthy,
    /// Zero is off.
    pub startup_timeout: Span,
    pub remedy: Remedy,
    pub status: Option<MachineHealthCheckStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unhealthy {
    pub kind: String,
    pub status: String,
    pub timeout: Span,
}

/// What a check wants done to an unhealthy Machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    Delete,
    /// Ask another controller, through an object made from this template.
    Template(TemplateRef),
    /// Ask the bare-metal controller, through an annotation.
    Annotation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateRef {
    pub api_version: String,
    pub kind: String,
    pub name: String,
}

/// What an operator has asked of the whole fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlsSeen {
    pub uid: Uid,
    pub pause: Option<Pause>,
    /// An unreadable lift lifts nothing.
    pub lift: Option<Result<Lift, String>>,
    pub handing_back: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub reason: String,
    /// The field manager that wrote it.
    pub by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lift {
    pub until: WallTime,
    pub reason: String,
}

/// What AWS says about an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Notice {
    /// Only a hint to look: messages come late and out of order.
    #[display("EC2 says that the instance is {_0}")]
    State(InstanceState),
    #[display("EC2 expects to interrupt the spot instance and recommends rebalancing")]
    Rebalance,
    #[display("AWS has scheduled maintenance ({_0})")]
    Maintenance(String),
    #[display("EC2 is interrupting the spot instance")]
    Interruption,
}

impl Notice {
    pub fn urgency(&self) -> u8 {
        match self {
            Self::State(_) => 0,
            Self::Rebalance => 1,
            Self::Maintenance(_) => 2,
            Self::Interruption => 3,
        }
    }
}
