//! The EC2 actor: polls instances for those who ask, and carries out the commands that go to AWS.

use std::{collections::BTreeMap, rc::Rc};

use actix::prelude::*;

use super::{Inbox, Order};
use crate::{
    aws::{self, Cloud, Limits, Poller, Sessions, Terminator},
    cluster::Kube,
    rules::{
        action::{Action, Place},
        plan::Interest,
        record::ActorId,
        seen::Scope,
    },
};

pub struct Ec2Actor {
    sessions: Rc<Sessions>,
    inbox: Inbox,
    pollers: BTreeMap<Scope, Rc<Poller>>,
    terminators: BTreeMap<Place, Terminator>,
}

impl Ec2Actor {
    pub fn new(kube: Kube, cloud: Rc<dyn Cloud>, limits: Limits, inbox: Inbox) -> Self {
        let sessions = Rc::new(Sessions::new(kube, cloud, limits));
        Self { sessions, inbox, pollers: BTreeMap::new(), terminators: BTreeMap::new() }
    }
}

impl Actor for Ec2Actor {
    type Context = Context<Self>;
}

impl Handler<Order> for Ec2Actor {
    type Result = ();

    fn handle(&mut self, order: Order, _: &mut Context<Self>) {
        let (sessions, inbox) = (self.sessions.clone(), self.inbox.clone());
        if let Action::Terminate { at } = &order.decision.action {
            let start = |at: &Place| Terminator::start(at.clone(), sessions, inbox);
            return self.terminators.entry(at.clone()).or_insert_with_key(start).push(order);
        }
        actix::spawn(async move {
            let mut seen = Vec::new();
            let result = aws::carry_out(&order, &sessions, &mut seen).await;
            inbox.answer(&order, seen, result);
        });
    }
}

/// Replaces what an actor wants polled.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Interests(pub ActorId, pub Vec<Interest>);

impl Handler<Interests> for Ec2Actor {
    type Result = ();

    fn handle(&mut self, Interests(actor, interests): Interests, _: &mut Context<Self>) {
        for interest in &interests {
            let start = |scope: &Scope| Poller::start(scope.clone(), self.sessions.clone(), self.inbox.clone());
            self.pollers.entry(interest.scope.clone()).or_insert_with_key(start);
        }
        for (scope, poller) in &self.pollers {
            poller.update(&actor, interests.iter().find(|interest| interest.scope == *scope));
        }
    }
}
