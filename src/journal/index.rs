//! A small label on each full block, so that a query reads only the blocks that can bear on it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::Link;
use crate::{
    api::{ids::SetName, time::WallTime},
    rules::{
        event::{Event, Object},
        record::{Body, Record, Seq},
    },
};

/// A name's hash. Two names may share one, which costs a needless read and nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key([u8; 4]);

impl Key {
    pub fn of(name: &str) -> Self {
        let hash = blake3::hash(short_name(name).as_bytes());
        Self(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
    }

    /// For changes of a set's replicas, which are far fewer than the records that name the set.
    pub fn scaling(set: &SetName) -> Self {
        Self::of(&format!("replicas/{set}"))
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
            let subject = &decision.subject;
            names.extend(subject.set.iter().map(|name| name.as_str()));
            names.extend(subject.machine.iter().chain(decision.action.machines()).map(|name| name.as_str()));
            names.extend(subject.node.iter().map(|name| name.as_str()));
            names.extend(subject.instance.iter().map(|id| id.as_str()));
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Label {
    pub first: Seq,
    pub last: Link,
    pub earliest: WallTime,
    pub latest: WallTime,
    /// What the block takes on disk.
    pub bytes: u64,
    has_start: bool,
    /// Sorted.
    keys: Vec<Key>,
}

/// Gathers the label of the block being filled.
#[derive(Default)]
pub struct Labeller {
    times: Option<(WallTime, WallTime)>,
    has_start: bool,
    names: BTreeSet<SmolStr>,
    scaled: BTreeSet<SetName>,
    /// Outlives each block.
    replicas: BTreeMap<SetName, u32>,
}

impl Labeller {
    pub fn note(&mut self, record: &Record) {
        let time = record.stamp.time;
        self.times = Some(self.times.map_or((time, time), |(earliest, latest)| (earliest.min(time), latest.max(time))));
        self.names.extend(names(record).into_iter().map(short_name).map(SmolStr::new));
        match record.event() {
            Some(Event::Started(_)) => self.has_start = true,
            Some(Event::Set(set)) if self.replicas.get(&set.name) != Some(&set.replicas) => {
                self.replicas.insert(set.name.clone(), set.replicas);
                self.scaled.insert(set.name.clone());
            }
            Some(Event::Gone(Object::Set(set)) | Event::Asked { object: Object::Set(set), .. }) => {
                self.replicas.remove(set);
                self.scaled.insert(set.clone());
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, first: Seq, last: Link, bytes: u64) -> Label {
        let replicas = std::mem::take(&mut self.replicas);
        let Self { times, has_start, names, scaled, .. } =
            std::mem::replace(self, Self { replicas, ..Self::default() });
        let keys: BTreeSet<_> = names.iter().map(|name| Key::of(name)).chain(scaled.iter().map(Key::scaling)).collect();
        let (earliest, latest) = times.unwrap_or_default();
        Label { first, last, earliest, latest, bytes, has_start, keys: keys.into_iter().collect() }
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

/// Which blocks a query needs. Those with a start always pass, since a start says how to read what follows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sieve {
    pub period: Period,
    /// Any one of these will do. With none, any name will.
    pub keys: Vec<Key>,
}

impl Sieve {
    pub(super) fn passes(&self, label: &Label) -> bool {
        let named = self.keys.is_empty() || self.keys.iter().any(|key| label.keys.binary_search(key).is_ok());
        label.has_start || (named && self.period.overlaps(label.earliest, label.latest))
    }
}
