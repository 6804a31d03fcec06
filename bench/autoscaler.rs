//! How fast the built-in autoscaler decides, and how soon a pending pod leads to RunInstances.
//!
//! `bench/run --bench autoscaler`

#[allow(dead_code, unused_imports)]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use machinist::{
    api::{ids::Digest, keys},
    cluster::{
        Raw,
        autoscaling::{Census, sight as autoscaling},
        sight,
    },
    rules::{
        action::Verb,
        autoscaler::seen::Observed,
        event::{Event, Kind, Start},
        policy::Policy,
        record::{ActorId, Body, LogTime, Record, Stamp},
        state::State,
    },
    sim::{provider_spec, until},
};
use serde_json::{Value, json};
use support::{DAWN, Rig};

const SETS: usize = 10;
const NODES: usize = 1000;
const RUNNING_PODS: usize = 30_000;
const PENDING_PODS: usize = 1000;

fn main() {
    for shapes in [10, PENDING_PODS] {
        decision(shapes);
    }
    actix::System::new().block_on(pod_to_launch());
}

fn report(what: &str, goal: &str, mut times: Vec<Duration>) {
    times.sort();
    let (median, slowest) = (times[times.len() / 2], times[times.len() - 1]);
    println!("{what}: median {median:.1?}, slowest {slowest:.1?} of {} (goal: {goal})", times.len());
}

fn raw(name: String, mut object: Value) -> Raw {
    (object["metadata"]["uid"], object["metadata"]["name"]) = (json!(name), json!(name));
    serde_json::from_value(object).unwrap()
}

fn fleet() -> Vec<Event> {
    let (mut events, spec) = (Vec::new(), json!({"value": provider_spec(json!({"instanceType": "m6i.2xlarge"}))}));
    for set in 0..SETS {
        let labels = json!({"set": set.to_string()});
        let template = json!({"metadata": {"labels": labels}, "spec": {"providerSpec": spec}});
        let body =
            json!({"spec": {"replicas": NODES / SETS, "selector": {"matchLabels": labels}, "template": template}});
        events.push(Event::Set(Box::new(sight::set(&raw(format!("set-{set}"), body)))));
    }
    for number in 0..NODES {
        let (set, id) = (number % SETS, format!("aws:///us-east-2a/i-{number:017}"));
        let owner = json!({"apiVersion": keys::API_VERSION, "kind": "MachineSet", "name": format!("set-{set}"),
            "uid": format!("set-{set}"), "controller": true});
        let machine = json!({"metadata": {"labels": {"set": set.to_string()}, "ownerReferences": [owner]},
            "spec": {"providerID": id, "providerSpec": spec}});
        let room = json!({"cpu": "8", "memory": "32Gi", "pods": "250"});
        let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"}]);
        let node =
            json!({"spec": {"providerID": id}, "status": {"capacity": room, "allocatable": room, "conditions": ready}});
        events.push(Event::Machine(Arc::new(sight::machine(&raw(format!("machine-{number}"), machine)))));
        events.push(Event::Node(Arc::new(sight::node(&raw(format!("node-{number}"), node)))));
    }
    events
}

/// Times all that follows a change of pods: the census's report, folding it, and the decision.
fn decision(shapes: usize) {
    let pending = (0..PENDING_PODS).map(|number| {
        let requests = json!({"cpu": format!("{}m", 3000 + number % shapes), "memory": "2Gi"});
        json!({"spec": {"containers": [{"resources": {"requests": requests}}]},
            "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}})
    });
    let running = (0..RUNNING_PODS).map(|number| json!({"spec": {"nodeName": format!("node-{}", number % NODES)}}));
    let pods: Vec<_> =
        running.chain(pending).enumerate().map(|(number, pod)| raw(format!("pod-{number}"), pod)).collect();

    let now = Stamp { time: DAWN, clock: LogTime(1), ..Stamp::default() };
    let fold = |state: &mut State, event| {
        state.fold(&Record { seq: state.seq.next(), stamp: now, body: Body::Event(event) }, &mut Default::default());
    };
    let bounds = (0..SETS).map(|set| {
        let target = json!({"kind": "MachineSet", "name": format!("set-{set}")});
        let spec = json!({"spec": {"minReplicas": 0, "maxReplicas": 500, "scaleTargetRef": target}});
        autoscaling::machine_autoscaler(&raw(format!("set-{set}"), spec))
    });
    let observed = [
        Observed::ClusterAutoscalers(vec![autoscaling::cluster_autoscaler(&raw("default".into(), json!({})))]),
        Observed::MachineAutoscalers(bounds.collect()),
        Observed::Rival(None),
        Observed::Daemons(Vec::new()),
    ];
    let mut before = State::default();
    let policy = Policy { autoscale: true, ..Policy::default() };
    fold(&mut before, Event::Started(Box::new(Start::new("bench", policy, Digest::default()))));
    let synced = <Kind as strum::IntoEnumIterator>::iter().map(Event::Synced);
    let events = fleet().into_iter().chain(observed.map(Box::new).map(Event::Autoscaling)).chain(synced);
    events.for_each(|event| fold(&mut before, event));

    let times = (0..9).map(|_| {
        let (mut state, mut census) = (before.clone(), Census::default());
        pods.iter().for_each(|pod| census.put(pod));
        let began = Instant::now();
        fold(&mut state, Event::Autoscaling(Box::new(Observed::Pods(census.changes()))));
        let verdict = state.decide(&ActorId::Autoscaler, now);
        let took = began.elapsed();
        assert_eq!(verdict.decisions.iter().filter(|decision| decision.action.verb() == Verb::Scale).count(), SETS);
        took
    });
    let what =
        format!("one decision over {NODES} nodes, {RUNNING_PODS} pods and {PENDING_PODS} pending in {shapes} shapes");
    report(&what, "200 ms", times.collect());
}

/// With a real API server and scheduler, and the simulated EC2 over HTTP.
async fn pod_to_launch() {
    let rig = Rig::start().await;
    let (_scheduler, _daemon) = (rig.scheduler(), rig.home.spawn(&["run", "--autoscale"]));
    rig.machine_set("workers", 0, json!({}), json!({})).await;
    rig.machine_autoscaler("workers", 0, 20).await;
    rig.cluster_autoscaler(json!({})).await;
    let mut times = Vec::new();
    for number in 0..8 {
        let (pod, began) = (format!("app-{number}"), Instant::now());
        rig.pending_pod(&pod, "1500m", json!({})).await;
        while rig.ec2.model().instances.len() <= number {
            assert!(began.elapsed() < Duration::from_secs(90), "nothing was launched");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        // The first also waits for the daemon and the scheduler to start.
        times.extend((number > 0).then(|| began.elapsed()));
        until("the pod has a node", 60, async || rig.node_of_pod(&pod).await.is_some()).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
    report("from creating a pod to RunInstances", "2 s", times);
}
