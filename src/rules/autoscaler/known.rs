//! Autoscaling's part of the facts.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Motive, PodShape, seen::*};
use crate::{
    api::{autoscaling as keys, ids::*, time::Span},
    rules::{
        reason::Reason,
        record::{LogTime, Seq},
        seen::{MachineSeen, NodeSeen, SetSeen},
    },
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Known {
    pub types: BTreeMap<String, InstanceType>,
    /// Since when EC2 has had no capacity for each Machine.
    pub starved: BTreeMap<MachineName, LogTime>,
    pub(super) read: Read,
    pub(super) demands: BTreeMap<Digest, Demand>,
    /// When each Node first took pods. None if that was before we knew it.
    pub(super) opened: BTreeMap<NodeName, Option<LogTime>>,
    pub(super) sets: BTreeMap<SetName, Past>,
    /// The latest step towards each Machine's retirement.
    pub(super) chosen: BTreeMap<MachineName, (Seq, Reason)>,
    pub(super) last_add: Option<LogTime>,
    pub(super) last_delete: Option<LogTime>,
    /// When a scale-down was last called off.
    pub(super) last_failure: Option<LogTime>,
}

/// What has been read since the start. None is unread. A node may have been busy while no daemon ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Read {
    pub cluster_autoscalers: Option<Vec<Manifest<Tuning>>>,
    pub machine_autoscalers: Option<Vec<Manifest<Bounds>>>,
    pub rival: Option<Rival>,
    pub daemons: Option<Vec<PodShape>>,
    pub pods: Option<(LogTime, Seq)>,
    pub occupied: BTreeSet<NodeName>,
    pub vacated: BTreeMap<NodeName, (LogTime, Seq)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Rival(pub Option<String>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Demand {
    pub pending: Pending,
    /// Some pod of this shape has been unschedulable ever since.
    pub since: LogTime,
    pub changed: (LogTime, Seq),
    /// Rises in the count that newPodScaleUpDelay may still hold back.
    pub arrivals: Vec<(LogTime, u32)>,
    /// The set that gained a machine for these pods since their count last changed.
    pub tried: Option<SetName>,
    pub declined: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Past {
    pub raise: Option<Raise>,
    /// When one of its Machines was last given up.
    pub gave_up: Option<LogTime>,
    /// The last Node that it lost and its instance type, which say more than EC2 can of the next.
    pub sample: Option<(String, NodeSeen)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Raise {
    pub decided: Seq,
    pub done: Option<LogTime>,
    pub from: u32,
    pub to: u32,
    pub shapes: Vec<Digest>,
    pub reason: Reason,
}

impl Known {
    /// Some agent lifts such a taint once it has set the Node up.
    pub fn is_startup_taint(&self, key: &String) -> bool {
        key.starts_with("startup-taint.") || self.tuning().is_some_and(|tuning| tuning.startup_taints.contains(key))
    }

    pub fn is_news(&self, observed: &Observed) -> bool {
        let read = &self.read;
        match observed {
            Observed::ClusterAutoscalers(all) => read.cluster_autoscalers.as_ref() != Some(all),
            Observed::MachineAutoscalers(all) => read.machine_autoscalers.as_ref() != Some(all),
            Observed::Rival(rival) => read.rival.as_ref().is_none_or(|held| held.0 != *rival),
            Observed::Daemons(all) => read.daemons.as_ref() != Some(all),
            Observed::Pods(changes) => read.pods.is_none() || *changes != PodChanges::default(),
            Observed::InstanceType(size) => self.types.get(&size.name) != Some(size),
        }
    }

    pub(super) fn tuning(&self) -> Option<&Tuning> {
        self.read.cluster_autoscalers.iter().flatten().find(|one| one.name == keys::DEFAULT)?.spec.as_ref().ok()
    }

    /// None unless exactly one MachineAutoscaler names the set.
    pub(super) fn bounds(&self, set: &SetName) -> Option<&Bounds> {
        let all = self.read.machine_autoscalers.iter().flatten().filter_map(|one| one.spec.as_ref().ok());
        all.filter(|bounds| bounds.set == *set).exactly_one().ok()
    }

    /// Whether an autoscaler, ours or OpenShift's, looks after this set.
    pub fn is_autoscaled(&self, set: &SetSeen) -> bool {
        set.annotations.get(keys::MAX_SIZE).and_then(|max| max.trim().parse::<u32>().ok()).is_some_and(|max| max > 0)
            || (self.tuning().is_some() && self.bounds(&set.name).is_some())
    }

    /// The decision that brought the set to its present `replicas`, if it was the autoscaler's.
    pub fn raised(&self, set: &SetSeen, from: Option<u32>, now: LogTime) -> Option<(Seq, &Reason)> {
        let raise = self.sets.get(&set.name)?.raise.as_ref()?;
        // A Machine that is missing long afterwards is a replacement, and has nothing to do with those pods.
        let recent = raise.done.is_none_or(|done| now < done + Span::minutes(1));
        let ours = recent && set.scaled_by.as_deref() == Some("machinist");
        (ours && (Some(raise.from), raise.to) == (from, set.replicas)).then_some((raise.decided, &raise.reason))
    }

    /// The decision to retire this Machine, and its reason.
    pub fn choice_of(&self, machine: &MachineName) -> (Option<Seq>, Reason) {
        let known = self.chosen.get(machine).map(|(seq, reason)| (Some(*seq), reason.clone()));
        known.unwrap_or((None, Motive::ChosenEarlier.into()))
    }
}

pub(super) fn instance_type(machine: &MachineSeen) -> Option<&str> {
    Some(&machine.provider.as_ref().ok()?.instance_type)
}
