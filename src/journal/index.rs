//! The keys that a record is found by, so that a query reads only the records that can bear on it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    api::{ids::SetName, time::WallTime},
    rules::{
        action::Verb,
        event::{Event, Object},
        record::{ActorId, Body, Record},
    },
};

/// A name's hash. Two names may share one, which costs a needless read and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key([u8; 4]);

impl Key {
    pub(super) const START: Self = Self([0xff; 4]);

    pub fn of(name: &str) -> Self {
        Self::hash(short_name(name))
    }

    /// For the decisions with this action.
    pub fn verb(verb: Verb) -> Self {
        Self([verb as u8, 0, 0, 0])
    }

    /// For the sightings of a set that may show a change of its replicas: far fewer than the records that name it.
    pub fn scaling(set: &SetName) -> Self {
        Self::hash(&format!("replicas/{set}"))
    }

    /// For the requests to scale or delete a set that admission saw.
    pub fn asking(set: &SetName) -> Self {
        Self::hash(&format!("requests/{set}"))
    }

    /// For the beginnings and ends of a set's own waits.
    pub fn waiting(set: &SetName) -> Self {
        Self::hash(&format!("waits/{set}"))
    }

    fn hash(text: &str) -> Self {
        Self(*blake3::hash(text.as_bytes()).as_bytes().first_chunk().expect("a hash has 32 bytes"))
    }

    /// Which of `count` equal shares of all keys this falls in. Shares are in the keys' order.
    pub(super) fn bucket(self, count: u32) -> u32 {
        ((u64::from(u32::from_be_bytes(self.0)) * u64::from(count)) >> 32) as u32
    }
}

/// A host name without its domain. An address stays whole.
pub fn short_name(name: &str) -> &str {
    let is_address = name.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    name.split_once('.').filter(|_| !is_address).map_or(name, |(host, _)| host)
}

/// The machines, nodes, instances, addresses and sets that a record can be found by.
pub fn names(record: &Record) -> Vec<&str> {
    let mut names = Vec::new();
    match &record.body {
        Body::Decision(decision) => {
            names.extend(decision.subject.set.iter().map(|name| name.as_str()).chain(decision.acted_on()));
        }
        Body::Event(Event::Machine(seen)) => {
            names.push(seen.name.as_str());
            names.extend(seen.status.instance.iter().map(|id| id.as_str()));
            names.extend(seen.provider_id.iter().filter_map(|id| id.rsplit('/').next()));
            names.extend(seen.status.node.iter().map(|node| node.name.as_str()));
            names.extend(seen.status.addresses.iter().map(|address| address.address.as_str()));
        }
        Body::Event(Event::Node(seen)) => {
            names.push(seen.name.as_str());
            names.extend(seen.provider_id.iter().filter_map(|id| id.rsplit('/').next()));
            names.extend(seen.internal_ip.as_deref());
        }
        Body::Event(Event::Instance(seen)) => {
            names.push(seen.id.as_str());
            names.extend(seen.network.internal_ips.iter().chain(&seen.network.private_dns).map(String::as_str));
        }
        Body::Event(Event::InstanceUnlisted(id) | Event::Notice { instance: id, .. }) => names.push(id.as_str()),
        Body::Event(Event::Set(seen)) => names.push(seen.name.as_str()),
        Body::Event(Event::Gone(Object::Check(_) | Object::Controls)) => {}
        Body::Event(Event::Gone(object) | Event::Asked { object, .. }) => names.push(object.name()),
        Body::Event(Event::Remark(remark)) => names.push(remark.object.name()),
        Body::Event(Event::Certificate(request)) => names.push(request.node.as_str()),
        Body::Event(_) => {}
    }
    names
}

/// Gives each record its keys.
#[derive(Default)]
pub struct Labeller {
    replicas: BTreeMap<SetName, u32>,
}

impl Labeller {
    pub fn keys(&mut self, record: &Record) -> impl Iterator<Item = Key> {
        let mut names = names(record);
        names.iter_mut().for_each(|name| *name = short_name(name));
        names.sort_unstable();
        names.dedup();
        let topic = match &record.body {
            Body::Decision(decision) => match (&decision.actor, decision.action.verb()) {
                (ActorId::Set(set), Verb::Requeue | Verb::Resume) => Some(Key::waiting(set)),
                _ => None,
            },
            Body::Event(Event::Started(_)) => Some(Key::START),
            Body::Event(Event::Set(set)) => {
                let before = self.replicas.insert(set.name.clone(), set.replicas);
                (before != Some(set.replicas)).then(|| Key::scaling(&set.name))
            }
            Body::Event(Event::Gone(Object::Set(set))) => self.replicas.remove(set).and(None),
            Body::Event(Event::Asked { object: Object::Set(set), .. }) => Some(Key::asking(set)),
            Body::Event(_) => None,
        };
        let verb = record.decision().map(|decision| Key::verb(decision.action.verb()));
        names.into_iter().map(Key::of).chain(topic).chain(verb)
    }
}

/// A stretch of time, ends included. A missing end is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Period {
    pub since: Option<WallTime>,
    pub until: Option<WallTime>,
}

impl Period {
    pub fn overlaps(&self, from: WallTime, to: WallTime) -> bool {
        self.since.is_none_or(|since| since <= to) && self.until.is_none_or(|until| from <= until)
    }

    pub fn contains(&self, time: WallTime) -> bool {
        self.overlaps(time, time)
    }
}

/// Which records a query needs.
#[derive(Clone, Debug, Default)]
pub struct Sieve {
    pub period: Period,
    /// Any one of these will do. With none, any record will.
    pub keys: Vec<Key>,
}

impl Sieve {
    /// At any time.
    pub fn of(keys: impl IntoIterator<Item = Key>) -> Self {
        Self { period: Period::default(), keys: keys.into_iter().collect() }
    }
}
