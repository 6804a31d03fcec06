//! A cluster and an EC2 that answer the real rules with no actors, JSON or waiting, to make a long journal quickly.
//!
//! The facts stand for the world itself, since here they are never out of date.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use machinist::{
    api::{
        condition::stamped,
        ids::*,
        keys,
        time::{Span, WallTime},
    },
    cluster::{Raw, sight, sight_check},
    rules::{
        action::{Action, MachinePatch},
        event::{Event, Kind, Object, Outcome, Refusal, Request, Start},
        facts::Woken,
        launcher::{Launch, Resolved},
        policy::Policy,
        record::{ActorId, Body, Decision, LogTime, Record, Seq, Stamp},
        seen::*,
        state::State,
    },
    sim::provider_spec,
};
use serde_json::{Value, json};
use strum::IntoEnumIterator;

const SETS: usize = 50;
const REPLICAS: u32 = 100;
const CLUSTER: &str = "prod-x7k2p";
const ACCOUNT: &str = "123456789012";
/// Between one change of some set's replicas and the next. It comes to about half a million records a day.
const CHURN: Span = Span::seconds(16);
const NODE_FAILS: Span = Span::minutes(20);
const RESTART: Span = Span::minutes(2 * 24 * 60);

enum Happening {
    Command(Seq, Box<Decision>),
    Timer(ActorId),
    Instance(InstanceId, InstanceState),
    Join(InstanceId),
    Scale,
    NodeFails,
    Restart,
}

pub struct World {
    pub state: State,
    dawn: WallTime,
    now: Stamp,
    turn: Vec<Record>,
    woken: Woken,
    agenda: BTreeMap<(LogTime, u64), Happening>,
    timers: BTreeMap<ActorId, (LogTime, u64)>,
    /// Tells apart all that needs a number.
    serial: u64,
    dice: fastrand::Rng,
    templates: BTreeMap<SetName, MachineSeen>,
    node: NodeSeen,
    /// A /16, so that names of nodes come round again.
    addresses: VecDeque<String>,
    drained: BTreeSet<NodeName>,
}

fn raw(object: Value) -> Raw {
    serde_json::from_value(object).unwrap()
}

impl World {
    pub fn new(dawn: WallTime) -> Self {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut addresses: Vec<_> = (4..65_000).map(|n| format!("10.0.{}.{}", n / 256, n % 256)).collect();
        dice.shuffle(&mut addresses);
        let mut world = Self {
            state: State::default(),
            dawn,
            now: Stamp::default(),
            turn: Vec::new(),
            woken: Woken::new(),
            agenda: BTreeMap::new(),
            timers: BTreeMap::new(),
            serial: 0,
            dice,
            templates: BTreeMap::new(),
            node: usual_node(),
            addresses: addresses.into(),
            drained: BTreeSet::new(),
        };
        world.plan(Span::ZERO, Happening::Restart);
        world.plan(Span::minutes(15), Happening::Scale);
        world.plan(NODE_FAILS, Happening::NodeFails);
        world
    }

    /// The next turn that leaves a record, as the daemon's loop would take it.
    pub fn turn(&mut self) -> Vec<Record> {
        while self.turn.is_empty() {
            let next = self.agenda.keys().next().filter(|_| self.woken.is_empty()).map(|(at, _)| *at);
            // What comes during a commit waits for the next turn.
            let clock = next.unwrap_or_default().max(self.now.clock + Span(1));
            self.now = Stamp { turn: self.state.seq.next(), time: self.dawn + Duration::from_millis(clock.0), clock };
            while let Some(due) = self.agenda.first_entry().filter(|first| first.key().0 <= clock) {
                let happening = due.remove();
                self.happen(happening);
            }
            let mut decisions = Vec::new();
            for actor in std::mem::take(&mut self.woken) {
                let verdict = self.state.decide(&actor, self.now);
                self.timers.remove(&actor).map(|timer| self.agenda.remove(&timer));
                if let Some(at) = verdict.wake_at {
                    let timer = self.plan(at.since(clock), Happening::Timer(actor.clone()));
                    self.timers.insert(actor, timer);
                }
                decisions.extend(verdict.decisions.into_iter().map(Box::new));
            }
            for decision in decisions {
                if decision.action.verb().executor().is_some() {
                    let slow =
                        matches!(decision.action, Action::Launch(_) | Action::Tag { .. } | Action::Terminate { .. });
                    let took = Span(self.dice.u64(if slow { 200..1500 } else { 4..40 }));
                    self.plan(took, Happening::Command(self.state.seq.next(), decision.clone()));
                }
                self.record(Body::Decision(decision.into()));
            }
        }
        std::mem::take(&mut self.turn)
    }

