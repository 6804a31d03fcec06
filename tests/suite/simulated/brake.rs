use std::time::Duration;

use machinist::{
    api::keys,
    cluster::{Resource, set_controls},
    rules::action::Verb,
    sim::{World, until},
};
use serde_json::json;

use crate::support::*;

async fn all_checked(world: &World, changes: serde_json::Value) {
    let mut spec = json!({"selector": {"matchLabels": null}, "nodeStartupTimeout": "0"});
    json_patch::merge(&mut spec, &changes);
    world.health_check("all", spec).await;
}

async fn set_image(world: &World, id: &str) {
    let value = json!({"providerSpec": {"value": {"ami": {"id": id}}}});
    world.patch(&Resource::SETS, "workers", json!({"spec": {"template": {"spec": value}}})).await;
}

#[test]
fn everything_unhealthy_at_once() {
    let told = story(async |world| {
        let machines = world.fleet("workers", 20).await;
        let terminating = json!({"type": "Terminating", "status": "True", "timeout": "0s"});
        all_checked(
            world,
            json!({"unhealthyConditions": [{"type": "Ready", "status": "Unknown", "timeout": "5m"}, terminating]}),
        )
        .await;
        world.kubelets.cut_off.set(true);
        for machine in machines.chunks(1) {
            world.set_ready(machine, "Unknown").await;
            world.pass(3).await;
        }
        world.pass(1800).await;
        restart(world, true).await;
        world.pass(1800).await;
        assert_eq!(removed(world, &machines).await, 4, "the slots outlive the disk");
        assert!(waiting(world, &machines[10]).await.contains("every repair slot is taken"));

        world.set_condition(&node(&machines[4]), "Terminating", "True", world.clock.now()).await.unwrap();
        world.pass(2).await;
        assert_eq!(removed(world, &machines).await, 5);

        world.kubelets.cut_off.set(false);
        for machine in machines[5..19].chunks(1) {
            world.set_ready(machine, "True").await;
            world.pass(120).await;
        }
        assert_eq!(removed(world, &machines).await, 5, "stragglers get a fresh timeout");
        world.pass(200).await;
        assert_eq!(removed(world, &machines).await, 6, "the one that never came back is repaired");
    });
    assert!(told.says(Verb::Acquit, "its timeout starts again"));
}

#[test]
fn replacing_replacements_takes_no_more_slots() {
    story(async |world| {
        let machines = world.fleet("workers", 10).await;
        world.health_check("workers", json!({"nodeStartupTimeout": "2m"})).await;
        world.kubelets.cut_off.set(true);
        world.set_ready(&machines, "Unknown").await;
        world.pass(3 * 3600).await;
        assert_eq!(removed(world, &machines).await, 2);
        assert_eq!(world.ec2.model().instances.len(), 10 + 2 * 5, "after 2, 8, 32 and 128 minutes");
    });
}

#[test]
fn ten_broken_machines_out_of_ten_are_replaced_in_waves() {
    story(async |world| {
        let machines = world.fleet("workers", 10).await;
        world.health_check("workers", json!({})).await;
        world.set_ready(&machines, "False").await;
        let mut waves = Vec::new();
        until("all are replaced", 900, async || {
            waves.push(removed(world, &machines).await);
            waves.last() == Some(&10)
        })
        .await;
        waves.dedup();
        assert_eq!(waves, [0, 2, 4, 6, 8, 10]);
    });
}

#[test]
fn a_slow_image_gets_longer_each_time_until_it_boots() {
    let told = story(async |world| {
        world.ec2.model().timing.join = Duration::from_secs(600);
        world.health_check("workers", json!({"nodeStartupTimeout": "1m"})).await;
        world.machine_set("workers", 1, json!({}), json!({})).await;
        world.pass(1000).await;
        one_instance_each(world, "workers", 1).await;
        assert_eq!(world.ec2.model().terminated.len(), 2);
    });
    assert!(told.says(Verb::Hold, "gets 16m to join"));
    assert!(told.says(Verb::Acquit, "joined 10m 4s after launching image ami-0123456789abcdef0"));
}

