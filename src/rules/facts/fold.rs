//! How each record changes the facts, and whom it concerns.

use super::*;
use crate::rules::{
    action::{Action, Verb},
    event::Event,
    reason::Reason,
    record::{Body, Decision, Record},
};

impl Facts {
    pub fn fold(&mut self, record: &Record, woken: &mut Woken) {
        match &record.body {
            Body::Event(event) => self.fold_event(event, record.seq, record.stamp.clock, woken),
            Body::Decision(decision) => self.fold_decision(decision, record.seq, record.stamp.clock, woken),
        }
        self.fold_autoscaling(record, woken);
    }

    fn fold_event(&mut self, event: &Event, seq: Seq, now: LogTime, woken: &mut Woken) {
        match event {
            Event::Started(start) => {
                self.forget_imagined_book();
                (self.start, self.started_at) = ((**start).clone(), now);
                (self.synced, self.access, self.absences, self.tagging_denied) = Default::default();
            }
            Event::Synced(kind) => {
                self.synced.insert(*kind);
                self.wake_all(woken);
            }
            Event::Unsynced(kind) => drop(self.synced.remove(kind)),
            Event::Machine(seen) => self.put_machine(&seen.name, Some(seen), seq, now, woken),
            Event::Gone(Object::Machine(name)) => self.put_machine(name, None, seq, now, woken),
            Event::Set(seen) => self.put_set(seen, seq, woken),
            Event::Gone(Object::Set(name)) => {
                self.sets.remove(name);
                woken.extend([ActorId::Set(name.clone()), ActorId::Brake]);
            }
            Event::Node(seen) => self.put_node(&seen.name, Some(seen), now, woken),
            Event::Gone(Object::Node(name)) => self.put_node(name, None, now, woken),
            Event::Check(seen) => self.put_check(&seen.name, Some(seen), woken),
            Event::Gone(Object::Check(name)) => self.put_check(name, None, woken),
            Event::Controls(seen) => self.put_controls(Some(seen), woken),
            Event::Gone(Object::Controls) => self.put_controls(None, woken),
            Event::Book { version, book } => {
                (self.book_version, self.book) = (version.clone(), book.clone());
                woken.insert(ActorId::Brake);
            }
            Event::Notice { instance, notice } => self.put_notice(instance, notice, seq, now, woken),
            Event::Infrastructure(seen) => {
                self.infrastructure = seen.clone();
                self.wake_all(woken);
            }
            Event::Ledger { version, opened, closed } => {
                self.ledger_version = version.clone();
                closed.iter().for_each(|token| self.put_launch(token, None, now, woken));
                opened.iter().for_each(|launch| self.put_launch(&launch.token, Some(launch), now, woken));
                woken.insert(ActorId::Launcher);
            }
            Event::Access { scope, account } => {
                self.access.insert(scope.clone(), account.clone());
                self.wake_all(woken);
            }
            Event::Autoscaling(_) => {}
            Event::TaggingDenied(scope) => drop(self.tagging_denied.insert(scope.clone())),
            Event::Instance(seen) => self.put_instance(seen, woken),
            Event::InstanceAbsent { id, account } => {
                let earlier = self.absences.remove(id).filter(|earlier| earlier.account == *account);
                let (since, times) = earlier.map_or((now, 1), |earlier| (earlier.since, earlier.times + 1));
                self.absences.insert(id.clone(), Absence { account: account.clone(), since, last: now, times });
                self.wake_claimants(id, woken);
            }
            Event::InstanceUnlisted(id) => {
                if let Some(instance) = self.instances.remove(id) {
                    self.index.instance(&instance, false);
                    self.wake_for_instance(&instance, woken);
                }
            }
            Event::Asked { .. } | Event::Remark(_) | Event::Certificate(_) => {}
            Event::Outcome { actor, .. } => drop(woken.insert(actor.clone())),
        }
    }

    /// One actor's decision reaches another through the facts, in the next turn.
    fn fold_decision(&mut self, decision: &Decision, seq: Seq, now: LogTime, woken: &mut Woken) {
        self.imagine_book(decision);
        self.fold_finding(decision, seq, now, woken);
        let verb = decision.action.verb();
        if verb.executor().is_none() && !matches!(verb, Verb::Requeue | Verb::Resume) {
            woken.insert(decision.actor.clone());
        }
        if let Reason::LaunchPostponed(failure) | Reason::LaunchRejected(failure) = &decision.reason {
            for name in decision.action.machines() {
                let Some(machine) = self.machines.get_mut(name) else { continue };
                let is_final = verb == Verb::Reject;
                machine.launch_trouble = Some(LaunchTrouble { failure: failure.clone(), is_final, decided: seq });
                self.index.machine(machine, true);
                woken.insert(ActorId::Machine(name.clone()));
            }
        }
        match (&decision.action, decision.subject.machine.as_ref().and_then(|name| self.machines.get_mut(name))) {
            (Action::Remove, Some(machine)) => machine.deletion = Some(seq),
            (Action::Release, Some(machine)) => machine.released = true,
            (Action::Cordon | Action::ListPods, Some(machine)) => machine.draining = machine.draining.or(Some(now)),
            _ => {}
        }
    }

