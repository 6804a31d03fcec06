//! Times the daemon on a real API server and the simulated EC2: a set from none to many and back, and a burst of spot
//! notices. The argument is the number of machines.

#[allow(dead_code, unused_imports, reason = "shared with the tests, which use all of it")]
#[path = "../tests/suite/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, future::join_all};
use kube::runtime::{WatchStreamExt, watcher};
use machinist::{
    actors::Clock,
    cluster::{Raw, Resource},
    sim::Timing,
};
use serde_json::json;
use support::{Rig, node};

const NOTICES: u32 = 50;

/// The seconds from the start of `cause` until `count` objects have each been seen to be `done`, or deleted.
async fn time(rig: &Rig, resource: Resource, count: u32, done: fn(&Raw) -> bool, cause: impl Future) -> f64 {
    let mut events = watcher(rig.kube.api(&resource), watcher::Config::default()).default_backoff().boxed_local();
    while !matches!(events.try_next().await.unwrap(), Some(watcher::Event::InitDone)) {}
    let (began, mut seen) = (Instant::now(), std::collections::BTreeSet::new());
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

#[actix::main]
async fn main() {
    let count = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(100);
    let rig = Rig::start().await;
    rig.ec2.model().timing = Timing::default();
    let _daemon = rig.home.spawn(&["run"]);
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

    rig.create(&Resource::CHECKS, serde_saphyr::from_str(include_str!("../config/spot-health-check.yaml")).unwrap())
        .await;
    rig.machine_set("spot", NOTICES, json!({"spotMarketOptions": {}}), json!({})).await;
    let nodes: Vec<_> = rig.until_running("spot", NOTICES).await.iter().map(node).collect();
    tokio::time::sleep(Duration::from_secs(3)).await;
    let notices =
        join_all(nodes.iter().map(|node| rig.set_condition(node, "Terminating", "True", Clock::System.now())));
    let cordoned = time(&rig, Resource::NODES, NOTICES, |raw| raw.spec["unschedulable"] == true, notices).await;
    println!("{NOTICES} spot notices at once: all cordoned in {cordoned:.2} s");
}
