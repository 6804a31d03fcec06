//! Everything that the log has taught so far, for those who read it with no actors running.

use serde::{Deserialize, Serialize};

use super::{
    event::Event,
    facts::{Facts, Woken},
    own::Own,
    plan::Verdict,
    record::{ActorId, Record, Seq, Stamp},
    table::Table,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    /// The last record folded in.
    pub seq: Seq,
    pub stamp: Stamp,
    pub facts: Facts,
    #[serde(with = "pairs")]
    pub actors: Table<ActorId, Own>,
}

impl State {
    /// Folds in the next record, and adds to `woken` the actors that it concerns.
    pub fn fold(&mut self, record: &Record, woken: &mut Woken) {
        (self.seq, self.stamp) = (record.seq, record.stamp);
        self.facts.fold(record, woken);
        if let Some(Event::Started(_)) = record.event() {
            self.actors.values_mut().for_each(|own| own.evolve(record));
        }
        match record.addressee() {
            Some(actor) if !self.facts.has(&actor) => drop(self.actors.remove(&actor)),
            Some(actor) => self.actors.entry(actor).or_insert_with_key(|actor| Own::new(actor.clone())).evolve(record),
            None => {}
        }
    }

    pub fn decide(&self, actor: &ActorId, now: Stamp) -> Verdict {
        match self.actors.get(actor) {
            Some(own) => own.decide(&self.facts, now),
            None => Own::new(actor.clone()).decide(&self.facts, now),
        }
    }
}

/// Stores a map as a list of pairs, because JSON's keys can only be text.
pub mod pairs {
    use super::*;

    pub fn serialize<S: serde::Serializer>(map: impl IntoIterator<Item: Serialize>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, M, D: serde::Deserializer<'de>>(from: D) -> Result<M, D::Error>
    where
        M: IntoIterator<Item: Deserialize<'de>> + FromIterator<M::Item>,
    {
        Ok(Vec::<M::Item>::deserialize(from)?.into_iter().collect())
    }
}
