//! The facts that repair rests on: how long each Node has been as it is, and who has condemned or spared a Machine.

use super::*;
use crate::{
    api::time::Span,
    rules::{action::Action, reason::Reason, record::Decision},
};

/// Nodes that fail within this of each other are taken to have failed together.
const ONE_FAILURE: Span = Span::minutes(2);

/// A Node that is down when first seen, and went down this long after it joined, is taken to have worked.
const WELL_AFTER_JOINING: Span = Span::minutes(10);

impl NodeFacts {
    pub(super) fn after(old: Option<&Self>, seen: &Arc<NodeSeen>, settle: Span, now: LogTime) -> Self {
        let since = |condition: &NodeCondition| {
            let old = old?;
            Some(old.condition_times[old.seen.conditions.iter().position(|held| held == condition)?])
        };
        // A new Node starts out not Ready, and that is no outage.
        let was_up = seen.is_unreachable() || old.is_some_and(|old| old.seen.is_ready());
        let down_since = old.and_then(|old| old.down_since).or(was_up.then_some(now)).filter(|_| !seen.is_ready());
        let proven = match old {
            Some(old) => old.proven || old.since("Ready", "True").is_some_and(|since| now >= since + settle),
            None => {
                let changed =
                    seen.conditions.iter().find(|condition| condition.kind == "Ready").and_then(|ready| ready.since);
                !seen.is_ready() && changed > Some(seen.created + WELL_AFTER_JOINING.duration())
            }
        };
        Self {
            proven,
            seen: seen.clone(),
            first_seen: old.map_or(now, |old| old.first_seen),
            condition_times: seen.conditions.iter().map(|condition| since(condition).unwrap_or(now)).collect(),
            down_since,
            reprieved: old.and_then(|old| old.reprieved).filter(|_| down_since.is_some()),
        }
    }

    /// When we first saw this condition with this status.
    pub fn since(&self, kind: &str, status: &str) -> Option<LogTime> {
        let index = self.seen.conditions.iter().position(|held| held.kind == kind && held.status == status)?;
        Some(self.condition_times[index])
    }
}

impl Facts {
    /// Machines that are condemned, held or under notice, and not yet deleted.
    pub fn ailing(&self) -> impl Iterator<Item = &MachineFacts> {
        self.index.ailing.iter().map(|name| &*self.machines[name])
    }

    /// Whether an operator has stopped automatic removals, everywhere or from this set.
    pub fn pause(&self, set: Option<&SetName>) -> Option<Hold> {
        let fleet = self.controls.as_ref().and_then(|controls| controls.pause.clone());
        fleet.map(Hold::FleetPaused).or_else(|| {
            let reason = self.sets.get(set?)?.seen.annotations.get(keys::PAUSED)?;
            Some(Hold::SetPaused(set?.clone(), reason.clone()))
        })
    }

    pub fn set_owning(&self, owner: &Owner) -> Option<&SetSeen> {
        self.sets.get(owner.name.as_str()).map(|set| &set.seen).filter(|set| set.uid == owner.uid)
    }

    pub fn is_control_plane(&self, machine: &MachineSeen) -> bool {
        keys::MACHINE_ROLES.iter().any(|key| machine.labels.get(*key).is_some_and(|role| role == "master"))
            || keys::CONTROL_PLANE_ROLES.iter().any(|role| machine.for_node.labels.contains_key(*role))
            || self.node_of(machine).is_some_and(|node| node.seen.is_control_plane())
    }

    pub fn image_of(&self, machine: &MachineSeen) -> Option<String> {
        Some(self.instances.get(&machine.claim()?)?.image.clone())
    }

    /// A Node that comes back from a mass failure shows that it is passing, so its companions' timeouts start again.
    pub(super) fn reprieve_companions(&mut self, recovered: &NodeFacts, now: LogTime, woken: &mut Woken) {
        let Some(began) = recovered.down_since else { return };
        let together = |since: LogTime| since.since(began).max(began.since(since)) <= ONE_FAILURE;
        let companions: Vec<_> =
            self.index.down.iter().filter(|name| self.nodes[*name].down_since.is_some_and(together)).cloned().collect();
        let mass = (companions.len() + 1) * 100 > self.nodes.len() * self.policy().repair_slots_percent as usize;
        if mass || recovered.reprieved.is_some() {
            for name in &companions {
                self.nodes.entry(name.clone()).and_modify(|node| node.reprieved = Some(now));
            }
            for machine in self.machines_on(companions.iter().map(|name| &self.nodes[name].seen)) {
                self.enrol(&machine, Newly::None, woken);
            }
        }
    }

