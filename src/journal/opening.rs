//! The state where history begins, told as records, so that a query can look things up in it without loading it.

use std::sync::Arc;

use anyhow::Result;

use super::{
    History, Key, Link, Sieve,
    shelf::Name,
    volume::{Batch, Volume},
};
use crate::rules::{
    action::Action,
    event::Event,
    reason::Reason,
    record::{ActorId, Body, Decision, Record, Seq, Subject},
    state::State,
};

pub struct Opening {
    at: Seq,
    /// None if history begins with the journal's first record.
    records: Option<History>,
}

impl Opening {
    pub(super) fn new(at: Seq, records: Option<History>) -> Self {
        Self { at, records }
    }

    /// Whether the daemon of that time was only observing.
    pub fn is_observing(&mut self) -> Result<bool> {
        let start = self.named([Key::START])?;
        Ok(start.iter().any(|record| matches!(record.event(), Some(Event::Started(start)) if start.observing)))
    }

    /// At least the sightings and waits that have one of `keys`. All bear the number of the last record dropped.
    pub fn named(&mut self, keys: impl IntoIterator<Item = Key>) -> Result<Vec<Record>> {
        let Some(history) = &mut self.records else { return Ok(Vec::new()) };
        let records = history.fetch(history.find(&Sieve::of(keys))?)?;
        Ok(records.into_iter().map(|record| Record { seq: self.at, ..record }).collect())
    }
}

/// The volume of what would have led to `state`, and its file's bytes.
pub(super) fn bind(State { seq, stamp, facts, actors }: State) -> (Volume, Vec<u8>) {
    let waits = actors.into_values().filter_map(|own| {
        let subject = match &own.actor {
            ActorId::Machine(name) => facts.subject(&facts.machines.get(name)?.seen),
            ActorId::Set(name) => Subject { set: Some(name.clone()), ..Subject::default() },
            _ => return None,
        };
        let (waiting, actor) = (own.errands.waiting?, own.actor);
        let (action, reason) = (Action::Requeue { after: waiting.after }, waiting.reason);
        Some(Body::Decision(Arc::new(Decision { actor, subject, action, reason, cause: None })))
    });
    let holds = facts.machines.values().filter_map(|machine| {
        let (subject, reason) = (facts.subject(&machine.seen), Reason::Held(machine.hold.clone()?.0));
        Some(Body::Decision(Arc::new(Decision {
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
    let bodies = [Event::Started(Box::new(facts.start))].into_iter().chain(events).map(Body::Event).chain(waits);
    let mut batch = Batch::after(Link::default());
    bodies.zip(1..).for_each(|(body, seq)| _ = batch.push(&Record { seq: Seq(seq), stamp, body }));
    batch.bind(Name::Opening(seq), 0)
}
