//! Errors from AWS and Kubernetes, sorted once, at the edge, by what happens next.

use serde::{Deserialize, Serialize};

pub const INSTANCE_NOT_FOUND: &str = "InvalidInstanceID.NotFound";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{code}: {message}")]
pub struct Failure {
    pub class: Class,
    pub code: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Class {
    /// The call may or may not have taken effect.
    Unknown,
    Throttled,
    /// Credentials are missing, wrong or lack the right.
    Denied,
    Capacity,
    Quota,
    /// The request names something that may be too new for EC2 to know of.
    NotYet,
    /// The request is wrong and always will be.
    Config,
    /// Turned down for now: a write conflict, a missing Secret, a protected instance.
    Refused,
}

impl Failure {
    /// Keeps the message's first line only: a signature error goes on to quote the request, session token and all.
    pub fn new(class: Class, code: impl Into<String>, message: impl ToString) -> Self {
        const LONGEST: usize = 400;
        let message = message.to_string().lines().next().unwrap_or_default().chars().take(LONGEST).collect();
        Self { class, code: code.into(), message }
    }

    /// Messages carry request ids, so only the code tells whether anything has changed.
    pub fn is_like(&self, other: &Self) -> bool {
        self.code == other.code
    }

    /// Whether EC2 looked at the request itself. Being throttled or denied says nothing about an earlier attempt.
    pub fn is_verdict(&self) -> bool {
        !matches!(self.class, Class::Unknown | Class::Throttled | Class::Denied)
    }
}
