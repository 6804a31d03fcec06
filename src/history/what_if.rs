//! What would have been decided under other settings or another health check.
//!
//! The record says only how the world answered what really was decided. So each machine is followed up to its first
//! difference, and no further.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::Result;
use serde::Serialize;

use super::{changes::Changes, replay::each_turn};
use crate::{
    api::{ids::*, time::WallTime},
    journal::History,
    rules::{
        action::{Action, Verb},
        event::Event,
        facts::{Facts, Woken},
        record::{ActorId, Decision, LogTime, Record, Seq, Stamp},
        state::State,
    },
};

/// An act that only comes this much sooner is the same act.
const A_MOMENT: Duration = Duration::from_secs(1);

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

#[derive(Debug, Default)]
pub struct Findings {
    /// Oldest first.
    pub divergences: Vec<Divergence>,
    pub recorded_checks: BTreeSet<CheckName>,
}

/// Two states that follow the same records: one as it was, and one with the changes.
struct Trial {
    real: State,
    changed: State,
    /// The changed actors' timers. The real ones left no record but the turns that they led to.
    timers: BTreeSet<(LogTime, ActorId)>,
    armed: BTreeMap<ActorId, LogTime>,
    found: BTreeMap<MachineName, Divergence>,
    leads: BTreeMap<MachineName, Lead>,
}

/// A divergence that is none if the record catches up with it in a moment.
struct Lead {
    awaited: (Verb, usize),
    /// The older difference of findings that it took the place of.
    displaced: Option<Divergence>,
}

pub fn what_if(history: &mut History, changes: &Changes) -> Result<Findings> {
    let (after, real) = history.beginning()?;
    let (mut changed, mut recorded_checks) = (real.clone(), BTreeSet::from_iter(real.facts.checks.keys().cloned()));
    changed.facts.start.policy = changes.policy(real.facts.policy())?;
    changed.facts.checks.extend(changes.checks.iter().map(|check| (check.name.clone(), check.clone())));
    let (timers, armed, found, leads) = Default::default();
    let mut trial = Trial { real, changed, timers, armed, found, leads };
    let everyone = trial.changed.facts.objects().filter_map(|object| object.actor());
    trial.wake_soon(everyone.chain([ActorId::Launcher, ActorId::Brake]).collect());
    each_turn(history, after, Seq::LAST, drop, |now, events, decisions| {
        trial.run_timers(now);
        let mut woken = Woken::new();
        for event in events {
            trial.real.fold(event, &mut Woken::new());
            changes.apply(event)?.inspect(|event| trial.changed.fold(event, &mut woken));
            if let Some(Event::Check(check)) = event.event() {
                recorded_checks.insert(check.name.clone());
            }
        }
        let recorded: Vec<_> = decisions.iter().filter_map(Record::decision).collect();
        woken.extend(recorded.iter().map(|decision| decision.actor.clone()));
        let decided: Vec<_> = woken.iter().flat_map(|actor| trial.decide(actor, now)).collect();
        trial.compare(now, &recorded, &decided, true);
        trial.follow(decisions);
        Ok(())
    })?;
    let mut divergences: Vec<_> = trial.found.into_values().collect();
    divergences.sort_by_key(|divergence| (divergence.seq, divergence.time));
    Ok(Findings { divergences, recorded_checks })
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
        let facts = &self.real.facts;
        let (real, changed) = (acts(real.iter().copied(), facts), acts(decided, facts));
        let is_recent = |found: &Divergence| now.time.since(found.time) <= A_MOMENT;
        for &(machine, verb, sharing) in real.keys().filter(|_| is_recorded) {
            let awaited = self.leads.get(machine).is_some_and(|lead| lead.awaited == (verb, sharing));
            if awaited && self.found.get(machine).is_some_and(is_recent) {
                self.found.remove(machine);
                let displaced = self.leads.remove(machine).and_then(|lead| lead.displaced);
                self.found.extend(displaced.map(|earlier| (machine.clone(), earlier)));
            }
        }
        let dropped = real.keys().filter(|act| is_recorded && !changed.contains_key(act));
        for &(machine, verb, _) in dropped.chain(changed.keys().filter(|act| !real.contains_key(act))) {
            // A finding changes nothing in the world, so the record still holds after it, up to a deed that differs.
            if self.found.get(machine).is_some_and(|earlier| is_finding(verb) || earlier.is_of_deeds()) {
                continue;
            }
            let (was, would_be) =
                (only_in(&real, &changed, machine).filter(|_| is_recorded), only_in(&changed, &real, machine));
            let subject = facts.machines.get(machine).map(|held| facts.subject(&held.seen)).unwrap_or_default();
            let divergence = Divergence {
                seq: now.turn,
                time: now.time,
                machine: machine.clone(),
                node: subject.node,
                instance: subject.instance,
                recorded: was.map(step),
                // That it would be acquitted of a finding that it would never have had says nothing.
                instead: would_be.map(step).filter(|step| is_finding(verb) || step.action != Verb::Acquit),
                terminated: false,
            };
            let displaced = self.found.insert(machine.clone(), divergence).filter(|earlier| !is_recent(earlier));
            let awaited = match (was.map(|(act, _)| act.1), would_be) {
                (Some(verb), _) if !is_finding(verb) => None,
                (_, Some((&(_, verb, sharing), _))) => Some((verb, sharing)),
                (was, None) => (was == Some(Verb::Hold)).then_some((Verb::Unhold, 0)),
            };
            self.leads.remove(machine);
            self.leads.extend(awaited.map(|awaited| (machine.clone(), Lead { awaited, displaced })));
        }
    }

    /// Both states go on with what really was decided.
    fn follow(&mut self, decisions: &[Record]) {
        let mut woken = Woken::new();
        for record in decisions {
            self.real.fold(record, &mut Woken::new());
            self.changed.fold(record, &mut woken);
            let Some(Decision { subject, action, reason, .. }) = record.decision() else { continue };
            let Some(found) = subject.machine.as_ref().and_then(|machine| self.found.get_mut(machine)) else {
                continue;
            };
            match (action.verb(), &mut found.recorded) {
                (Verb::Terminate, _) => found.terminated = !self.real.facts.start.observing,
                // The repair that the brake's leave led to has the fuller reason.
                (verb @ (Verb::Remove | Verb::Remediate), Some(step)) if step.reason == GIVEN_LEAVE => {
                    *step = Step { action: verb, reason: reason.to_string() };
                }
                _ => {}
            }
        }
        self.wake_soon(woken);
    }
}

