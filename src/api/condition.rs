//! Conditions, as all Machine API objects report them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::time::WallTime;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub severity: Option<String>,
    pub reason: Option<String>,
    pub message: Option<String>,
    // Unset in a condition that has just changed: the write stamps it.
    pub last_transition_time: Option<WallTime>,
}

impl Condition {
    pub fn holds(kind: &str) -> Self {
        Self::new(kind, "True")
    }

    pub fn fails(kind: &str) -> Self {
        Self { severity: Some("Warning".into()), ..Self::new(kind, "False") }
    }

    pub fn new(kind: &str, status: &str) -> Self {
        let (kind, status) = (kind.into(), status.into());
        Self { kind, status, severity: None, reason: None, message: None, last_transition_time: None }
    }

    pub fn because(self, reason: &str, message: impl ToString) -> Self {
        Self { reason: Some(reason.into()), message: Some(message.to_string()), ..self }
    }
}

/// Puts `new` in its place. An unchanged condition keeps its time, and other types are left alone.
pub fn set(conditions: &mut Vec<Condition>, new: Condition) {
    match conditions.iter_mut().find(|old| old.kind == new.kind) {
        Some(old) if (&old.status, &old.reason, &old.message) == (&new.status, &new.reason, &new.message) => {}
        Some(old) => *old = new,
        None => {
            conditions.push(new);
            conditions.sort_by(|a, b| a.kind.cmp(&b.kind));
        }
    }
}

pub fn stamped(conditions: &[Condition], now: WallTime) -> Vec<Condition> {
    let stamp = |condition: &Condition| Condition {
        last_transition_time: condition.last_transition_time.or(Some(now.whole_seconds())),
        ..condition.clone()
    };
    conditions.iter().map(stamp).collect()
}
