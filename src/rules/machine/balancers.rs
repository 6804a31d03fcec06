//! Puts an instance behind its load balancers, and takes it out before it is terminated.
//!
//! Each load balancer is noted on the Machine first, so that deletion finds it whatever becomes of the providerSpec.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::locate::{View, Whereabouts};
use crate::{
    api::provider::LoadBalancer,
    rules::{
        action::{Action, Place, Verb},
        event::Outcome,
        plan::Plan,
        reason::Reason,
        seen::InstanceState,
    },
};

const NOTE: &str = "machinist.io/load-balancers";

/// An instance's part in some load balancers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub at: Place,
    pub balancers: BTreeSet<LoadBalancer>,
    /// For target groups that go by address. The first of each IP family is the primary.
    pub addresses: Vec<String>,
}

/// What has been done since the start. Both commands are safe to repeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Balancing {
    joined: BTreeSet<LoadBalancer>,
    left: BTreeSet<LoadBalancer>,
}

impl Balancing {
    pub fn learn(&mut self, action: &Action, outcome: &Outcome) {
        match (action, outcome) {
            (Action::Register(done), Outcome::Done) => self.joined = done.balancers.clone(),
            (Action::Deregister(done), Outcome::Done) => self.left = done.balancers.clone(),
            _ => {}
        }
    }
}

fn wanted(view: &View) -> BTreeSet<LoadBalancer> {
    let listed = view.seen.provider.iter().flat_map(|spec| &spec.load_balancers);
    listed.filter(|balancer| balancer.is_usable()).cloned().collect()
}

fn noted(view: &View) -> BTreeSet<LoadBalancer> {
    view.seen.annotations.get(NOTE).and_then(|note| serde_json::from_str(note).ok()).unwrap_or_default()
}

/// The annotation, which only ever grows.
pub fn note(view: &View) -> Option<(String, String)> {
    let all = &wanted(view) | &noted(view);
    (view.instance().is_some() && !all.is_empty()).then(|| (NOTE.into(), serde_json::json!(all).to_string()))
}

pub fn register(view: &View, plan: &mut Plan) {
    let Whereabouts::Present(instance, place) = &view.whereabouts else { return };
    let balancers = wanted(view);
    let due = !balancers.is_subset(&view.own.balancing.joined) && balancers.is_subset(&noted(view));
    if due && instance.visible && instance.state == InstanceState::Running {
        let membership = Membership { at: place.clone(), balancers, addresses: instance.network.internal_ips.clone() };
        plan.send(Action::Register(Box::new(membership)), Reason::BehindBalancers);
    }
}

/// Returns whether no target is left.
pub fn deregister(view: &View, plan: &mut Plan) -> bool {
    let balancers = &wanted(view) | &noted(view);
    if balancers.is_subset(&view.own.balancing.left) {
        return true;
    }
    let Some((at, id)) = view.place().zip(view.facts.instance_of(view.seen)) else { return true };
    let own = view.instance().into_iter().flat_map(|instance| instance.network.internal_ips.iter().map(String::as_str));
    // An instance that has ended may have passed its address on, and the target is then its successor's.
    let passed_on = |address: &String| {
        let mut others = view.facts.instances.values().filter(|other| other.id != id && !other.state.is_ending());
        view.instance().is_none_or(|instance| instance.state.is_ending())
            && others.any(|other| other.network.internal_ips.contains(address))
    };
    let addresses = itertools::Itertools::unique(own.chain(view.seen.internal_ips())).map(String::from);
    let addresses = addresses.filter(|address| !passed_on(address)).collect();
    // A registration still in flight could land after us.
    if !plan.errands.is_doing(Verb::Register) {
        plan.send(Action::Deregister(Box::new(Membership { at, balancers, addresses })), Reason::Deleting);
    }
    false
}