impl Divergence {
    fn is_of_deeds(&self) -> bool {
        self.recorded.iter().chain(&self.instead).any(|step| !is_finding(step.action))
    }
}

/// Something decided about a Machine, and for a launch how many share the call.
type Act<'a> = (&'a MachineName, Verb, usize);
type Acts<'a> = BTreeMap<Act<'a>, &'a Decision>;

const GIVEN_LEAVE: &str = "the brake gives leave to repair it";

fn is_finding(verb: Verb) -> bool {
    matches!(verb, Verb::Condemn | Verb::Acquit | Verb::Hold | Verb::Unhold)
}

/// A launch or a repair is settled when it is written to the ledger or the book; the command only follows.
fn acts<'a>(decisions: impl IntoIterator<Item = &'a Decision>, before: &Facts) -> Acts<'a> {
    let mut acts = Acts::new();
    for decision in decisions {
        match (&decision.action, decision.action.verb()) {
            (Action::Ledger { open, .. }, _) => {
                for machines in open.iter().map(|launch| &launch.machines) {
                    acts.extend(machines.iter().map(|(name, _)| ((name, Verb::Launch, machines.len()), decision)));
                }
            }
            (Action::Book { book, .. }, _) => {
                let granted = book.repairs().filter(|new| before.book.repairs().all(|old| old.uid != new.uid));
                acts.extend(granted.map(|repair| ((&repair.machine, Verb::Book, 0), decision)));
            }
            // A wait in other words, or for another time, is not yet a difference in what happens.
            (_, Verb::Requeue | Verb::Resume | Verb::Launch) => {}
            (_, verb) if verb.is_routine() => {}
            (action, verb) => {
                let machines = decision.subject.machine.iter().chain(action.machines());
                acts.extend(machines.map(|name| ((name, verb, 0), decision)));
            }
        }
    }
    acts
}

/// What only `side` decides about the Machine: a deed, or else a finding.
fn only_in<'a>(side: &'a Acts<'a>, other: &Acts<'a>, machine: &MachineName) -> Option<(&'a Act<'a>, &'a Decision)> {
    let own = side.iter().filter(|(act, _)| act.0 == machine && !other.contains_key(act));
    own.min_by_key(|(act, _)| is_finding(act.1)).map(|(act, decision)| (act, *decision))
}

fn step((&(_, action, sharing), decision): (&Act, &Decision)) -> Step {
    match action {
        Verb::Launch => Step { action, reason: format!("in a call for {sharing}") },
        Verb::Book => Step { action: Verb::Remove, reason: GIVEN_LEAVE.into() },
        _ => Step { action, reason: decision.reason.to_string() },
    }
}
