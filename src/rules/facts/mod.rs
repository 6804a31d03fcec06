//! The log folded into one view, which every actor reads and none writes.

mod fold;
mod handback;
mod index;
mod loose;
mod news;
mod repair;
mod roll;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use strum::EnumCount;

use self::roll::Newly;
pub use self::{
    index::Index,
    loose::Loose,
    roll::{Queue, Roll, Roster},
};
use super::{
    brake::{Book, Hold},
    event::{Kind, Object, Start},
    failure::Failure,
    health::{CheckSeen, ControlsSeen, Notice},
    launcher::Launch,
    policy::Policy,
    record::{ActorId, LogTime, Seq, Subject},
    seen::*,
    state::pairs,
    table::Table,
};
use crate::api::{ids::*, keys, selector::Selector};

/// How long a queue's hint that an instance has changed keeps the poller looking.
pub const HINT_LASTS: crate::api::time::Span = crate::api::time::Span::seconds(10);

/// The actors that must decide again.
pub type Woken = BTreeSet<ActorId>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub struct Facts {
    pub start: Start,
    pub started_at: LogTime,
    pub synced: BTreeSet<Kind>,
    pub infrastructure: Infrastructure,
    pub machines: Table<MachineName, Box<MachineFacts>>,
    pub sets: BTreeMap<SetName, SetFacts>,
    pub nodes: Table<NodeName, Box<NodeFacts>>,
    pub instances: Table<InstanceId, Arc<InstanceSeen>>,
    pub absences: BTreeMap<InstanceId, Absence>,
    /// Only scopes read since the start are here, so an old journal's instances are not taken for the present.
    #[serde(with = "pairs")]
    pub access: BTreeMap<Scope, Result<AccountId, Failure>>,
    pub tagging_denied: BTreeSet<Scope>,
    pub ledger_version: Option<String>,
    pub launches: BTreeMap<Token, OpenLaunch>,
    pub checks: BTreeMap<CheckName, CheckSeen>,
    pub controls: Option<ControlsSeen>,
    pub autoscaling: super::autoscaler::Known,
    pub book_version: Option<String>,
    pub book: Book,
    #[serde(skip)]
    pub index: Index,
    #[serde(skip)]
    pub roll: Roll,
    #[serde(skip)]
    pub loose: Table<Token, Loose>,
}

