//! What is known about a Machine's instance. A failed, early or wrong-account read proves nothing.

use super::Lifecycle;
use crate::{
    api::{ids::*, keys, provider::SpecError, time::Span},
    rules::{
        action::Place,
        facts::{Facts, HINT_LASTS, MachineFacts},
        plan::{Interest, Plan, Watched},
        reason::Reason,
        seen::*,
    },
};

pub enum Whereabouts<'a> {
    /// EC2 is about to be asked.
    Unread,
    Unknown(Reason),
    /// It has none, and no launch for it is open.
    Nowhere,
    Launching,
    Present(&'a InstanceSeen, Place),
    /// It names an instance that we neither launched nor may adopt.
    Foreign,
    Vanished(Span),
}

/// One Machine with everything that bears on it.
pub struct View<'a> {
    pub own: &'a Lifecycle,
    pub facts: &'a Facts,
    pub machine: &'a MachineFacts,
    pub seen: &'a MachineSeen,
    pub node: Option<&'a NodeSeen>,
    pub whereabouts: Whereabouts<'a>,
    instance_id: Option<InstanceId>,
    /// Where to look, the preferred first.
    scopes: Vec<Scope>,
}

impl<'a> View<'a> {
    pub fn new(own: &'a Lifecycle, machine: &'a MachineFacts, facts: &'a Facts) -> Self {
        let seen = &machine.seen;
        let node = facts.node_of(seen).map(|node| &*node.seen);
        let (instance_id, scopes) = (facts.instance_of(seen), facts.scope_of(seen).into_iter().collect());
        let mut view = Self { own, facts, machine, seen, node, whereabouts: Whereabouts::Unread, instance_id, scopes };
        view.whereabouts = view.locate(view.scopes.first());

        // The Secret that launched the instance may since have been replaced by one of another name.
        if let (Whereabouts::Unknown(Reason::Ec2Unreadable(_) | Reason::WrongAccount { .. }), [home]) =
            (&view.whereabouts, &view.scopes[..])
            && seen.credentials.is_some()
            && home.secret != seen.credentials
        {
            view.scopes.push(Scope { secret: seen.credentials.clone(), ..home.clone() });
            if let found @ (Whereabouts::Present(..) | Whereabouts::Vanished(_)) = view.locate(view.scopes.last()) {
                view.whereabouts = found;
            }
        }
        view
    }

    pub fn has_failed(&self) -> bool {
        self.own.failed.is_some() || self.seen.has_failed()
    }

