//! Autoscaling's part of the facts, and how each record changes it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Motive, PodShape, seen::*};
use crate::{
    api::{autoscaling as keys, ids::*, time::Span},
    rules::{
        action::Action,
        event::{Event, Object, Outcome},
        facts::{Facts, Woken},
        failure::Class,
        reason::Reason,
        record::{ActorId, Body, Decision, LogTime, Record, Seq, Stamp},
        seen::{MachineSeen, NodeSeen, SetSeen},
    },
};

/// Kubernetes lifts these from a new Node a moment after it is Ready.
const NOT_YET_OPEN: [&str; 3] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
];
/// A Node that had been Ready for this long when we first saw it is not new to the scheduler.
const OLD_NEWS: Span = Span::minutes(1);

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

    fn observe(&mut self, observed: &Observed, at: (LogTime, Seq)) {
        match observed.clone() {
            Observed::ClusterAutoscalers(all) => self.read.cluster_autoscalers = Some(all),
            Observed::MachineAutoscalers(all) => self.read.machine_autoscalers = Some(all),
            Observed::Rival(rival) => self.read.rival = Some(Rival(rival)),
            Observed::Daemons(all) => self.read.daemons = Some(all),
            Observed::InstanceType(size) => drop(self.types.insert(size.name.clone(), size)),
            Observed::Pods(changes) => {
                if self.read.pods.is_none() {
                    let present: BTreeSet<_> = changes.pending.iter().map(|(digest, _)| digest).collect();
                    self.demands.retain(|digest, _| present.contains(digest));
                    self.read.pods = Some(at);
                }
                self.read.occupied.extend(changes.occupied);
                for node in changes.vacated {
                    self.read.occupied.remove(&node);
                    if self.opened.contains_key(&node) {
                        self.read.vacated.insert(node, at);
                    }
                }
                changes.pending.into_iter().for_each(|(digest, pending)| self.count(digest, pending, at));
            }
        }
    }

    fn count(&mut self, digest: Digest, pending: Option<Pending>, changed: (LogTime, Seq)) {
        let (old, now) = (self.demands.remove(&digest), changed.0);
        let Some(pending) = pending else { return };
        let demand = match old {
            Some(old) if old.pending.count == pending.count => Demand { pending, ..old },
            Some(mut old) => {
                let delay = self.tuning().map_or(Span::ZERO, |tuning| tuning.new_pod_delay);
                old.arrivals.retain(|(at, _)| now < *at + delay);
                old.arrivals.extend(pending.count.checked_sub(old.pending.count).map(|more| (now, more)));
                Demand { pending, changed, tried: None, ..old }
            }
            None => {
                let arrivals = vec![(now, pending.count)];
                Demand { pending, since: now, changed, arrivals, tried: None, declined: None }
            }
        };
        self.demands.insert(digest, demand);
    }

    fn raise_done(&mut self, of: Seq, now: LogTime) {
        for (set, past) in &mut self.sets {
            let Some(raise) = past.raise.as_mut().filter(|raise| raise.decided == of) else { continue };
            raise.done = Some(now);
            for digest in &raise.shapes {
                self.demands.entry(digest.clone()).and_modify(|demand| demand.tried = Some(set.clone()));
            }
        }
    }
}

impl Facts {
    /// Follows the rest of the fold.
    pub(in crate::rules) fn fold_autoscaling(&mut self, record: &Record, woken: &mut Woken) {
        let (known, now) = (&mut self.autoscaling, record.stamp.clock);
        let concerned = match &record.body {
            Body::Decision(decision) => self.note_decision(decision, record.seq, now),
            Body::Event(Event::Started(_)) => {
                known.read = Read::default();
                false
            }
            Body::Event(Event::Autoscaling(observed)) => {
                known.observe(observed, (now, record.seq));
                match **observed {
                    Observed::InstanceType(_) => woken.extend(self.sets.keys().cloned().map(ActorId::Set)),
                    Observed::ClusterAutoscalers(_) | Observed::MachineAutoscalers(_) => self.wake_starved(woken),
                    _ => {}
                }
                true
            }
            Body::Event(Event::Outcome { actor: ActorId::Autoscaler, of, outcome: Outcome::Done }) => {
                known.raise_done(*of, now);
                true
            }
            Body::Event(Event::Node(node)) => {
                self.note_opening(node, record.stamp);
                true
            }
            Body::Event(Event::Gone(object)) => {
                match object {
                    Object::Node(name) => drop((known.opened.remove(name), known.read.vacated.remove(name))),
                    Object::Machine(name) => drop((known.chosen.remove(name), known.starved.remove(name))),
                    Object::Set(name) => drop(known.sets.remove(name)),
                    _ => {}
                }
                true
            }
            Body::Event(Event::Set(_)) => {
                self.wake_starved(woken);
                true
            }
            Body::Event(event) => matches!(event, Event::Machine(_) | Event::Controls(_)),
        };
        // Even with autoscaling off, it must take back the taints of an earlier run.
        if (concerned && self.policy().autoscale) || matches!(record.event(), Some(Event::Synced(_))) {
            woken.insert(ActorId::Autoscaler);
        }
    }

