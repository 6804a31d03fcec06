use std::{cell::Cell, rc::Rc, time::Duration};

use machinist::{
    api::keys,
    cluster::Resource,
    leadership::{LEASES, STOCK_LEASES, Standing, Takeover},
    sim::{CLUSTER, Replica, World, provider_spec, until},
};
use serde_json::json;

use crate::support::*;

async fn until_standing(replica: &Replica, standing: Standing, seconds: u64) {
    until(&format!("{} is {standing}", replica.name), seconds, async || replica.standing() == standing).await;
}

/// Plays the stock controllers' elections, and counts the Leases that they hold.
fn stock_controllers(world: &World) -> Rc<Cell<usize>> {
    let (user, clock, held) = (world.user.clone(), world.clock, Rc::new(Cell::new(0)));
    let count = held.clone();
    tokio::task::spawn_local(async move {
        loop {
            let mut ours = 0;
            for name in STOCK_LEASES {
                let lease = user.kube.get(&LEASES, name).await.unwrap().unwrap_or_default();
                let renewed = serde_json::from_value(lease.spec["renewTime"].clone()).unwrap_or_default();
                if lease.spec["holderIdentity"] != "machinist" || clock.now().since(renewed) > Duration::from_secs(120)
                {
                    let spec =
                        json!({"holderIdentity": "stock_1", "leaseDurationSeconds": 120, "renewTime": clock.now()});
                    let version = lease.metadata.resource_version.as_deref();
                    ours += usize::from(user.kube.swap(&LEASES, name, version, json!({"spec": spec})).await.is_ok());
                }
            }
            count.set(ours);
            tokio::time::sleep(Duration::from_secs(26)).await;
        }
    });
    held
}

#[test]
fn a_standby_takes_over_within_twenty_seconds_of_a_crash_and_duplicates_nothing() {
    story(async |world| {
        world.stop().await;
        world.ec2.model().timing.invisible = Duration::from_secs(60);
        let first = world.replica("a");
        world.pass(1).await;
        let second = world.replica("b");
        world.machine_set("workers", 5, json!({}), json!({})).await;
        until("EC2 has taken the launch", 10, async || !world.ec2.model().instances.is_empty()).await;
        assert!(matches!(second.standing(), Standing::Standby(_)));
        first.crash().await;
        until_standing(&second, Standing::Leading, 20).await;
        one_instance_each(world, "workers", 5).await;
        assert_eq!(world.ec2.model().instances.len(), 5);

        second.crash().await;
        until_standing(&world.replica("b"), Standing::Leading, 1).await;
    });
}

#[test]
fn a_leader_rides_out_a_short_outage_and_stops_in_a_long_one_before_another_starts() {
    story(async |world| {
        world.stop().await;
        let first = world.replica("a");
        world.fleet("workers", 1).await;
        let second = world.replica("b");
        world.cluster.server().severed.insert("a");
        world.pass(7).await;
        world.cluster.server().severed.clear();
        world.pass(30).await;
        assert_eq!(first.standing(), Standing::Leading);

        // The slow node keeps whoever acts calling EC2 every second.
        world.set_ready(&world.machines("workers").await, "False").await;
        world.pass(2).await;
        world.cluster.server().severed.insert("a");
        let calls = || world.ec2.model().calls["DescribeInstances"];
        world.pass(12).await;
        let last = calls();
        world.pass(1).await;
        assert_eq!((calls(), matches!(second.standing(), Standing::Standby(_))), (last, true));
        until_standing(&second, Standing::Leading, 8).await;
        world.cluster.server().severed.clear();
        world.pass(5).await;
        assert!(matches!(first.standing(), Standing::Standby(_)));
    });
}

