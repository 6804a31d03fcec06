//! Turns records into strokes. It keeps only what a lane shows, which is far less work than folding the state.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use itertools::Itertools;

use super::sheet::{LaneId, Sheet, Stroke};
use crate::{
    api::{ids::*, machine::Phase, time::WallTime},
    history::{audit::Entry, overview::Condition},
    rules::{
        action::Verb,
        event::{Event, Kind, Object},
        reason::Reason,
        record::{ActorId, Body, Decision, Record},
        seen::{InstanceState, MachineSeen, SetSeen},
        state::State,
    },
};

const FLEET: LaneId = LaneId(0);
/// A wait this long is trouble, as on the page.
const LONG_WAIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    #[default]
    Quiet,
    Changed,
    Removed,
    Troubled,
}

#[derive(Default)]
struct Lane {
    machine: Option<MachineName>,
    uid: Option<Uid>,
    set: Option<SetName>,
    node: Option<NodeName>,
    instance: Option<InstanceId>,
    address: Option<String>,
    /// None until the Machine is seen, and once it is out of sight.
    phase: Option<Phase>,
    drawn: Option<Condition>,
    replicas: Option<u32>,
    wait: Option<Box<Reason>>,
    wait_began: WallTime,
    interest: Interest,
}

impl Lane {
    fn interest_at(&self, now: WallTime) -> Interest {
        let is_stuck = |wait: &Reason| matches!(wait, Reason::Held(_)) || now.since(self.wait_began) >= LONG_WAIT;
        if self.wait.as_deref().is_some_and(is_stuck) { Interest::Troubled } else { self.interest }
    }
}

pub struct Lanes {
    pub sheet: Sheet,
    all: Vec<Lane>,
    /// The latest lane of each name.
    machines: HashMap<MachineName, LaneId>,
    sets: HashMap<SetName, LaneId>,
    nodes: HashMap<NodeName, Part<bool>>,
    instances: HashMap<InstanceId, Part<InstanceState>>,
    observing: bool,
}

/// A Node's readiness or an instance's state. Either can be seen before or after a Machine names it.
struct Part<T> {
    lane: Option<LaneId>,
    seen: Option<T>,
}

impl<T> Default for Part<T> {
    fn default() -> Self {
        Self { lane: None, seen: None }
    }
}

impl Default for Lanes {
    fn default() -> Self {
        let (sheet, machines, sets, nodes, instances) = Default::default();
        Self { sheet, all: vec![Lane::default()], machines, sets, nodes, instances, observing: false }
    }
}

impl Lanes {
    pub fn sets(&self) -> impl Iterator<Item = &SetName> {
        self.sets.keys()
    }

    pub fn machines(&self, now: WallTime) -> impl Iterator<Item = &MachineName> {
        let lanes = self.all.iter().rev().sorted_by_key(|lane| Reverse(lane.interest_at(now)));
        lanes.filter_map(|lane| lane.machine.as_ref())
    }

    /// Draws how things stood before the first record.
    pub fn inherit(&mut self, State { seq, stamp, facts, actors }: &State) {
        (self.sheet.seq, self.sheet.time, self.observing) = (*seq, stamp.time, facts.start.observing);
        facts.sets.values().for_each(|set| self.see_set(&set.seen));
        if facts.synced.contains(&Kind::Nodes) {
            // A Node that a Machine names and that is not listed has gone.
            let named = facts.machines.values().filter_map(|machine| machine.seen.status.node.as_ref());
            named.for_each(|node| self.see_node(&node.name, false));
        }
        facts.nodes.values().for_each(|node| self.see_node(&node.seen.name, node.seen.is_ready()));
        facts.instances.values().for_each(|instance| self.see_instance(&instance.id, instance.state));
        facts.machines.values().for_each(|machine| self.see_machine(&machine.seen));
        for (actor, own) in actors {
            own.errands.waiting.as_ref().inspect(|waiting| self.wait(actor, Some(&waiting.reason)));
        }
    }

    /// Where one journal ends, nothing is known until the next has seen it again.
    pub fn lose_sight(&mut self) {
        (0..self.all.len()).for_each(|lane| self.end(LaneId(lane), "the journal ends"));
        (self.nodes, self.instances) = Default::default();
    }

