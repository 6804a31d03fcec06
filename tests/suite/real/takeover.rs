//! `machinist takeover` and `handback`, beside stand-ins that only hold the stock controllers' Leases.

use std::time::{Duration, Instant};

use machinist::{
    cluster::Kube,
    leadership::{LEASES, STOCK_LEASES, Takeover},
    sim::until,
};
use serde_json::json;

use crate::support::*;

/// Takes or renews each Lease that machinist does not hold.
async fn renew_as_stock(kube: &Kube) {
    for name in STOCK_LEASES {
        let lease = kube.get(&LEASES, name).await.unwrap().unwrap_or_default();
        let now = jiff::Timestamp::now().strftime("%FT%T%.6fZ").to_string();
        let spec = json!({"spec": {"holderIdentity": "stock_1", "leaseDurationSeconds": 120, "renewTime": now}});
        if lease.spec["holderIdentity"] != "machinist" {
            kube.swap(&LEASES, name, lease.metadata.resource_version.as_deref(), spec).await.unwrap();
        }
    }
}

async fn held(kube: &Kube) -> usize {
    let ours = kube.list(&LEASES, &[], |lease| (lease.spec["holderIdentity"] == "machinist").then_some(())).await;
    ours.unwrap().len()
}

/// Runs a command to its end while this thread goes on playing kubelets.
async fn finish(rig: &Rig, command: &str) -> String {
    let mut process = rig.home.spawn(&[command]);
    until("the command ends", 240, async || process.has_ended()).await;
    process.log()
}

#[actix::test]
async fn a_takeover_waits_out_the_stock_controllers_and_a_handback_leaves_every_instance_named() {
    let rig = Rig::start().await;
    renew_as_stock(&rig.kube).await;
    let daemon = rig.home.spawn(&["run"]);
    rig.machine_set("workers", 3, json!({}), json!({})).await;
    until("the daemon stands by", 60, async || daemon.log().contains("own controllers hold their Leases")).await;
    assert!(rig.home.run(&["doctor"]).contains("the stock controllers are running"));

    let began = Instant::now();
    let launched = until("the daemon acts", 240, async || !rig.machines("workers").await.is_empty());
    let (said, acted) = futures::join!(finish(&rig, "takeover"), async { (launched.await, began.elapsed()).1 });
    assert!(said.ends_with("Done.\n") && acted > Duration::from_secs(135), "after {acted:?}: {said}");
    let machines = rig.until_running("workers", 3).await;
    assert_eq!(rig.home.run(&["takeover"]), "machinist has the fleet already.\n");
    assert!(rig.home.run(&["doctor"]).contains("machinist holds their Leases"));

    assert!(finish(&rig, "handback").await.ends_with("Done.\n"));
    assert_eq!(held(&rig.kube).await, 0);
    assert!(machines.iter().all(|m| rig.ec2.model().instances[&instance(m)].seen.tags["Name"] == m.name.as_str()));
    renew_as_stock(&rig.kube).await;
    rig.scale("workers", 0).await;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(removed(&rig, &machines).await, 0);
    assert_eq!(rig.home.run(&["handback"]), "The stock controllers have the fleet already.\n");
    rig.cluster.assert_nothing_was_forbidden();
}

#[actix::test]
async fn a_takeover_needs_a_daemon_and_can_be_called_off() {
    let rig = Rig::start().await;
    let mut daemon = rig.home.spawn(&["run"]);
    until("the daemon leads", 60, async || daemon.log().contains("leading")).await;
    assert!(rig.home.refuse(&["takeover"]).contains("no stock controller has a Lease"));
    assert!(daemon.terminate().success());
    renew_as_stock(&rig.kube).await;
    assert!(rig.home.refuse(&["takeover"]).contains("no daemon is ready"));
    assert!(rig.home.run(&["handback"]).contains("have the fleet already"));
    assert_eq!(Takeover::read(&rig.kube).await.unwrap(), None);

    let mut daemon = rig.home.spawn(&["run"]);
    until("the daemon stands by", 60, async || daemon.log().contains("own controllers hold their Leases")).await;
    assert!(rig.home.refuse(&["takeover", "--wait", "1s"]).contains("The request stands"));
    until("the Leases are seized", 60, async || held(&rig.kube).await == 4).await;
    assert!(rig.home.run(&["handback"]).ends_with("Done.\n"));
    assert_eq!(held(&rig.kube).await, 0);

    // What a daemon leaves behind if it is stopped after a takeover.
    rig.home.run(&["takeover", "--wait", "0"]);
    until("the Leases are seized", 60, async || held(&rig.kube).await == 4).await;
    assert!(daemon.terminate().success());
    Takeover::Held.write(&rig.kube).await.unwrap();
    assert!(rig.home.refuse(&["takeover"]).contains("no daemon is ready"));
    assert!(rig.home.refuse(&["handback"]).contains("no daemon is running"));
}
