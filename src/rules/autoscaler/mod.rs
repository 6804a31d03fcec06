//! The built-in autoscaler: adds machines for pods that cannot be scheduled, and retires nodes that are empty.
//!
//! It never moves a pod. It changes `replicas`, and the sets do the rest.

mod down;
mod fold;
mod group;
mod known;
mod motive;
mod report;
mod resources;
pub mod seen;
mod shape;
mod up;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use self::group::Group;
pub use self::{
    group::is_ours as is_our_taint,
    known::Known,
    motive::{Motive, Pods},
    report::Reported,
    resources::Resources,
    shape::{NodeShape, PodShape, Term, Toleration, Unmodelled},
};
use super::{
    action::Action,
    event::Outcome,
    facts::{Facts, MachineFacts},
    failure::Class,
    plan::Plan,
    record::{Decision, LogTime, Subject},
};
use crate::api::{autoscaling::MIN_SIZE, ids::NodeName, time::Span};

/// The errorReason of a Machine that was failed for lack of capacity.
pub const NO_CAPACITY: &str = "InsufficientResources";
/// The cluster autoscaler would wait 15 minutes for a Machine that shows no error.
const CAPACITY_PATIENCE: Span = Span::minutes(3);

/// Lost at a restart, after which each tainted node is looked at again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Autoscaler {
    /// When each taint may last have been written.
    tainted: BTreeMap<NodeName, LogTime>,
    /// A consistent read found these empty after they were tainted.
    rechecked: BTreeSet<NodeName>,
}

impl Autoscaler {
    pub fn decide(&self, facts: &Facts, plan: &mut Plan) {
        let (known, read) = (&facts.autoscaling, &facts.autoscaling.read);
        if !facts.policy().autoscale {
            return down::take_back(facts, plan, |_| Some("autoscaling is off".into()));
        }
        let Some(rival) = &read.rival else { return };
        if let Some(why) = &rival.0 {
            return idle(why, facts, plan);
        }
        if read.cluster_autoscalers.is_none() || read.machine_autoscalers.is_none() {
            return;
        }
        report::decide(facts, plan);
        let Some(tuning) = known.tuning() else {
            return idle("there is no valid ClusterAutoscaler named default", facts, plan);
        };
        if read.pods.is_some() && read.daemons.is_some() {
            let groups: Vec<_> =
                facts.sets.values().filter_map(|set| Group::of(&set.seen, facts, tuning, plan)).collect();
            let wanted = up::decide(&groups, tuning, facts, plan);
            down::decide(self, &groups, &wanted, tuning, facts, plan);
        }
        (plan.subject, plan.cause) = Default::default();
    }

    pub fn finished(&mut self, decision: &Decision, outcome: &Outcome, now: LogTime) {
        let Some(node) = &decision.subject.node else { return };
        match (&decision.action, outcome) {
            (Action::Taint, _) => {
                self.rechecked.remove(node);
                self.tainted.retain(|_, at| now < *at + Span::minutes(10));
                self.tainted.insert(node.clone(), now);
            }
            (Action::Recheck, Outcome::Done) => drop(self.rechecked.insert(node.clone())),
            // A retirement that is tried again starts from a fresh look.
            (Action::Untaint | Action::Retire { .. }, _) => drop(self.rechecked.remove(node)),
            _ => {}
        }
    }
}

fn idle(why: &str, facts: &Facts, plan: &mut Plan) {
    down::take_back(facts, plan, |_| Some(why.into()));
    plan.subject = Subject::default();
    plan.wait(Motive::AutoscalerIdle(why.into()).into());
}

/// Why a Machine that has no open launch should fail, so that its autoscaler tries another set.
pub fn starvation(machine: &MachineFacts, facts: &Facts, plan: &mut Plan) -> Option<Motive> {
    let known = &facts.autoscaling;
    let (since, failure) = (known.starved.get(&machine.seen.name)?, &machine.launch_trouble.as_ref()?.failure);
    let set = facts.set_owning(machine.seen.owner.as_ref()?)?;
    // The cluster autoscaler removes nothing from a set at its minimum, so a failed Machine would stay there.
    let min = set.annotations.get(MIN_SIZE).and_then(|min| min.trim().parse().ok()).unwrap_or(0);
    let cleared_away = known.is_autoscaled(set) && (known.bounds(&set.name).is_some() || set.replicas > min);
    let starving = matches!(failure.class, Class::Capacity | Class::Quota) && cleared_away;
    (starving && plan.reached(*since + CAPACITY_PATIENCE) && !facts.index.slots.contains_key(&machine.seen.uid))
        .then(|| Motive::NoCapacity { waited: CAPACITY_PATIENCE, failure: failure.clone() })
}