    fn put_machine(
        &mut self,
        name: &MachineName,
        seen: Option<&MachineSeen>,
        seq: Seq,
        now: LogTime,
        woken: &mut Woken,
    ) {
        let old = self.machines.remove(name);
        let new = seen.map(|seen| Box::new(MachineFacts::after(old.as_deref(), seen, seq, now)));
        fn standing(machine: &Option<Box<MachineFacts>>) -> Option<impl PartialEq> {
            let seen = &machine.as_ref()?.seen;
            let remediation = [keys::BARE_METAL_REMEDIATION, keys::REMEDIATED_FOR].map(|key| seen.annotations.get(key));
            let health = (seen.claim(), &seen.status.node, seen.has_failed(), seen.provider.is_ok(), remediation);
            Some((&seen.labels, &seen.owner, seen.deleted, &seen.hands_off, health))
        }
        let others_care = standing(&old) != standing(&new);
        for (machine, present) in old.iter().map(|old| (old, false)).chain(new.iter().map(|new| (new, true))) {
            self.index.machine(machine, present);
            if others_care {
                self.wake_overseers(&machine.seen, woken);
            }
            if machine.needs_instance() || self.index.slots.contains_key(&machine.seen.uid) {
                woken.insert(ActorId::Launcher);
            }
            machine.seen.claim().inspect(|id| self.wake_claimants(id, woken));
        }
        self.machines.extend(new.map(|new| (name.clone(), new)));
        if let Some((id, old)) = old.and_then(|old| Some((old.seen.claim()?, old))) {
            // No listing will show an instance that lacks the cluster's tag, so none would show that it has gone.
            let listed = |instance: &InstanceSeen| {
                old.seen.cluster().is_some_and(|cluster| instance.tags.contains_key(&cluster.tag()))
            };
            self.forget_unless(&id, listed);
        }
        woken.insert(ActorId::Machine(name.clone()));
    }

    fn put_set(&mut self, seen: &SetSeen, seq: Seq, woken: &mut Woken) {
        let mut new = SetFacts { seen: seen.clone(), scaled: (seq, None), former_selector: None };
        if let Some(old) = self.sets.remove(&seen.name) {
            new.scaled = if old.seen.replicas == seen.replicas { old.scaled } else { (seq, Some(old.seen.replicas)) };
            let edited = old.seen.selector != seen.selector;
            new.former_selector = if edited { Some(old.seen.selector) } else { old.former_selector };
        }
        self.sets.insert(seen.name.clone(), new);
        woken.extend([ActorId::Set(seen.name.clone()), ActorId::Brake]);
    }

    fn put_node(&mut self, name: &NodeName, seen: Option<&NodeSeen>, now: LogTime, woken: &mut Woken) {
        let old = self.nodes.remove(name);
        let new = seen.map(|seen| Box::new(NodeFacts::after(old.as_deref(), seen, self.policy().repair_settle, now)));
        fn standing(node: &Option<Box<NodeFacts>>) -> Option<impl PartialEq> {
            node.as_ref().map(|node| (&node.seen.provider_id, &node.seen.conditions))
        }
        let others_care = standing(&old) != standing(&new);
        for (node, present) in old.iter().map(|old| (old, false)).chain(new.iter().map(|new| (new, true))) {
            self.index.node(node, present);
            let by_id = node.seen.instance().into_iter().flat_map(|id| self.index.claimants.get(&id));
            let by_ip = node.seen.internal_ip.iter().flat_map(|ip| self.index.machines_by_ip.get(&ip.into()));
            for machine in by_id.chain(by_ip) {
                woken.insert(ActorId::Machine(machine.clone()));
                if others_care {
                    self.wake_overseers(&self.machines[machine].seen, woken);
                }
            }
        }
        self.nodes.extend(new.map(|new| (name.clone(), new)));
        if let Some(old) = old.filter(|_| seen.is_some_and(NodeSeen::is_ready)) {
            self.reprieve_companions(&old, now);
        }
    }

    fn put_instance(&mut self, seen: &InstanceSeen, woken: &mut Woken) {
        self.absences.remove(&seen.id);
        if let Some(old) = self.instances.insert(seen.id.clone(), Box::new(seen.clone())) {
            self.index.instance(&old, false);
        }
        self.index.instance(seen, true);
        self.wake_for_instance(seen, woken);
        self.forget_if_done(&seen.id);
    }

