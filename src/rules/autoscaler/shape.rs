//! Whether a pod could run on a node. This is the part of the scheduler's filters that needs no other pod.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::Resources;
use crate::api::{Labels, machine::Taint, selector::Selector};

/// All that matters of a pod for placing it. Replicas of one workload share a shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodShape {
    pub requests: Resources,
    pub priority: i32,
    pub node_selector: Labels,
    /// Required node affinity: one of these must match.
    pub affinity: Option<Vec<Term>>,
    pub tolerations: Vec<Toleration>,
    pub unmodelled: Option<Unmodelled>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Term {
    pub selector: Selector,
    /// Labels whose values must be numbers from the first to the second.
    pub ranges: Vec<(String, i64, i64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

/// A constraint that may keep a pod off a node that it otherwise fits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Unmodelled {
    #[display("pod affinity or anti-affinity")]
    PodAffinity,
    #[display("a topology spread constraint")]
    TopologySpread,
    #[display("a persistent volume")]
    Volume,
    #[display("a host port")]
    HostPort,
    #[display("a resource claim")]
    ResourceClaim,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeShape {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub room: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq, Display)]
pub enum Misfit<'a> {
    #[display("its nodes have too little {_0}")]
    TooLittle(&'a str),
    #[display("its nodes do not match the nodeSelector's {_0}")]
    Selector(&'a str),
    #[display("its nodes do not match the node affinity")]
    Affinity,
    #[display("its nodes have the taint {_0}")]
    Taint(&'a str),
}

impl Term {
    fn matches(&self, labels: &Labels) -> bool {
        let within = |(key, least, most): &(String, i64, i64)| {
            labels.get(key).and_then(|value| value.parse().ok()).is_some_and(|value| (*least..=*most).contains(&value))
        };
        self.selector.matches(labels) && self.ranges.iter().all(within)
    }
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value.as_deref().unwrap_or_default())
    }
}

impl NodeShape {
    /// How many such pods fit in the room that is left. Never `Ok(0)`.
    pub fn holds<'a>(&'a self, pod: &'a PodShape) -> Result<u32, Misfit<'a>> {
        if let Some((key, _)) = pod.node_selector.iter().find(|(key, value)| self.labels.get(*key) != Some(value)) {
            return Err(Misfit::Selector(key));
        }
        if pod.affinity.as_ref().is_some_and(|terms| !terms.iter().any(|term| term.matches(&self.labels))) {
            return Err(Misfit::Affinity);
        }
        let repels = |taint: &&Taint| {
            taint.effect != "PreferNoSchedule" && !pod.tolerations.iter().any(|toleration| toleration.covers(taint))
        };
        if let Some(taint) = self.taints.iter().find(repels) {
            return Err(Misfit::Taint(&taint.key));
        }
        match self.room.holds(&pod.requests) {
            (0, scarce) => Err(Misfit::TooLittle(scarce)),
            (times, _) => Ok(times),
        }
    }

    /// Sets aside room for the DaemonSet pods that would run here.
    pub fn with_daemons(mut self, daemons: &[PodShape]) -> Self {
        for daemon in daemons {
            if self.holds(daemon).is_ok() {
                self.room.take(&daemon.requests, 1);
            }
        }
        self
    }
}
