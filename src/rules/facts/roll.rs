//! Running counts of Machines, so that a set, a health check or the launcher never walks the fleet to decide.
//!
//! Each Machine has an entry, derived from the facts alone. When a record changes the entry, the counts follow, and
//! those who read them are woken. Like the index, the roll is rebuilt on load.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::{
    Facts, MachineFacts, Woken,
    index::{change, put},
};
use crate::{
    api::{ids::*, keys, machine_set::selector_fault, time::WallTime},
    rules::{
        health::{CheckSeen, Health, diagnose},
        record::{ActorId, LogTime},
        seen::SetSeen,
        table::Table,
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roll {
    entries: Table<MachineName, Entry>,
    rosters: Table<SetName, Roster>,
    wards: Table<CheckName, Ward>,
    /// By what the Machines ask of EC2.
    pub queues: Table<Digest, Queue>,
    /// Machines that some health check covers, deleted ones aside.
    pub checked: u32,
}

/// A set's Machines, deleted ones aside.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster {
    pub members: u32,
    pub fully_labelled: u32,
    /// With the time since when each one's Node has been Ready.
    pub ready: BTreeSet<(WallTime, MachineName)>,
    /// Members that are ours to adopt.
    pub unowned: BTreeSet<MachineName>,
    /// Members whose launch has failed, with their creation time.
    pub stalled: BTreeSet<(WallTime, MachineName)>,
    /// Machines that it owns and its selector misses.
    pub strays: BTreeSet<MachineName>,
}

/// A health check's Machines.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ward {
    pub expected: u32,
    pub unhealthy: u32,
    /// When each is sick from, unless something changes.
    pub due: BTreeSet<(LogTime, MachineName)>,
    /// Healthy, and still handed to another controller.
    pub mended: BTreeSet<MachineName>,
}

