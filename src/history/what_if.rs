//! What would have been decided under other settings or another health check.
//!
//! The record says only how the world answered what really was decided. So each machine is followed up to its first
//! difference, and no further.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde_json::Value;

use super::replay::each_turn;
use crate::{
    api::{ids::*, time::WallTime},
    journal::History,
    rules::{
        action::{Action, Verb},
        event::Event,
        facts::Woken,
        policy::Policy,
        record::{ActorId, Body, Decision, LogTime, Record, Seq, Stamp},
        state::State,
    },
};

#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub settings: Vec<Setting>,
}

/// `KEY=VALUE`, for a key under `[rules]`.
#[derive(Clone, Debug)]
pub struct Setting {
    key: String,
    value: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Divergence {
    /// The turn at which it differs or, for a timer that would have run out, the next one.
    pub seq: Seq,
    pub time: WallTime,
    pub machine: MachineName,
    pub node: Option<NodeName>,
    pub instance: Option<InstanceId>,
    pub recorded: Option<Step>,
    pub instead: Option<Step>,
    /// In the record, its instance was terminated at or after this point.
    pub terminated: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub action: Verb,
    pub reason: String,
}

impl std::str::FromStr for Setting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as rules.visibility_grace=10m")?;
        let key = key.trim().trim_start_matches("rules.").into();
        Ok(Self { key, value: value.trim().trim_matches('"').into() })
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty()
    }

    fn policy(&self, recorded: &Policy) -> Result<Policy> {
        let mut policy = serde_json::to_value(recorded)?;
        for Setting { key, value } in &self.settings {
            let slot = policy.pointer_mut(&format!("/{}", key.replace('.', "/"))).with_context(|| {
                format!("decisions depend on no setting {key}; --set takes those under [rules] in machinist.toml")
            })?;
            *slot = value.parse().ok().filter(|_| !slot.is_string()).unwrap_or_else(|| Value::from(value.as_str()));
        }
        let policy: Policy = serde_path_to_error::deserialize(policy).map_err(|error| anyhow!("rules.{error}"))?;
        policy.check().map_err(anyhow::Error::msg)?;
        Ok(policy)
    }

    /// The record as it would have been.
    fn apply(&self, record: &Record) -> Result<Record> {
        let mut record = record.clone();
        if let Body::Event(Event::Started(start)) = &mut record.body {
            start.policy = self.policy(&start.policy)?;
        }
        Ok(record)
    }
}

/// Two states that follow the same records: one as it was, and one with the changes.
struct Trial {
    real: State,
    changed: State,
    /// The changed actors' timers. The real ones left no record but the turns that they led to.
    timers: BTreeSet<(LogTime, ActorId)>,
    armed: BTreeMap<ActorId, LogTime>,
    found: BTreeMap<MachineName, Divergence>,
}

/// Oldest first.
pub fn what_if(history: &mut History, changes: &Changes) -> Result<Vec<Divergence>> {
    let (after, real) = history.beginning()?;
    let mut changed = real.clone();
    changed.facts.start.policy = changes.policy(real.facts.policy())?;
    let (timers, armed, found) = Default::default();
    let mut trial = Trial { real, changed, timers, armed, found };
    trial.wake_soon(trial.changed.actors.keys().cloned().collect());
    each_turn(history, after, drop, |now, events, decisions| {
        trial.run_timers(now);
        let mut woken = Woken::new();
        for event in events {
            trial.real.fold(event, &mut Woken::new());
            trial.changed.fold(&changes.apply(event)?, &mut woken);
        }
        let recorded: Vec<_> = decisions.iter().filter_map(Record::decision).collect();
        woken.extend(recorded.iter().map(|decision| decision.actor.clone()));
        let decided: Vec<_> = woken.iter().flat_map(|actor| trial.decide(actor, now)).collect();
        trial.compare(now, &recorded, &decided, true);
        trial.follow(decisions);
        Ok(())
    })?;
    let mut found: Vec<_> = trial.found.into_values().collect();
    found.sort_by_key(|divergence| (divergence.seq, divergence.time));
    Ok(found)
}

impl Trial {
    fn decide(&mut self, actor: &ActorId, now: Stamp) -> Vec<Decision> {
        let verdict = self.changed.decide(actor, now);
        self.arm(actor, verdict.wake_at);
        verdict.decisions
    }