    fn plan(&mut self, after: Span, happening: Happening) -> (LogTime, u64) {
        self.serial += 1;
        self.agenda.insert((self.now.clock + after, self.serial), happening);
        (self.now.clock + after, self.serial)
    }

    fn about(&mut self, span: Span) -> Span {
        Span(self.dice.u64(span.0 / 2..span.0 * 3 / 2))
    }

    fn record(&mut self, body: Body) {
        let record = Record { seq: self.state.seq.next(), stamp: self.now, body };
        self.state.fold(&record, &mut self.woken);
        self.turn.push(record);
    }

    fn see(&mut self, event: Event) {
        if self.state.facts.is_news(&event, self.now.clock) {
            self.record(Body::Event(event));
        }
    }

    fn uid(&mut self) -> Uid {
        let hex = format!("{:032x}", self.dice.u128(..));
        Uid::new([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
    }

    fn happen(&mut self, happening: Happening) {
        let facts = &self.state.facts;
        match happening {
            Happening::Command(of, decision) => {
                if let Some(outcome) = self.carry_out(&decision) {
                    self.see(Event::Outcome { actor: decision.actor, of, outcome });
                }
            }
            Happening::Timer(actor) => drop(self.woken.insert(actor)),
            Happening::Instance(id, state) => {
                self.edit_instance(&id, |seen| (seen.state, seen.visible) = (state, true))
            }
            Happening::Join(id) => self.join(&id),
            Happening::Scale => {
                let mut set = self.dice.choice(facts.sets.values()).unwrap().seen.clone();
                let by = self.dice.u32(1..5);
                set.replicas = if set.replicas > REPLICAS { set.replicas - by } else { set.replicas + by };
                (set.generation, set.scaled_by) = (set.generation + 1, Some("cluster-autoscaler".into()));
                self.see(Event::Asked {
                    object: Object::Set(set.name.clone()),
                    uid: set.uid.clone(),
                    request: Request::Scale { replicas: set.replicas },
                    user: "system:serviceaccount:openshift-machine-api:cluster-autoscaler".into(),
                });
                self.see(Event::Set(Box::new(set)));
                let next = self.about(CHURN);
                self.plan(next, Happening::Scale);
            }
            Happening::NodeFails => {
                let (name, since) = (
                    self.dice.choice(facts.nodes.iter()).map(|(name, _)| name.clone()),
                    Some(self.now.time.whole_seconds()),
                );
                self.edit_node(&name, |node| {
                    node.conditions.iter_mut().for_each(|held| (held.status, held.since) = ("Unknown".into(), since));
                });
                let next = self.about(NODE_FAILS);
                self.plan(next, Happening::NodeFails);
            }
            // A start voids commands in flight, and this world would carry them out twice.
            Happening::Restart if !facts.launches.is_empty() => drop(self.plan(Span::seconds(1), Happening::Restart)),
            Happening::Restart => self.start(),
        }
    }

    fn start(&mut self) {
        self.agenda.retain(|_, happening| !matches!(happening, Happening::Command(..)));
        let seed = Digest::of(&self.serial);
        self.see(Event::Started(Box::new(Start::new("openshift-machine-api", Policy::default(), seed))));
        if self.templates.is_empty() {
            (0..SETS).for_each(|number| self.add_set(number));
            let unready =
                ["False", "Unknown"].map(|status| json!({"type": "Ready", "status": status, "timeout": "5m"}));
            let spec = json!({"selector": {"matchLabels": {keys::CLUSTER: CLUSTER}}, "unhealthyConditions": unready});
            let check = raw(json!({"metadata": {"name": "workers", "uid": self.uid()}, "spec": spec}));
            self.see(Event::Check(Box::new(sight_check(&check))));
        }
        let scope = self.state.facts.scope_of(self.templates.values().next().unwrap()).unwrap();
        self.see(Event::Access { scope, account: Ok(ACCOUNT.into()) });
        Kind::iter().for_each(|kind| self.see(Event::Synced(kind)));
        self.plan(RESTART, Happening::Restart);
    }

    fn add_set(&mut self, number: usize) {
        let (zone, uid) = (format!("us-east-2{}", ["a", "b", "c"][number % 3]), self.uid());
        let name = format!("{CLUSTER}-team{}-{zone}", number / 3);
        let labels = json!({keys::CLUSTER: CLUSTER, machinist::sim::SET_LABEL: name,
            "machine.openshift.io/cluster-api-machine-role": "worker",
            "machine.openshift.io/cluster-api-machine-type": "worker"});
        let spec = json!({"metadata": {"labels": {"example.com/team": format!("team{}", number / 3)}},
            "providerSpec": {"value": provider_spec(json!({"placement": {"availabilityZone": zone}}))}});
        let set = json!({"metadata": {"name": name, "uid": uid, "generation": 1}, "spec": {"replicas": REPLICAS,
            "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}});
        let owner = json!({"apiVersion": keys::API_VERSION, "kind": "MachineSet", "name": name, "uid": uid, "controller": true});
        let metadata = json!({"labels": labels, "ownerReferences": [owner], "finalizers": [keys::FINALIZER]});
        self.templates.insert(SetName::new(name), sight::machine(&raw(json!({"metadata": metadata, "spec": spec}))));
        self.see(Event::Set(Box::new(sight::set(&raw(set)))));
    }

    /// None for a look-up that nothing here waits for.
    fn carry_out(&mut self, Decision { actor, subject, action, .. }: &Decision) -> Option<Outcome> {
        let (facts, time, second) = (&self.state.facts, self.now.time, self.now.time.whole_seconds());
        let version = Some((1_000_000 + self.serial).to_string());
        match action.clone() {
            Action::Create { .. } => {
                let template = self.templates[subject.set.as_ref()?].clone();
                let machine =
                    MachineSeen { name: subject.machine.clone()?, uid: self.uid(), created: second, ..template };
                self.see(Event::Machine(Arc::new(machine)));
            }
            Action::Review { .. } => {
                let members = facts.owned_by(Some(&facts.sets[subject.set.as_ref()?].seen.uid));
                return Some(Outcome::Reviewed { matching: members.count() as u32 });
            }
            Action::Remove => self.edit_machine(&subject.machine, |seen| seen.deleted = seen.deleted.or(Some(second))),
            Action::SetStatus(mut status) => {
                status.conditions = stamped(&status.conditions, time);
                let set = SetSeen { status: *status, ..facts.sets[subject.set.as_ref()?].seen.clone() };
                self.see(Event::Set(Box::new(set)));
            }
            Action::CheckStatus(mut status) => {
                let ActorId::Check(name) = actor else { return None };
                let mut check = facts.checks[name].clone();
                status.conditions = stamped(&status.conditions, time);
                check.status = Some(*status);
                self.see(Event::Check(Box::new(check)));
            }
            Action::Book { book, .. } => self.see(Event::Book { version, book }),
            Action::Ledger { open, close, .. } => self.see(Event::Ledger { version, opened: open, closed: close }),
            Action::Resolve { spec, .. } => {
                return Some(Outcome::Resolved(Box::new(Resolved {
                    account: ACCOUNT.into(),
                    image: spec.ami.id.clone()?,
                    root_device: Some("/dev/xvda".into()),
                    subnet: Some(format!("subnet-0{}", Digest::of(&spec.placement))),
                    security_groups: vec!["sg-0a41c9e7b35d2f608".into()],
                    user_data: Some(Digest::of(&CLUSTER)),
                    carrier: false,
                    ip_family: Default::default(),
                })));
            }
            Action::Launch(launch) => self.launch(&launch),
            Action::Claim(patch) | Action::Annotate(patch) => self.edit_machine(&subject.machine, |seen| {
                let MachinePatch { provider_id, labels, annotations, node_labels } = *patch;
                seen.provider_id = provider_id.map(|id| id.to_string()).or(seen.provider_id.take());
                seen.labels.extend(labels);
                seen.annotations.extend(annotations);
                seen.for_node.labels.extend(node_labels);
            }),
            Action::Status(mut status) => {
                status.conditions = stamped(&status.conditions, time);
                status.provider_conditions = stamped(&status.provider_conditions, time);
                self.edit_machine(&subject.machine, |seen| seen.status = *status);
            }
            Action::Tag { tags, .. } => self.edit_instance(subject.instance.as_ref()?, |seen| seen.tags.extend(tags)),
            Action::Link(trim) => self.edit_node(&subject.node, |node| {
                node.labels.extend(trim.labels);
                let notes = trim.annotations.into_iter();
                node.annotations.extend(notes.map(|(key, value)| (key, Digest::of_bytes(value.as_bytes()))));
            }),
            Action::Cordon => self.edit_node(&subject.node, |node| node.cordoned = true),
            Action::ListPods => {
                let count = if self.drained.contains(subject.node.as_ref()?) { 0 } else { self.dice.usize(..8) };
                return Some(Outcome::Pods((0..count).map(|_| self.pod()).collect()));
            }
            Action::Evict { pods, .. } => {
                let held = pods.first().filter(|_| self.dice.u8(..10) == 0).map(|pod| Refusal {
                    pod: pod.to_string(),
                    budget: Some("shop/db".into()),
                    message: "Cannot evict pod as it would violate the pod's disruption budget.".into(),
                });
                self.drained.extend(subject.node.clone().filter(|_| held.is_none()));
                return Some(Outcome::Evicted { refused: held.into_iter().collect() });
            }
            Action::ListVolumes => return Some(Outcome::Volumes(Vec::new())),
            Action::Terminate { .. } => {
                let (id, takes) = (subject.instance.clone()?, self.about(Span::seconds(40)));
                self.edit_instance(&id, |seen| seen.state = InstanceState::ShuttingDown);
                self.plan(takes, Happening::Instance(id, InstanceState::Terminated));
            }
            Action::DeleteNode => {
                let name = subject.node.clone()?;
                self.addresses.extend(facts.nodes.get(&name).and_then(|node| node.seen.internal_ip.clone()));
                self.drained.remove(&name);
                self.see(Event::Gone(Object::Node(name)));
            }
            Action::Release => self.see(Event::Gone(Object::Machine(subject.machine.clone()?))),
            Action::FindNode => {}
            Action::LookUpType { .. } => return None,
            other => panic!("the benchmark's world cannot {}", other.verb()),
        }
        Some(Outcome::Done)
    }

    fn launch(&mut self, launch: &Launch) {
        for (slot, _) in launch.slots() {
            let (id, ip) =
                (InstanceId::new(format!("i-0{:016x}", self.dice.u64(..))), self.addresses.pop_front().unwrap());
            let private_dns = Some(format!("ip-{}.us-east-2.compute.internal", ip.replace('.', "-")));
            let vpc = Some("vpc-07d3b1f95c2e8a460".into());
            self.see(Event::Instance(Arc::new(InstanceSeen {
                id: id.clone(),
                account: ACCOUNT.into(),
                region: launch.scope.region.clone(),
                zone: launch.spec.placement.availability_zone.clone().unwrap(),
                state: InstanceState::Pending,
                state_reason: None,
                visible: false,
                launched: self.now.time.whole_seconds(),
                slot: Some(slot),
                image: launch.resolved.image.clone(),
                instance_type: "m6i.large".into(),
                spot: false,
                tags: launch.tags.clone(),
                network: Network { vpc, internal_ips: vec![ip], private_dns, ..Network::default() },
            })));
            let [running, joins] = [15, 150].map(|seconds| self.about(Span::seconds(seconds)));
            self.plan(Span::seconds(2), Happening::Instance(id.clone(), InstanceState::Pending));
            self.plan(running, Happening::Instance(id.clone(), InstanceState::Running));
            self.plan(joins, Happening::Join(id));
        }
    }

    fn join(&mut self, id: &InstanceId) {
        let (uid, mut node, now) = (self.uid(), self.node.clone(), self.now.time.whole_seconds());
        let Some(instance) = self.state.facts.instances.get(id).filter(|seen| !seen.state.is_ending()) else { return };
        let name = instance.network.private_dns.clone().unwrap();
        (node.name, node.uid, node.created) = (NodeName::new(&name), uid, now);
        node.provider_id = Some(ProviderId { zone: instance.zone.clone(), instance: id.clone() }.to_string());
        node.internal_ip = instance.network.internal_ips.first().cloned();
        node.labels.insert("topology.kubernetes.io/zone".into(), instance.zone.to_string());
        node.labels.insert("kubernetes.io/hostname".into(), name);
        node.annotations.iter_mut().take(3).for_each(|(key, value)| *value = Digest::of(&(key, id)));
        node.conditions.iter_mut().for_each(|condition| condition.since = Some(now));
        self.see(Event::Node(Arc::new(node)));
    }

    fn pod(&mut self) -> PodSeen {
        let (app, uid) = (self.dice.u32(..200), self.uid());
        let name = format!("app{app}-{}-{}", &Digest::of(&app).as_str()[..10], &uid.as_str()[..5]);
        let created = WallTime(self.now.time.0 - self.dice.i64(0..86_400_000)).whole_seconds();
        PodSeen {
            namespace: format!("team{}", app % 17),
            name,
            uid,
            created,
            terminating: false,
            tolerates_cordon: false,
        }
    }

    fn edit_machine(&mut self, name: &Option<MachineName>, edit: impl FnOnce(&mut MachineSeen)) {
        let held = name.as_ref().and_then(|name| self.state.facts.machines.get(name));
        self.edit(held.map(|held| (*held.seen).clone()), edit, Event::Machine);
    }

    fn edit_node(&mut self, name: &Option<NodeName>, edit: impl FnOnce(&mut NodeSeen)) {
        let held = name.as_ref().and_then(|name| self.state.facts.nodes.get(name));
        self.edit(held.map(|held| (*held.seen).clone()), edit, Event::Node);
    }

    fn edit_instance(&mut self, id: &InstanceId, edit: impl FnOnce(&mut InstanceSeen)) {
        self.edit(self.state.facts.instances.get(id).map(|held| (**held).clone()), edit, Event::Instance);
    }

    fn edit<T>(&mut self, held: Option<T>, edit: impl FnOnce(&mut T), sighting: fn(Arc<T>) -> Event) {
        if let Some(mut seen) = held {
            edit(&mut seen);
            self.see(sighting(Arc::new(seen)));
        }
    }
}

/// With the labels, annotations and conditions that an OpenShift worker has.
fn usual_node() -> NodeSeen {
    let labels = json!({"beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/instance-type": "m6i.large",
        "beta.kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
        "node-role.kubernetes.io/worker": "", "node.kubernetes.io/instance-type": "m6i.large",
        "node.openshift.io/os_id": "rhcos", "topology.kubernetes.io/region": "us-east-2"});
    let annotations = json!({"cloud.network.openshift.io/egress-ipconfig": "", "csi.volume.kubernetes.io/nodeid": "",
        "k8s.ovn.org/node-subnets": "", "machineconfiguration.openshift.io/currentConfig": "rendered-worker",
        "machineconfiguration.openshift.io/state": "Done", "volumes.kubernetes.io/controller-managed-attach-detach": "true"});
    let conditions =
        [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")]
            .map(|(kind, status)| json!({"type": kind, "status": status}));
    let room = json!({"cpu": "2", "memory": "8Gi", "pods": "250"});
    let status = json!({"capacity": room, "allocatable": room, "conditions": conditions});
    sight::node(&raw(json!({"metadata": {"labels": labels, "annotations": annotations}, "status": status})))
}
