use std::time::Duration;

use machinist::{
    cluster::Resource,
    rules::action::Verb,
    sim::{Fault, World, provider_spec, until},
};
use serde_json::json;

use super::dynamic_host;
use crate::support::*;

fn held(world: &World) -> usize {
    world.ec2.model().held_hosts().len()
}

async fn until_none_is_left(world: &World) {
    until("the Machines are gone", 900, async || world.machines("licensed").await.is_empty()).await;
    assert_eq!((held(world), world.ec2.model().live().len()), (0, 0));
}

#[test]
fn each_machine_gets_a_host_which_goes_after_its_instance_even_with_a_broken_spec() {
    story(async |world| {
        world.ec2.model().faults.insert("AllocateHosts", Fault::LoseReplies(2));
        world.machine_set("licensed", 3, dynamic_host(), json!({})).await;
        let machines = one_instance_each(world, "licensed", 3).await;
        for machine in &machines {
            assert_eq!(world.ec2.model().instances[&instance(machine)].host, machine.status.host);
            let broken = json!({"spec": {"providerSpec": {"value": {"placement": []}}}});
            world.patch(&Resource::MACHINES, &machine.name, broken).await;
        }
        assert_eq!(held(world), 3);
        world.ec2.model().faults.insert("ReleaseHosts", Fault::Refuse("Unavailable"));
        world.scale("licensed", 0).await;
        world.pass(600).await;
        assert!(waiting(world, &machines[0]).await.starts_with("release-host failed"));
        restart(world, true).await;
        world.ec2.model().faults.clear();
        until_none_is_left(world).await;
    });
}

#[test]
fn no_crash_with_a_lost_disk_leaks_or_doubles_a_host() {
    for (moment, delete) in (0..16).flat_map(|step| [(step * 100, false), (step * 100, true)]) {
        story(async |world| {
            world.machine_set("licensed", 1, dynamic_host(), json!({})).await;
            world.ec2.model().timing.invisible = Duration::from_secs(20);
            world.ec2.model().faults.insert("AllocateHosts", Fault::LoseReplies(1));
            tokio::time::sleep(Duration::from_millis(moment)).await;
            world.crash().await;
            world.scale("licensed", u32::from(!delete)).await;
            std::fs::remove_dir_all(world.folder.path()).unwrap();
            world.start().await;
            if !delete {
                one_instance_each(world, "licensed", 1).await;
                assert_eq!(world.ec2.model().hosts.len(), 1, "crash after {moment} ms");
                world.scale("licensed", 0).await;
            }
            until_none_is_left(world).await;
        });
    }
}

#[test]
fn a_launch_that_fails_for_good_gives_its_host_back() {
    let told = story(async |world| {
        let mut spec = dynamic_host();
        spec["ami"] = json!({"id": "ami-missing"});
        world.machine_set("licensed", 1, spec, json!({})).await;
        world.pass(120).await;
        let machine = world.machines("licensed").await.remove(0);
        assert_eq!((machine.has_failed(), machine.status.host, held(world)), (true, None, 0));
    });
    assert_eq!(told.decisions(Verb::AllocateHost).len(), 1);
}

#[test]
fn the_host_of_an_instance_terminated_outside_is_given_back() {
    story(async |world| {
        world.machine_set("licensed", 1, dynamic_host(), json!({})).await;
        let machine = one_instance_each(world, "licensed", 1).await.remove(0);
        world.ec2.model().timing.shutting_down = Duration::from_secs(100);
        world.ec2.shift(&instance(&machine), machinist::rules::seen::InstanceState::ShuttingDown, None);
        world.pass(200).await;
        assert_eq!(held(world), 0);
    });
}

#[test]
fn a_machine_that_waits_for_a_host_says_why_and_is_deleted_at_once() {
    story(async |world| {
        world.ec2.model().faults.insert("AllocateHosts", Fault::Refuse("InsufficientHostCapacity"));
        world.ec2.model().faults.insert("DescribeHosts", Fault::Refuse("UnauthorizedOperation"));
        world.machine_set("licensed", 1, dynamic_host(), json!({})).await;
        world.pass(20).await;
        let machine = world.machines("licensed").await.remove(0);
        assert!(waiting(world, &machine).await.contains("InsufficientHostCapacity"));
        world.scale("licensed", 0).await;
        until_gone(world, &machine, 5).await;
    });
}

#[test]
fn an_edit_before_the_launch_swaps_the_host() {
    story(async |world| {
        world.ec2.model().capacity = Some(0);
        world.machine_set("licensed", 1, dynamic_host(), json!({})).await;
        world.pass(60).await;
        let (name, first) = (world.machines("licensed").await.remove(0).name, world.ec2.model().held_hosts());
        let edit = json!({"spec": {"providerSpec": {"value": {"instanceType": "m7i.large"}}}});
        world.patch(&Resource::MACHINES, name, edit).await;
        world.pass(60).await;
        world.ec2.model().capacity = None;
        let machine = one_instance_each(world, "licensed", 1).await.remove(0);
        let second = world.ec2.model().held_hosts();
        assert!(first.len() == 1 && first != second && second == [machine.status.host.unwrap()]);
    });
}

#[test]
fn a_copy_takes_no_host_along_and_an_inherited_host_is_released() {
    story(async |world| {
        world.machine_set("licensed", 1, dynamic_host(), json!({})).await;
        let original = one_instance_each(world, "licensed", 1).await.remove(0);
        let copy = json!({"metadata": {"name": "copy", "annotations": original.annotations,
            "labels": {machinist::api::keys::CLUSTER: "demo"}}, "spec": {"providerSpec": {"value": provider_spec(dynamic_host())}}});
        world.create(&Resource::MACHINES, copy).await;
        world.pass(60).await;
        assert_eq!(held(world), 2);
        world.delete(&Resource::MACHINES, "copy").await;
        world.pass(60).await;
        assert_eq!(world.ec2.model().held_hosts(), [original.status.host.unwrap()]);

        // The stock controller keeps the host's id only in providerStatus, and may not list hosts.
        world.ec2.model().faults.insert("DescribeHosts", Fault::Refuse("UnauthorizedOperation"));
        let stock = json!({"metadata": {"annotations": {"machinist.io/dedicated-host": null}}});
        world.patch(&Resource::MACHINES, &original.name, stock).await;
        world.scale("licensed", 0).await;
        until_none_is_left(world).await;
    });
}
