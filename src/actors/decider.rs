//! The actor behind each Machine, each set and the launcher. It owns its state and its timer, and never waits on I/O.

use std::{cell::RefCell, rc::Rc};

use actix::prelude::*;

use super::{Executors, Inbox, Input, Order, Uids, cluster::Announce, ec2::Interests};
use crate::rules::{
    action::Executor,
    event::{Object, Outcome},
    facts::Facts,
    own::Own,
    plan::Interest,
    record::{Body, Decision, LogTime, Record, Stamp},
};

/// What all deciding actors share. The facts change only between their messages.
pub struct Surroundings {
    pub facts: RefCell<Facts>,
    pub executors: Executors,
    pub inbox: Inbox,
}

pub struct Decider {
    own: Own,
    timer: Option<(LogTime, SpawnHandle)>,
    interests: Vec<Interest>,
    around: Rc<Surroundings>,
}

impl Actor for Decider {
    type Context = Context<Self>;
}

impl Decider {
    pub fn new(own: Own, around: Rc<Surroundings>) -> Self {
        Self { own, timer: None, interests: Vec::new(), around }
    }

    fn set_timer(&mut self, at: Option<LogTime>, now: LogTime, ctx: &mut Context<Self>) {
        if self.timer.map(|(set_for, _)| set_for) == at {
            return;
        }
        self.timer.take().map(|(_, handle)| ctx.cancel_future(handle));
        self.timer = at.map(|at| {
            let ring = |actor: &mut Self, _: &mut Context<Self>| {
                actor.timer = None;
                actor.around.inbox.send([Input::Timer(actor.own.actor.clone())]);
            };
            (at, ctx.run_later(at.since(now).duration(), ring))
        });
    }
}

/// Folds this turn's events for the actor, and decides once.
#[derive(Message)]
#[rtype(result = "Vec<Decision>")]
pub struct Decide {
    pub events: Vec<Record>,
    pub now: Stamp,
}

impl Handler<Decide> for Decider {
    type Result = Vec<Decision>;

    fn handle(&mut self, Decide { events, now }: Decide, ctx: &mut Context<Self>) -> Vec<Decision> {
        events.iter().for_each(|event| self.own.evolve(event));
        let verdict = self.own.decide(&self.around.facts.borrow(), now);
        self.set_timer(verdict.wake_at, now.clock, ctx);
        if verdict.interests != self.interests {
            self.interests = verdict.interests.clone();
            self.around.executors.ec2.do_send(Interests(self.own.actor.clone(), verdict.interests));
        }
        verdict.decisions
    }
}

/// The actor's decisions are on disk, so it may act on them.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Committed(pub Vec<Record>);

impl Handler<Committed> for Decider {
    type Result = ();

    fn handle(&mut self, Committed(records): Committed, _: &mut Context<Self>) {
        let (facts, executors) = (self.around.facts.borrow(), &self.around.executors);
        for record in records {
            let Body::Decision(decision) = record.body.clone() else { continue };
            let repeated = self.own.errands.is_repeat(&decision);
            self.own.evolve(&record);
            let (subject, uid) = (decision.subject.clone(), |object| facts.uid(&object).cloned());
            let uids = Uids {
                set: subject.set.map(Object::Set).and_then(uid),
                machine: subject.machine.map(Object::Machine).and_then(uid),
                node: subject.node.map(Object::Node).and_then(uid),
                actor: facts.uid_of_actor(&decision.actor).cloned(),
            };
            let order = Order { seq: record.seq, time: record.stamp.time, decision, uids };
            let observing = facts.start.observing;
            if observing && order.decision.action.verb().is_withheld_by_observer() {
                self.around.inbox.answer(&order, Vec::new(), Ok(Outcome::Withheld));
                continue;
            }
            if let Some(announcement) = Announce::of(&order).filter(|_| !repeated && !observing) {
                executors.cluster.do_send(announcement);
            }
            match order.decision.action.verb().executor() {
                Some(Executor::Ec2) => executors.ec2.do_send(order),
                Some(Executor::Cluster) => executors.cluster.do_send(order),
                None => {}
            }
        }
    }
}

/// Asks for the actor's state, to save it.
#[derive(Message)]
#[rtype(result = "Own")]
pub struct Save;

impl Handler<Save> for Decider {
    type Result = MessageResult<Save>;

    fn handle(&mut self, _: Save, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.own.clone())
    }
}
