//! A set from none to many and back, and a burst of spot notices, on a real API server and the simulated EC2.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, future::join_all};
use kube::runtime::{WatchStreamExt, watcher};
use machinist::{
    actors::Clock,
    cluster::{Raw, Resource},
    sim::Timing,
};
use serde_json::json;

use crate::{
    support::{Rig, node},
    usage::{Usage, event_to_command_p99},
};

const NOTICES: u32 = 50;

/// The seconds from the start of `cause` until `count` objects have each been seen to be `done`, or deleted.
pub async fn time(rig: &Rig, resource: Resource, count: u32, done: fn(&Raw) -> bool, cause: impl Future) -> f64 {
    let mut events = watcher(rig.kube.api(&resource), watcher::Config::default()).default_backoff().boxed_local();
    let mut seen = std::collections::BTreeSet::new();
    while let Some(event) = events.try_next().await.unwrap().filter(|event| !matches!(event, watcher::Event::InitDone))
    {
        seen.extend(match event {
            watcher::Event::InitApply(raw) if done(&raw) => Some(raw.uid()),
            _ => None,
        });
    }
    let began = Instant::now();
    let wait = async {
        while seen.len() < count as usize {
            match events.try_next().await.unwrap() {
                Some(watcher::Event::Apply(raw)) if done(&raw) => drop(seen.insert(raw.uid())),
                Some(watcher::Event::Delete(raw)) => drop(seen.insert(raw.uid())),
                _ => {}
            }
        }
    };
    tokio::time::timeout(Duration::from_secs(1800), futures::future::join(cause, wait)).await.expect("it ends in time");
    began.elapsed().as_secs_f64()
}

/// For setting up a fleet that EC2 would take hours over.
pub fn lift_limits(rig: &mut Rig) {
    rig.ec2.model().unlimited = true;
    for limit in ["MACHINIST_EC2__LAUNCH_CALLS", "MACHINIST_EC2__LAUNCHED_INSTANCES", "MACHINIST_EC2__TAG_CALLS"] {
        rig.home.env.push((limit, "{burst=100000, per_second=1000.0}".into()));
    }
}

pub async fn run(count: u32) {
    let rig = Rig::start().await;
    rig.ec2.model().timing = Timing::default();
    let daemon = rig.home.spawn(&["run"]);
    rig.machine_set("workers", 0, json!({}), json!({})).await;
    tokio::time::sleep(Duration::from_secs(3)).await;

    let running =
        time(&rig, Resource::MACHINES, count, |raw| raw.status["phase"] == "Running", rig.scale("workers", count))
            .await;
    machinist::sim::until("all are named", 1800, async || {
        rig.ec2.model().instances.values().all(|i| i.seen.tags.contains_key("Name"))
    })
    .await;
    let gone = time(&rig, Resource::MACHINES, count, |_| false, rig.scale("workers", 0)).await;
    let (calls, throttled) = {
        let model = rig.ec2.model();
        (f64::from(model.calls.values().sum::<u32>()) / f64::from(count), model.throttled)
    };
    println!(
        "{count} machines: Running in {running:.1} s, gone in {gone:.1} s, {calls:.2} EC2 calls each, {throttled} throttled"
    );
    let (Usage { peak_mib, cpu_seconds, .. }, p99) = (Usage::of(daemon.id()), event_to_command_p99(&daemon));
    println!(
        "the daemon: {peak_mib:.0} MiB at its peak, {cpu_seconds:.1} s of CPU, event to command p99 within {p99} ms"
    );

    rig.create(&Resource::CHECKS, serde_saphyr::from_str(include_str!("../../config/spot-health-check.yaml")).unwrap())
        .await;
    rig.machine_set("spot", NOTICES, json!({"spotMarketOptions": {}}), json!({})).await;
    let nodes: Vec<_> = rig.until_running("spot", NOTICES).await.iter().map(node).collect();
    tokio::time::sleep(Duration::from_secs(3)).await;
    let notices =
        join_all(nodes.iter().map(|node| rig.set_condition(node, "Terminating", "True", Clock::System.now())));
    let cordoned = time(&rig, Resource::NODES, NOTICES, |raw| raw.spec["unschedulable"] == true, notices).await;
    println!("{NOTICES} spot notices at once: all cordoned in {cordoned:.2} s");
}
