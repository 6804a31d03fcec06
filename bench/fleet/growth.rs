//! A fleet comes up under health checks and goes again, in simulated time and with EC2's limits lifted. The daemon's
//! figures include the simulated cluster and EC2, which share its process. Replay's are the rules' alone.

use std::time::Instant;

use machinist::{
    aws::{Limit, Limits},
    cluster::Resource,
    history::replay::replay,
    journal::{Folder, History},
    sim::{World, until},
};
use serde_json::json;

use crate::{support::DAWN, usage::Usage};

pub fn run(sets: u32, each: u32) {
    let (temporary, machines) = (tempfile::tempdir().unwrap(), f64::from(sets * each));
    let folder = Folder::new(temporary.path().join("data"));
    let names: Vec<_> = (0..sets).map(|set| format!("set-{set}")).collect();
    World::simulate(&folder, DAWN, async |world| {
        let vast = Limit { burst: 1_000_000, per_second: 1e6 };
        world.settings.ec2 = Limits {
            launch_calls: vast,
            launched_instances: vast,
            terminate_calls: vast,
            terminated_instances: vast,
            tag_calls: vast,
            describe_calls: vast,
        };
        world.ec2.model().unlimited = true;
        for name in &names {
            world.machine_set(name, each, json!({"tags": [{"name": "set", "value": name}]}), json!({})).await;
            world.health_check(name, json!({})).await;
        }
        world.start().await;
        let all_checks = async |field: &str, count: u32| {
            let checks = world.kube.list(&Resource::CHECKS, &[], |check| Some(check.status[field] == count)).await;
            checks.unwrap().iter().all(|reached| *reached)
        };
        until("all are healthy", 3600, async || all_checks("currentHealthy", each).await).await;
        for name in &names {
            world.scale(name, 0).await;
        }
        until("all are gone", 3600, async || all_checks("expectedMachines", 0).await).await;
        assert_eq!(world.ec2.model().instances.len() as f64, machines);
        assert_eq!(world.ec2.model().live(), []);
        world.stop().await;
    });
    let used = Usage::of(std::process::id());

    let began = Instant::now();
    let records = replay(&mut History::open(&folder).unwrap()).unwrap().records as f64;
    println!(
        "{sets} sets of {each}, for each machine: {:.2} ms of CPU, {:.1} KiB, {:.0} records, {:.2} ms to replay",
        used.cpu_seconds * 1000.0 / machines,
        used.peak_mib * 1024.0 / machines,
        records / machines,
        began.elapsed().as_secs_f64() * 1000.0 / machines,
    );
}