impl Serialize for Facts {
    fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for Facts {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut facts = Self::deserialize(from)?;
        let Self { index, machines, nodes, instances, launches, .. } = &mut facts;
        for (name, machine) in &*machines {
            index.machine(name, None, Some(&machine.seen));
            index.ailment(name, Some(machine));
        }
        nodes.iter().for_each(|(name, node)| index.node(name, None, Some(node)));
        instances.iter().for_each(|(id, instance)| index.instance(id, None, Some(instance)));
        launches.values().for_each(|open| index.launch(&open.launch, true));

        let slots: Vec<_> = launches.values().flat_map(|open| open.launch.slots()).map(|(slot, _)| slot).collect();
        let (names, woken) = (machines.keys().cloned().collect::<Vec<_>>(), &mut Woken::new());
        names.iter().for_each(|name| facts.enrol(name, Newly::Any, woken));
        slots.iter().for_each(|slot| facts.account_for(slot, woken));
        Ok(facts)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MachineFacts {
    pub seen: Arc<MachineSeen>,
    pub first_seen: LogTime,
    /// First seen with no phase, so no other controller has begun to launch for it.
    pub untouched: bool,
    /// Machines that ask the same of EC2 share this, and so share launches.
    pub group: Digest,
    /// When its present mark was first seen.
    pub marked: Option<Seq>,
    /// It lost or changed a label while it had a Node, as when an operator takes it out of its set.
    pub relabelled: bool,
    /// The decision to delete it, or else the first sighting of its deletion.
    pub deletion: Option<Seq>,
    /// It has been decided to let it go, so it no longer stands for its instance.
    pub released: bool,
    /// When its drain began.
    pub draining: Option<LogTime>,
    pub launch_trouble: Option<LaunchTrouble>,
    /// When it was first seen with an instance.
    pub launched: Option<LogTime>,
    /// The checks that find it sick, each with its decision.
    pub condemned: BTreeMap<CheckName, (Seq, LogTime)>,
    pub hold: Option<(Hold, Seq)>,
    /// The most urgent so far.
    pub notice: Option<(Notice, Seq)>,
    pub hinted: Option<LogTime>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchTrouble {
    pub failure: Failure,
    pub is_final: bool,
    pub decided: Seq,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetFacts {
    pub seen: SetSeen,
    /// The record that showed the present `replicas`, and the number before it.
    pub scaled: (Seq, Option<u32>),
    pub former_selector: Option<Selector>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeFacts {
    pub seen: Arc<NodeSeen>,
    pub first_seen: LogTime,
    /// When each of its conditions was first seen as it is.
    condition_times: Vec<LogTime>,
    /// It has stayed Ready for a while at some time, whatever it is now.
    pub proven: bool,
    pub down_since: Option<LogTime>,
    /// When a Node that went down with it last came back.
    pub reprieved: Option<LogTime>,
}

/// A run of look-ups by id that did not find an instance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Absence {
    pub account: AccountId,
    pub since: LogTime,
    pub last: LogTime,
    pub times: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenLaunch {
    pub launch: Launch,
    pub first_seen: LogTime,
}

impl MachineFacts {
    pub fn needs_instance(&self) -> bool {
        let seen = &self.seen;
        let rejected = self.launch_trouble.as_ref().is_some_and(|trouble| trouble.is_final);
        seen.hands_off.is_none()
            && seen.deleted.is_none()
            && !(seen.has_had_instance() || seen.has_failed() || rejected)
    }
}

impl Absence {
    pub fn is_long(&self, policy: &Policy) -> bool {
        self.times >= 3 && self.last.since(self.since) >= policy.visibility_grace
    }
}

impl Facts {
    pub fn policy(&self) -> &Policy {
        &self.start.policy
    }

    pub fn needs_instance(&self, machine: &MachineName) -> bool {
        self.machines.get(machine).is_some_and(|machine| machine.needs_instance())
    }

    pub fn is_synced(&self) -> bool {
        self.synced.len() == Kind::COUNT
    }

    /// Whether this actor has anything to look after.
    pub fn has(&self, actor: &ActorId) -> bool {
        match actor {
            ActorId::Set(name) => self.sets.contains_key(name),
            ActorId::Machine(name) => self.machines.contains_key(name),
            ActorId::Check(name) => self.checks.contains_key(name),
            ActorId::Launcher | ActorId::Brake | ActorId::Autoscaler => true,
        }
    }

    pub fn uid(&self, object: &Object) -> Option<&Uid> {
        match object {
            Object::Machine(name) => Some(&self.machines.get(name)?.seen.uid),
            Object::Set(name) => Some(&self.sets.get(name)?.seen.uid),
            Object::Node(name) => Some(&self.nodes.get(name)?.seen.uid),
            Object::Check(name) => Some(&self.checks.get(name)?.uid),
            Object::Controls => Some(&self.controls.as_ref()?.uid),
        }
    }

    pub fn uid_of_actor(&self, actor: &ActorId) -> Option<&Uid> {
        match actor.clone() {
            ActorId::Set(name) => self.uid(&Object::Set(name)),
            ActorId::Check(name) => self.uid(&Object::Check(name)),
            ActorId::Machine(name) => self.uid(&Object::Machine(name)),
            _ => None,
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        let machines = self.machines.keys().cloned().map(Object::Machine);
        machines
            .chain(self.sets.keys().cloned().map(Object::Set))
            .chain(self.nodes.keys().cloned().map(Object::Node))
            .chain(self.checks.keys().cloned().map(Object::Check))
            .chain(self.controls.as_ref().map(|_| Object::Controls))
    }

    pub fn owned_by(&self, owner: Option<&Uid>) -> impl Iterator<Item = &MachineFacts> + use<'_> {
        self.index.owned.get(&owner.cloned()).into_iter().flatten().map(|name| &*self.machines[name])
    }

    /// Something unique to this start of the daemon, this turn and `what`.
    pub fn unique(&self, turn: Seq, what: &impl Serialize) -> Digest {
        Digest::of(&(&self.start.seed, turn, what))
    }

    /// The instance that a Machine names, that an open launch made for it, or that carries its name.
    pub fn instance_of(&self, machine: &MachineSeen) -> Option<InstanceId> {
        machine.claim().or_else(|| match self.index.slots.get(&machine.uid) {
            Some(slot) => self.index.instances_by_slot.get(slot).next().cloned(),
            None => self.named_after(machine),
        })
    }

    /// The stock controller records nothing before it launches, so its tags may be all that ties an instance to a Machine.
    fn named_after(&self, machine: &MachineSeen) -> Option<InstanceId> {
        let (tag, region) = (machine.cluster()?.tag(), self.scope_of(machine)?.region);
        let mut named = self.index.instances_by_name.get(&machine.name).map(|id| &self.instances[id]);
        let found = named.find(|instance| {
            instance.region == region
                && instance.tags.get(&tag).is_some_and(|value| value == "owned")
                && !instance.state.is_ending()
                && self.index.claimants.get(&instance.id).next().is_none()
        });
        Some(found?.id.clone())
    }

    /// Where to look for a Machine's instance. What was written at first sight beats the providerSpec, which can be edited.
    pub fn scope_of(&self, machine: &MachineSeen) -> Option<Scope> {
        if let Some(slot) = self.index.slots.get(&machine.uid) {
            return Some(self.launches[&slot.token].launch.scope.clone());
        }
        // A copy of another Machine brings its annotations along, but not its instance.
        let home = |key: &str| machine.annotations.get(key).filter(|_| machine.has_had_instance());
        let placement = machine.provider.as_ref().ok().map(|spec| &spec.placement);
        let region = (home(keys::HOME_REGION).map(Region::new))
            .or_else(|| machine.provider_id()?.zone.region())
            .or_else(|| placement?.region.clone())
            .or_else(|| self.infrastructure.region.clone())
            .or_else(|| placement?.availability_zone.as_ref()?.region())?;
        let secret = match home(keys::HOME_SECRET) {
            Some(name) => (!name.is_empty()).then(|| SecretName::new(name)),
            None => machine.credentials.clone(),
        };
        Some(Scope { region, secret, cluster: machine.cluster() })
    }

    /// By providerID. An address counts only for a Node that has none, and that is not left over from before the Machine.
    pub fn node_of(&self, machine: &MachineSeen) -> Option<&NodeFacts> {
        let linked = |node: &NodeSeen| machine.status.node.as_ref().is_some_and(|n| n.uid.as_ref() == Some(&node.uid));
        let by_id = machine.claim().and_then(|id| {
            let nodes = self.index.nodes_by_instance.get(&id).map(|name| &*self.nodes[name]);
            nodes.max_by_key(|node| node.seen.created)
        });
        by_id.or_else(|| {
            let nodes = machine.internal_ips().flat_map(|ip| self.index.nodes_by_ip.get(&ip.into()));
            nodes.map(|name| &*self.nodes[name]).find(|node| {
                let first = machine.status.node.is_none() && machine.deleted.is_none() && !machine.has_failed();
                linked(&node.seen) || (first && node.seen.created >= machine.created)
            })
        })
    }

    pub fn subject(&self, machine: &MachineSeen) -> Subject {
        let node = self.node_of(machine).map(|node| &node.seen.name);
        Subject {
            set: machine.set(),
            machine: Some(machine.name.clone()),
            node: node.or(machine.status.node.as_ref().map(|node| &node.name)).cloned(),
            instance: self.instance_of(machine),
        }
    }

    /// Instances with the cluster's tag and no Machine. They may be anyone's, so they are reported and never touched.
    pub fn unclaimed(&self) -> impl Iterator<Item = &InstanceSeen> {
        self.instances.values().map(|instance| &**instance).filter(|instance| !self.is_spoken_for(instance))
    }

    /// Whether a Machine or an open launch has a stake in this instance.
    pub fn is_spoken_for(&self, instance: &InstanceSeen) -> bool {
        self.index.claimants.get(&instance.id).next().is_some()
            || instance.slot.as_ref().is_some_and(|slot| self.launches.contains_key(&slot.token))
    }
}