/// Machines that need an instance and have all that a launch needs of them, each with when it was first seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queue {
    pub waiting: BTreeSet<(LogTime, MachineName)>,
    /// In an open launch.
    pub booked: BTreeSet<(LogTime, MachineName)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Entry {
    /// A Machine with no owner counts for every set that would adopt it.
    sets: SmallVec<[(SetName, Part); 1]>,
    checks: SmallVec<[(CheckName, Outlook); 1]>,
    checked: bool,
    queued: Option<Queued>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Member(Member),
    Stray,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Member {
    ours: bool,
    owned: bool,
    fully_labelled: bool,
    ready: Option<WallTime>,
    stalled: Option<WallTime>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outlook {
    Healthy { mended: bool },
    Unhealthy { due: Option<LogTime> },
}

#[derive(Clone, Debug, PartialEq)]
struct Queued {
    group: Digest,
    since: LogTime,
    booked: bool,
}

/// Which health checks may select a Machine, besides those that did.
#[derive(Clone, Copy)]
pub(super) enum Newly<'a> {
    None,
    This(&'a CheckName),
    Any,
}

pub(super) fn step(count: &mut u32, present: bool) {
    *count = if present { *count + 1 } else { *count - 1 };
}

impl Roll {
    pub fn roster(&self, set: &SetName) -> &Roster {
        static NOBODY: Roster = Roster {
            members: 0,
            fully_labelled: 0,
            ready: BTreeSet::new(),
            unowned: BTreeSet::new(),
            stalled: BTreeSet::new(),
            strays: BTreeSet::new(),
        };
        self.rosters.get(set).unwrap_or(&NOBODY)
    }

    pub fn ward(&self, check: &CheckName) -> &Ward {
        static NOBODY: Ward = Ward { expected: 0, unhealthy: 0, due: BTreeSet::new(), mended: BTreeSet::new() };
        self.wards.get(check).unwrap_or(&NOBODY)
    }

    pub fn is_member(&self, machine: &MachineName, of: &SetName) -> bool {
        let mut sets = self.entries.get(machine).into_iter().flat_map(|entry| &entry.sets);
        sets.any(|(set, part)| set == of && matches!(part, Part::Member(_)))
    }

    fn checks_on(&self, machine: &MachineName) -> impl Iterator<Item = &CheckName> {
        self.entries.get(machine).into_iter().flat_map(|entry| &entry.checks).map(|(check, _)| check)
    }

    fn replace(&mut self, name: &MachineName, new: Option<Entry>, woken: &mut Woken) {
        if self.entries.get(name) == new.as_ref() {
            return;
        }
        let (old, nothing) = (self.entries.remove(name).unwrap_or_default(), Entry::default());
        let kept = new.as_ref().unwrap_or(&nothing);
        for (entry, other, present) in [(&old, kept, false), (kept, &old, true)] {
            for (set, part) in entry.sets.iter().filter(|item| !other.sets.contains(item)) {
                let is_empty = |roster: &Roster| roster.members == 0 && roster.strays.is_empty();
                change(&mut self.rosters, set.clone(), is_empty, |roster| roster.count(name, *part, present));
                woken.insert(ActorId::Set(set.clone()));
            }
            for (check, outlook) in entry.checks.iter().filter(|item| !other.checks.contains(item)) {
                change(
                    &mut self.wards,
                    check.clone(),
                    |ward| ward.expected == 0,
                    |ward| ward.count(name, *outlook, present),
                );
                woken.extend([ActorId::Check(check.clone()), ActorId::Brake]);
            }
            if let Some(Queued { group, since, booked }) =
                entry.queued.as_ref().filter(|_| entry.queued != other.queued)
            {
                let is_empty = |queue: &Queue| queue.waiting.is_empty() && queue.booked.is_empty();
                change(&mut self.queues, group.clone(), is_empty, |queue| {
                    put(if *booked { &mut queue.booked } else { &mut queue.waiting }, (*since, name.clone()), present);
                });
                woken.insert(ActorId::Launcher);
            }
            if entry.checked {
                step(&mut self.checked, present);
            }
        }
        new.map(|new| self.entries.insert(name.clone(), new));
    }
}

impl Roster {
    fn count(&mut self, name: &MachineName, part: Part, present: bool) {
        let Part::Member(member) = part else { return put(&mut self.strays, name.clone(), present) };
        step(&mut self.members, present);
        if member.fully_labelled {
            step(&mut self.fully_labelled, present);
        }
        if member.ours && !member.owned {
            put(&mut self.unowned, name.clone(), present);
        }
        member.ready.inspect(|since| put(&mut self.ready, (*since, name.clone()), present));
        member.stalled.inspect(|created| put(&mut self.stalled, (*created, name.clone()), present));
    }
}

impl Ward {
    fn count(&mut self, name: &MachineName, outlook: Outlook, present: bool) {
        step(&mut self.expected, present);
        match outlook {
            Outlook::Healthy { mended: true } => put(&mut self.mended, name.clone(), present),
            Outlook::Healthy { mended: false } => {}
            Outlook::Unhealthy { due } => {
                step(&mut self.unhealthy, present);
                due.inspect(|due| put(&mut self.due, (*due, name.clone()), present));
            }
        }
    }
}

impl Facts {
    /// Must follow every change to what an entry is derived from.
    pub(super) fn enrol(&mut self, name: &MachineName, newly: Newly, woken: &mut Woken) {
        let entry = self.machines.get(name).map(|machine| self.entry(machine, newly));
        self.roll.replace(name, entry, woken);
    }

    fn entry(&self, machine: &MachineFacts, newly: Newly) -> Entry {
        let seen = &machine.seen;
        let part = |set: &SetSeen| Some((set.name.clone(), self.part(machine, set)?));
        let sets = match &seen.owner {
            _ if seen.deleted.is_some() => SmallVec::new(),
            Some(owner) => self.set_owning(owner).and_then(part).into_iter().collect(),
            None => self.sets.values().filter_map(|set| part(&set.seen)).collect(),
        };

        let outlook = |check: &CheckSeen| (check.name.clone(), self.outlook(machine, check));
        let selects = |check: &&CheckSeen| check.selector.matches(&seen.labels);
        let before = self.roll.checks_on(&seen.name);
        let mut checks: SmallVec<_> = match newly {
            Newly::None => before.map(|name| outlook(&self.checks[name])).collect(),
            Newly::This(changed) => {
                let others = before.filter(|name| *name != changed).map(|name| &self.checks[name]);
                others.chain(self.checks.get(changed).filter(selects)).map(outlook).collect()
            }
            Newly::Any => self.checks.values().filter(selects).map(outlook).collect(),
        };
        checks.sort_by(|a: &(CheckName, _), b| a.0.cmp(&b.0));

        let launchable = machine.needs_instance()
            && seen.finalizer
            && seen.provider.as_ref().is_ok_and(|spec| !spec.placement.awaits_host())
            && seen.cluster().is_some();
        let queued = launchable.then(|| Queued {
            group: machine.group.clone(),
            since: machine.first_seen,
            booked: self.index.slots.contains_key(&seen.uid),
        });
        Entry { sets, checked: seen.deleted.is_none() && !checks.is_empty(), checks, queued }
    }

    fn part(&self, machine: &MachineFacts, set: &SetSeen) -> Option<Part> {
        let (seen, owned) = (&machine.seen, machine.seen.owner.is_some());
        if !set.selector.matches(&seen.labels) {
            return owned.then_some(Part::Stray);
        }
        if !owned && selector_fault(&set.selector, &set.template_labels).is_some() {
            return None;
        }
        let ready = self.node_of(seen).and_then(|node| node.seen.condition("Ready", "True"));
        let stalled = owned && machine.launch_trouble.is_some() && machine.needs_instance() && seen.provider.is_ok();
        Some(Part::Member(Member {
            ours: seen.hands_off.is_none(),
            owned,
            fully_labelled: set.template_labels.iter().all(|(key, value)| seen.labels.get(key) == Some(value)),
            ready: ready.map(|ready| ready.since.unwrap_or_default()),
            stalled: stalled.then_some(seen.created),
        }))
    }

    /// Seen from the beginning of time, a diagnosis says when the Machine falls sick.
    fn outlook(&self, machine: &MachineFacts, check: &CheckSeen) -> Outlook {
        match diagnose(check, machine, self, LogTime::default()) {
            Health::Healthy => {
                let handed_over = machine.seen.annotations.get(keys::REMEDIATED_FOR);
                Outlook::Healthy { mended: handed_over.is_some_and(|name| name == check.name.as_str()) }
            }
            Health::Doubtful(due) => Outlook::Unhealthy { due },
            Health::Sick { .. } => Outlook::Unhealthy { due: Some(LogTime::default()) },
        }
    }
}
