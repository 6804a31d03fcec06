//! Moves the pods off a deleted Machine's Node. A disruption budget is waited for, for as long as the user allows.

use serde::{Deserialize, Serialize};

use super::{
    delete::held,
    locate::{View, Whereabouts},
};
use crate::{
    api::{ids::MachineName, keys, time::Span},
    rules::{
        action::Action,
        event::{Outcome, Refusal},
        plan::Plan,
        reason::Reason,
        seen::{MachineSeen, NodeSeen, PodSeen},
    },
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    /// Once it is over, why the instance may go.
    done: Option<Box<Reason>>,
    /// The latest listing, until an eviction outdates it.
    pods: Option<Vec<PodSeen>>,
    refused: Vec<Refusal>,
    /// The last round of evictions met no refusal.
    swept: bool,
}

impl Drain {
    pub fn finished(why: &Reason) -> Self {
        let cleared = if *why == Reason::NodeEmpty { Reason::DeletedAndDrained } else { why.clone() };
        Self { done: Some(Box::new(cleared)), ..Self::default() }
    }

    pub fn learn(&mut self, action: &Action, outcome: &Outcome) {
        match (action, outcome) {
            (_, Outcome::Pods(pods)) => {
                self.refused
                    .retain(|refusal| pods.iter().any(|pod| !pod.terminating && pod.to_string() == refusal.pod));
                self.pods = Some(pods.clone());
            }
            (_, Outcome::Evicted { refused }) => {
                (self.pods, self.refused, self.swept) = (None, refused.clone(), refused.is_empty());
            }
            (Action::Evict { .. }, _) => self.pods = None,
            _ => {}
        }
    }
}

enum Stage<'a> {
    Hooked,
    /// Only a providerID ties the Machine to a Node, and EC2 has yet to confirm that the instance is ours.
    Unconfirmed,
    Draining(&'a NodeSeen),
    Over(Reason),
}

fn stage<'a>(view: &View<'a>) -> Stage<'a> {
    let had_node = view.node.is_some() || view.seen.status.node.is_some();
    // Pods on an instance that is gone are not running, so no budget protects them.
    let dead =
        matches!(view.whereabouts, Whereabouts::Vanished(_)) || view.instance().is_some_and(|i| i.state.is_ending());
    match view.node.filter(|_| !dead) {
        _ if view.seen.annotations.contains_key(keys::SKIP_DRAIN) => Stage::Over(Reason::DeletedWithoutDrain),
        _ if had_node && !view.seen.hooks.pre_drain.is_empty() => Stage::Hooked,
        _ if let Some(cleared) = &view.own.drain.done => Stage::Over((**cleared).clone()),
        None => Stage::Over(Reason::DeletedWithoutNode),
        Some(_) if view.instance().is_none() && view.seen.status.instance.is_none() => Stage::Unconfirmed,
        Some(node) => Stage::Draining(node),
    }
}

pub fn is_over(view: &View) -> bool {
    matches!(stage(view), Stage::Over(_))
}

/// Once nothing is left to do, returns why the instance may go.
pub fn decide(view: &View, plan: &mut Plan) -> Option<Reason> {
    match stage(view) {
        Stage::Over(reason) => return Some(reason),
        Stage::Hooked => drop(held(plan, "preDrain", &view.seen.hooks.pre_drain)),
        Stage::Unconfirmed => {
            if let Whereabouts::Unknown(reason) = &view.whereabouts {
                plan.wait(reason.clone());
            }
        }
        Stage::Draining(node) => match control_plane_ahead(view, node) {
            Some(first) => {
                plan.reached(plan.now.clock + Span::seconds(1));
                plan.wait(Reason::ControlPlaneBusy(first));
            }
            None if !node.cordoned => plan.send(Action::Cordon, Reason::Deleting),
            None => match overdue(view, plan) {
                Some(deadline) => plan.note(Action::Drained, Reason::DrainDeadlinePassed(deadline)),
                None => evict(view, node, plan),
            },
        },
    }
    None
}

/// The deadline, if the user has set one and it has passed.
fn overdue(view: &View, plan: &mut Plan) -> Option<Span> {
    let own = view.seen.annotations.get(keys::DRAIN_DEADLINE).map(|text| text.parse());
    let deadline = own.unwrap_or(Ok(view.facts.policy().drain_deadline));
    let deadline = deadline.map_err(|fault| plan.wait(Reason::InvalidDrainDeadline(fault))).ok()?;
    (deadline > Span::ZERO && plan.reached(view.machine.draining? + deadline)).then_some(deadline)
}

fn evict(view: &View, node: &NodeSeen, plan: &mut Plan) {
    let drain = &view.own.drain;
    if let [first, others @ ..] = &drain.refused[..] {
        plan.wait(Reason::EvictionRefused { first: first.clone(), others: others.len() as u32 });
    }
    let Some(pods) = &drain.pods else { return plan.send(Action::ListPods, Reason::Deleting) };

    // A pod that tolerates the cordon comes back as often as it is evicted, so its budget is asked only once.
    let returned = |pod: &PodSeen| drain.swept && pod.tolerates_cordon && Some(pod.created) > view.seen.deleted;
    let (leaving, staying): (Vec<_>, Vec<_>) =
        pods.iter().filter(|pod| !returned(pod)).partition(|pod| pod.terminating);
    // No kubelet will confirm that a pod has left an unreachable node.
    let unreachable = node.is_unreachable();
    match &leaving[..] {
        _ if !staying.is_empty() => {
            let reason = Reason::PodsToEvict(staying.len() as u32);
            let pods = staying.into_iter().cloned().collect();
            plan.send(Action::Evict { pods, grace_seconds: unreachable.then_some(1) }, reason);
        }
        [first, others @ ..] if !unreachable => {
            plan.wait(Reason::PodsTerminating { first: first.to_string(), others: others.len() as u32 });
            plan.send(Action::ListPods, Reason::Deleting);
        }
        _ => plan.note(Action::Drained, Reason::NodeEmpty),
    }
}

/// Two control-plane drains at once can each hold the disruption that the other needs.
fn control_plane_ahead(view: &View, node: &NodeSeen) -> Option<MachineName> {
    if !node.is_control_plane() || view.machine.draining.is_some() {
        return None;
    }
    let place = |machine: &MachineSeen, node: &NodeSeen| (!node.cordoned, machine.deleted, machine.name.clone());
    let mut deleting = view.facts.index.deleting.iter().map(|name| &view.facts.machines[name]);
    let ahead = deleting.find(|other| {
        let Some(theirs) = view.facts.node_of(&other.seen).filter(|theirs| theirs.seen.is_control_plane()) else {
            return false;
        };
        let free = other.seen.hooks.pre_drain.is_empty() && other.seen.hands_off.is_none();
        other.draining.is_some() || (free && place(&other.seen, &theirs.seen) < place(view.seen, node))
    });
    Some(ahead?.seen.name.clone())
}
