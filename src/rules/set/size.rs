//! Writes on a set how large its instances are, so that an autoscaler can start it from zero.

use serde::{Deserialize, Serialize};

use crate::{
    api::{Labels, autoscaling as keys, lacking, time::Span},
    rules::{
        action::Action,
        autoscaler::{Motive, seen::InstanceType},
        errands::doubling,
        facts::Facts,
        failure::{Class, Failure},
        plan::Plan,
        reason::Reason,
        record::LogTime,
        seen::{Scope, SetSeen},
    },
};

/// A run of look-ups that failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unanswered {
    asked: Action,
    failure: Failure,
    tries: u32,
    at: LogTime,
}

impl Unanswered {
    pub fn after(earlier: Option<Self>, asked: &Action, failure: &Failure, at: LogTime) -> Self {
        let earlier = earlier.filter(|earlier| earlier.asked == *asked);
        let tries = earlier.as_ref().map_or(1, |earlier| earlier.tries + 1);
        let like = earlier.map(|earlier| earlier.failure).filter(|earlier| earlier.is_like(failure));
        Self { asked: asked.clone(), failure: like.unwrap_or(failure.clone()), tries, at }
    }

    /// Most sets are never scaled from zero, so this is far slower than a command's usual backoff.
    fn due(&self) -> LogTime {
        let unknown_type = self.failure.class == Class::Config;
        self.at
            + if unknown_type {
                Span::minutes(24 * 60)
            } else {
                doubling(Span::seconds(2), self.tries, Span::minutes(30))
            }
    }
}

pub fn publish(set: &SetSeen, unanswered: Option<&Unanswered>, facts: &Facts, plan: &mut Plan) {
    let blueprint = &set.blueprint;
    let Some(name) = &blueprint.instance_type else { return };
    if let Some(size) = facts.autoscaling.types.get(name) {
        if !missing_annotations(size, &set.annotations).is_empty() {
            plan.send(Action::AnnotateSet(size.clone()), Reason::OutOfDate);
        }
        return;
    }
    let region = blueprint.region.clone().or_else(|| facts.infrastructure.region.clone());
    let Some(region) = region.or_else(|| blueprint.zone.as_ref()?.region()) else { return };
    let scope = Scope { region, secret: blueprint.credentials.clone(), cluster: None };
    let action = Action::LookUpType { scope, name: name.clone() };
    let unanswered = unanswered.filter(|unanswered| unanswered.asked == action);
    if let Some(Unanswered { failure, .. }) = unanswered
        && (failure.class == Class::Config || facts.autoscaling.is_autoscaled(set))
    {
        plan.wait(Motive::UnknownSize { name: name.clone(), failure: failure.clone() }.into());
    }
    if unanswered.is_none_or(|unanswered| plan.reached(unanswered.due())) {
        plan.send(action, Reason::OutOfDate);
    }
}

/// The sizes are always ours. In the list of labels, an architecture that is already there wins.
pub fn missing_annotations(size: &InstanceType, present: &Labels) -> Labels {
    let sizes = [(keys::VCPU, size.vcpus.into()), (keys::MEMORY_MB, size.memory_mib), (keys::GPU, size.gpus.into())];
    let mut wanted: Labels = sizes.into_iter().map(|(key, amount)| (key.into(), amount.to_string())).collect();
    let key = format!("{}labels", keys::CAPACITY_PREFIX);
    let listed = present.get(&key).into_iter().flat_map(|list| list.split(',')).map(str::trim);
    let mut listed: Vec<_> = listed.filter(|pair| !pair.is_empty()).collect();
    if !listed.iter().any(|pair| pair.split('=').next() == Some(keys::ARCH)) {
        let architecture = format!("{}={}", keys::ARCH, size.architecture());
        listed.push(&architecture);
        wanted.insert(key, listed.join(","));
    }
    lacking(&wanted, present)
}
