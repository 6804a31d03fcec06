//! Finds the records that bear on a name, by following it to the other names of the same machine.

use std::collections::BTreeSet;

use anyhow::Result;

use super::set;
use crate::{
    api::{ids::SetName, time::WallTime},
    history::name::Name,
    journal::{History, Key, Sieve, names, short_name},
    rules::{
        action::Action,
        event::{Event, Object},
        reason::Reason,
        record::{ActorId, Body, Decision, Record, Seq, Subject},
        state::State,
    },
};

/// An address leads to a Machine, and the Machine to its instance, node and set.
const STEPS: usize = 3;

pub struct Found {
    pub record: Record,
    pub journal: usize,
    pub observing: bool,
    /// Made up from the state where history begins. How it came about is not known.
    pub inherited: bool,
}

impl Found {
    pub fn time(&self) -> WallTime {
        self.record.stamp.time
    }

    pub fn place(&self) -> (usize, Seq) {
        (self.journal, self.record.seq)
    }

    pub fn is_withheld(&self) -> bool {
        self.observing
            && self.record.decision().is_some_and(|decision| decision.action.verb().is_withheld_by_observer())
    }
}

#[derive(Clone, Default, PartialEq)]
struct Leads {
    names: BTreeSet<String>,
    /// Of these, only changes of replicas matter.
    sets: BTreeSet<SetName>,
}

pub fn about(journals: &mut [History], name: &Name) -> Result<Vec<Found>> {
    let mut beginnings = Vec::new();
    for history in journals.iter_mut() {
        let (_, state) = history.beginning()?;
        beginnings.push((state.facts.start.observing, as_records(state)));
    }
    let mut leads = Leads { names: [short_name(name.as_str()).into()].into(), sets: BTreeSet::new() };
    let mut found = Vec::new();
    for _ in 0..STEPS {
        found.clear();
        let keys = leads.names.iter().map(|name| Key::of(name)).chain(leads.sets.iter().map(Key::scaling));
        let sieve = Sieve { keys: keys.collect(), ..Sieve::default() };
        for (journal, (history, (observing, earlier))) in journals.iter_mut().zip(&beginnings).enumerate() {
            let mut observing = *observing;
            let earlier = earlier.iter().filter(|record| leads.cover(record)).cloned();
            found.extend(earlier.map(|record| Found { record, journal, observing, inherited: true }));
            history.sift(&sieve, |record, _| {
                if let Some(Event::Started(start)) = record.event() {
                    observing = start.observing;
                } else if leads.cover(&record) {
                    found.push(Found { record, journal, observing, inherited: false });
                }
                Ok(())
            })?;
        }
        let is_set =
            |found: &Found| matches!(found.record.event(), Some(Event::Set(set)) if name.is(set.name.as_str()));
        if found.iter().any(is_set) {
            break;
        }
        let known = leads.clone();
        found.iter().for_each(|found| leads.follow(&found.record));
        if leads == known {
            break;
        }
    }
    Ok(found)
}

/// The machines, node and instance that a decision names.
pub fn acted_on(decision: &Decision) -> impl Iterator<Item = &str> {
    let Subject { machine, node, instance, .. } = &decision.subject;
    let machines = machine.iter().chain(decision.action.machines()).map(|name| name.as_str());
    machines.chain(node.iter().map(|name| name.as_str())).chain(instance.iter().map(|id| id.as_str()))
}

impl Leads {
    fn cover(&self, record: &Record) -> bool {
        let wanted = |name: &str| self.names.contains(short_name(name));
        if let Some(decision) = record.decision() {
            // Nearly every decision about a set's members names the set.
            let of_set = decision.subject.set.as_ref().is_some_and(|name| wanted(name.as_str()));
            return (of_set && set::bears_on_set(decision)) || acted_on(decision).any(wanted);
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

/// The sightings and waits that would have led to `state`.
fn as_records(State { seq, stamp, facts, actors }: State) -> Vec<Record> {
    let waits = actors.into_values().filter_map(|own| {
        let subject = match &own.actor {
            ActorId::Machine(name) => facts.subject(&facts.machines.get(name)?.seen),
            ActorId::Set(name) => Subject { set: Some(name.clone()), ..Subject::default() },
            _ => return None,
        };
        let (waiting, actor) = (own.errands.waiting?, own.actor);
        let (action, reason) = (Action::Requeue { after: waiting.after }, waiting.reason);
        Some(Body::Decision(Box::new(Decision { actor, subject, action, reason, cause: None })))
    });
    let holds = facts.machines.values().filter_map(|machine| {
        let (subject, reason) = (facts.subject(&machine.seen), Reason::Held(machine.hold.clone()?.0));
        Some(Body::Decision(Box::new(Decision {
            actor: ActorId::Brake,
            subject,
            action: Action::Hold,
            reason,
            cause: None,
        })))
    });
    let waits: Vec<_> = waits.chain(holds).collect();
    let sets = facts.sets.into_values().map(|set| Event::Set(Box::new(set.seen)));
    let machines = facts.machines.into_values().map(|machine| Event::Machine(machine.seen));
    let nodes = facts.nodes.into_values().map(|node| Event::Node(node.seen));
    let events = sets.chain(machines).chain(facts.instances.into_values().map(Event::Instance)).chain(nodes);
    events.map(Body::Event).chain(waits).map(|body| Record { seq, stamp, body }).collect()
}
