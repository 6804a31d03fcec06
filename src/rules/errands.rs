//! An actor's commands in flight, and when each may be sent again.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::{
    action::{Action, Verb},
    event::Outcome,
    failure::Failure,
    reason::Reason,
    record::{ActorId, Decision, LogTime, Seq},
    withheld::Withheld,
};
use crate::api::{
    ids::{Digest, MachineName, Token},
    time::{Span, WallTime},
};

/// With jitter and a call's own time, this keeps recovery within a minute of a cause ending.
const LONGEST_BACKOFF: Span = Span::seconds(30);
/// An attempt this old says nothing about the next.
const MEMORY: Span = Span::minutes(15);

/// What a command works on. An actor has one command in flight for each.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Task {
    verb: Verb,
    target: Option<SmolStr>,
}

impl Task {
    pub fn launching(token: &Token) -> Self {
        Self { verb: Verb::Launch, target: Some(token.into()) }
    }

    pub fn on(verb: Verb, machine: &MachineName) -> Self {
        Self { verb, target: Some(machine.into()) }
    }

    pub fn of(decision: &Decision) -> Self {
        let subject = &decision.subject;
        let target = match (&decision.action, &decision.actor) {
            (_, ActorId::Machine(_)) => None,
            (Action::Decline { shape, .. }, _) => Some(shape.into()),
            (Action::Scale { .. }, _) => subject.set.as_ref().map(Into::into),
            (Action::Untaint, _) => subject.node.as_ref().map(Into::into),
            (Action::Resolve { group, .. }, _) => Some(group.into()),
            (Action::Launch(launch), _) => return Self::launching(&launch.token),
            (Action::Terminate { .. }, _) => subject.instance.as_ref().map(Into::into),
            _ => subject.machine.as_ref().map(Into::into),
        };
        Self { verb: decision.action.verb(), target }
    }
}

/// A run of failures, and the pause that it has earned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    /// The first of its kind, so that a new request id is not a new reason.
    pub failure: Failure,
    pub since: LogTime,
    pub tries: u32,
    pub at: LogTime,
    pub until: LogTime,
}

impl Setback {
    pub fn after(earlier: Option<Self>, failure: &Failure, of: Seq, now: LogTime) -> Self {
        let earlier = earlier.filter(|earlier| now < earlier.until + MEMORY);
        let tries = earlier.as_ref().map_or(1, |earlier| earlier.tries + 1);
        let like = earlier.filter(|earlier| earlier.failure.is_like(failure));
        let (failure, since) = like.map_or((failure.clone(), now), |like| (like.failure, like.since));
        // Up to a quarter more, so that what failed together does not return together.
        let step = doubling(Span(500), tries, LONGEST_BACKOFF).0;
        let jitter = step * (of.0.wrapping_mul(37) % 64) / 256;
        Self { failure, since, tries, at: now, until: now + Span(step + jitter) }
    }

    pub fn step(&self) -> Span {
        doubling(Span(500), self.tries, LONGEST_BACKOFF)
    }
}

pub fn doubling(first: Span, tries: u32, longest: Span) -> Span {
    Span(first.0 << tries.saturating_sub(1).min(20)).min(longest)
}

/// The same command, done again and again. It polls, or something undoes it; either way it must slow down.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Repeat {
    action: Digest,
    times: u32,
    at: LogTime,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Errands {
    pending: BTreeMap<Seq, Arc<Decision>>,
    #[serde(with = "super::state::pairs")]
    busy: BTreeMap<Task, Seq>,
    #[serde(with = "super::state::pairs")]
    setbacks: BTreeMap<Task, Setback>,
    repeats: BTreeMap<Verb, Repeat>,
    pub withheld: Withheld,
    /// The latest requeue, until it ends.
    pub waiting: Option<Waiting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub reason: Reason,
    pub after: Option<Span>,
    pub since: WallTime,
}

