//! From the daemon's start on a running fleet until it launches one more machine.

use std::time::{Duration, Instant};

use machinist::{cluster::Resource, sim::until};
use serde_json::json;

use crate::{
    scale::{lift_limits, time},
    support::Rig,
    usage::Usage,
};

pub async fn run(count: u32) {
    let mut rig = Rig::start().await;
    let usual = rig.home.env.clone();
    lift_limits(&mut rig);
    let mut daemon = rig.home.spawn(&["run"]);
    rig.machine_set("workers", 0, json!({}), json!({})).await;
    time(&rig, Resource::MACHINES, count, |raw| raw.status["phase"] == "Running", rig.scale("workers", count)).await;
    rig.home.env = usual;

    for (more, journal) in [(1, "its journal"), (2, "an empty folder")] {
        tokio::time::sleep(Duration::from_secs(10)).await;
        daemon.terminate();
        if more == 2 {
            std::fs::remove_dir_all(rig.home.path("data")).unwrap();
        }
        rig.scale("workers", count + more).await;
        rig.ec2.model().calls.clear();
        let began = Instant::now();
        daemon = rig.home.spawn(&["run"]);
        until("one more is launched", 600, async || rig.ec2.model().instances.len() == (count + more) as usize).await;
        let launched = began.elapsed().as_secs_f64();
        tokio::time::sleep(Duration::from_secs(5)).await;
        let (calls, peak) = (rig.ec2.model().calls.values().sum::<u32>(), Usage::of(daemon.id()).peak_mib);
        println!(
            "start on {count} machines with {journal}: first launch in {launched:.1} s, {calls} EC2 calls, {peak:.0} MiB"
        );
    }
}