#[test]
fn a_takeover_waits_out_the_stock_controllers_and_a_handback_leaves_them_what_they_need() {
    story(async |world| {
        world.stop().await;
        let stock = stock_controllers(world);
        world.pass(1).await;
        let daemon = world.replica("a");
        world.machine_set("workers", 150, json!({}), json!({})).await;
        world.pass(600).await;
        assert_eq!((daemon.standing(), world.cluster.server().writes), (Standing::StockControllersActive, 0));

        Takeover::Requested.write(&world.kube).await.unwrap();
        world.pass(133).await;
        assert_eq!((daemon.standing(), world.cluster.server().writes, stock.get()), (Standing::TakingOver, 0, 0));
        until("EC2 has taken a launch", 15, async || !world.ec2.model().instances.is_empty()).await;

        Takeover::HandingBack.write(&world.kube).await.unwrap();
        until("the stock controllers have their Leases", 120, async || stock.get() == 4).await;
        let launched: Vec<_> =
            world.machines("workers").await.into_iter().filter(|m| m.status.instance.is_some()).collect();
        assert_eq!(launched.len(), world.ec2.model().instances.len());
        assert!(
            launched.iter().all(|m| world.ec2.model().instances[&instance(m)].seen.tags["Name"] == m.name.as_str())
        );
        assert_eq!(daemon.standing(), Standing::HandedBack);
    });
}

#[test]
fn leases_that_lapsed_are_not_seized_back_unasked() {
    story(async |world| {
        world.stop().await;
        let stock = stock_controllers(world);
        world.pass(1).await;
        Takeover::Requested.write(&world.kube).await.unwrap();
        let daemon = world.replica("a");
        until_standing(&daemon, Standing::Leading, 150).await;
        daemon.crash().await;
        let daemon = world.replica("b");
        until_standing(&daemon, Standing::Leading, 20).await;
        daemon.crash().await;
        world.pass(180).await;
        let daemon = world.replica("b");
        world.pass(600).await;
        assert_eq!((daemon.standing(), stock.get()), (Standing::Lapsed, 4));
    });
}

/// Machines that no set replaces. Their instances are slow to show in a listing.
async fn lone_machines(world: &World, names: &[&str]) {
    world.ec2.model().timing.invisible = Duration::from_secs(60);
    for name in names {
        let spec = json!({"providerSpec": {"value": provider_spec(json!({}))}});
        let metadata = json!({"name": name, "labels": {keys::CLUSTER: CLUSTER}, "finalizers": [keys::FINALIZER]});
        world.create(&Resource::MACHINES, json!({"metadata": metadata, "spec": spec})).await;
    }
}

/// The world's own daemon takes no Lease, and so stands for a leader that overlaps with a replica.
#[test]
fn a_leader_whose_watch_lacks_anothers_claims_does_not_launch_again() {
    // It first hears of the other's ledger at its start, or when its own write fails.
    for refused in ["GET configmaps", "POST configmaps"] {
        story(async |world| {
            world.stop().await;
            lone_machines(world, &["lone"]).await;
            world.cluster.server().watch_lag.insert("machines", Duration::from_secs(30));
            world.cluster.server().refusals.insert(refused, 500);
            let late = world.replica("b");
            until_standing(&late, Standing::Leading, 5).await;
            world.pass(1).await;
            world.cluster.server().severed.insert("b");
            world.cluster.server().refusals.clear();
            world.start().await;
            world.pass(4).await;
            assert!(world.machine("lone").await.unwrap().claim().is_some());
            assert!(open_launches(world).await.is_empty());
            world.crash().await;
            world.cluster.server().severed.clear();

            world.pass(20).await;
            assert_eq!((late.standing(), world.ec2.model().instances.len()), (Standing::Leading, 1), "{refused}");
        });
    }
}

#[test]
fn a_launch_that_an_overlapping_leader_left_open_is_found_and_settled() {
    story(async |world| {
        let survivor = world.replica("b");
        until_standing(&survivor, Standing::Leading, 5).await;
        world.pass(1).await;
        world.cluster.server().severed.insert("b");
        lone_machines(world, &["one", "two"]).await;
        until("EC2 has taken the launch", 5, async || !world.ec2.model().instances.is_empty()).await;
        world.crash().await;
        for name in ["one", "two"] {
            world.delete(&Resource::MACHINES, name).await;
        }
        world.cluster.server().severed.clear();
        world.pass(180).await;
        assert!(open_launches(world).await.is_empty());
        assert_eq!(world.ec2.model().live(), []);
    });
}
