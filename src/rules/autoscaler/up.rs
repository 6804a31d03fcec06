//! Packs unschedulable pods onto the nodes that are idle or on their way, and then onto new ones.

use std::{cmp::Reverse, collections::BTreeSet};

use itertools::Itertools;

use super::{
    Motive, NodeShape, PodShape, Pods, Resources,
    group::{Group, Totals, is_ours, is_tainted},
    known::Demand,
    seen::Tuning,
};
use crate::{
    api::{
        ids::{Digest, NodeName},
        time::Span,
    },
    rules::{
        action::{Action, Verb},
        facts::Facts,
        plan::Plan,
        record::{LogTime, Seq, Subject},
    },
};

/// The scheduler backs off for up to ten seconds, and then needs time to bind.
const SCHEDULER_CATCHES_UP: Span = Span::seconds(30);
/// The scheduler may hear of a node a little later than we do.
const SCHEDULER_LAG: Span = Span::seconds(2);
/// A pod that waits for less than this needs no explanation.
const EXPLAIN_AFTER: Span = Span::seconds(5);
const EXPLANATIONS_AT_ONCE: usize = 20;
/// If something puts `replicas` back, as a GitOps tool does, we must not race it.
const RAISE_AGAIN_AFTER: Span = Span::minutes(1);

/// Room on one node, real or to come.
struct Bin<'a> {
    /// An index into the packing's shapes.
    shape: usize,
    room: Resources,
    kind: Kind<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind<'a> {
    Coming,
    /// It began to take pods at this time, and the scheduler may not have got round to it.
    Fresh(LogTime),
    /// Empty. If `settled`, the scheduler has had time to use it.
    Idle {
        node: &'a NodeName,
        settled: bool,
    },
    /// This decision adds it to that group.
    New(usize),
}

#[derive(Default)]
struct Growth {
    machines: u32,
    pods: Pods,
    shapes: Vec<Digest>,
    cause: Option<Seq>,
}

struct Packing<'a> {
    groups: &'a [Group<'a>],
    tuning: &'a Tuning,
    /// Each group's next node, and then the idle nodes.
    shapes: Vec<NodeShape>,
    bins: Vec<Bin<'a>>,
    totals: Totals<'a>,
    growth: Vec<Growth>,
    wanted: BTreeSet<&'a NodeName>,
}

/// Returns the empty nodes that pending pods fit.
pub fn decide<'a>(
    groups: &'a [Group<'a>],
    tuning: &'a Tuning,
    facts: &'a Facts,
    plan: &mut Plan,
) -> BTreeSet<&'a NodeName> {
    let known = &facts.autoscaling;
    let demands = known.demands.iter().filter(|(_, demand)| demand.pending.shape.priority >= tuning.least_priority);
    // Largest first, and trials last, since they can use any node that is added for others.
    let demands = demands.sorted_by_key(|(_, demand)| {
        let PodShape { requests, unmodelled, .. } = &demand.pending.shape;
        (unmodelled.is_some(), Reverse((requests.gpus(), requests.millicores, requests.memory)))
    });
    let demands: Vec<_> = demands.collect();
    if demands.is_empty() && !tuning.enforce_min {
        return BTreeSet::new();
    }
    let mut packing = Packing::new(groups, tuning, facts, plan);
    let minimums = packing.reach_minimums();
    // Until its outcome shows the new `replicas`, a raise would be counted as not made.
    let settled = !plan.errands.is_doing(Verb::Scale);
    let mut explanations = plan.errands.pending().filter(|sent| sent.action.verb() == Verb::Decline).count();
    for (digest, demand) in demands {
        let young = demand.arrivals.iter().filter(|(at, _)| !plan.reached(*at + tuning.new_pod_delay));
        let due = demand.pending.count.saturating_sub(young.map(|(_, count)| count).sum());
        let Err((left, obstacle)) = packing.place(digest, demand, due) else { continue };
        if !settled || !plan.reached(demand.since + EXPLAIN_AFTER) {
            continue;
        }
        if demand.declined.as_ref() != Some(&obstacle) && explanations < EXPLANATIONS_AT_ONCE {
            explanations += 1;
            let mut pods = Pods::default();
            pods.add(left, &demand.pending.examples);
            let named = demand.pending.examples[..pods.names.len()].to_vec();
            (plan.subject, plan.cause) = (Subject::default(), Some(demand.changed.1));
            plan.send(
                Action::Decline { shape: digest.clone(), pods: named },
                Motive::NoScaleUp { pods, obstacle }.into(),
            );
        }
    }

    for ((group, growth), for_minimum) in groups.iter().zip(packing.growth).zip(minimums).filter(|_| settled) {
        let (set, from) = (group.set.name.clone(), group.set.replicas);
        let to = from + growth.machines;
        let last = known.sets.get(&set).and_then(|past| past.raise.as_ref());
        let retired_since = |done| known.last_delete.is_some_and(|at| at > done);
        let undone = last.filter(|last| last.from == from).and_then(|last| last.done).filter(|at| !retired_since(*at));
        if to == from || undone.is_some_and(|at| !plan.reached(at + RAISE_AGAIN_AFTER)) {
            continue;
        }
        (plan.subject, plan.cause) = (Subject { set: Some(set.clone()), ..Subject::default() }, growth.cause);
        let motive = if growth.machines == for_minimum {
            Motive::BelowMinimum { set, min: group.bounds.min }
        } else {
            Motive::PodsPending { pods: growth.pods, set, from, to }
        };
        plan.send(Action::Scale { from, to, shapes: growth.shapes }, motive.into());
    }
    packing.wanted
}

