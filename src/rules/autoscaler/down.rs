//! Retires empty nodes: taint, look again, then lower `replicas` in a write that names the Machine.
//!
//! The taint is the choice, and it stands in the cluster. Whoever finds it carries on with that node or takes it back.

use std::{cmp::Reverse, collections::BTreeSet};

use itertools::Itertools;

use super::{
    Autoscaler, Motive,
    group::{AVOIDED_FOR, Group, Totals, is_tainted},
    seen::Tuning,
};
use crate::{
    api::{
        autoscaling::SCALE_DOWN_DISABLED,
        ids::{Digest, NodeName},
        time::Span,
    },
    rules::{
        action::{Action, Verb},
        facts::{Facts, MachineFacts, NodeFacts},
        plan::Plan,
        reason::Reason,
        record::{LogTime, Seq, Subject},
        seen::{MachineSeen, NodeSeen},
        set::retired,
    },
};

/// Time for the scheduler to see the taint, and to finish binding any pod that it had placed.
const TAINT_SETTLES: Span = Span::seconds(5);
const TAINTED_AT_ONCE: usize = 20;

struct Candidate<'a> {
    group: usize,
    machine: &'a MachineFacts,
    node: &'a NodeSeen,
    /// Since when it has been empty, and the record that showed it.
    empty: (LogTime, Seq),
    chosen: bool,
}

pub fn decide(
    own: &Autoscaler,
    groups: &[Group],
    wanted: &BTreeSet<&NodeName>,
    tuning: &Tuning,
    facts: &Facts,
    plan: &mut Plan,
) {
    let known = &facts.autoscaling;
    let in_flight = |verb, node: &NodeSeen| {
        let mut sent = plan.errands.pending();
        sent.any(|sent| sent.action.verb() == verb && sent.subject.node.as_ref() == Some(&node.name))
    };
    let (mut candidates, mut kept) = (Vec::new(), Vec::new());
    for (index, group) in groups.iter().enumerate() {
        for &(machine, node, opened) in &group.working {
            let chosen = is_tainted(&node.seen) || in_flight(Verb::Taint, &node.seen);
            match keeps(group, machine, node, wanted, tuning, facts) {
                Some(why) => kept.extend(chosen.then(|| (&*node.seen, why.to_string()))),
                None if in_flight(Verb::Untaint, &node.seen) => {}
                None => {
                    let Some((at, seq)) = known.read.vacated.get(&node.seen.name).copied().or(known.read.pods) else {
                        continue;
                    };
                    let empty = (at.max(opened.unwrap_or(node.first_seen)), seq);
                    candidates.push(Candidate { group: index, machine, node: &node.seen, empty, chosen });
                }
            }
        }
    }
    // Those already chosen stay chosen. Then the longest empty go, and of those the newest.
    candidates.sort_by_key(|one| (!one.chosen, one.empty.0, Reverse(one.machine.seen.created)));

    let mut spare = groups.iter().map(|group| give_up(group, facts, plan)).collect_vec();
    let staying = facts.nodes.values().map(|node| &*node.seen).filter(|node| !is_leaving(node, facts));
    let mut totals = Totals::of(&tuning.limits, staying);
    let delays = [
        (known.last_add, tuning.delay_after_add),
        (known.last_delete, tuning.delay_after_delete),
        (known.last_failure, tuning.delay_after_failure),
    ];
    let rested = delays.into_iter().filter_map(|(last, delay)| Some(last? + delay)).max().unwrap_or_default();
    let (mut going, mut retiring) = (BTreeSet::new(), BTreeSet::new());
    for one in &candidates {
        let is_due = |plan: &mut Plan| plan.reached(rested.max(one.empty.0 + tuning.unneeded_time));
        if !one.chosen && (going.len() >= TAINTED_AT_ONCE || spare[one.group] == 0 || !is_due(plan)) {
            continue;
        }
        let allowed = match spare[one.group] {
            0 => Err("its set has no machine to spare".into()),
            _ => totals.remove(one.node).map_err(|limit| format!("resourceLimits allows no fewer: {limit}")),
        };
        if let Err(why) = allowed {
            kept.extend(one.chosen.then_some((one.node, why)));
            continue;
        }
        spare[one.group] -= 1;
        going.insert(&one.node.name);
        plan.subject = facts.subject(&one.machine.seen);
        let (chosen_by, reason) = known.choice_of(&one.machine.seen.name);
        plan.cause = chosen_by;
        if !is_tainted(one.node) {
            plan.cause = Some(one.empty.1);
            let empty_for = Span::seconds(plan.now.clock.since(one.empty.0).0 / 1000);
            plan.send(Action::Taint, Motive::NodeUnneeded(empty_for).into());
        } else if in_flight(Verb::Taint, one.node) {
            // The watch has overtaken the outcome, which is what starts the wait.
        } else if !own.rechecked.contains(&one.node.name) {
            let landed = own.tainted.get(&one.node.name).copied().unwrap_or(facts.started_at);
            if plan.reached(landed + TAINT_SETTLES) {
                plan.send(Action::Recheck, reason);
            }
        } else if retiring.insert(one.group) {
            retire(&groups[one.group], reason, plan);
        }
    }
    let why = |node: &NodeSeen| kept.iter().find(|(kept, _)| kept.name == node.name).map(|(_, why)| why.clone());
    take_back(facts, plan, |node| {
        (!going.contains(&node.name)).then(|| why(node).unwrap_or("it is not in an autoscaled set".into()))
    });
}

