//! Gathers Machines that ask the same of EC2 into launches.

use itertools::Itertools;

use super::{Group, Launch, Launcher};
use crate::{
    api::{
        ids::{Digest, MachineName, Token},
        keys,
        time::Span,
    },
    rules::{
        action::{Action, Verb},
        errands::Setback,
        facts::{Facts, MachineFacts, Queue},
        failure::Class,
        plan::Plan,
        reason::Reason,
        record::LogTime,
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
    // While the ledger is being written, nothing more can be opened.
    let writing = plan.errands.is_doing(Verb::Ledger);
    let used = (!writing && !facts.roll.queues.is_empty())
        .then(|| facts.launches.values().map(|open| size(&open.launch)).sum());
    let (mut room, mut open) = (used.map_or(0, |used| LEDGER_BYTES.saturating_sub(used)), Vec::new());
    let untried = Group::default();
    for (digest, queue) in &facts.roll.queues {
        let group = launcher.groups.get(digest).unwrap_or(&untried);
        if group.setback.as_ref().is_none_or(|setback| pass_on(setback, digest, queue, facts, plan)) {
            open.extend(gather(digest, group, queue, &mut room, facts, plan).unwrap_or_default());
        }
    }
    open
}

/// A generous guess at a launch's JSON.
fn size(launch: &Launch) -> usize {
    let tags: usize = launch.tags.iter().map(|(key, value)| 2 * (key.len() + value.len()) + 32).sum();
    4000 + tags + launch.machines.iter().map(|(name, _)| name.as_str().len() + 48).sum::<usize>()
}

/// Those for which it is safe to launch: EC2 has been looked at, and has shown no instance of their name.
fn ready<'a>(
    queued: impl DoubleEndedIterator<Item = &'a (LogTime, MachineName)> + Clone,
    facts: &'a Facts,
) -> impl DoubleEndedIterator<Item = &'a MachineFacts> + Clone {
    queued.map(|(_, name)| &*facts.machines[name]).filter(|machine| {
        let looked = facts.scope_of(&machine.seen).and_then(|scope| facts.access.get(&scope));
        looked.is_some_and(|access| access.is_ok() || machine.untouched) && facts.instance_of(&machine.seen).is_none()
    })
}

/// Tells the Machines of a failure. Returns whether it is time to try again.
fn pass_on(setback: &Setback, group: &Digest, queue: &Queue, facts: &Facts, plan: &mut Plan) -> bool {
    let Setback { failure, since, until, .. } = setback;
    let queued = queue.booked.iter().chain(&queue.waiting);
    if ready(queued.clone(), facts).next().is_none() {
        return false;
    }
    let those = |wanted: &dyn Fn(&MachineFacts) -> bool| {
        let machines = ready(queued.clone().filter(|(_, name)| wanted(&facts.machines[name])), facts);
        machines.map(|machine| machine.seen.name.clone()).sorted().collect_vec()
    };
    if failure.class == Class::Config || (failure.class == Class::NotYet && *until > *since + NOT_YET_PATIENCE) {
        if facts.launches.values().any(|open| open.launch.group == *group) {
            return false;
        }
        // A Machine that came after the failure gets an attempt of its own.
        let doomed = those(&|machine| machine.first_seen <= setback.at);
        if !doomed.is_empty() {
            plan.note(Action::Reject { machines: doomed }, Reason::LaunchRejected(failure.clone()));
            return false;
        }
    } else {
        let told = |machine: &MachineFacts| machine.launch_trouble.as_ref().is_some_and(|t| t.failure.is_like(failure));
        let untold = those(&|machine| !told(machine));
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
    queue: &Queue,
    room: &mut usize,
    facts: &Facts,
    plan: &mut Plan,
) -> Option<Vec<Launch>> {
    let (waiting, count) = (ready(queue.waiting.iter(), facts), queue.waiting.len());
    let (oldest, newest) = (waiting.clone().next()?, waiting.clone().next_back()?);
    let (scope, spec) = (facts.scope_of(&oldest.seen)?, oldest.seen.provider.as_ref().ok()?);
    let Some(resolved) = group.resolved.as_ref().filter(|_| plan.now.clock < group.touched + RESOLVED_FOR) else {
        let action = Action::Resolve { group: digest.clone(), scope, spec: spec.clone() };
        plan.send(action, Reason::NeedInstances(count as u32));
        return None;
    };

    let policy = facts.policy();
    let (mut most, mut full_only) = (usize::MAX, false);
    let mut each = if facts.tagging_denied.contains(&scope) { 1 } else { policy.launch_batch as usize };
    if let Some(setback) = &group.setback {
        // One launch at a time finds out whether the trouble is over.
        if facts.launches.values().any(|open| open.launch.group == *digest) {
            return None;
        }
        if setback.failure.code == "ResourceCountExceeded" {
            each = each.min(count).checked_shr(setback.tries).unwrap_or(0).max(1);
        }
        most = 1;
    } else if !plan.reached((newest.first_seen + policy.launch_quiet).min(oldest.first_seen + policy.launch_window)) {
        full_only = true;
    }
    if *room == 0 || (full_only && count < each) {
        return None;
    }

    let tags = spec.instance_tags(scope.cluster.as_ref()?, &facts.infrastructure.tags);
    let launch = |batch: Vec<&MachineFacts>| {
        let machines: Vec<_> = batch.iter().map(|m| (m.seen.name.clone(), m.seen.uid.clone())).collect();
        let mut tags = tags.clone();
        if let [(only, _)] = &machines[..] {
            tags.insert(keys::NAME_TAG.into(), only.to_string());
        }
        let token = Token::new(format!("machinist-{}", facts.unique(plan.now.turn, &machines)));
        let (group, scope, spec, resolved) = (digest.clone(), scope.clone(), spec.clone(), resolved.clone());
        let sender = super::Sender { term: facts.start.seed.clone(), inherited: false };
        Launch { token, group, scope, spec, resolved, tags, machines, sender }
    };
    let batches = waiting.chunks(each);
    let batches = batches.into_iter().map(Vec::from_iter).filter(|batch| !full_only || batch.len() == each);
    let fits = |launch: &Launch| {
        *room = room.saturating_sub(size(launch));
        *room > 0
    };
    Some(batches.take(most).map(launch).take_while(fits).collect())
}