impl<'a> Packing<'a> {
    fn new(groups: &'a [Group<'a>], tuning: &'a Tuning, facts: &'a Facts, plan: &mut Plan) -> Self {
        let read = &facts.autoscaling.read;
        let next = |group: &Group| group.next.as_ref().map(|next| next.shape.clone()).unwrap_or_default();
        let mut shapes: Vec<_> = groups.iter().map(next).collect();
        let mut totals = Totals::of(&tuning.limits, facts.nodes.values().map(|node| &*node.seen));
        let mut bins = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            let room = shapes[index].room.clone();
            let like_next = |kind| Bin { shape: index, room: room.clone(), kind };
            for (_, node, opened) in &group.working {
                let node = &node.seen;
                if let Some(opened) = opened.filter(|at| !plan.reached(*at + SCHEDULER_CATCHES_UP)) {
                    bins.push(like_next(Kind::Fresh(opened)));
                } else if node.is_ready() && !node.cordoned && !read.occupied.contains(&node.name) {
                    let taints = node.taints.iter().filter(|taint| !is_ours(taint)).cloned().collect();
                    let mut shape =
                        NodeShape { labels: node.labels.clone(), taints, room: node.size.allocatable.clone() };
                    // Its GPUs show only once their driver is installed.
                    if shape.room.gpus() == 0 && room.gpus() > 0 {
                        shape.room.other.extend(room.other.clone());
                    }
                    let shape = shape.with_daemons(read.daemons.as_deref().unwrap_or_default());
                    let vacated = read.vacated.get(&node.name);
                    let settled =
                        !is_tainted(node) && vacated.is_none_or(|(at, _)| plan.reached(*at + SCHEDULER_CATCHES_UP));
                    let kind = Kind::Idle { node: &node.name, settled };
                    bins.push(Bin { shape: shapes.len(), room: shape.room.clone(), kind });
                    shapes.push(shape);
                }
            }
            bins.extend((0..group.coming.min(group.bounds.max)).map(|_| like_next(Kind::Coming)));
            group.next.iter().for_each(|next| totals.add(&next.capacity, &next.shape.labels, group.nodeless));
        }
        let growth = groups.iter().map(|_| Growth::default()).collect();
        Self { groups, tuning, shapes, bins, totals, growth, wanted: BTreeSet::new() }
    }

    /// Returns how many machines each group gains.
    fn reach_minimums(&mut self) -> Vec<u32> {
        for (index, group) in self.groups.iter().enumerate().filter(|_| self.tuning.enforce_min) {
            while self.size(index) < group.bounds.min && self.barrier(index).is_none() {
                self.open(index);
            }
        }
        self.growth.iter().map(|growth| growth.machines).collect()
    }

    fn size(&self, group: usize) -> u32 {
        self.groups[group].set.replicas + self.growth[group].machines
    }

    /// Why the group cannot have one more machine.
    fn barrier(&self, index: usize) -> Option<String> {
        let group = &self.groups[index];
        let Some(next) = &group.next else { return Some("the size of its instances is unknown".into()) };
        if self.size(index) >= group.bounds.max {
            return Some(format!("it is at its maximum of {}", group.bounds.max));
        }
        let limited = || self.totals.exceeded_by(next).map(|limit| format!("resourceLimits allows no more: {limit}"));
        group.trouble.clone().or_else(limited)
    }

    fn open(&mut self, group: usize) {
        self.groups[group].next.iter().for_each(|next| self.totals.add(&next.capacity, &next.shape.labels, 1));
        self.growth[group].machines += 1;
        self.bins.push(Bin { shape: group, room: self.shapes[group].room.clone(), kind: Kind::New(group) });
    }

    /// Finds room for `count` pods, or says how many are left and why.
    fn place(&mut self, digest: &Digest, demand: &Demand, count: u32) -> Result<(), (u32, String)> {
        let pod = &demand.pending.shape;
        // Whether a node helps such a pod is learnt one node at a time.
        let mut left = if pod.unmodelled.is_some() { count.min(1) } else { count };
        let mut admits = vec![None; self.shapes.len()];
        let (mut index, mut added, mut refused_idle) = (0, 0, false);
        let mut unused = None;
        while left > 0 {
            if index == self.bins.len() {
                if let Some(constraint) = pod.unmodelled.filter(|_| refused_idle || demand.tried.is_some()) {
                    return Err((count, format!("a fitting node did not help, perhaps because of {constraint}")));
                }
                let unplaced = if pod.unmodelled.is_some() { count } else { left };
                self.open(self.best_group(pod, left).ok_or_else(|| (unplaced, self.obstacles(pod)))?);
            }
            let bin = &mut self.bins[index];
            index += 1;
            let taken = bin.room.holds(&pod.requests).0.min(left);
            // A pod that became unschedulable after a node opened has been tried there already.
            let passed_over = matches!(bin.kind, Kind::Fresh(opened) if demand.since > opened + SCHEDULER_LAG);
            if taken == 0 || passed_over {
                continue;
            }
            if !*admits[bin.shape].get_or_insert_with(|| self.shapes[bin.shape].holds(pod).is_ok()) {
                continue;
            }
            match bin.kind {
                Kind::Idle { .. } if pod.unmodelled.is_some() => {
                    refused_idle = true;
                    continue;
                }
                Kind::Idle { node, settled } => {
                    self.wanted.insert(node);
                    unused = unused.or(settled.then_some(node));
                }
                Kind::New(group) => {
                    let growth = &mut self.growth[group];
                    // The newest pods are the ones that earlier machines were not added for.
                    growth.pods.add(taken, demand.pending.examples.iter().skip(added));
                    added += taken as usize;
                    growth.cause = growth.cause.max(Some(demand.changed.1));
                    if pod.unmodelled.is_some() {
                        growth.shapes.push(digest.clone());
                    }
                }
                Kind::Coming | Kind::Fresh(_) => {}
            }
            bin.room.take(&pod.requests, taken);
            left -= taken;
        }
        unused.map_or(Ok(()), |node| {
            Err((count, format!("node {node} is empty and fits, but the scheduler does not use it")))
        })
    }

    /// The one whose node these pods would fill best. Like sets tie, and then the smallest grows.
    fn best_group(&self, pod: &PodShape, count: u32) -> Option<usize> {
        let scored = self.groups.iter().enumerate().filter_map(|(index, group)| {
            let pods = u128::from(self.shapes[index].holds(pod).ok()?.min(count));
            let (capacity, requests) = (&group.next.as_ref()?.capacity, &pod.requests);
            let percent = |each: u64, all: u64| 100 * pods * u128::from(each) / u128::from(all);
            let filled = percent(requests.millicores, capacity.millicores) + percent(requests.memory, capacity.memory);
            let wastes_gpus = capacity.gpus() > 0 && requests.gpus() == 0;
            let size = if self.tuning.balance { self.size(index) } else { 0 };
            self.barrier(index).is_none().then_some((wastes_gpus, Reverse(filled), capacity.millicores, size, index))
        });
        scored.min().map(|(.., index)| index)
    }

    fn obstacles(&self, pod: &PodShape) -> String {
        const LISTED: usize = 8;
        let each = self.groups.iter().enumerate().map(|(index, group)| {
            let misfit = group.next.as_ref().and_then(|next| next.shape.holds(pod).err());
            let obstacle = misfit.map(|misfit| misfit.to_string()).or_else(|| self.barrier(index));
            (misfit.is_some(), format!("set {}: {}", group.set.name, obstacle.unwrap_or_default()))
        });
        // The sets that the pod would fit are the ones to do something about.
        let listed = each.sorted_by_key(|(misfit, _)| *misfit).take(LISTED).map(|(_, text)| text).join("; ");
        match self.groups.len() {
            0 => "no set has a MachineAutoscaler".into(),
            1..=LISTED => listed,
            all => format!("{listed}; and {} more sets", all - LISTED),
        }
    }
}
