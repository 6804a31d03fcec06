//! Decides history again, turn by turn, and compares.

use std::{fmt, io::BufWriter, panic::resume_unwind, thread};

use anyhow::Result;

use crate::{
    api::time::WallTime,
    journal::{History, Link},
    rules::{
        self,
        facts::Woken,
        own::Own,
        plan::Verdict,
        record::{ActorId, Decision, Record, Seq, Stamp},
        state::State,
    },
};

/// A turn can hold a whole listing of the fleet.
const INPUTS_SHOWN: usize = 10;

#[derive(Debug, Default)]
pub struct Replayed {
    pub records: u64,
    pub decisions: u64,
    pub head: Link,
}

/// The first decision that the rules do not reproduce, and what it was made from.
#[derive(Debug, thiserror::Error)]
pub struct Difference {
    pub turn: Seq,
    pub time: WallTime,
    pub recorded_rules: u32,
    pub recorded: Option<Decision>,
    pub replayed: Option<Decision>,
    /// What the rules read, by label, as JSON.
    pub inputs: Vec<(String, serde_json::Value)>,
}

/// Fails at the first record that breaks the chain, or with the first `Difference`.
pub fn replay(history: &mut History) -> Result<Replayed> {
    replay_with(history, State::decide, |_| {})
}

/// Replays under the rules `decide`, and shows `passing` each link of the chain, in no particular order.
///
/// Each core takes a stretch that begins at a saved state. Those are not taken on trust: unless each is what the stretch
/// before it leads to, history is replayed again in one piece.
pub fn replay_with(
    history: &mut History,
    decide: impl Fn(&State, &ActorId, Stamp) -> Verdict + Sync,
    passing: impl Fn(Link) + Sync,
) -> Result<Replayed> {
    let (decide, passing) = (&decide, &passing);
    let stretches: Vec<_> = thread::scope(|scope| {
        let start =
            |(mut part, after, through)| scope.spawn(move || stretch(&mut part, after, through, decide, passing));
        let running: Vec<_> = history.split().into_iter().map(start).collect();
        running.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic))).collect()
    });
    let (mut total, mut reached) = (Replayed::default(), None);
    for replayed in stretches {
        let Stretch { from, outcome } = replayed?;
        if reached.is_some_and(|reached| reached != from) {
            return Ok(stretch(history, history.start().seq, Seq::LAST, decide, passing)?.outcome?.0);
        }
        let (Replayed { records, decisions, head }, to) = outcome?;
        total = Replayed { records: total.records + records, decisions: total.decisions + decisions, head };
        reached = Some(to);
    }
    Ok(total)
}

/// A point in the chain, and a hash of the state there.
type Fingerprint = (Link, blake3::Hash);

struct Stretch {
    from: Fingerprint,
    outcome: Result<(Replayed, Fingerprint)>,
}

fn fingerprint(link: Link, state: &State) -> Result<Fingerprint> {
    // The daemon also saves the actors that have had nothing to remember.
    let actors: Vec<_> = state.actors.values().filter(|own| **own != Own::new(own.actor.clone())).collect();
    let mut hasher = BufWriter::new(blake3::Hasher::new());
    bincode::serde::encode_into_std_write((&state.facts, actors), &mut hasher, bincode::config::standard())?;
    Ok((link, hasher.into_inner()?.finalize()))
}

fn stretch(
    history: &mut History,
    after: Seq,
    through: Seq,
    decide: impl Fn(&State, &ActorId, Stamp) -> Verdict,
    passing: impl Fn(Link),
) -> Result<Stretch> {
    let (head, mut state) = history.state_at(after)?;
    let (from, mut tally) = (fingerprint(head, &state)?, Replayed { head, ..Replayed::default() });
    passing(head);
    let count = |link| {
        (tally.records, tally.head) = (tally.records + 1, link);
        passing(link);
    };
    let agreed = each_turn(history, head, through, count, |now, events, decisions| {
        let mut woken = Woken::new();
        events.iter().for_each(|event| state.fold(event, &mut woken));
        // A timer leaves no record but the decisions that it leads to.
        let recorded: Vec<&Decision> = decisions.iter().filter_map(Record::decision).collect();
        woken.extend(recorded.iter().map(|decision| decision.actor.clone()));
        let decided: Vec<_> = woken.iter().flat_map(|actor| decide(&state, actor, now).decisions).collect();
        let mut pairs = (0..decided.len().max(recorded.len())).map(|at| (recorded.get(at).copied(), decided.get(at)));
        if let Some((recorded, replayed)) = pairs.find(|(recorded, replayed)| recorded != replayed) {
            return Err(Difference::new(&state, now, events, recorded, replayed).into());
        }
        tally.decisions += recorded.len() as u64;
        decisions.iter().for_each(|decision| state.fold(decision, &mut Woken::new()));
        Ok(())
    });
    let outcome = agreed.and_then(|()| fingerprint(tally.head, &state)).map(|to| (tally, to));
    Ok(Stretch { from, outcome })
}

