//! Which Machines a shrinking set gives up first.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::{
    api::{machine_set::DeletePolicy, time::WallTime},
    rules::{
        facts::{Facts, MachineFacts},
        reason::Choice,
        record::Seq,
    },
};

type MarkedAt = (Option<WallTime>, Option<Seq>);

/// The first variant goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// The autoscaler marks and lowers `replicas` one Machine at a time, so its oldest mark is the one now due.
    MarkedAndTainted(MarkedAt),
    /// A mark never expires, so the newest is the likeliest to be meant.
    Marked(Reverse<MarkedAt>),
    Failed,
    NoInstance,
    NoNode,
    Working,
}

pub fn in_order<'a>(
    members: &[&'a MachineFacts],
    policy: DeletePolicy,
    facts: &Facts,
) -> Vec<(&'a MachineFacts, Choice)> {
    let ranked = members.iter().filter(|machine| machine.seen.hands_off.is_none()).map(|&machine| {
        let (rank, choice) = rank(machine, policy, facts);
        ((rank, by_age(machine, policy, facts), &machine.seen.name), machine, choice)
    });
    ranked.sorted_by(|a, b| a.0.cmp(&b.0)).map(|(_, machine, choice)| (machine, choice)).collect()
}

fn rank(machine: &MachineFacts, policy: DeletePolicy, facts: &Facts) -> (Rank, Choice) {
    let (seen, status) = (&machine.seen, &machine.seen.status);
    let node = facts.node_of(seen);
    if let Some(mark) = &seen.mark {
        let at = (mark.at.map(WallTime::whole_seconds), machine.marked);
        let tainted = node.is_some_and(|node| node.seen.has_autoscaler_taint());
        let rank = if tainted { Rank::MarkedAndTainted(at) } else { Rank::Marked(Reverse(at)) };
        (rank, Choice::Marked { by: mark.by.clone() })
    } else if seen.has_failed() || status.error_reason.is_some() || status.error_message.is_some() {
        (Rank::Failed, Choice::Failed)
    } else if node.is_some() {
        (Rank::Working, Choice::Policy(policy))
    } else {
        (if seen.has_had_instance() { Rank::NoNode } else { Rank::NoInstance }, Choice::NoNode)
    }
}

/// Random may take any, and takes the newest. A Machine restored from a backup is as old as its Node.
fn by_age(machine: &MachineFacts, policy: DeletePolicy, facts: &Facts) -> i64 {
    let created = machine.seen.created;
    let born = facts.node_of(&machine.seen).map_or(created, |node| created.min(node.seen.created));
    if policy == DeletePolicy::Oldest { born.0 } else { -born.0 }
}