    fn wake_starved(&self, woken: &mut Woken) {
        let waiting = self.autoscaling.starved.keys().filter(|name| self.needs_instance(name));
        woken.extend(waiting.cloned().map(ActorId::Machine));
    }

    fn note_opening(&mut self, node: &NodeSeen, now: Stamp) {
        let known = &mut self.autoscaling;
        let Some(ready) = node.condition("Ready", "True").filter(|_| !known.opened.contains_key(&node.name)) else {
            return;
        };
        let starting = |key: &String| known.is_startup_taint(key) || NOT_YET_OPEN.contains(&key.as_str());
        // A GPU shows only once its driver is installed, which can be minutes after the Node is Ready.
        let awaits_gpu = node.labels.contains_key(keys::ACCELERATOR) && node.size.allocatable.gpus() == 0;
        if !awaits_gpu && !node.taints.iter().any(|taint| starting(&taint.key)) {
            let old = ready.since.is_some_and(|since| Span::from(now.time.since(since)) > OLD_NEWS);
            let just_met = self.nodes.get(&node.name).is_some_and(|held| held.first_seen == now.clock);
            known.opened.insert(node.name.clone(), (!(old && just_met)).then_some(now.clock));
        }
    }

    /// Returns whether the autoscaler must look again.
    fn note_decision(&mut self, decision: &Decision, seq: Seq, now: LogTime) -> bool {
        let (known, Decision { subject, reason, .. }) = (&mut self.autoscaling, decision);
        if let (Action::Postpone { machines }, Reason::LaunchPostponed(failure)) = (&decision.action, reason) {
            for name in machines.iter().filter(|name| self.machines.contains_key(name)) {
                match failure.class {
                    Class::Capacity | Class::Quota => drop(known.starved.entry(name.clone()).or_insert(now)),
                    Class::Throttled | Class::Unknown => {}
                    _ => drop(known.starved.remove(name)),
                }
            }
            return true;
        }
        if decision.actor != ActorId::Autoscaler {
            return false;
        }
        let machine = subject.machine.as_ref().and_then(|name| self.machines.get(name)).map(|machine| &machine.seen);
        match (&decision.action, subject.set.clone(), machine) {
            (Action::Scale { from, to, shapes }, Some(set), _) => {
                let (shapes, reason) = (shapes.clone(), reason.clone());
                let raise = Raise { decided: seq, done: None, from: *from, to: *to, shapes, reason };
                (known.sets.entry(set).or_default().raise, known.last_add) = (Some(raise), Some(now));
            }
            (Action::Decline { shape, .. }, ..) => {
                if let (Some(demand), Reason::Autoscaling(motive)) = (known.demands.get_mut(shape), reason)
                    && let Motive::NoScaleUp { obstacle, .. } = &**motive
                {
                    demand.declined = Some(obstacle.clone());
                }
            }
            (Action::Untaint, _, machine) => {
                machine.map(|machine| known.chosen.remove(&machine.name));
                known.last_failure = Some(now);
            }
            (Action::Taint, _, Some(machine)) => {
                known.chosen.insert(machine.name.clone(), (seq, reason.clone()));
            }
            (Action::Retire { .. } | Action::Remove, Some(set), Some(machine)) => {
                known.chosen.insert(machine.name.clone(), (seq, reason.clone()));
                let past = known.sets.entry(set.clone()).or_default();
                match subject.node.as_ref().and_then(|name| self.nodes.get(name)) {
                    Some(node) => {
                        past.sample = instance_type(machine).map(|name| (name.into(), (*node.seen).clone()));
                        known.last_delete = Some(now);
                    }
                    None => {
                        past.gave_up = Some(now);
                        // A machine that never came shows nothing about the pods that it was tried for.
                        known.demands.values_mut().for_each(|demand| drop(demand.tried.take_if(|tried| *tried == set)));
                    }
                }
            }
            _ => {}
        }
        false
    }
}

pub(super) fn instance_type(machine: &MachineSeen) -> Option<&str> {
    Some(&machine.provider.as_ref().ok()?.instance_type)
}