/// Gives `visit` each turn's stamp, events and decisions.
pub(super) fn each_turn(
    history: &mut History,
    after: Link,
    through: Seq,
    mut passing: impl FnMut(Link),
    mut visit: impl FnMut(Stamp, &[Record], &[Record]) -> Result<()>,
) -> Result<()> {
    let mut finish = |turn: &mut Vec<Record>| {
        let (events, decisions) = turn.split_at(turn.partition_point(|record| record.event().is_some()));
        turn.first().map_or(Ok(()), |first| visit(first.stamp, events, decisions))?;
        turn.clear();
        anyhow::Ok(())
    };
    let mut turn = Vec::<Record>::new();
    history.scan_through(after, through, |record, link| {
        if turn.last().is_some_and(|last| last.stamp.turn != record.stamp.turn) {
            finish(&mut turn)?;
        }
        passing(link);
        turn.push(record);
        Ok(())
    })?;
    finish(&mut turn)
}

impl Difference {
    fn new(
        state: &State,
        now: Stamp,
        events: &[Record],
        recorded: Option<&Decision>,
        replayed: Option<&Decision>,
    ) -> Self {
        use serde_json::json;
        // Decisions are in their actors' order. Where two actors are named, the earlier has one that the other side lacks.
        let first = recorded.into_iter().chain(replayed).min_by_key(|decision| &decision.actor);
        let Decision { actor, subject, .. } = first.expect("two decisions that differ are not both missing");
        let own = |decision: Option<&Decision>| decision.filter(|decision| decision.actor == *actor).cloned();
        let facts = &state.facts;
        let held = [
            ("settings", Some(json!(facts.policy()))),
            ("actor", state.actors.get(actor).map(|own| json!(own))),
            ("set", subject.set.as_ref().and_then(|name| Some(json!(facts.sets.get(name)?)))),
            ("machine", subject.machine.as_ref().and_then(|name| Some(json!(facts.machines.get(name)?)))),
            ("node", subject.node.as_ref().and_then(|name| Some(json!(facts.nodes.get(name)?)))),
            ("instance", subject.instance.as_ref().and_then(|id| Some(json!(facts.instances.get(id)?)))),
        ];
        let events =
            events.iter().take(INPUTS_SHOWN).map(|event| (format!("event {}", event.seq), json!(event.event())));
        let held = held.into_iter().filter_map(|(label, value)| Some((label.to_owned(), value?)));
        Self {
            turn: now.turn,
            time: now.time,
            recorded_rules: facts.start.rules,
            recorded: own(recorded),
            replayed: own(replayed),
            inputs: events.chain(held).collect(),
        }
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "the turn at {} ({}) is decided differently", self.turn, self.time)?;
        let sides = [("recorded", self.recorded_rules, &self.recorded), ("replayed", rules::VERSION, &self.replayed)];
        for (side, rules, decision) in sides {
            write!(f, "  {side} (rules {rules}): ")?;
            match decision {
                Some(decision) => {
                    let Decision { actor, action, reason, .. } = decision;
                    let said = crate::text::plain(format!("{actor}: {}, because {reason}", action.verb()));
                    writeln!(f, "{said}\n    {}", serde_json::json!(decision))?;
                }
                None => writeln!(f, "nothing")?,
            }
        }
        write!(f, "  from these inputs:")?;
        self.inputs.iter().try_for_each(|(label, value)| write!(f, "\n    {label}: {value}"))
    }
}