#[test]
fn replace_fail_loop() {
    let told = story(async |world| {
        world.health_check("workers", json!({})).await;
        world.machine_set("workers", 2, json!({"ami": {"id": "ami-missing"}}), json!({})).await;
        world.pass(600).await;
        world.stop().await;
        world.start().await;
        world.pass(1500).await;
        assert!(waiting(world, &world.machines("workers").await[0]).await.contains("replacements keep failing"));
        set_image(world, "ami-good").await;
        world.pass(30).await;
        assert_eq!(world.ec2.model().live().len(), 2);
    });
    let removals = told.0.iter().filter(|record| record.decision().is_some_and(|d| d.action.verb() == Verb::Remove));
    let mut times: Vec<_> = removals.map(|record| record.stamp.clock.0 / 1000).collect();
    times.dedup_by(|a, b| *a - *b < 5);
    let gaps: Vec<_> = times.windows(2).map(|pair| (pair[1] - pair[0]) / 10 * 10).collect();
    assert_eq!(gaps[..6], [30, 60, 120, 240, 480, 960]);
    assert!(told.says(Verb::Remove, "InvalidAMIID.NotFound"));
}

#[test]
fn a_stuck_set_does_not_block_a_lone_repair_elsewhere_and_shrinking_frees_its_slot() {
    story(async |world| {
        let (stuck, well) = (world.fleet("workers", 4).await, world.fleet("others", 4).await);
        all_checked(world, json!({})).await;
        world.kubelets.cut_off.set(true);
        world.set_ready(&stuck[..2], "Unknown").await;
        world.pass(600).await;
        world.set_ready(&well[..1], "Unknown").await;
        world.pass(600).await;
        assert_eq!((removed(world, &stuck).await, removed(world, &well).await), (1, 1));
        world.scale("workers", 3).await;
        world.pass(60).await;
        assert_eq!(removed(world, &stuck).await, 2);
    });
}

#[test]
fn a_partition_of_many_sets_of_one_is_no_lone_failure() {
    story(async |world| {
        let mut machines = Vec::new();
        for number in 0..10 {
            machines.extend(world.fleet(&format!("set-{number}"), 1).await);
        }
        all_checked(world, json!({})).await;
        world.kubelets.cut_off.set(true);
        world.set_ready(&machines, "Unknown").await;
        world.pass(3600).await;
        assert_eq!(removed(world, &machines).await, 2);
    });
}

#[test]
fn control_plane_machines_are_repaired_one_at_a_time_even_with_the_brake_lifted() {
    story(async |world| {
        let role = json!({"template": {"metadata": {"labels": {keys::MACHINE_ROLES[0]: "master"}}}});
        world.machine_set("masters", 3, json!({}), role).await;
        let masters = world.until_running("masters", 3).await;
        all_checked(world, json!({})).await;
        set_controls(&world.kube, json!({keys::LIFT_UNTIL_KEY: "2030-01-01T00:00:00Z"})).await.unwrap();
        world.kubelets.cut_off.set(true);
        world.set_ready(&masters[..2], "False").await;
        world.pass(1800).await;
        assert_eq!(removed(world, &masters).await, 1);
        world.kubelets.cut_off.set(false);
        world.pass(60).await;
        assert_eq!(removed(world, &masters).await, 2);
    });
}

#[test]
fn a_lift_lets_repairs_through_until_it_ends() {
    let told = story(async |world| {
        let machines = world.fleet("workers", 6).await;
        all_checked(world, json!({})).await;
        world.kubelets.cut_off.set(true);
        world.set_ready(&machines[..3], "False").await;
        set_controls(&world.kube, json!({keys::LIFT_UNTIL_KEY: "tomorrow"})).await.unwrap();
        world.pass(600).await;
        assert_eq!(removed(world, &machines).await, 1);
        let until = world.clock.now() + Duration::from_secs(60);
        set_controls(&world.kube, json!({keys::LIFT_UNTIL_KEY: until, keys::LIFT_REASON_KEY: "bad kernel"}))
            .await
            .unwrap();
        world.set_ready(&machines[3..], "False").await;
        world.pass(900).await;
        assert_eq!(removed(world, &machines).await, 3);
    });
    assert!(told.says(Verb::Remove, "bad kernel") && told.says(Verb::Requeue, "the brake stays on"));
}

