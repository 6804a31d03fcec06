//! Everything that the log has taught so far, for those who read it with no actors running.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    event::Event,
    facts::{Facts, Woken},
    own::Own,
    plan::Verdict,
    record::{ActorId, Record, Seq, Stamp},
};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    /// The last record folded in.
    pub seq: Seq,
    pub stamp: Stamp,
    pub facts: Facts,
    #[serde(with = "pairs")]
    pub actors: BTreeMap<ActorId, Own>,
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

    pub fn serialize<K: Serialize, V: Serialize, S: serde::Serializer>(
        map: &BTreeMap<K, V>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'de, K: Deserialize<'de> + Ord, V: Deserialize<'de>, D: serde::Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<K, V>, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().collect())
    }
}