    fn put_launch(&mut self, token: &Token, launch: Option<&Launch>, now: LogTime, woken: &mut Woken) {
        let old = self.launches.remove(token).map(|open| open.launch);
        for (launch, present) in old.iter().map(|old| (old, false)).chain(launch.map(|new| (new, true))) {
            self.index.launch(launch, present);
            woken.extend(launch.machines.iter().map(|(name, _)| ActorId::Machine(name.clone())));
        }
        self.launches
            .extend(launch.map(|launch| (token.clone(), OpenLaunch { launch: launch.clone(), first_seen: now })));
        let slots = old.iter().flat_map(Launch::slots);
        let made: Vec<_> = slots.flat_map(|(slot, _)| self.index.instances_by_slot.get(&slot)).cloned().collect();
        made.iter().for_each(|id| self.forget_if_done(id));
    }

    /// Keeps the facts as large as the fleet, not as its history.
    fn forget_if_done(&mut self, id: &InstanceId) {
        self.forget_unless(id, |_| true);
    }

    fn forget_unless(&mut self, id: &InstanceId, listed: impl Fn(&InstanceSeen) -> bool) {
        if self.index.claimants.get(id).next().is_none() {
            self.absences.remove(id);
        }
        if let Some(instance) = self.instances.get(id)
            && (instance.state.is_ending() || !listed(instance))
            && !self.is_spoken_for(instance)
        {
            self.index.instance(instance, false);
            self.instances.remove(id);
        }
    }

    fn wake_all(&self, woken: &mut Woken) {
        if self.is_synced() {
            woken.extend(self.objects().filter_map(|object| object.actor()).chain([ActorId::Launcher, ActorId::Brake]));
        }
    }

    fn wake_claimants(&self, instance: &InstanceId, woken: &mut Woken) {
        woken.extend(self.index.claimants.get(instance).cloned().map(ActorId::Machine));
    }

    fn wake_overseers(&self, machine: &MachineSeen, woken: &mut Woken) {
        self.wake_repair(woken);
        match machine.owner {
            Some(_) => woken.extend(machine.set().map(ActorId::Set)),
            None => woken.extend(self.sets.keys().cloned().map(ActorId::Set)),
        }
    }

    fn wake_for_instance(&self, instance: &InstanceSeen, woken: &mut Woken) {
        self.wake_claimants(&instance.id, woken);
        woken.extend(instance.state.is_ending().then_some(ActorId::Brake));
        let named = instance.tags.get(keys::NAME_TAG).map(MachineName::new);
        woken.extend(named.filter(|name| self.machines.contains_key(name)).map(ActorId::Machine));
        if let Some(slot) = &instance.slot
            && let Some(open) = self.launches.get(&slot.token)
        {
            let machine = open.launch.machines.get(slot.index as usize);
            woken
                .extend(machine.map(|(name, _)| ActorId::Machine(name.clone())).into_iter().chain([ActorId::Launcher]));
        }
    }
}

impl MachineFacts {
    fn after(old: Option<&Self>, seen: &MachineSeen, seq: Seq, now: LogTime) -> Self {
        let same_request = old.filter(|old| old.seen.provider == seen.provider && old.seen.cluster() == seen.cluster());
        let lost_label = |old: &Self| old.seen.labels.iter().any(|(key, value)| seen.labels.get(key) != Some(value));
        Self {
            first_seen: old.map_or(now, |old| old.first_seen),
            untouched: old.map_or(seen.status.phase.is_none(), |old| old.untouched),
            group: same_request.map_or_else(|| Digest::of(&(&seen.provider, seen.cluster())), |old| old.group.clone()),
            marked: seen.mark.as_ref().map(|_| old.and_then(|old| old.marked).unwrap_or(seq)),
            relabelled: old.is_some_and(|old| old.relabelled || (old.seen.status.node.is_some() && lost_label(old))),
            deletion: old.and_then(|old| old.deletion).or(seen.deleted.map(|_| seq)),
            draining: old.and_then(|old| old.draining),
            launched: old.and_then(|old| old.launched).or(seen.has_had_instance().then_some(now)),
            condemned: old.map(|old| old.condemned.clone()).unwrap_or_default(),
            hold: old.and_then(|old| old.hold.clone()),
            notice: old.and_then(|old| old.notice.clone()),
            released: old.is_some_and(|old| old.released),
            hinted: old.and_then(|old| old.hinted),
            launch_trouble: same_request
                .filter(|_| !seen.has_had_instance())
                .and_then(|old| old.launch_trouble.clone()),
            seen: seen.clone(),
        }
    }
}
