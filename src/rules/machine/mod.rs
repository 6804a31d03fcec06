//! The life of one Machine, from its finalizer to its release.
//!
//! Its instance is terminated only in `delete`, and so only once the Machine has a deletionTimestamp.

pub mod balancers;
mod delete;
mod drain;
pub mod host;
mod locate;
mod provision;
mod status;
mod upkeep;
mod volumes;

use serde::{Deserialize, Serialize};

use self::{drain::Drain, locate::View};
use super::{
    action::Action,
    event::Outcome,
    facts::{Facts, MachineFacts},
    plan::Plan,
    reason::Reason,
    record::{Decision, LogTime},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lifecycle {
    failed: Option<Box<Reason>>,
    drain: Drain,
    balancing: balancers::Balancing,
    hosting: Box<host::Hosting>,
    detaching: volumes::Detaching,
    searched: delete::Searched,
}

impl Lifecycle {
    pub fn decide(&self, machine: &MachineFacts, facts: &Facts, plan: &mut Plan) {
        let seen = &machine.seen;
        plan.subject = facts.subject(seen);
        if let Some(why) = &seen.hands_off {
            return plan.wait(Reason::LeftAlone(why.clone()));
        }
        if seen.is_let_go() {
            return;
        }
        if !seen.finalizer {
            return plan.send(Action::AddFinalizer, Reason::NewMachine);
        }
        let view = View::new(self, machine, facts);
        view.watch(plan);
        upkeep::claim(&view, plan);
        if let Some((hold, decided)) = machine.hold.as_ref().filter(|_| seen.deleted.is_none()) {
            plan.cause = Some(*decided);
            plan.wait(Reason::Held(hold.clone()));
            plan.cause = None;
        }
        if seen.deleted.is_some() {
            delete::decide(&view, plan);
        } else if view.has_failed() {
            host::give_up(&view, plan);
        } else {
            host::provide(&view, plan);
            balancers::register(&view, plan);
            provision::decide(&view, plan);
            upkeep::link(&view, plan);
            upkeep::tag(&view, plan);
        }
        // Steps that follow each other at once are reported in one write.
        if !plan.is_moving() {
            upkeep::annotate(&view, plan);
            status::publish(&view, plan);
        }
    }

    pub fn decided(&mut self, decision: &Decision) {
        match decision.action {
            Action::Fail => self.failed = Some(Box::new(decision.reason.clone())),
            Action::Drained => self.drain = Drain::finished(&decision.reason),
            _ => {}
        }
    }

    pub fn finished(&mut self, decision: &Decision, outcome: &Outcome, now: LogTime) {
        self.balancing.learn(&decision.action, outcome);
        self.hosting.learn(&decision.action, &decision.reason, outcome, now);
        self.detaching.learn(&decision.action, outcome, now);
        self.drain.learn(&decision.action, outcome);
        self.searched.learn(decision, outcome);
    }

    /// The cluster may have moved on under another controller, so the drain looks again.
    pub fn restarted(&mut self) {
        self.drain = Drain::default();
        (self.balancing, self.hosting, self.searched) = Default::default();
    }
}
