//! What an observer would have done. Each command is recorded once, and again only when it would do something else.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    action::{Action, Verb},
    errands::Task,
    facts::Facts,
    record::{Decision, LogTime},
};
use crate::api::{ids::Digest, time::Span};

/// Forgetting keeps the state as large as the fleet. At worst, a command that still stands is recorded again.
const MEMORY: Span = Span::minutes(24 * 60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Withheld(#[serde(with = "super::state::pairs")] BTreeMap<Task, (Digest, LogTime)>);

impl Withheld {
    pub fn add(&mut self, decision: &Decision, now: LogTime) {
        self.0.retain(|_, (_, at)| now < *at + MEMORY);
        self.0.insert(Task::of(decision), (effect(decision), now));
    }

    pub fn has(&self, decision: &Decision) -> bool {
        !self.0.is_empty() && self.0.get(&Task::of(decision)).is_some_and(|(held, _)| *held == effect(decision))
    }
}

fn effect(decision: &Decision) -> Digest {
    match &decision.action {
        // A report carries the time at which it is made, and so would differ at every look.
        action if action.verb().is_upkeep() => Digest::default(),
        Action::Ledger { close, .. } => Digest::of(close),
        action => Digest::of(action),
    }
}

/// An observer cannot write the brake's book, and with an empty one the brake would never hold. So it keeps its own.
impl Facts {
    pub(super) fn imagine_book(&mut self, decision: &Decision) {
        if let (true, Action::Book { book, .. }) = (self.start.observing, &decision.action) {
            self.book = book.clone();
        }
    }

    pub(super) fn forget_imagined_book(&mut self) {
        if self.start.observing {
            (self.book, self.book_version) = Default::default();
        }
    }
}

impl Verb {
    /// Lists the reads, so that a new command is withheld until someone decides otherwise.
    /// `Resolve` is not among them, because it reads the user data's Secret.
    pub fn is_withheld_by_observer(self) -> bool {
        self.executor().is_some() && !matches!(self, Self::Review | Self::FindNode | Self::ListPods)
    }
}