    pub fn instance(&self) -> Option<&'a InstanceSeen> {
        match self.whereabouts {
            Whereabouts::Present(instance, _) => Some(instance),
            _ => None,
        }
    }

    /// Where its instance is or would be, if that is known.
    pub fn place(&self) -> Option<Place> {
        if let Whereabouts::Present(_, place) = &self.whereabouts {
            return Some(place.clone());
        }
        let scope = self.scopes.first()?.clone();
        let account = self.account().or_else(|| self.facts.access.get(&scope)?.clone().ok())?;
        Some(Place { scope, account, zone: Zone::default() })
    }

    /// Other Machines that name the same instance.
    pub fn rivals(&self) -> impl Iterator<Item = &'a MachineSeen> {
        let claimants = self.instance_id.iter().flat_map(|id| self.facts.index.claimants.get(id));
        let others = claimants.filter(|name| **name != self.seen.name).map(|name| &self.facts.machines[name]);
        others.filter(|other| !other.released).map(|other| &*other.seen)
    }

    fn last_sighting(&self) -> Option<&'a InstanceSeen> {
        self.facts.instances.get(self.instance_id.as_ref()?).map(|instance| &**instance)
    }

    fn account(&self) -> Option<AccountId> {
        let noted = self.seen.annotations.get(keys::HOME_ACCOUNT).filter(|_| self.seen.has_had_instance());
        self.last_sighting().map(|instance| instance.account.clone()).or(noted.map(AccountId::new))
    }

    fn locate(&self, scope: Option<&Scope>) -> Whereabouts<'a> {
        let launching = self.facts.index.slots.contains_key(&self.seen.uid);
        if launching && self.instance_id.is_none() {
            return Whereabouts::Launching;
        }
        let never_launched = self.instance_id.is_none() && !self.seen.has_had_instance();
        let Some(scope) = scope else {
            return if never_launched { Whereabouts::Nowhere } else { Whereabouts::Unknown(self.no_region()) };
        };
        let present = |instance: &'a InstanceSeen| {
            let (account, zone) = (instance.account.clone(), instance.zone.clone());
            let tagged = scope.cluster.as_ref().is_some_and(|cluster| instance.tags.contains_key(&cluster.tag()));
            // A terminated instance can lose its tags, and nothing more can be done to it.
            let ours = tagged || launching || self.seen.status.instance.is_some() || instance.state.is_ending();
            if ours {
                Whereabouts::Present(instance, Place { scope: scope.clone(), account, zone })
            } else {
                Whereabouts::Foreign
            }
        };
        if let Some(instance) = self.last_sighting().filter(|i| launching || i.state == InstanceState::Terminated) {
            return present(instance);
        }
        let account = match self.facts.access.get(scope) {
            None => return Whereabouts::Unread,
            Some(Err(_)) if never_launched && self.machine.untouched => return Whereabouts::Nowhere,
            Some(Err(failure)) => return Whereabouts::Unknown(Reason::Ec2Unreadable(failure.clone())),
            Some(Ok(account)) => account,
        };
        if let Some(expected) = self.account().filter(|expected| expected != account) {
            return Whereabouts::Unknown(Reason::WrongAccount { expected, found: account.clone() });
        }
        let Some(id) = &self.instance_id else { return Whereabouts::Nowhere };
        match (self.facts.absences.get(id).filter(|absence| absence.account == *account), self.last_sighting()) {
            (Some(absence), _) if absence.is_long(self.facts.policy()) && self.absence_is_credible() => {
                Whereabouts::Vanished(absence.last.since(absence.since))
            }
            (_, Some(instance)) => present(instance),
            (Some(_), None) => Whereabouts::Unknown(Reason::InstanceNotVisible),
            (None, None) => Whereabouts::Unread,
        }
    }

    /// A Ready Node has an instance somewhere. If we never saw ours, anyone's such Node shows that we look in the wrong place.
    fn absence_is_credible(&self) -> bool {
        let alive = |id: &InstanceId| {
            self.facts.index.nodes_by_instance.get(id).any(|name| self.facts.nodes[name].seen.is_ready())
        };
        !self.node.is_some_and(NodeSeen::is_ready)
            && (self.account().is_some() || !self.facts.absences.keys().any(alive))
    }

    pub fn no_region(&self) -> Reason {
        Reason::InvalidProviderSpec(self.seen.provider.clone().err().unwrap_or(SpecError {
            path: ".placement.region".into(),
            problem: "is required, such as \"us-east-2\"".into(),
        }))
    }

    pub fn watch(&self, plan: &mut Plan) {
        let last = self.last_sighting();
        let over = last.is_some_and(|instance| instance.state == InstanceState::Terminated);
        // A failed Machine's host is released once its instance has ended.
        if over || (self.has_failed() && self.seen.deleted.is_none() && super::host::id(self.seen).is_none()) {
            return;
        }
        let silent = self.node.is_some_and(|node| !node.is_ready());
        let hinted = self.machine.hinted.is_some_and(|at| !plan.reached(at + HINT_LASTS));
        let changing =
            hinted || last.is_none_or(|i| i.state.is_changing() || (silent && i.state == InstanceState::Running));
        let zone = last.map(|instance| instance.zone.clone()).or_else(|| Some(self.seen.provider_id()?.zone));
        let instance = (self.instance_id.clone()).map(|id| Watched {
            id,
            zone: zone.unwrap_or_default(),
            account: self.account(),
            changing,
        });
        self.scopes.iter().for_each(|scope| plan.watch(Interest { scope: scope.clone(), instance: instance.clone() }));
    }
}