/// Why this node must stay, if it must.
fn keeps(
    group: &Group,
    machine: &MachineFacts,
    node: &NodeFacts,
    wanted: &BTreeSet<&NodeName>,
    tuning: &Tuning,
    facts: &Facts,
) -> Option<&'static str> {
    let node = &node.seen;
    let anothers = || !is_tainted(node) && node.has_autoscaler_taint();
    Some(match () {
        () if facts.autoscaling.read.occupied.contains(&node.name) => "it runs a pod",
        () if !tuning.scale_down => "scaleDown is not enabled",
        () if facts.pause(Some(&group.set.name)).is_some() => "removals are paused",
        () if wanted.contains(&node.name) => "a pending pod fits it",
        () if node.annotations.get(SCALE_DOWN_DISABLED) == Some(&Digest::of_bytes(b"true")) => {
            "its scale-down is disabled"
        }
        // A partition empties nodes too. They are for the health checks, which have a brake.
        () if !node.is_ready() => "it is not Ready",
        () if machine.seen.hands_off.is_some() || anothers() => "another controller has it",
        () if facts.is_control_plane(&machine.seen) => "it is a control-plane node",
        () => return None,
    })
}

/// Drops Machines that could not be launched. Returns how many working ones the set can then spare.
fn give_up(group: &Group, facts: &Facts, plan: &mut Plan) -> u32 {
    let (set, min) = (group.set, group.bounds.min);
    let unheld = |machine: &&&MachineFacts| machine.seen.hands_off.is_none() && facts.pause(Some(&set.name)).is_none();
    if let Some(machine) = group.stillborn.iter().find(unheld) {
        let failure = machine.seen.status.error_message.clone().unwrap_or_default();
        let reason = Motive::NeverLaunched(failure).into();
        plan.subject = facts.subject(&machine.seen);
        plan.cause = machine.launch_trouble.as_ref().map(|trouble| trouble.decided);
        if set.replicas > min {
            retire(group, reason, plan);
        } else if machine.seen.status.error_reason.as_deref() == Some(super::NO_CAPACITY)
            || plan.reached(machine.first_seen + AVOIDED_FOR)
        {
            // The set needs it, so a fresh Machine goes on asking.
            plan.send(Action::Remove, reason);
        }
    }
    let ready = group.working.iter().filter(|(_, node, _)| node.seen.is_ready()).count() as u32;
    // A set with too many Machines is about to choose some itself.
    if group.members > set.replicas { 0 } else { ready.saturating_sub(min) }
}

/// Each lowers the `replicas` that it saw, so a set has one in flight at a time.
fn retire(group: &Group, reason: Reason, plan: &mut Plan) {
    let mut sent = plan.errands.pending().filter(|sent| sent.subject.set.as_ref() == Some(&group.set.name));
    if !sent.any(|sent| sent.action.verb() == Verb::Retire) && group.members <= group.set.replicas {
        plan.send(Action::Retire { from: group.set.replicas }, reason);
    }
}

fn machine_of<'a>(node: &NodeSeen, facts: &'a Facts) -> Option<&'a MachineSeen> {
    Some(&facts.machines[facts.index.claimants.get(&node.instance()?).next()?].seen)
}

fn is_leaving(node: &NodeSeen, facts: &Facts) -> bool {
    machine_of(node, facts).is_some_and(|machine| {
        let set = machine.owner.as_ref().and_then(|owner| facts.set_owning(owner));
        machine.deleted.is_some() || set.is_some_and(|set| retired::is_listed(set, machine))
    })
}

/// Lifts our taint from each node that has a reason to stay and is not already on its way out.
pub fn take_back(facts: &Facts, plan: &mut Plan, stays: impl Fn(&NodeSeen) -> Option<String>) {
    let tainted =
        facts.nodes.values().map(|node| &*node.seen).filter(|node| is_tainted(node) && !is_leaving(node, facts));
    for node in tainted {
        let mut sent = plan.errands.pending().filter(|sent| sent.subject.node.as_ref() == Some(&node.name));
        let Some(why) = stays(node).filter(|_| !sent.any(|sent| sent.action.verb() == Verb::Retire)) else { continue };
        let subject = machine_of(node, facts).map(|machine| facts.subject(machine)).unwrap_or_default();
        (plan.subject, plan.cause) = (Subject { node: Some(node.name.clone()), ..subject }, None);
        plan.send(Action::Untaint, Motive::NodeKept(why).into());
    }
}
