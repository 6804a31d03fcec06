//! Sees each open launch through: sends it, ends its surplus, and closes it once nothing can leak.

use itertools::Itertools;

use super::{Launch, Launcher, Progress, Sender};
use crate::{
    api::ids::Token,
    rules::{
        action::{Action, Place},
        errands::{Setback, Task},
        facts::{Facts, OpenLaunch},
        failure::INSTANCE_NOT_FOUND,
        plan::{Interest, Plan},
        reason::Reason,
        record::Subject,
    },
};

/// Returns the launches to sign, and those to close.
pub fn decide(launcher: &Launcher, facts: &Facts, plan: &mut Plan) -> (Vec<Launch>, Vec<Token>) {
    for scope in facts.launches.values().map(|open| &open.launch.scope).sorted().dedup() {
        plan.watch(Interest { scope: scope.clone(), instance: None });
    }
    let (mut sign, mut close) = (Vec::new(), Vec::new());
    for open in facts.launches.values() {
        let launch = &open.launch;
        let accounted_for = account_for_instances(launch, facts, plan);
        let is_ours = launch.sender.term == facts.start.seed;
        let progress = if is_ours { launcher.progress(&launch.token) } else { Progress::UNKNOWN };
        if plan.errands.is_busy_with(&Task::launching(&launch.token)) {
            continue;
        }
        if is_answered(open, progress, facts) {
            close.extend(accounted_for.then(|| launch.token.clone()));
        } else if !is_ours {
            sign.push(Launch { sender: Sender { term: facts.start.seed.clone(), inherited: true }, ..launch.clone() });
        } else {
            let first = progress == Progress::Unsent;
            let reason =
                if first { Reason::NeedInstances(launch.machines.len() as u32) } else { Reason::LaunchInDoubt };
            // A launch that is being closed must not be sent.
            let closing = |sent: &Action| matches!(sent, Action::Ledger { close, .. } if close.contains(&launch.token));
            if !plan.errands.pending().any(|sent| closing(&sent.action)) {
                plan.send(Action::Launch(Box::new(launch.clone())), reason);
            }
        }
    }
    (sign, close)
}

fn is_answered(open: &OpenLaunch, progress: Progress, facts: &Facts) -> bool {
    let launch = &open.launch;
    match progress {
        Progress::Answered => true,
        Progress::Unsent => !launch.machines.iter().any(|(name, _)| facts.needs_instance(name)),
        Progress::InDoubt { since, refuted } => {
            let last_sent = since.unwrap_or(open.first_seen.max(facts.started_at));
            launch.slots().all(|(slot, _)| facts.index.instances_by_slot.get(&slot).next().is_some())
                || refuted.is_some_and(|refuted| refuted >= last_sent + facts.policy().visibility_grace)
        }
    }
}

/// Terminates what no Machine will claim. Returns whether every instance seen is claimed or ended.
fn account_for_instances(launch: &Launch, facts: &Facts, plan: &mut Plan) -> bool {
    let Some(loose) = facts.loose.get(&launch.token) else { return true };
    let mut accounted_for = loose.awaited.is_empty();
    for instance in loose.surplus.iter().map(|id| &facts.instances[id]) {
        let at = Place { scope: launch.scope.clone(), account: instance.account.clone(), zone: instance.zone.clone() };
        let terminate = Action::Terminate { at };
        plan.subject = Subject { instance: Some(instance.id.clone()), ..Subject::default() };
        // EC2 forgets an instance an hour after its end, which a daemon that was away never saw.
        let is_forgotten = |setback: &Setback| {
            setback.failure.code == INSTANCE_NOT_FOUND && setback.at >= setback.since + facts.policy().visibility_grace
        };
        if !plan.setback_of(&terminate).is_some_and(is_forgotten) {
            plan.send(terminate, Reason::Surplus(launch.token.clone()));
            accounted_for = false;
        }
        plan.subject = Subject::default();
    }
    accounted_for
}