    pub fn take(&mut self, record: &Record) {
        (self.sheet.seq, self.sheet.time) = (record.seq, record.stamp.time);
        match &record.body {
            Body::Decision(decision) => self.decided(record, decision),
            Body::Event(event) => self.saw(event),
        }
    }

    fn saw(&mut self, event: &Event) {
        match event {
            Event::Machine(seen) => self.see_machine(seen),
            Event::Set(seen) => self.see_set(seen),
            Event::Node(seen) => self.see_node(&seen.name, seen.is_ready()),
            Event::Instance(seen) => self.see_instance(&seen.id, seen.state),
            Event::Gone(Object::Node(name)) => self.see_node(name, false),
            Event::Gone(Object::Machine(name)) if let Some(&lane) = self.machines.get(name) => self.end(lane, ""),
            Event::Gone(Object::Set(name)) if let Some(&lane) = self.sets.get(name) => self.end(lane, ""),
            Event::Started(start) => {
                self.observing = start.observing;
                let text = if start.observing { "machinist started, only observing" } else { "machinist started" };
                self.sheet.draw(FLEET, Stroke::Start, "start", text);
            }
            _ => {}
        }
    }

    fn decided(&mut self, record: &Record, decision: &Decision) {
        match decision.action.verb() {
            Verb::Requeue => self.wait(&decision.actor, Some(&decision.reason)),
            Verb::Resume => self.wait(&decision.actor, None),
            verb if verb.is_routine() || verb == Verb::Unhold => {}
            _ => Entry::of(record, decision, self.observing).for_each(|entry| self.mark(entry)),
        }
    }

    fn mark(&mut self, Entry { action, set, machine, node, instance, mut reason, withheld, .. }: Entry) {
        let lane = match (&machine, &set) {
            (Some(name), _) => {
                let is_new = |lane: &Lane| action == Verb::Create && lane.uid.is_some() && lane.phase.is_none();
                self.machine(name, is_new)
            }
            (None, Some(set)) => self.set(set),
            (None, None) => FLEET,
        };
        if machine.is_some() {
            self.name(lane, set, node, instance);
        } else if let Some(what) = instance.map(|id| id.to_string()).or(node.map(|name| name.to_string())) {
            reason = format!("{what}: {reason}");
        }
        let interest = match action {
            Verb::Condemn | Verb::Hold | Verb::Fail | Verb::Reject | Verb::Remediate => Interest::Troubled,
            Verb::Remove | Verb::Retire | Verb::Terminate => Interest::Removed,
            _ => Interest::Changed,
        };
        self.all[lane.0].interest = self.all[lane.0].interest.max(interest);
        self.sheet.draw(lane, if withheld { Stroke::Withheld } else { Stroke::Decision }, action.into(), &reason);
    }

    fn wait(&mut self, actor: &ActorId, reason: Option<&Reason>) {
        let lane = match actor {
            ActorId::Machine(name) => self.machines.get(name),
            ActorId::Set(name) => self.sets.get(name),
            _ => None,
        };
        if let Some(&lane) = lane {
            self.draw_wait(lane, reason);
        } else if let Some(reason) = reason {
            self.sheet.draw(FLEET, Stroke::Decision, Verb::Requeue.into(), &format!("{actor}: {reason}"));
        }
    }

    fn draw_wait(&mut self, id: LaneId, reason: Option<&Reason>) {
        let lane = &mut self.all[id.0];
        if lane.wait.as_deref() == reason {
            return;
        }
        (lane.interest, lane.wait_began) = (lane.interest_at(self.sheet.time), self.sheet.time);
        lane.wait = reason.cloned().map(Box::new);
        let word = match reason {
            Some(Reason::Held(_)) => "held",
            Some(_) => "waiting",
            None => "",
        };
        self.sheet.draw(id, Stroke::Wait, word, &reason.map(ToString::to_string).unwrap_or_default());
    }

    fn begin(&mut self, lane: Lane, kind: &str, name: &str) -> LaneId {
        let id = LaneId(self.all.len());
        self.all.push(lane);
        self.sheet.draw(id, Stroke::Name, kind, name);
        id
    }

    fn end(&mut self, id: LaneId, why: &str) {
        self.draw_wait(id, None);
        let lane = &mut self.all[id.0];
        lane.phase = None;
        if lane.drawn.take().is_some() {
            self.sheet.draw(id, Stroke::Condition, "", why);
        }
        if lane.replicas.take().is_some() {
            self.sheet.draw(id, Stroke::Replicas, "", why);
        }
    }

