//! How each record changes autoscaling's part of the facts.

use std::collections::BTreeSet;

use super::{Motive, known::*, seen::*};
use crate::{
    api::{autoscaling as keys, ids::*, time::Span},
    rules::{
        action::Action,
        event::{Event, Object, Outcome},
        facts::{Facts, Woken},
        failure::Class,
        reason::Reason,
        record::{ActorId, Body, Decision, LogTime, Record, Seq, Stamp},
        seen::NodeSeen,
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

impl Known {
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
