//! Finds the records that bear on a name, by following it to the other names of the same machine.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::set;
use crate::{
    api::{ids::SetName, time::WallTime},
    history::name::Name,
    journal::{History, Key, Period, Sieve, names, short_name},
    rules::{
        action::Verb,
        event::{Event, Object},
        record::{Body, Record, Seq, Subject},
    },
};

/// An address leads to a Machine, and the Machine to its instance, node and set.
const STEPS: usize = 3;
/// A set is named by every decision about its members. This many of the latest are ample for the lines that are shown.
const RECORDS_OF_A_SET: usize = 1500;
/// A set may have been scaled thousands of times. Those just before a moment are read, since each start of the daemon
/// can add a sighting that is no change, and a request can be turned down.
const NEARBY: usize = 4;

pub struct Found {
    pub record: Record,
    pub journal: usize,
    pub observing: bool,
    /// Made up from the state where history begins. How it came about is not known.
    pub inherited: bool,
    /// A sighting of a set whose replicas before it were not read, so that it shows no change.
    pub follows_gap: bool,
}

impl Found {
    pub fn time(&self) -> WallTime {
        self.record.stamp.time
    }

    pub fn place(&self) -> (usize, Seq) {
        (self.journal, self.record.seq)
    }

    fn is_sighting_of(&self, set: &SetName) -> bool {
        matches!(self.record.event(), Some(Event::Set(seen)) if seen.name == *set)
    }

    pub fn is_withheld(&self) -> bool {
        self.observing
            && self.record.decision().is_some_and(|decision| decision.action.verb().is_withheld_by_observer())
    }
}

/// In the journals' order.
pub struct Gathered {
    pub found: Vec<Found>,
    /// The name is a set's, and its older records were not read.
    pub is_partial: bool,
}

#[derive(Default)]
struct Leads {
    names: BTreeSet<String>,
    /// Of these, only changes of replicas matter.
    sets: BTreeSet<SetName>,
}

/// What has been read of one journal, each record once.
struct Pile<'a> {
    history: &'a mut History,
    journal: usize,
    /// By number, and then by order, since inherited records share one.
    read: BTreeMap<(Seq, usize), Found>,
    observing_at_first: bool,
}

pub fn about(journals: &mut [History], name: &Name, period: Period) -> Result<Gathered> {
    let mut piles = journals.iter_mut().enumerate().map(Pile::new).collect::<Result<Vec<_>>>()?;
    let mut leads = Leads { names: [short_name(name.as_str()).into()].into(), sets: BTreeSet::new() };
    let (as_set, mut is_set, mut is_partial) = (SetName::new(name.as_str()), false, false);
    for pile in &mut piles {
        is_set |= pile.has_set(&as_set)?;
    }
    if is_set {
        for pile in &mut piles {
            pile.inherit(&leads)?;
            is_partial |= pile.read_set(&as_set, period)?;
        }
    } else {
        follow(&mut piles, &mut leads)?;
    }
    let found = piles.into_iter().flat_map(|pile| pile.read.into_values()).filter(|found| leads.cover(&found.record));
    Ok(Gathered { found: found.collect(), is_partial })
}

fn follow(piles: &mut [Pile], leads: &mut Leads) -> Result<()> {
    let mut tried = BTreeSet::new();
    for step in 1..=STEPS {
        let keys: Vec<_> = leads.names.difference(&tried).map(|name| Key::of(name)).collect();
        if keys.is_empty() {
            break;
        }
        tried = leads.names.clone();
        let mut further = Leads::default();
        for pile in piles.iter_mut() {
            pile.inherit(leads)?;
            pile.read(pile.history.find(&Sieve::of(keys.clone()))?)?;
            let found = pile.read.values().filter(|found| leads.cover(&found.record));
            found.for_each(|found| further.follow(&found.record));
        }
        if step < STEPS {
            leads.names.extend(further.names);
            leads.sets.extend(further.sets);
        }
    }
    for pile in piles {
        pile.inherit(leads)?;
        for set in &leads.sets {
            let moments: Vec<_> = pile.read.values().filter_map(|found| moment(&found.record, set)).collect();
            pile.read_scalings(set, &moments)?;
        }
    }
    Ok(())
}

/// The point at which the story of one of the set's Machines may call on a change of replicas.
fn moment(record: &Record, set: &SetName) -> Option<Seq> {
    match &record.body {
        Body::Decision(decision) if matches!(decision.action.verb(), Verb::Create | Verb::Remove) => {
            decision.cause.filter(|_| decision.subject.set.as_ref() == Some(set))
        }
        Body::Event(Event::Machine(seen)) => {
            seen.deleted.filter(|_| seen.set().as_ref() == Some(set)).and(Some(record.seq))
        }
        Body::Event(Event::Gone(Object::Machine(_))) => Some(record.seq),
        _ => None,
    }
}

/// The places in `seqs` of those just before `moment`, and of the next.
fn nearby(seqs: &[Seq], moment: Seq) -> std::ops::Range<usize> {
    let next = seqs.partition_point(|seq| *seq <= moment);
    next.saturating_sub(NEARBY)..seqs.len().min(next + 1)
}