    fn set(&mut self, name: &SetName) -> LaneId {
        self.sets.get(name).copied().unwrap_or_else(|| {
            let lane = self.begin(Lane::default(), "set", name.as_str());
            self.sets.insert(name.clone(), lane);
            lane
        })
    }

    /// `is_new` is asked about the lane that last had the name.
    fn machine(&mut self, name: &MachineName, is_new: impl Fn(&Lane) -> bool) -> LaneId {
        match self.machines.get(name).copied() {
            Some(lane) if !is_new(&self.all[lane.0]) => lane,
            earlier => {
                earlier.inspect(|lane| self.end(*lane, ""));
                let lane =
                    self.begin(Lane { machine: Some(name.clone()), ..Lane::default() }, "machine", name.as_str());
                self.machines.insert(name.clone(), lane);
                lane
            }
        }
    }

    fn name(&mut self, id: LaneId, set: Option<SetName>, node: Option<NodeName>, instance: Option<InstanceId>) {
        let lane = &mut self.all[id.0];
        if let Some(set) = set.filter(|set| lane.set.as_ref() != Some(set)) {
            self.sheet.draw(id, Stroke::Name, "set", lane.set.insert(set).as_str());
        }
        if let Some(node) = node.filter(|node| lane.node.as_ref() != Some(node)) {
            self.sheet.draw(id, Stroke::Name, "node", lane.node.insert(node).as_str());
        }
        if let Some(instance) = instance.filter(|instance| lane.instance.as_ref() != Some(instance)) {
            self.sheet.draw(id, Stroke::Name, "instance", lane.instance.insert(instance).as_str());
        }
    }

    fn see_set(&mut self, seen: &SetSeen) {
        let id = self.set(&seen.name);
        if self.all[id.0].replicas.replace(seen.replicas) != Some(seen.replicas) {
            let by = seen.scaled_by.as_deref().unwrap_or_default();
            self.sheet.draw(id, Stroke::Replicas, &seen.replicas.to_string(), by);
        }
    }

    fn see_machine(&mut self, seen: &MachineSeen) {
        let id = self.machine(&seen.name, |lane| lane.uid.as_ref().is_some_and(|uid| *uid != seen.uid));
        self.name(id, seen.set(), seen.status.node.as_ref().map(|node| node.name.clone()), seen.claim());
        let lane = &mut self.all[id.0];
        if let Some(address) = seen.internal_ips().next().filter(|ip| lane.address.as_deref() != Some(ip)) {
            self.sheet.draw(id, Stroke::Name, "address", lane.address.insert(address.into()));
        }
        (lane.uid, lane.phase) = (Some(seen.uid.clone()), seen.phase().or(Some(Phase::Provisioning)));
        if let Some(node) = &lane.node {
            self.nodes.entry(node.clone()).or_default().lane = Some(id);
        }
        if let Some(instance) = &lane.instance {
            self.instances.entry(instance.clone()).or_default().lane = Some(id);
        }
        self.redraw(id);
    }

    fn see_node(&mut self, name: &NodeName, is_ready: bool) {
        let node = self.nodes.entry(name.clone()).or_default();
        node.seen = Some(is_ready);
        node.lane.inspect(|lane| self.redraw(*lane));
    }

    fn see_instance(&mut self, id: &InstanceId, state: InstanceState) {
        let instance = self.instances.entry(id.clone()).or_default();
        instance.seen = Some(state);
        instance.lane.inspect(|lane| self.redraw(*lane));
    }

    fn redraw(&mut self, id: LaneId) {
        let lane = &mut self.all[id.0];
        let Some(phase) = lane.phase else { return };
        let ready = lane.node.as_ref().and_then(|name| self.nodes.get(name)?.seen);
        let condition = Condition::of(phase, ready, lane.instance.as_ref().and_then(|id| self.instances.get(id)?.seen));
        let before = lane.drawn.replace(condition);
        if before != Some(condition) {
            lane.interest = lane.interest.max(match condition {
                Condition::NotReady | Condition::Stopped | Condition::Failed => Interest::Troubled,
                Condition::Deleting => Interest::Removed,
                Condition::Running if before.is_none() => Interest::Quiet,
                _ => Interest::Changed,
            });
            self.sheet.draw(id, Stroke::Condition, condition.into(), "");
        }
    }
}