    pub(super) fn put_check(&mut self, name: &CheckName, seen: Option<&CheckSeen>, woken: &mut Woken) {
        let old = match seen {
            Some(seen) => self.checks.insert(name.clone(), seen.clone()),
            None => {
                for machine in self.index.ailing.clone() {
                    self.change_machine(&machine, |machine| machine.condemned.retain(|check, _| check != name));
                }
                self.checks.remove(name)
            }
        };
        let [before, after] =
            [old.as_ref(), seen].map(|seen| seen.map(|seen| (&seen.selector, &seen.conditions, seen.startup_timeout)));
        if before != after {
            let selected = |machine: &MachineFacts| {
                before.iter().chain(&after).any(|(selector, ..)| selector.matches(&machine.seen.labels))
            };
            for machine in self.machines.keys_where(|machine| selected(machine)) {
                self.enrol(&machine, Newly::This(name), woken);
            }
        }
        woken.extend([ActorId::Check(name.clone()), ActorId::Brake]);
    }

    pub(super) fn put_controls(&mut self, seen: Option<&ControlsSeen>, woken: &mut Woken) {
        self.controls = seen.cloned();
        woken.extend(self.sets.keys().cloned().map(ActorId::Set).chain([ActorId::Brake, ActorId::Launcher]));
    }

    pub(super) fn is_new_notice(&self, instance: &InstanceId, notice: &Notice, now: LogTime) -> bool {
        self.index.claimants.get(instance).map(|name| &self.machines[name]).any(|machine| match notice {
            Notice::State(state) => {
                let differs = self
                    .instances
                    .get(instance)
                    .is_none_or(|held| held.state != *state && state.can_follow(held.state));
                differs && machine.hinted.is_none_or(|at| now >= at + HINT_LASTS)
            }
            _ => machine.notice.as_ref().is_none_or(|(held, _)| held.urgency() < notice.urgency()),
        })
    }

    pub(super) fn put_notice(
        &mut self,
        instance: &InstanceId,
        notice: &Notice,
        seq: Seq,
        now: LogTime,
        woken: &mut Woken,
    ) {
        for name in self.index.claimants.get(instance).cloned().collect::<Vec<_>>() {
            self.change_machine(&name, |machine| match notice {
                Notice::State(_) => machine.hinted = Some(now),
                _ => machine.notice = Some((notice.clone(), seq)),
            });
            woken.extend([ActorId::Machine(name), ActorId::Brake]);
        }
    }

    pub(super) fn fold_finding(&mut self, decision: &Decision, seq: Seq, now: LogTime, woken: &mut Woken) {
        let Some(name) = &decision.subject.machine else { return };
        match (&decision.action, &decision.actor, &decision.reason) {
            (Action::Condemn, ActorId::Check(check), _) => {
                self.change_machine(name, |machine| machine.condemned.extend([(check.clone(), (seq, now))]));
            }
            (Action::Acquit, ActorId::Check(check), _) => {
                self.change_machine(name, |machine| machine.condemned.retain(|c, _| c != check))
            }
            (Action::Hold, _, Reason::Held(hold)) => {
                self.change_machine(name, |machine| machine.hold = Some((hold.clone(), seq)))
            }
            (Action::Unhold, ..) => self.change_machine(name, |machine| machine.hold = None),
            _ => return,
        }
        let condemning = self.machines.get(name).into_iter().flat_map(|machine| machine.condemned.keys());
        woken.extend(condemning.cloned().map(ActorId::Check).chain([ActorId::Machine(name.clone()), ActorId::Brake]));
    }

    fn change_machine(&mut self, name: &MachineName, change: impl FnOnce(&mut MachineFacts)) {
        if let Some(machine) = self.machines.get_mut(name) {
            change(machine);
            self.index.ailment(name, Some(machine));
        }
    }
}
