//! Gathers Machines that ask the same of EC2 into launches.

use std::collections::BTreeMap;

use super::{Group, Launch, Launcher};
use crate::{
    api::{
        ids::{Digest, Token},
        keys,
        time::Span,
    },
    rules::{
        action::Action,
        errands::Setback,
        facts::{Facts, MachineFacts},
        failure::Class,
        plan::Plan,
        reason::Reason,
    },
};

/// Filters are looked up again after this, so that a new image or subnet is noticed.
const RESOLVED_FOR: Span = Span::seconds(30);
/// How long a security group or instance profile may be too new for EC2 before it is taken for a mistake.
const NOT_YET_PATIENCE: Span = Span::minutes(2);
/// The ledger must fit in a ConfigMap, which holds 1 MiB.
const LEDGER_BYTES: usize = 700_000;

/// Returns the launches to open.
pub fn decide(launcher: &Launcher, facts: &Facts, plan: &mut Plan) -> Vec<Launch> {
    let mut groups: BTreeMap<&Digest, Vec<&MachineFacts>> = BTreeMap::new();
    for machine in facts.index.unlaunched.iter().map(|name| &*facts.machines[name]).filter(|m| is_ready(m, facts)) {
        groups.entry(&machine.group).or_default().push(machine);
    }
    let mut open = Vec::new();
    for (digest, machines) in groups {
        let group = launcher.groups.get(digest).cloned().unwrap_or_default();
        if group.setback.as_ref().is_none_or(|setback| pass_on(setback, digest, &machines, facts, plan)) {
            open.extend(gather(digest, &group, &machines, facts, plan).unwrap_or_default());
        }
    }
    let mut used: usize = facts.launches.values().map(|open| size(&open.launch)).sum();
    open.retain(|launch| {
        used += size(launch);
        used <= LEDGER_BYTES
    });
    open
}

/// A generous guess at a launch's JSON.
fn size(launch: &Launch) -> usize {
    let tags: usize = launch.tags.iter().map(|(key, value)| 2 * (key.len() + value.len()) + 32).sum();
    4000 + tags + launch.machines.iter().map(|(name, _)| name.as_str().len() + 48).sum::<usize>()
}

/// Whether it is safe to launch for this Machine: it holds the finalizer, and EC2 has shown no instance of its name.
fn is_ready(machine: &MachineFacts, facts: &Facts) -> bool {
    let seen = &machine.seen;
    let looked = facts.scope_of(seen).and_then(|scope| facts.access.get(&scope));
    seen.finalizer
        && seen.provider.as_ref().is_ok_and(|spec| !spec.placement.awaits_host())
        && seen.cluster().is_some()
        && looked.is_some_and(|access| access.is_ok() || machine.untouched)
        && facts.instance_of(seen).is_none()
}

/// Tells the Machines of a failure. Returns whether it is time to try again.
fn pass_on(setback: &Setback, group: &Digest, machines: &[&MachineFacts], facts: &Facts, plan: &mut Plan) -> bool {
    let Setback { failure, since, until, .. } = setback;
    let names = |machines: Vec<&&MachineFacts>| machines.iter().map(|m| m.seen.name.clone()).collect::<Vec<_>>();
    if failure.class == Class::Config || (failure.class == Class::NotYet && *until > *since + NOT_YET_PATIENCE) {
        if facts.launches.values().any(|open| open.launch.group == *group) {
            return false;
        }
        // A Machine that came after the failure gets an attempt of its own.
        let doomed = names(machines.iter().filter(|machine| machine.first_seen <= setback.at).collect());
        if !doomed.is_empty() {
            plan.note(Action::Reject { machines: doomed }, Reason::LaunchRejected(failure.clone()));
            return false;
        }
    } else {
        let told = |machine: &MachineFacts| machine.launch_trouble.as_ref().is_some_and(|t| t.failure.is_like(failure));
        let untold = names(machines.iter().filter(|machine| !told(machine)).collect());
        if !untold.is_empty() {
            plan.note(Action::Postpone { machines: untold }, Reason::LaunchPostponed(failure.clone()));
        }
        plan.retry(Reason::LaunchPostponed(failure.clone()), setback.step());
    }
    plan.reached(*until)
}

fn gather(
    digest: &Digest,
    group: &Group,
    machines: &[&MachineFacts],
    facts: &Facts,
    plan: &mut Plan,
) -> Option<Vec<Launch>> {
    let mut waiting: Vec<_> = machines.iter().filter(|m| !facts.index.slots.contains_key(&m.seen.uid)).collect();
    waiting.sort_by_key(|machine| machine.first_seen);
    let (oldest, newest) = (waiting.first()?, waiting.last()?);
    let (scope, spec) = (facts.scope_of(&oldest.seen)?, oldest.seen.provider.as_ref().ok()?);
    let Some(resolved) = group.resolved.as_ref().filter(|_| plan.now.clock < group.touched + RESOLVED_FOR) else {
        let action = Action::Resolve { group: digest.clone(), scope, spec: spec.clone() };
        plan.send(action, Reason::NeedInstances(waiting.len() as u32));
        return None;
    };

    let policy = facts.policy();
    let mut size = if facts.tagging_denied.contains(&scope) { 1 } else { policy.launch_batch as usize };
    if let Some(setback) = &group.setback {
        // One launch at a time finds out whether the trouble is over.
        if facts.launches.values().any(|open| open.launch.group == *digest) {
            return None;
        }
        if setback.failure.code == "ResourceCountExceeded" {
            size = size.min(waiting.len()).checked_shr(setback.tries).unwrap_or(0).max(1);
        }
        waiting.truncate(size);
    } else if !plan.reached((newest.first_seen + policy.launch_quiet).min(oldest.first_seen + policy.launch_window)) {
        waiting.truncate(waiting.len() - waiting.len() % size);
    }

    let tags = spec.instance_tags(scope.cluster.as_ref()?, &facts.infrastructure.tags);
    let launch = |batch: &[&&MachineFacts]| {
        let machines: Vec<_> = batch.iter().map(|m| (m.seen.name.clone(), m.seen.uid.clone())).collect();
        let mut tags = tags.clone();
        if let [(only, _)] = &machines[..] {
            tags.insert(keys::NAME_TAG.into(), only.to_string());
        }
        let token = Token::new(format!("machinist-{}", facts.unique(plan.now.turn, &machines)));
        let (group, scope, spec, resolved) = (digest.clone(), scope.clone(), spec.clone(), resolved.clone());
        Launch { token, group, scope, spec, resolved, tags, machines }
    };
    Some(waiting.chunks(size).map(launch).collect())
}