impl<'a> Pile<'a> {
    fn new((journal, history): (usize, &'a mut History)) -> Result<Self> {
        Ok(Self { observing_at_first: history.opening().is_observing()?, history, journal, read: BTreeMap::new() })
    }

    fn has_set(&mut self, set: &SetName) -> Result<bool> {
        let mut sightings = self.history.opening().named([Key::scaling(set)])?;
        sightings.extend(self.history.fetch(self.history.find(&Sieve::of([Key::scaling(set)]))?.pop())?);
        Ok(sightings.iter().any(|record| matches!(record.event(), Some(Event::Set(seen)) if seen.name == *set)))
    }

    /// Takes what there was of `leads` where history begins, in place of what was taken before.
    fn inherit(&mut self, leads: &Leads) -> Result<()> {
        let keys = leads.names.iter().map(|name| Key::of(name)).chain(leads.sets.iter().map(Key::scaling));
        let (journal, observing) = (self.journal, self.observing_at_first);
        for (order, record) in self.history.opening().named(keys)?.into_iter().enumerate() {
            let found = Found { record, journal, observing, inherited: true, follows_gap: false };
            self.read.insert((found.record.seq, order), found);
        }
        Ok(())
    }

    fn read(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<()> {
        let unread: BTreeSet<_> = seqs.into_iter().filter(|seq| !self.read.contains_key(&(*seq, 0))).collect();
        let (journal, mut observing) = (self.journal, self.observing_at_first);
        self.history.pick(unread, |record, _| {
            if let Some(Event::Started(start)) = record.event() {
                observing = start.observing;
            } else {
                let found = Found { record, journal, observing, inherited: false, follows_gap: false };
                self.read.insert((found.record.seq, 0), found);
            }
            Ok(())
        })
    }

    /// The latest records that name the set, and the latest of `period`. Returns whether older ones of `period` remain.
    fn read_set(&mut self, set: &SetName, period: Period) -> Result<bool> {
        let keys = vec![Key::of(set.as_str())];
        let all = self.history.find(&Sieve::of(keys.clone()))?;
        let timely = self.history.find(&Sieve { period, keys })?;
        let wait = self.history.find(&Sieve::of([Key::waiting(set)]))?.pop();
        let windows = [&all, &timely].map(|seqs| &seqs[seqs.len().saturating_sub(RECORDS_OF_A_SET)..]);
        self.read(windows.concat().into_iter().chain(wait))?;
        let beginnings: Vec<_> = windows.iter().filter_map(|window| window.first().copied()).collect();
        self.read_scalings(set, &beginnings)?;
        Ok(timely.len() > RECORDS_OF_A_SET)
    }

    /// The set's changes of replicas near `moments`, and the requests near those.
    fn read_scalings(&mut self, set: &SetName, moments: &[Seq]) -> Result<()> {
        let scalings = self.history.find(&Sieve::of([Key::scaling(set)]))?;
        let requests = self.history.find(&Sieve::of([Key::asking(set)]))?;
        let near = moments.iter().flat_map(|moment| {
            let near = &scalings[nearby(&scalings, *moment)];
            let latest = near.iter().rfind(|seq| *seq <= moment).unwrap_or(moment);
            near.iter().chain(&requests[nearby(&requests, *latest)])
        });
        // The next journal's first sighting goes on from this one's last.
        self.read(near.chain(scalings.first()).chain(scalings.last()).copied())?;
        for pair in scalings.windows(2) {
            // Sightings that show no change lie between the two, and one of them may be the first that was read.
            if !self.read.contains_key(&(pair[0], 0)) {
                let between = self.read.range_mut((pair[0], 0)..=(pair[1], 0));
                let mut sightings = between.map(|(_, found)| found).filter(|found| found.is_sighting_of(set));
                sightings.next().into_iter().for_each(|first| first.follows_gap = true);
            }
        }
        Ok(())
    }
}

impl Leads {
    fn cover(&self, record: &Record) -> bool {
        let wanted = |name: &str| self.names.contains(short_name(name));
        if let Some(decision) = record.decision() {
            // Nearly every decision about a set's members names the set.
            let of_set = decision.subject.set.as_ref().is_some_and(|name| wanted(name.as_str()));
            return (of_set && set::bears_on_set(decision)) || decision.acted_on().any(wanted);
        }
        let scaled = match record.event() {
            Some(Event::Set(set)) => self.sets.contains(&set.name),
            Some(Event::Asked { object: Object::Set(set), .. } | Event::Gone(Object::Set(set))) => {
                self.sets.contains(set)
            }
            _ => false,
        };
        scaled || names(record).into_iter().any(wanted)
    }

    fn follow(&mut self, record: &Record) {
        let (mut names, set) = match &record.body {
            Body::Decision(decision) => {
                let Subject { set, machine, node, instance } = &decision.subject;
                let names = [machine.as_ref().map(ToString::to_string), node.as_ref().map(ToString::to_string)];
                (names.into_iter().flatten().chain(instance.as_ref().map(ToString::to_string)).collect(), set.clone())
            }
            Body::Event(Event::Machine(seen)) => {
                // Before there is a Node, its certificate request goes by the instance's DNS name.
                let hosts = seen.status.addresses.iter().filter(|address| address.kind == "InternalDNS");
                let mut names: Vec<_> = hosts.map(|host| host.address.clone()).chain([seen.name.to_string()]).collect();
                names.extend(seen.claim().map(|id| id.to_string()));
                names.extend(seen.status.node.as_ref().map(|node| node.name.to_string()));
                (names, seen.set())
            }
            Body::Event(Event::Node(seen)) => {
                (seen.instance().iter().map(ToString::to_string).chain([seen.name.to_string()]).collect(), None)
            }
            Body::Event(Event::Instance(seen)) => (vec![seen.id.to_string()], None),
            Body::Event(_) => return,
        };
        self.names.extend(names.drain(..).map(|name| short_name(&name).into()));
        self.sets.extend(set);
    }
}
