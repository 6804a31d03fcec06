//! An autoscaled set as it stands: its Machines by state, and what its next node will be like.

use super::{
    NodeShape, Resources,
    known::instance_type,
    seen::{Bounds, Limit, Measure, Tuning},
};
use crate::{
    api::{
        Labels,
        autoscaling::{self as keys, CAPACITY_PREFIX},
        keys::AUTOSCALER_TAINT,
        machine::Taint,
        time::Span,
    },
    rules::{
        facts::{Facts, MachineFacts, NodeFacts},
        plan::Plan,
        record::LogTime,
        seen::{NodeSeen, SetSeen},
        set::retired,
    },
};

/// A shortage that outlasts the first few retries is worth going round.
const SHORTAGE_PATIENCE: Span = Span::seconds(30);
/// How long a set is passed over after one of its Machines could not be launched.
pub const AVOIDED_FOR: Span = Span::minutes(5);
/// The kubelet's default. OpenShift's is higher, and a real node's figure replaces this.
const USUAL_PODS: u64 = 110;
/// The reasons for which a set waits instead of making its Machines.
const CANNOT_CREATE: [&str; 3] = ["InvalidSelector", "MachinesMissSelector", "CommandFailed"];
const STORAGE: &str = "ephemeral-storage";

pub struct Group<'a> {
    pub set: &'a SetSeen,
    pub bounds: &'a Bounds,
    /// None while the size of its instances is unknown.
    pub next: Option<NextNode>,
    pub members: u32,
    /// Machines, made or not yet made, whose nodes will soon take pods.
    pub coming: u32,
    /// Those that have no Node and may yet get one, however late.
    pub nodeless: u32,
    /// Each with when it first took pods.
    pub working: Vec<(&'a MachineFacts, &'a NodeFacts, Option<LogTime>)>,
    /// Failed without ever having an instance.
    pub stillborn: Vec<&'a MachineFacts>,
    /// Why adding to it would not bring a node now.
    pub trouble: Option<String>,
}

pub struct NextNode {
    pub shape: NodeShape,
    pub capacity: Resources,
}

impl<'a> Group<'a> {
    pub fn of(set: &'a SetSeen, facts: &'a Facts, tuning: &Tuning, plan: &mut Plan) -> Option<Self> {
        let known = &facts.autoscaling;
        let bounds = known.bounds(&set.name).filter(|_| set.hands_off.is_none() && !set.deleted)?;
        let (working, stillborn) = Default::default();
        let mut group =
            Self { set, bounds, next: None, members: 0, coming: 0, nodeless: 0, working, stillborn, trouble: None };
        let mut late = None;
        for machine in facts.owned_by(Some(&set.uid)) {
            let seen = &machine.seen;
            if seen.deleted.is_some() || !set.selector.matches(&seen.labels) || retired::is_listed(set, seen) {
                continue;
            }
            group.members += 1;
            let node = facts.node_of(seen);
            group.nodeless += u32::from(node.is_none() && !seen.has_failed());
            let left = Span(tuning.provision_time.0.saturating_sub(Span::from(plan.now.time.since(seen.created)).0));
            let starved = known.starved.get(&seen.name).filter(|_| !seen.has_had_instance());
            // A startup taint can come after the Node has registered, from its Machine's spec.
            let started = node.filter(|node| !node.seen.taints.iter().any(|taint| known.is_startup_taint(&taint.key)));
            if let Some((node, opened)) = started.and_then(|node| Some((node, known.opened.get(&node.seen.name)?))) {
                group.working.push((machine, node, *opened));
            } else if seen.has_failed() {
                group.stillborn.extend((!seen.has_had_instance()).then_some(machine));
            } else if starved.is_some_and(|since| plan.reached(*since + SHORTAGE_PATIENCE)) {
                group.trouble = Some("EC2 has no capacity for it".into());
            } else if !plan.reached(plan.now.clock + left) {
                group.coming += 1;
            } else if node.is_some() || seen.status.node.is_none() {
                late = late.max(Some((seen.created, &seen.name)));
            }
        }
        let unmade = set.replicas.saturating_sub(group.members);
        let gave_up = known.sets.get(&set.name).and_then(|past| past.gave_up);
        if !group.stillborn.is_empty() || gave_up.is_some_and(|at| !plan.reached(at + AVOIDED_FOR)) {
            group.trouble = Some("its last launch failed".into());
        } else if let Some((created, name)) = late
            && group.working.iter().all(|(machine, ..)| machine.seen.created <= created)
        {
            group.trouble = Some(format!("machine {name} has not joined in {}", tuning.provision_time));
        }
        group.nodeless += unmade;
        match set.status.conditions.iter().find(|condition| {
            unmade > 0
                && condition.kind == "Waiting"
                && condition.reason.as_deref().is_some_and(|code| CANNOT_CREATE.contains(&code))
        }) {
            Some(_) => group.trouble = Some("it cannot create Machines".into()),
            None => group.coming += unmade,
        }
        group.next = group.next_node(facts);
        Some(group)
    }

