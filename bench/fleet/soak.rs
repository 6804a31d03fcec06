//! Machines are deleted and replaced without pause, under health checks, while history is kept for only four minutes.

use std::time::Duration;

use machinist::cluster::Resource;
use serde_json::json;

use crate::{
    support::Rig,
    usage::{Usage, event_to_command_p99, journal_mib},
};

const SETS: u32 = 10;
const EACH: u32 = 20;
/// As fast as EC2 replaces instances for ever.
const BETWEEN_DELETES: Duration = Duration::from_millis(600);

pub async fn run(minutes: u32) {
    let mut rig = Rig::start().await;
    rig.home.env.push(("MACHINIST_RETENTION__MAX_AGE", "4m".into()));
    let daemon = rig.home.spawn(&["run"]);
    for set in (0..SETS).map(|set| format!("set-{set}")) {
        rig.machine_set(&set, EACH, json!({}), json!({})).await;
        rig.health_check(&set, json!({})).await;
    }
    let (mut dice, mut beat) = (fastrand::Rng::with_seed(1), tokio::time::interval(BETWEEN_DELETES));
    for minute in 1..=minutes {
        for _ in 0..60_000 / BETWEEN_DELETES.as_millis() {
            beat.tick().await;
            let machines = rig.machines(&format!("set-{}", dice.u32(..SETS))).await;
            if let Some(machine) = dice.choice(machines) {
                rig.delete(&Resource::MACHINES, &machine.name).await;
            }
        }
        let (used, launched) = (Usage::of(daemon.id()), rig.ec2.model().instances.len());
        let disk = journal_mib(&daemon);
        println!("minute {minute}: {launched} launched, {:.1} MiB of memory, {disk:.1} MiB on disk", used.mib);
    }
    println!("event to command: p99 within {} ms", event_to_command_p99(&daemon));
    println!("{}", rig.home.run(&["replay"]).trim());
}