    fn arm(&mut self, actor: &ActorId, at: Option<LogTime>) {
        if let Some(earlier) = self.armed.remove(actor) {
            self.timers.remove(&(earlier, actor.clone()));
        }
        self.armed.extend(at.map(|at| (actor.clone(), at)));
        self.timers.extend(at.map(|at| (at, actor.clone())));
    }

    fn wake_soon(&mut self, actors: Woken) {
        actors.iter().for_each(|actor| self.arm(actor, Some(self.changed.stamp.clock)));
    }

    /// Runs the timers that run out by the turn `next`.
    fn run_timers(&mut self, next: Stamp) {
        let last = self.changed.stamp;
        while let Some((clock, actor)) = self.timers.first().filter(|(due, _)| *due <= next.clock).cloned() {
            let now = Stamp { turn: next.turn, time: last.time + clock.since(last.clock).duration(), clock };
            // A real timer rings a little late, so what the real rules would decide now may be in the next turn.
            let (real, decided) = (self.real.decide(&actor, now).decisions, self.decide(&actor, now));
            self.compare(now, &real.iter().collect::<Vec<_>>(), &decided, false);
        }
    }

    fn compare(&mut self, now: Stamp, real: &[&Decision], decided: &[Decision], is_recorded: bool) {
        let (real, changed) = (acts(real.iter().copied()), acts(decided));
        let dropped = real.iter().filter(|(act, _)| is_recorded && !changed.contains_key(act));
        let added = changed.iter().filter(|(act, _)| !real.contains_key(act));
        for (&(machine, ..), decision) in dropped.chain(added) {
            if self.found.contains_key(machine) {
                continue;
            }
            let only_in = |side: &Acts, other: &Acts| {
                let mut own = side.iter().filter(|(act, _)| act.0 == machine && !other.contains_key(act));
                own.next().map(|(act, decision)| step(act, decision))
            };
            let wait = || {
                let wait = decided.iter().find(|decision| decision.subject.machine.as_ref() == Some(machine))?;
                let is_wait = !wait.action.verb().is_routine() && !is_act(wait.action.verb());
                is_wait.then(|| Step { action: wait.action.verb(), reason: wait.reason.to_string() })
            };
            let divergence = Divergence {
                seq: now.turn,
                time: now.time,
                machine: machine.clone(),
                node: decision.subject.node.clone(),
                instance: decision.subject.instance.clone(),
                recorded: only_in(&real, &changed).filter(|_| is_recorded),
                instead: only_in(&changed, &real).or_else(wait),
                terminated: false,
            };
            self.found.insert(machine.clone(), divergence);
        }
    }

    /// Both states go on with what really was decided.
    fn follow(&mut self, decisions: &[Record]) {
        let mut woken = Woken::new();
        for record in decisions {
            self.real.fold(record, &mut Woken::new());
            self.changed.fold(record, &mut woken);
            let termination = record.decision().filter(|decision| decision.action.verb() == Verb::Terminate);
            if let Some(found) = termination.and_then(|decision| self.found.get_mut(decision.subject.machine.as_ref()?))
            {
                found.terminated = !self.real.facts.start.observing;
            }
        }
        self.wake_soon(woken);
    }
}

/// Something done to a Machine, and for a launch how many share the call.
type Act<'a> = (&'a MachineName, Verb, usize);
type Acts<'a> = BTreeMap<Act<'a>, &'a Decision>;

/// A wait in other words, or for another time, is not yet a difference in what happens.
fn is_act(verb: Verb) -> bool {
    !verb.is_routine() && !matches!(verb, Verb::Requeue | Verb::Resume | Verb::Launch)
}

fn acts<'a>(decisions: impl IntoIterator<Item = &'a Decision>) -> Acts<'a> {
    let mut acts = Acts::new();
    for decision in decisions {
        let verb = decision.action.verb();
        if let Action::Ledger { open, .. } = &decision.action {
            // A launch is settled when it is opened; the call only follows.
            for machines in open.iter().map(|launch| &launch.machines) {
                acts.extend(machines.iter().map(|(name, _)| ((name, Verb::Launch, machines.len()), decision)));
            }
        } else if is_act(verb) {
            let machines = decision.subject.machine.iter().chain(decision.action.machines());
            acts.extend(machines.map(|name| ((name, verb, 0), decision)));
        }
    }
    acts
}

fn step(&(_, action, sharing): &Act, decision: &Decision) -> Step {
    let reason = if action == Verb::Launch { format!("in a call for {sharing}") } else { decision.reason.to_string() };
    Step { action, reason }
}