    /// A real node says most. The template then says what is new, and EC2 and the annotations fill in from zero.
    fn next_node(&self, facts: &Facts) -> Option<NextNode> {
        let (known, blueprint) = (&facts.autoscaling, &self.set.blueprint);
        let wanted = blueprint.instance_type.as_deref()?;
        let alike = |(machine, ..): &&(&MachineFacts, _, _)| instance_type(&machine.seen) == Some(wanted);
        // Taints that only some have were put there by hand.
        let live =
            self.working.iter().filter(alike).map(|(_, node, _)| &*node.seen).min_by_key(|node| node.taints.len());
        let past = known.sets.get(&self.set.name).and_then(|past| past.sample.as_ref());
        let remembered = past.filter(|(name, _)| name == wanted).map(|(_, node)| node);
        let hint = |key: &str| self.set.annotations.get(&format!("{CAPACITY_PREFIX}{key}")).map(String::as_str);

        let mut capacity =
            Resources { pods: USUAL_PODS, other: [(STORAGE.into(), u64::MAX)].into(), ..Resources::default() };
        let gpu = hint("gpu-type").unwrap_or(keys::NVIDIA_GPU);
        let mut labels = Labels::from([("kubernetes.io/os".into(), "linux".into())]);
        if let Some(size) = known.types.get(wanted) {
            (capacity.millicores, capacity.memory) = (u64::from(size.vcpus) * 1000, size.memory_mib << 20);
            capacity.set(gpu, &size.gpus.to_string());
        }
        let hints = [
            ("cpu", "cpu"),
            ("memory", "memory"),
            ("maxPods", "pods"),
            ("gpu-count", gpu),
            ("ephemeral-disk", STORAGE),
        ];
        hints.into_iter().for_each(|(key, name)| hint(key).into_iter().for_each(|text| capacity.set(name, text)));
        let listed = |key| hint(key).into_iter().flat_map(|list| list.split(',')).map(str::trim);
        // A label that is only promised would make each next node seem to fit where the real ones do not.
        let promised =
            listed("labels").filter(|_| live.or(remembered).is_none()).filter_map(|pair| pair.split_once('='));
        labels.extend(promised.map(|(key, value)| (key.into(), value.into())));
        // The annotation keeps the architecture of an earlier instance type.
        labels.extend(known.types.get(wanted).map(|size| (keys::ARCH.into(), size.architecture().into())));
        let mut taints: Vec<_> = listed("taints").filter_map(parse_taint).chain(blueprint.taints.clone()).collect();

        let mut room = capacity.clone();
        if let Some(node) = live.or(remembered) {
            room = node.size.allocatable.clone();
            // The driver may still be on its way.
            if room.gpus() == 0 {
                room.set(gpu, &capacity.get(gpu).to_string());
            }
            if capacity.millicores == 0 || capacity.memory == 0 {
                capacity = node.size.capacity.clone();
            }
            let shared = |key: &String| key != "kubernetes.io/hostname";
            labels.extend(node.labels.clone().into_iter().filter(|(key, _)| shared(key)));
            taints.extend(live.iter().flat_map(|node| &node.taints).filter(|taint| !is_passing(taint)).cloned());
        }
        let placed = [
            ("node.kubernetes.io/instance-type", Some(wanted)),
            ("topology.kubernetes.io/region", blueprint.region.as_ref().map(|region| region.as_str())),
            ("topology.kubernetes.io/zone", blueprint.zone.as_ref().map(|zone| zone.as_str())),
        ];
        labels.extend(placed.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into()))));
        labels.extend(blueprint.labels.clone());
        taints.retain(|taint| !known.is_startup_taint(&taint.key));
        let shape = NodeShape { labels, taints, room }.with_daemons(known.read.daemons.as_deref()?);
        (capacity.millicores > 0 && capacity.memory > 0).then_some(NextNode { shape, capacity })
    }
}

