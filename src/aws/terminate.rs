//! Terminations share calls, zone by zone, and one instance that cannot be terminated holds up no other.

use std::{collections::BTreeMap, rc::Rc, time::Duration};

use tokio::{sync::mpsc, time::sleep};

use super::{Reply, Sessions, errors::blame, pacing::paced, session::Session};
use crate::{
    actors::{Inbox, Input, Order},
    api::ids::InstanceId,
    rules::{action::Place, event::Outcome, failure::Failure, seen::InstanceState},
};

/// Long enough for the drains of one scale-down to meet in a call.
const GATHER: Duration = Duration::from_millis(100);
const LARGEST_CALL: usize = 500;

pub struct Terminator(mpsc::UnboundedSender<Order>);

impl Terminator {
    pub fn start(place: Place, sessions: Rc<Sessions>, inbox: Inbox) -> Self {
        let (sender, mut queue) = mpsc::unbounded_channel();
        actix::spawn(async move {
            while let Some(first) = queue.recv().await {
                sleep(GATHER).await;
                let waiting = std::iter::from_fn(|| queue.try_recv().ok()).take(LARGEST_CALL - 1);
                let orders: Vec<Order> = [first].into_iter().chain(waiting).collect();
                let ids = orders.iter().map(|order| instance(order).clone()).collect();
                let results = match sessions.of_account(&place.scope, &place.account).await {
                    Ok(session) => Ok(terminate(&session, ids).await),
                    Err(failure) => Err(failure),
                };
                for order in &orders {
                    let id = instance(order);
                    match results.as_ref().and_then(|results| results[id].as_ref()) {
                        Ok(state) => {
                            let became = state.map(|state| Input::InstanceBecame(id.clone(), state));
                            inbox.answer(order, became.into_iter().collect(), Ok(Outcome::Done));
                        }
                        Err(failure) => inbox.answer(order, Vec::new(), Err(failure.clone())),
                    }
                }
            }
        });
        Self(sender)
    }

    pub fn push(&self, order: Order) {
        self.0.send(order).expect("the terminator runs as long as its sender lives");
    }
}

fn instance(order: &Order) -> &InstanceId {
    order.decision.subject.instance.as_ref().expect("a termination names its instance")
}

async fn terminate(session: &Session, ids: Vec<InstanceId>) -> BTreeMap<InstanceId, Reply<Option<InstanceState>>> {
    let (pacer, mut results, mut calls) = (&session.pacer, BTreeMap::new(), vec![ids]);
    while let Some(ids) = calls.pop() {
        pacer.terminated.take(ids.len()).await;
        let failure = match paced(&pacer.terminate_calls, session.ec2.terminate(&ids)).await {
            Ok(states) => {
                let states = BTreeMap::from_iter(states);
                results.extend(ids.into_iter().map(|id| (id.clone(), Ok(states.get(&id).copied()))));
                continue;
            }
            Err(failure) => failure,
        };
        pacer.terminated.give_back(ids.len());
        // An IAM condition on tags can deny one instance of many.
        let about_some = failure.is_verdict() || failure.code == "UnauthorizedOperation";
        let blamed = if about_some { blame(&failure, ids, &mut calls) } else { ids };
        let failure = Failure::new(failure.class, failure.code, failure.message);
        results.extend(blamed.into_iter().map(|id| (id, Err(failure.clone()))));
    }
    results
}
