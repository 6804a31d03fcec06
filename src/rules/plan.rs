//! Collects what one actor decides in one turn.
//!
//! Rules say what should be done. The plan holds back a command that is in flight or backing off, and records a wait
//! only when it is news.

use super::{
    action::Action,
    errands::{Errands, Setback, Task},
    reason::Reason,
    record::{ActorId, Decision, LogTime, Seq, Stamp, Subject},
    seen::Scope,
};
use crate::api::{
    condition::{self, Condition},
    ids::{AccountId, InstanceId, Zone},
    time::Span,
};

#[derive(Debug, Default)]
pub struct Verdict {
    pub decisions: Vec<Decision>,
    /// When to decide again even if nothing happens.
    pub wake_at: Option<LogTime>,
    pub interests: Vec<Interest>,
}

/// What an actor needs the EC2 poller to look at. Looking is not a decision; what it finds is recorded.
#[derive(Clone, Debug, PartialEq)]
pub struct Interest {
    pub scope: Scope,
    pub instance: Option<Watched>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Watched {
    pub id: InstanceId,
    pub zone: Zone,
    /// Where it lives, once known. Its absence from any other account means nothing.
    pub account: Option<AccountId>,
    pub changing: bool,
}

pub struct Plan<'a> {
    actor: &'a ActorId,
    pub errands: &'a Errands,
    pub now: Stamp,
    /// Given to each decision that follows.
    pub subject: Subject,
    pub cause: Option<Seq>,
    wait: Option<Decision>,
    verdict: Verdict,
}

impl<'a> Plan<'a> {
    pub fn new(actor: &'a ActorId, errands: &'a Errands, now: Stamp) -> Self {
        let (subject, verdict) = Default::default();
        Self { actor, errands, now, subject, cause: None, wait: None, verdict }
    }

    fn decision(&self, action: Action, reason: Reason) -> Decision {
        Decision { actor: self.actor.clone(), subject: self.subject.clone(), action, reason, cause: self.cause }
    }

    /// Decides something that needs no command.
    pub fn note(&mut self, action: Action, reason: Reason) {
        self.verdict.decisions.push(self.decision(action, reason));
    }

    /// Sends a command as soon as it may be sent.
    pub fn send(&mut self, action: Action, reason: Reason) {
        let decision = self.decision(action, reason);
        let (task, verb) = (Task::of(&decision), decision.action.verb());
        if self.errands.is_busy_with(&task) || self.errands.withheld.has(&decision) {
            return;
        }
        let setback = self.errands.setback(&task);
        let due = setback.map_or_else(|| self.errands.rested_at(&decision.action), |setback| setback.until);
        if self.reached(due) {
            self.verdict.decisions.push(decision);
        } else if let Some(setback) = setback.filter(|_| !verb.is_upkeep()) {
            self.retry(Reason::CommandFailed { verb, failure: setback.failure.clone() }, setback.step());
        }
    }

    /// How this command last failed, if it has not succeeded since.
    pub fn setback_of(&self, action: &Action) -> Option<&'a Setback> {
        self.errands.setback(&Task::of(&self.decision(action.clone(), Reason::Settled)))
    }

    /// Whether `time` has come. If not, the actor is woken when it does.
    pub fn reached(&mut self, time: LogTime) -> bool {
        if self.now.clock < time {
            self.verdict.wake_at = Some(self.verdict.wake_at.map_or(time, |earlier| earlier.min(time)));
        }
        self.now.clock >= time
    }

    /// Waits for something to change. The first reason given in a turn is the one recorded.
    pub fn wait(&mut self, reason: Reason) {
        self.requeue(reason, None);
    }

    /// Waits for the given step of a backoff or timeout.
    pub fn retry(&mut self, reason: Reason, after: Span) {
        self.requeue(reason, Some(after));
    }

    fn requeue(&mut self, reason: Reason, after: Option<Span>) {
        if self.wait.is_none() {
            self.wait = Some(self.decision(Action::Requeue { after }, reason));
        }
    }

    pub fn watch(&mut self, interest: Interest) {
        self.verdict.interests.push(interest);
    }

    /// Whether a step is under way that will soon change what there is to report.
    pub fn is_moving(&self) -> bool {
        self.verdict.decisions.iter().chain(self.errands.pending()).any(|decision| !decision.action.verb().is_upkeep())
    }

    /// Shows the wait as a condition. A retry in flight does not end the wait that led to it.
    pub fn show_wait(&self, conditions: &mut Vec<Condition>) {
        const WAITING: &str = "Waiting";
        let earlier = self.errands.waiting.as_ref().filter(|_| self.is_moving());
        match self.wait.as_ref().map(|wait| &wait.reason).or(earlier.map(|waiting| &waiting.reason)) {
            Some(reason) => condition::set(conditions, Condition::holds(WAITING).because(reason.code(), reason)),
            None => conditions.retain(|condition| condition.kind != WAITING),
        }
    }

    pub fn finish(mut self) -> Verdict {
        match (self.wait.take(), &self.errands.waiting) {
            (Some(new), Some(old))
                if new.reason == old.reason && new.action == (Action::Requeue { after: old.after }) => {}
            (Some(new), _) => self.verdict.decisions.push(new),
            (None, Some(_)) if !self.is_moving() => self.note(Action::Resume, Reason::Settled),
            (None, _) => {}
        }
        self.verdict
    }
}