/// `key=value:effect` or `key:effect`.
fn parse_taint(text: &str) -> Option<Taint> {
    let (pair, effect) = text.rsplit_once(':')?;
    let (key, value) = pair.split_once('=').map_or((pair, None), |(key, value)| (key, Some(value.into())));
    Some(Taint { key: key.into(), value, effect: effect.into(), time_added: None })
}

/// Such a taint tells of one node's state, and not of its kind.
fn is_passing(taint: &Taint) -> bool {
    taint.key.starts_with("node.kubernetes.io/") || taint.key.ends_with("ClusterAutoscaler")
}

pub fn is_ours(taint: &Taint) -> bool {
    taint.key == AUTOSCALER_TAINT && taint.value.as_deref() == Some(keys::TAINT_VALUE)
}

pub fn is_tainted(node: &NodeSeen) -> bool {
    node.taints.iter().any(is_ours)
}

/// How much of each of resourceLimits' measures the cluster has.
pub struct Totals<'a>(Vec<(&'a Limit, u64)>);

impl<'a> Totals<'a> {
    pub fn of<'n>(limits: &'a [Limit], nodes: impl Iterator<Item = &'n NodeSeen>) -> Self {
        let mut totals = Self(limits.iter().map(|limit| (limit, 0)).collect());
        if !limits.is_empty() {
            nodes.for_each(|node| totals.add(&node.size.capacity, &node.labels, 1));
        }
        totals
    }

    pub fn add(&mut self, capacity: &Resources, labels: &Labels, times: u32) {
        for (limit, total) in &mut self.0 {
            *total = total.saturating_add(share(limit, capacity, labels).saturating_mul(times.into()));
        }
    }

    /// The limit that one more such node would pass.
    pub fn exceeded_by(&self, node: &NextNode) -> Option<&'a Measure> {
        let passes = |(limit, total): &&(&Limit, u64)| match share(limit, &node.capacity, &node.shape.labels) {
            0 => false,
            more => total.saturating_add(more) > limit.max,
        };
        self.0.iter().find(passes).map(|(limit, _)| &limit.of)
    }

    /// Takes the node away, unless that would go below a limit.
    pub fn remove(&mut self, node: &NodeSeen) -> Result<(), &'a Measure> {
        let share = |limit| share(limit, &node.size.capacity, &node.labels);
        let short =
            |(limit, total): &&(&'a Limit, u64)| share(limit) > 0 && total.saturating_sub(share(limit)) < limit.min;
        if let Some((limit, _)) = self.0.iter().find(short) {
            return Err(&limit.of);
        }
        self.0.iter_mut().for_each(|(limit, total)| *total = total.saturating_sub(share(limit)));
        Ok(())
    }
}

fn share(limit: &Limit, capacity: &Resources, labels: &Labels) -> u64 {
    match &limit.of {
        Measure::Nodes => 1,
        Measure::Millicores => capacity.millicores,
        Measure::Memory => capacity.memory,
        Measure::Gpus(kind) if labels.get(keys::ACCELERATOR) == Some(kind) => capacity.gpus(),
        Measure::Gpus(_) => 0,
    }
}
