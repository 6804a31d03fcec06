//! Sorts records by the machine that they are about. Names and addresses are reused; uids and instance ids are not.

use std::collections::{BTreeMap, BTreeSet};

use super::gather::Found;
use crate::{
    api::{ids::*, time::WallTime},
    history::name::Name,
    journal::{Period, names, short_name},
    rules::{
        event::{Event, Object},
        record::{Body, Subject},
    },
};

/// One Machine with its instance and Node, or an instance or Node that no Machine has.
#[derive(Default)]
pub struct Life<'a> {
    pub subject: Subject,
    pub records: Vec<&'a Found>,
    uid: Option<Uid>,
    aliases: BTreeSet<&'a str>,
    ended: Option<WallTime>,
}

impl<'a> Life<'a> {
    pub fn goes_by(&self, name: &Name) -> bool {
        self.aliases.iter().any(|alias| name.is(alias))
    }

    pub fn overlaps(&self, period: Period) -> bool {
        period.overlaps(self.began(), self.ended.unwrap_or(WallTime(i64::MAX)))
    }

    fn began(&self) -> WallTime {
        self.records.iter().map(|found| found.time()).min().unwrap_or_default()
    }

    fn take_sighting(&mut self, found: &'a Found) {
        self.aliases.extend(names(&found.record));
        self.records.push(found);
    }

    fn learn(&mut self, new: Subject) {
        let known = std::mem::take(&mut self.subject);
        self.subject = Subject {
            set: new.set.or(known.set),
            machine: new.machine.or(known.machine),
            node: new.node.or(known.node),
            instance: new.instance.or(known.instance),
        };
    }
}

#[derive(Default)]
struct Lives<'a> {
    all: Vec<Life<'a>>,
    /// Who has each name at the point that has been read.
    machines: BTreeMap<&'a MachineName, usize>,
    nodes: BTreeMap<&'a NodeName, usize>,
}

/// Oldest first.
pub fn sort_into_lives<'a>(found: impl Iterator<Item = &'a Found> + Clone) -> Vec<Life<'a>> {
    let mut lives = Lives::default();
    // Machines first, since a Node or an instance can be seen before its Machine names it.
    found.clone().for_each(|found| lives.take_machines(found));
    found.clone().for_each(|found| lives.take_hardware(found));
    found.for_each(|found| lives.take_hearsay(found));
    lives.all.iter_mut().for_each(|life| life.records.sort_by_key(|found| found.place()));
    lives.all.sort_by_key(Life::began);
    lives.all
}

impl<'a> Lives<'a> {
    fn begin(&mut self) -> usize {
        self.all.push(Life::default());
        self.all.len() - 1
    }

