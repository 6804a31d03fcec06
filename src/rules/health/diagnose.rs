//! Whether a Machine is healthy by one check's standards.
//!
//! Timeouts run on the log clock from when we first saw the trouble, so no one's wrong clock can hurry them.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::CheckSeen;
use crate::{
    api::{keys, time::Span},
    rules::{
        facts::{Facts, MachineFacts},
        reason::suffix,
        record::LogTime,
    },
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Symptom {
    #[display("the Machine has failed{}", suffix(": ", _0))]
    Failed(Option<String>),
    #[display("no node joined within {timeout}{}", suffix(" of launching image ", image))]
    NoNode { timeout: Span, image: Option<String> },
    #[display("its Node is gone")]
    NodeGone,
    #[display("its Node's {kind} condition has been {status} past the timeout of {timeout}")]
    Condition { kind: String, status: String, timeout: Span },
}

impl Symptom {
    /// The termination handler's way of passing on a spot notice.
    pub fn is_interruption(&self) -> bool {
        matches!(self, Self::Condition { kind, status, .. } if kind == keys::TERMINATING && status == "True")
    }
}

pub enum Health {
    Healthy,
    /// Counts as unhealthy, but there is nothing to repair, or not before the given time.
    Doubtful(Option<LogTime>),
    Sick {
        symptom: Symptom,
        since: LogTime,
    },
}

pub fn diagnose(check: &CheckSeen, machine: &MachineFacts, facts: &Facts, now: LogTime) -> Health {
    let seen = &machine.seen;
    if seen.deleted.is_some() || seen.hands_off.is_some() {
        return Health::Doubtful(None);
    }
    if seen.has_failed() {
        return Health::Sick { symptom: Symptom::Failed(seen.status.error_message.clone()), since: now };
    }
    let timed = |symptom: &dyn Fn() -> Symptom, since: LogTime, due: LogTime| match due <= now {
        true => Health::Sick { symptom: symptom(), since },
        false => Health::Doubtful(Some(due)),
    };
    let Some(node) = facts.node_of(seen) else {
        return match &seen.status.node {
            // A Node that has just registered again may not have its providerID yet.
            Some(linked) if facts.nodes.get(&linked.name).is_some_and(|node| node.seen.provider_id.is_none()) => {
                Health::Doubtful(None)
            }
            Some(_) => Health::Sick { symptom: Symptom::NodeGone, since: now },
            // A Machine that waits for EC2 is not booting, and another would only wait in its place.
            None => match machine.launched.or(seen.provider.is_err().then_some(machine.first_seen)) {
                Some(since) if check.startup_timeout > Span::ZERO => {
                    let symptom = || Symptom::NoNode { timeout: check.startup_timeout, image: facts.image_of(seen) };
                    timed(&symptom, since, since + check.startup_timeout)
                }
                _ => Health::Doubtful(None),
            },
        };
    };
    let matching = check.conditions.iter().filter_map(|rule| {
        let since = node.since(&rule.kind, &rule.status)?;
        let from = node.reprieved.filter(|_| rule.kind == "Ready").map_or(since, |reprieved| reprieved.max(since));
        Some((from + rule.timeout, since, rule))
    });
    // A spot notice comes first even on a node that is already sick, since the brake lets it pass.
    match matching.min_by_key(|(due, _, rule)| (*due > now || rule.kind != keys::TERMINATING, *due)) {
        Some((due, since, rule)) => {
            let symptom =
                || Symptom::Condition { kind: rule.kind.clone(), status: rule.status.clone(), timeout: rule.timeout };
            timed(&symptom, since, due)
        }
        None if seen.annotations.contains_key(keys::BARE_METAL_REMEDIATION) => Health::Doubtful(None),
        None => Health::Healthy,
    }
}

/// How a check's Machines stand against its maxUnhealthy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, Display)]
#[display("{unhealthy} of {expected} unhealthy, {allowed} allowed")]
pub struct Census {
    pub expected: u32,
    pub unhealthy: u32,
    pub allowed: u32,
}

impl Census {
    pub fn take(check: &CheckSeen, facts: &Facts) -> Self {
        let ward = facts.roll.ward(&check.name);
        Self { expected: ward.expected, unhealthy: ward.unhealthy, allowed: check.max_unhealthy.of(ward.expected) }
    }

    pub fn allows_repair(&self) -> bool {
        self.unhealthy <= self.allowed
    }
}
