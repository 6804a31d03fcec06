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
            Event::Set(seen) => self.put_set(&seen.name, Some(seen), seq, woken),
            Event::Gone(Object::Set(name)) => self.put_set(name, None, seq, woken),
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
                    self.index.instance(id, Some(&instance), None);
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
                self.enrol(name, Newly::None, woken);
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
        seen: Option<&Arc<MachineSeen>>,
        seq: Seq,
        now: LogTime,
        woken: &mut Woken,
    ) {
        let old = self.machines.remove(name);
        let new = seen.map(|seen| Box::new(MachineFacts::after(old.as_deref(), seen, seq, now)));
        let (old, seen) = (old.as_ref().map(|old| &*old.seen), seen.map(|seen| &**seen));
        self.index.machine(name, old, seen);
        self.index.ailment(name, new.as_deref());
        // Whether a launch is safe also depends on annotations. After a failure the launcher has its timer.
        let launchable = new.as_ref().is_some_and(|new| new.needs_instance() && new.launch_trouble.is_none());
        woken.extend(launchable.then_some(ActorId::Launcher));
        new.map(|new| self.machines.insert(name.clone(), new));

        let relabelled = old.map(|old| &old.labels) != seen.map(|seen| &seen.labels);
        self.enrol(name, if relabelled { Newly::Any } else { Newly::None }, woken);
        // What a stray means to its set depends on its labels.
        woken.extend(seen.filter(|_| relabelled).and_then(MachineSeen::set).map(ActorId::Set));
        fn standing(seen: &MachineSeen) -> impl PartialEq {
            let remediation = [keys::BARE_METAL_REMEDIATION, keys::REMEDIATED_FOR].map(|key| seen.annotations.get(key));
            let health = (seen.claim(), &seen.status.node, seen.has_failed(), seen.provider.is_ok(), remediation);
            (&seen.owner, seen.deleted, &seen.hands_off, health)
        }
        if relabelled || old.map(standing) != seen.map(standing) {
            woken.insert(ActorId::Brake);
        }

        let [before, after] = [old, seen].map(|seen| seen.map(|seen| (&seen.uid, seen.claim())));
        if before != after || old.map(MachineSeen::is_let_go) != seen.map(MachineSeen::is_let_go) {
            for (uid, claim) in before.iter().chain(&after) {
                let named = claim.as_ref().and_then(|id| self.instances.get(id)?.slot.clone());
                for slot in named.into_iter().chain(self.index.slots.get(*uid).cloned()) {
                    self.account_for(&slot, woken);
                }
            }
        }
        for id in before.iter().chain(&after).filter_map(|(_, claim)| claim.as_ref()) {
            self.wake_claimants(id, woken);
        }
        if let Some((old, (_, Some(id)))) = old.zip(before.as_ref()).filter(|_| before != after) {
            // No listing will show an instance that lacks the cluster's tag, so none would show that it has gone.
            let listed = |instance: &InstanceSeen| {
                old.cluster().is_some_and(|cluster| instance.tags.contains_key(&cluster.tag()))
            };
            self.forget_unless(id, listed);
        }
        woken.insert(ActorId::Machine(name.clone()));
    }

    fn put_set(&mut self, name: &SetName, seen: Option<&SetSeen>, seq: Seq, woken: &mut Woken) {
        let old = self.sets.remove(name);
        if let Some(seen) = seen {
            let mut new = SetFacts { seen: seen.clone(), scaled: (seq, None), former_selector: None };
            if let Some(SetFacts { seen: old, scaled, former_selector }) = &old {
                new.scaled = if old.replicas == seen.replicas { *scaled } else { (seq, Some(old.replicas)) };
                let edited = old.selector != seen.selector;
                new.former_selector = if edited { Some(old.selector.clone()) } else { former_selector.clone() };
            }
            self.sets.insert(name.clone(), new);
        }
        let [before, after] = [old.as_ref().map(|old| &old.seen), seen]
            .map(|seen| seen.map(|seen| (&seen.uid, &seen.selector, &seen.template_labels)));
        if before != after {
            let owners = before.iter().chain(&after).map(|(uid, ..)| Some(*uid)).chain([None]);
            let names: Vec<_> = owners.flat_map(|owner| self.owned_by(owner)).map(|m| m.seen.name.clone()).collect();
            names.iter().for_each(|name| self.enrol(name, Newly::None, woken));
        }
        woken.extend([ActorId::Set(name.clone()), ActorId::Brake]);
    }

    fn put_node(&mut self, name: &NodeName, seen: Option<&Arc<NodeSeen>>, now: LogTime, woken: &mut Woken) {
        let old = self.nodes.remove(name);
        let new = seen.map(|seen| Box::new(NodeFacts::after(old.as_deref(), seen, self.policy().repair_settle, now)));
        self.index.node(name, old.as_deref(), new.as_deref());
        new.map(|new| self.nodes.insert(name.clone(), new));
        let sides = [old.as_ref().map(|old| &old.seen), seen];
        let [before, after] = sides.map(|seen| seen.map(|seen| (&seen.provider_id, &seen.conditions)));
        for machine in self.machines_on(sides.into_iter().flatten()) {
            self.enrol(&machine, Newly::None, woken);
            woken.extend([ActorId::Machine(machine)].into_iter().chain((before != after).then_some(ActorId::Brake)));
        }
        if let Some(old) = old.filter(|_| seen.is_some_and(|seen| seen.is_ready())) {
            self.reprieve_companions(&old, now, woken);
        }
    }

    /// Every Machine that these Nodes may bear on.
    pub(super) fn machines_on<'a>(&self, nodes: impl IntoIterator<Item = &'a Arc<NodeSeen>>) -> BTreeSet<MachineName> {
        let (index, mut machines) = (&self.index, BTreeSet::new());
        for node in nodes {
            let by_id = node.instance().into_iter().flat_map(|id| index.claimants.get(&id));
            let by_ip = node.internal_ip.iter().flat_map(|ip| index.machines_by_ip.get(&ip.into()));
            machines.extend(by_id.chain(by_ip).chain(index.machines_by_node.get(&node.name)).cloned());
        }
        machines
    }

    fn put_instance(&mut self, seen: &Arc<InstanceSeen>, woken: &mut Woken) {
        self.absences.remove(&seen.id);
        let old = self.instances.insert(seen.id.clone(), seen.clone());
        self.index.instance(&seen.id, old.as_deref(), Some(seen));
        if let Some(left) =
            old.as_ref().and_then(|old| old.slot.as_ref()).filter(|slot| Some(*slot) != seen.slot.as_ref())
        {
            self.strike_from(left, &seen.id);
            self.account_for(left, woken);
        }
        seen.slot.iter().for_each(|slot| self.account_for(slot, woken));
        self.wake_for_instance(seen, woken);
        self.forget_if_done(&seen.id);
    }

    fn put_launch(&mut self, token: &Token, launch: Option<&Launch>, now: LogTime, woken: &mut Woken) {
        let old = self.launches.remove(token).map(|open| open.launch);
        self.loose.remove(token);
        old.iter().for_each(|old| self.index.launch(old, false));
        if let Some(launch) = launch {
            self.index.launch(launch, true);
            self.launches.insert(token.clone(), OpenLaunch { launch: launch.clone(), first_seen: now });
        }
        for (slot, (name, _)) in old.iter().chain(launch).flat_map(Launch::slots) {
            self.account_for(&slot, woken);
            self.enrol(name, Newly::None, woken);
            woken.insert(ActorId::Machine(name.clone()));
        }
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
            self.index.instance(id, Some(instance), None);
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

    fn wake_for_instance(&self, instance: &InstanceSeen, woken: &mut Woken) {
        self.wake_claimants(&instance.id, woken);
        woken.extend(instance.state.is_ending().then_some(ActorId::Brake));
        let named = instance.tags.get(keys::NAME_TAG).and_then(|name| self.machines.get(name.as_str()));
        woken.extend(named.map(|named| ActorId::Machine(named.seen.name.clone())));
        woken.extend(named.filter(|named| named.needs_instance()).map(|_| ActorId::Launcher));
        let meant_for = |slot: &Slot| self.launches.get(&slot.token)?.launch.machines.get(slot.index as usize);
        woken.extend(instance.slot.as_ref().and_then(meant_for).map(|(name, _)| ActorId::Machine(name.clone())));
    }
}

impl MachineFacts {
    fn after(old: Option<&Self>, seen: &Arc<MachineSeen>, seq: Seq, now: LogTime) -> Self {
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
