//! Says on each ClusterAutoscaler and MachineAutoscaler what of it has no effect.

use serde::{Deserialize, Serialize};

use super::{Motive, seen::Manifest};
use crate::{
    api::autoscaling::DEFAULT,
    rules::{action::Action, facts::Facts, plan::Plan, reason::Reason},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum Reported {
    #[display("ClusterAutoscaler {_0}")]
    Cluster(String),
    #[display("MachineAutoscaler {_0}")]
    Machine(String),
}

pub fn decide(facts: &Facts, plan: &mut Plan) {
    let known = &facts.autoscaling;
    let clusters = known.read.cluster_autoscalers.iter().flatten().filter_map(|one| {
        let misnamed = (one.name != DEFAULT).then(|| format!("only the one named {DEFAULT} is read"));
        outdated(one, misnamed, Reported::Cluster)
    });
    let machines = known.read.machine_autoscalers.iter().flatten().filter_map(|one| {
        let fault = one.spec.as_ref().ok().and_then(|bounds| match &bounds.set {
            set if !facts.sets.contains_key(set) => Some(format!("there is no MachineSet {set}")),
            set if known.bounds(set).is_none() => Some(format!("another MachineAutoscaler also names set {set}")),
            _ => None,
        });
        outdated(one, fault, Reported::Machine)
    });
    if let Some((on, text)) = clusters.chain(machines).next() {
        let reason =
            text.as_ref().map_or(Reason::OutOfDate, |text| Motive::NotHonoured(format!("{on}: {text}")).into());
        plan.send(Action::Report { on, text }, reason);
    }
}

fn outdated<T>(
    manifest: &Manifest<T>,
    fault: Option<String>,
    on: fn(String) -> Reported,
) -> Option<(Reported, Option<String>)> {
    let whole = fault.or(manifest.spec.as_ref().err().cloned()).map(|fault| format!("it has no effect: {fault}"));
    let fields = || format!("these fields have no effect: {}", manifest.ignored.join(", "));
    let text = whole.or_else(|| (!manifest.ignored.is_empty()).then(fields));
    (text != manifest.report).then(|| (on(manifest.name.clone()), text))
}