    fn machine(&mut self, name: &'a MachineName, uid: Option<&Uid>) -> &mut Life<'a> {
        let same = |at: &usize| uid.zip(self.all[*at].uid.as_ref()).is_none_or(|(seen, held)| seen == held);
        let at = self.machines.get(name).copied().filter(same).unwrap_or_else(|| self.begin());
        self.machines.insert(name, at);
        let life = &mut self.all[at];
        life.subject.machine = Some(name.clone());
        life.uid = uid.cloned().or(life.uid.take());
        life.aliases.insert(name.as_str());
        life
    }

    /// Of several Machines that name one instance, each has a stake in it.
    fn with_instance(&mut self, id: &InstanceId) -> Vec<usize> {
        let has = |at: &usize| self.all[*at].subject.instance.as_ref() == Some(id);
        let mut holders: Vec<_> = (0..self.all.len()).filter(has).collect();
        if holders.is_empty() {
            holders.push(self.begin());
            self.all[holders[0]].subject.instance = Some(id.clone());
        }
        holders
    }

    fn take_machines(&mut self, found: &'a Found) {
        match &found.record.body {
            Body::Event(Event::Machine(seen)) => {
                let life = self.machine(&seen.name, Some(&seen.uid));
                let node = seen.status.node.as_ref().map(|node| node.name.clone());
                life.learn(Subject { set: seen.set(), machine: None, node, instance: seen.claim() });
                life.take_sighting(found);
            }
            Body::Event(Event::Gone(Object::Machine(name))) => {
                let life = self.machine(name, None);
                life.records.push(found);
                life.ended = Some(found.time());
                self.machines.remove(name);
            }
            Body::Decision(decision) => {
                for name in decision.subject.machine.iter().chain(decision.action.machines()) {
                    let life = self.machine(name, None);
                    life.learn(decision.subject.clone());
                    life.aliases.extend(decision.subject.node.iter().map(NodeName::as_str));
                    life.aliases.extend(decision.subject.instance.iter().map(InstanceId::as_str));
                    life.records.push(found);
                }
            }
            Body::Event(_) => {}
        }
    }

    fn take_hardware(&mut self, found: &'a Found) {
        match &found.record.body {
            Body::Event(Event::Instance(seen)) => {
                self.with_instance(&seen.id).into_iter().for_each(|at| self.all[at].take_sighting(found));
            }
            Body::Event(Event::InstanceUnlisted(id) | Event::Notice { instance: id, .. }) => {
                self.with_instance(id).into_iter().for_each(|at| self.all[at].take_sighting(found));
            }
            Body::Event(Event::Node(seen)) => {
                let linked = |life: &Life| {
                    life.subject.node.as_ref() == Some(&seen.name) && life.ended.is_none_or(|end| end >= found.time())
                };
                let known = self.nodes.get(&seen.name).copied().or_else(|| self.all.iter().position(linked));
                let at = match seen.instance() {
                    Some(id) => self.with_instance(&id)[0],
                    None => known.unwrap_or_else(|| self.begin()),
                };
                self.nodes.insert(&seen.name, at);
                self.all[at].subject.node = Some(seen.name.clone());
                self.all[at].take_sighting(found);
            }
            Body::Event(Event::Gone(Object::Node(name))) => {
                if let Some(life) = self.nodes.remove(name).map(|at| &mut self.all[at]) {
                    life.records.push(found);
                    life.ended = life.ended.or(life.subject.machine.is_none().then(|| found.time()));
                }
            }
            Body::Decision(decision) if decision.subject.machine.is_none() => {
                let holders =
                    decision.subject.instance.iter().flat_map(|id| self.with_instance(id)).collect::<Vec<_>>();
                holders.into_iter().for_each(|at| self.all[at].take_sighting(found));
            }
            _ => {}
        }
    }

    /// What others said goes to whoever last took the name before they said it.
    fn take_hearsay(&mut self, found: &'a Found) {
        let (name, uid) = match found.record.event() {
            Some(Event::Asked { object: Object::Set(_), .. }) => return,
            Some(Event::Asked { object, uid, .. }) => (object.name(), Some((object, uid))),
            Some(Event::Remark(remark)) => (remark.object.name(), Some(&remark.object).zip(remark.uid.as_ref())),
            Some(Event::Certificate(request)) => (request.node.as_str(), None),
            _ => return,
        };
        let uid = uid.filter(|(object, _)| matches!(object, Object::Machine(_))).map(|(_, uid)| uid);
        let called = |life: &&mut Life| match uid {
            Some(uid) => life.uid.as_ref() == Some(uid),
            None => life.aliases.iter().any(|alias| short_name(alias) == short_name(name)),
        };
        let latest = |life: &&mut Life| Some(life.began()).filter(|began| *began <= found.time());
        match self.all.iter_mut().filter(called).max_by_key(latest) {
            Some(life) => life.records.push(found),
            None if matches!(found.record.event(), Some(Event::Certificate(_))) => {
                let at = self.begin();
                self.all[at].subject.node = Some(name.into());
                self.all[at].take_sighting(found);
            }
            None => {}
        }
    }
}
