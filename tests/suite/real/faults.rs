//! The real process under real faults.

use std::{fs, process::Command, time::Duration};

use machinist::sim::until;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::*;

async fn assert_whole(rig: &Rig, count: u32) {
    let mut claimed: Vec<_> = rig.until_running("workers", count).await.iter().map(instance).collect();
    claimed.sort();
    until("no instance is left over", 60, async || claimed == rig.ec2.model().live()).await;
    rig.home.run(&["replay"]);
    let audit = |action| rig.home.run(&["audit", "--action", action, "-o", "json"]);
    let (terminations, creations) = (audit("terminate"), audit("create"));
    let created = creations.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["machine"].to_string());
    let model = rig.ec2.model();
    assert!(model.terminated.iter().all(|id| terminations.contains(id.as_str())), "a termination is off the record");
    assert!(
        model.instances.len() <= created.collect::<std::collections::BTreeSet<_>>().len(),
        "an instance is a duplicate"
    );
}

/// `KILLS=200` makes it longer.
#[actix::test]
async fn killed_again_and_again_while_scaling() {
    let (rig, mut dice) = (Rig::start().await, fastrand::Rng::with_seed(1));
    rig.ec2.model().timing.launch_call = Duration::from_millis(300);
    rig.machine_set("workers", 0, json!({}), json!({})).await;
    for kill in 0..std::env::var("KILLS").map_or(12, |kills| kills.parse().unwrap()) {
        if kill % 3 == 0 {
            rig.scale("workers", if kill % 2 == 0 { dice.u32(4..9) } else { dice.u32(..3) }).await;
        }
        let daemon = rig.home.spawn(&["run"]);
        if kill % 5 != 4 {
            until("the daemon leads", 60, async || daemon.readiness() == Some(200)).await;
        }
        sleep(Duration::from_millis(dice.u64(..1200))).await;
    }
    rig.scale("workers", 3).await;
    let _daemon = rig.home.spawn(&["run"]);
    assert_whole(&rig, 3).await;
    assert!(!rig.ec2.model().terminated.is_empty());
}

#[actix::test]
async fn an_api_server_restart_and_a_second_process_do_no_harm() {
    let mut rig = Rig::start().await;
    let first = rig.home.spawn(&["run"]);
    rig.fleet("workers", 2).await;
    let second = Process::spawn(&mut rig.home.command(&["run"]), rig.home.path("second.log"));
    until("the second process waits", 60, async || second.log().contains("another process has it")).await;
    assert_eq!(second.readiness(), Some(503));

    rig.scale("workers", 4).await;
    rig.cluster.restart_api_server().await;
    assert_whole(&rig, 4).await;
    drop(first);
    rig.scale("workers", 1).await;
    assert_whole(&rig, 1).await;
}

#[actix::test]
async fn on_a_full_disk_nothing_is_done_until_there_is_room() {
    let mut rig = Rig::start().await;
    // A small file system in a mount namespace of its own needs no privilege, and is reached through /proc.
    let script =
        r#"mkdir "$0" && mount -t tmpfs -o size=48m none "$0" && echo "mounted /proc/$$/root$0" && exec sleep 900"#;
    let mut mount = Command::new("unshare");
    let holder =
        Process::spawn(mount.args(["-Urm", "sh", "-c", script]).arg(rig.home.path("d")), rig.home.path("mount.log"));
    until("a small file system is mounted", 20, async || holder.log().contains("mounted")).await;
    let disk = holder.log().trim().trim_start_matches("mounted ").to_owned();
    rig.home.env.push(("MACHINIST_DATA_DIR", format!("{disk}/data")));
    let mut daemon = rig.home.spawn(&["run"]);
    rig.fleet("workers", 2).await;

    assert!(fs::write(format!("{disk}/filler"), vec![1; 64 << 20]).is_err());
    // Its file has a little room left in its last page.
    for replicas in [1, 2].into_iter().cycle().take(20) {
        rig.patch(&machinist::cluster::Resource::SETS, "workers", json!({"spec": {"minReadySeconds": replicas}})).await;
    }
    until("the daemon has stopped", 60, async || daemon.has_ended()).await;
    rig.scale("workers", 1).await;
    let daemon = rig.home.spawn(&["run"]);
    until("the daemon waits for room", 60, async || daemon.log().contains("its disk is full")).await;
    sleep(Duration::from_secs(3)).await;
    assert_eq!(daemon.readiness(), Some(503));
    assert_eq!(rig.ec2.model().live().len(), 2);

    fs::remove_file(format!("{disk}/filler")).unwrap();
    assert_whole(&rig, 1).await;
}
