//! Decides history again, turn by turn, and compares.

use anyhow::{Result, bail};

use crate::{
    journal::{History, Link},
    rules::{
        self,
        facts::Woken,
        record::{Decision, Record},
        state::State,
    },
};

#[derive(Debug, Default)]
pub struct Replayed {
    pub records: u64,
    pub decisions: u64,
    pub head: Link,
}

/// Fails at the first record that breaks the chain, or decision that the rules do not reproduce.
pub fn replay(history: &mut History) -> Result<Replayed> {
    let (head, mut state) = history.beginning()?;
    let (mut tally, mut turn) = (Replayed { head, ..Replayed::default() }, Vec::<Record>::new());
    history.scan(head, |record, link| {
        if turn.last().is_some_and(|last| last.stamp.turn != record.stamp.turn) {
            replay_turn(&mut state, &turn)?;
            turn.clear();
        }
        (tally.records, tally.head) = (tally.records + 1, link);
        tally.decisions += u64::from(record.decision().is_some());
        turn.push(record);
        Ok(())
    })?;
    replay_turn(&mut state, &turn)?;
    Ok(tally)
}

fn replay_turn(state: &mut State, turn: &[Record]) -> Result<()> {
    let Some(first) = turn.first() else { return Ok(()) };
    let (events, decisions) = turn.split_at(turn.partition_point(|record| record.event().is_some()));
    let mut woken = Woken::new();
    events.iter().for_each(|event| state.fold(event, &mut woken));
    // A timer leaves no record but the decisions that it leads to.
    let recorded: Vec<&Decision> = decisions.iter().filter_map(Record::decision).collect();
    woken.extend(recorded.iter().map(|decision| decision.actor.clone()));
    let decided: Vec<_> = woken.iter().flat_map(|actor| state.decide(actor, first.stamp).decisions).collect();

    if let Some(at) = (0..decided.len().max(recorded.len())).find(|&at| recorded.get(at).copied() != decided.get(at)) {
        let show = |decision: Option<&Decision>| {
            decision.map_or("nothing".into(), |d| format!("{}: {}, because {}", d.actor, d.action.verb(), d.reason))
        };
        bail!(
            "the turn at {} is decided differently\n  recorded (rules {}): {}\n  replayed (rules {}): {}",
            first.seq,
            state.facts.start.rules,
            show(recorded.get(at).copied()),
            rules::VERSION,
            show(decided.get(at)),
        );
    }
    decisions.iter().for_each(|decision| state.fold(decision, &mut Woken::new()));
    Ok(())
}