impl Errands {
    pub fn pending(&self) -> impl Iterator<Item = &Decision> {
        self.pending.values().map(|decision| &**decision)
    }

    pub fn is_doing(&self, verb: Verb) -> bool {
        self.busy.range(Task { verb, target: None }..).next().is_some_and(|(task, _)| task.verb == verb)
    }

    pub fn is_busy_with(&self, task: &Task) -> bool {
        self.busy.contains_key(task)
    }

    pub fn setback(&self, task: &Task) -> Option<&Setback> {
        self.setbacks.get(task)
    }

    /// Whether this only tries again, or waits longer, for what was decided before.
    pub fn is_repeat(&self, decision: &Decision) -> bool {
        match decision.action {
            Action::Requeue { .. } => self.waiting.as_ref().is_some_and(|waiting| waiting.reason == decision.reason),
            _ => self.setbacks.contains_key(&Task::of(decision)),
        }
    }

    /// The earliest time for a command whose last run succeeded.
    pub fn rested_at(&self, action: &Action) -> LogTime {
        let Some(last) = self.repeats.get(&action.verb()) else { return LogTime::default() };
        let same = last.action == Digest::of(action);
        let rest = match action.verb() {
            // Long enough for a listing to show the tags.
            Verb::Tag if same => doubling(Span::minutes(1), last.times, Span::minutes(10)),
            Verb::ListPods | Verb::ListVolumes => doubling(Span(250), last.times, Span::seconds(5)),
            _ if same => doubling(Span(500), last.times, LONGEST_BACKOFF),
            // While a large set changes, its counts would otherwise be written once for each Machine.
            Verb::SetStatus | Verb::CheckStatus => Span(500),
            _ => Span::ZERO,
        };
        last.at + rest
    }

    pub fn decided(&mut self, seq: Seq, decision: &Arc<Decision>, time: WallTime) {
        match decision.action {
            Action::Requeue { after } => {
                let same = self.waiting.take().filter(|waiting| waiting.reason == decision.reason);
                let since = same.map_or(time, |waiting| waiting.since);
                self.waiting = Some(Waiting { reason: decision.reason.clone(), after, since });
            }
            Action::Resume => self.waiting = None,
            _ if decision.action.verb().executor().is_some() => {
                self.busy.insert(Task::of(decision), seq);
                self.pending.insert(seq, decision.clone());
            }
            _ => {}
        }
    }

    /// Returns the decision that has ended, unless it was withheld, or a restart or a new object of its name voided it.
    pub fn finished(&mut self, of: Seq, outcome: &Outcome, now: LogTime) -> Option<Arc<Decision>> {
        let decision = self.pending.remove(&of)?;
        let task = Task::of(&decision);
        self.busy.remove(&task);
        if self.pending.is_empty() {
            // An emptied map keeps its node, and most actors are idle.
            (self.pending, self.busy) = Default::default();
        }
        if *outcome == Outcome::Withheld {
            self.withheld.add(&decision, now);
            return None;
        }
        let earlier = self.setbacks.remove(&task);
        if let Some(failure) = outcome.failure() {
            self.setbacks.retain(|_, setback| now < setback.until + MEMORY);
            self.setbacks.insert(task, Setback::after(earlier, failure, of, now));
        } else if task.target.is_none() {
            if task.verb == Verb::Evict {
                // Pods that have just been evicted are worth looking for soon.
                self.repeats.remove(&Verb::ListPods);
            }
            let action = Digest::of(&decision.action);
            let same = self.repeats.get(&task.verb).filter(|last| last.action == action && now < last.at + MEMORY);
            let times = same.map_or(1, |last| last.times + 1);
            self.repeats.insert(task.verb, Repeat { action, times, at: now });
        }
        Some(decision)
    }

    /// No outcome will come for what was in flight, and whatever failed deserves a fresh try.
    pub fn restarted(&mut self) {
        *self = Self { waiting: self.waiting.take(), ..Self::default() };
    }
}