#[test]
fn a_pause_stops_repairs_and_scale_downs_and_survives_a_lost_disk() {
    for fleet_wide in [true, false] {
        story(async |world| {
            let (machines, others) = (world.fleet("workers", 3).await, world.fleet("others", 2).await);
            all_checked(world, json!({})).await;
            let pause = async |world: &World, reason: Option<&str>| match fleet_wide {
                true => set_controls(&world.kube, json!({keys::PAUSE_KEY: reason})).await.unwrap(),
                false => {
                    world
                        .patch(&Resource::SETS, "workers", json!({"metadata": {"annotations": {keys::PAUSED: reason}}}))
                        .await
                }
            };
            pause(world, Some("upgrade night")).await;
            restart(world, true).await;
            world.set_ready(&machines[..1], "False").await;
            world.mark(&machines[1]).await;
            world.scale("workers", 2).await;
            world.scale("others", 1).await;
            world.pass(900).await;
            assert_eq!((removed(world, &machines).await, removed(world, &others).await), (0, usize::from(!fleet_wide)));
            assert!(waiting(world, &machines[0]).await.contains("upgrade night"));
            pause(world, None).await;
            until_gone(world, &machines[0], 30).await;
            world.until_running("workers", 2).await;
            world.until_running("others", 1).await;
        });
    }
}

#[test]
fn a_pause_that_the_watch_has_not_brought_yet_still_stops_a_scale_down() {
    story(async |world| {
        let machines = world.fleet("workers", 2).await;
        world.cluster.server().watch_lag.insert("configmaps", Duration::from_secs(30));
        set_controls(&world.kube, json!({keys::PAUSE_KEY: "now"})).await.unwrap();
        world.scale("workers", 1).await;
        world.pass(120).await;
        assert_eq!(removed(world, &machines).await, 0);
    });
}

#[test]
fn machines_that_came_up_do_not_pass_for_a_stuck_replacement() {
    story(async |world| {
        let first = world.fleet("workers", 2).await;
        all_checked(world, json!({})).await;
        let usual = std::mem::replace(&mut world.ec2.model().timing.join, Duration::from_secs(86_400));
        world.set_ready(&first[..1], "False").await;
        world.pass(400).await;
        world.ec2.model().timing.join = usual;
        world.scale("workers", 9).await;
        world.pass(120).await;
        let machines = world.machines("workers").await;
        world.kubelets.cut_off.set(true);
        world.set_ready(&machines, "Unknown").await;
        world.pass(3 * 3600).await;
        assert_eq!(removed(world, &machines).await, 0, "the one slot is still taken");
    });
}

#[test]
fn a_reboot_keeps_its_slot_and_does_not_hide_a_later_delete() {
    story(async |world| {
        let machines = world.fleet("workers", 3).await;
        all_checked(world, json!({})).await;
        world
            .patch(
                &Resource::CHECKS,
                "all",
                json!({"metadata": {"annotations": {keys::REMEDIATION_STRATEGY: "external-baremetal"}}}),
            )
            .await;
        let later = json!([{"type": "Ready", "status": "False", "timeout": "30m"}]);
        world.health_check("workers", json!({"unhealthyConditions": later})).await;
        world.set_ready(&machines[..2], "Unknown").await;
        world.pass(400).await;
        world.set_ready(&machines[..1], "False").await;
        world.pass(900).await;
        assert!(waiting(world, &machines[1]).await.contains("every repair slot is taken"));
        world.pass(910).await;
        assert_eq!(removed(world, &machines[..1]).await, 1);
    });
}
