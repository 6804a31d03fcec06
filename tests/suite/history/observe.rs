use machinist::{
    cluster::Resource,
    rules::seen::InstanceState,
    sim::{Fault, until},
};
use serde_json::json;

use super::*;

/// Leaves a fleet, as the stock controllers would have, and starts an observer with an empty journal.
async fn observe(world: &mut World, machines: u32) -> Vec<MachineSeen> {
    world.start().await;
    let fleet = world.fleet("workers", machines).await;
    world.pass(60).await;
    world.observing = true;
    restart(world, true).await;
    world.cluster.server().writes = 0;
    world.pass(60).await;
    fleet
}

/// What the stock controllers do to a Machine that is deleted.
async fn remove_as_stock(world: &World, machine: &MachineSeen) {
    world.delete(&Resource::MACHINES, &machine.name).await;
    world.pass(5).await;
    world.ec2.shift(&instance(machine), InstanceState::ShuttingDown, Some("Client.UserInitiatedShutdown"));
    world.pass(90).await;
    world.delete(&Resource::NODES, node(machine)).await;
    world.patch(&Resource::MACHINES, &machine.name, json!({"metadata": {"finalizers": null}})).await;
    world.pass(5).await;
}

async fn report(world: &World, machine: &MachineSeen, component: &str, reason: &str, message: &str) {
    let event = json!({"metadata": {"name": format!("{}.{reason}", machine.name)}, "reason": reason, "message": message,
        "involvedObject": {"kind": "Machine", "name": machine.name, "uid": machine.uid}, "source": {"component": component}});
    world.create(&Resource::EVENTS, event).await;
}

#[test]
fn an_observer_writes_nothing_and_says_each_thing_once() {
    let (home, ()) = played(async |world| {
        let fleet = observe(world, 4).await;
        world.cluster.server().refusals.insert("GET secrets", 403);
        world.pod("db", node(&fleet[1]), json!({})).await;
        world.patch(&Resource::NODES, node(&fleet[1]), json!({"spec": {"unschedulable": true}})).await;
        world.delete(&Resource::MACHINES, &fleet[1].name).await;
        world.ec2.shift(&instance(&fleet[0]), InstanceState::ShuttingDown, Some("Server.SpotInstanceTermination"));
        let lone = json!({"metadata": {"name": "lone", "labels": {machinist::api::keys::CLUSTER: "demo"},
            "finalizers": [machinist::api::keys::FINALIZER]},
            "spec": {"providerSpec": {"value": machinist::sim::provider_spec(json!({}))}}});
        world.create(&Resource::MACHINES, lone).await;
        for replicas in [6, 2] {
            world.scale("workers", replicas).await;
            world.pass(600).await;
        }
        let settled = world.folder.committed().unwrap();
        world.pass(3600).await;
        assert_eq!(world.folder.committed().unwrap(), settled, "the journal grew");
        assert_eq!((world.cluster.server().writes, world.ec2.model().live().len()), (0, 3));
    });
    home.run(&["replay"]);
    let decided = json_lines(&home.run(&["audit", "-o", "json", "--action", "create,remove,evict"]));
    assert!(decided.len() >= 5 && decided.iter().all(|entry| entry["withheld"] == true), "{decided:?}");
    assert!(!home.run(&["status"]).contains("cannot be read"), "it wanted a Secret");
}

#[test]
fn why_tells_what_the_other_controllers_did() {
    let (home, fleet) = played(async |world| {
        let fleet = observe(world, 3).await;
        let autoscaler = world.named("cluster-autoscaler");
        autoscaler.mark(&fleet[0]).await;
        autoscaler.scale("workers", 2).await;
        world.pass(1).await;
        remove_as_stock(world, &fleet[0]).await;
        report(world, &fleet[1], "machinehealthcheck-controller", "MachineDeleted", "remediated by check workers")
            .await;
        report(world, &fleet[1], "awscontroller", "Update", "routine").await;
        remove_as_stock(world, &fleet[1]).await;
        fleet
    });
    let scaled = home.run(&["why", &node(&fleet[0])]);
    assert_says(
        &scaled,
        &["from 3 to 2 by cluster-autoscaler", "remove (withheld)", "It would have removed this machine"],
    );
    let repaired = home.run(&["why", &node(&fleet[1])]);
    let answer = repaired.lines().next().unwrap();
    assert_says(
        answer,
        &["was terminated", "machinehealthcheck-controller reported MachineDeleted: remediated by check workers"],
    );
    assert!(!repaired.contains("routine"), "{repaired}");
}

#[test]
fn with_no_aws_access_it_records_the_kubernetes_side_and_says_so() {
    let (home, machine) = played(async |world| {
        let machine = observe(world, 1).await.remove(0);
        world.ec2.model().faults.insert("DescribeInstances", Fault::Refuse("UnauthorizedOperation"));
        restart(world, true).await;
        until("it is ready", 60, async || world.is_ready()).await;
        world.pass(60).await;
        remove_as_stock(world, &machine).await;
        machine
    });
    assert_says(
        &home.run(&["why", &node(&machine)]),
        &["was deleted", "Only the Kubernetes side", "UnauthorizedOperation"],
    );
    assert_says(&home.run(&["status"]), &["only observing", "EC2 cannot be read in us-east-2"]);
}

#[test]
fn why_says_when_machinist_would_have_held_a_removal_back() {
    let (home, fleet) = played(async |world| {
        let fleet = observe(world, 5).await;
        world.health_check("workers", json!({})).await;
        world.kubelets.cut_off.set(true);
        world.set_ready(&fleet, "Unknown").await;
        world.pass(301).await;
        for machine in &fleet {
            world.delete(&Resource::MACHINES, &machine.name).await;
            world.pass(1).await;
        }
        world.pass(600).await;
        let settled = world.folder.committed().unwrap();
        world.pass(3600).await;
        assert_eq!((world.folder.committed().unwrap(), world.cluster.server().writes), (settled, 0));
        fleet
    });
    home.run(&["replay"]);
    let stories = fleet.iter().map(|machine| home.run(&["why", &node(machine)])).collect::<String>();
    assert_eq!(stories.matches("It would have removed this machine").count(), 1, "{stories}");
    assert_eq!(stories.matches("It would have held this removal back: every repair slot is taken").count(), 4);
}

#[actix::test]
async fn on_a_real_api_server_an_observer_needs_no_secret_and_hears_others_events() {
    let rig = Rig::start().await;
    let mut manager = rig.home.spawn(&["run", "--data-dir", "manager"]);
    let machine = rig.fleet("workers", 1).await.remove(0);
    assert!(manager.terminate().success());
    rig.delete(&Resource::SECRETS, "aws-cloud-credentials").await;
    let _observer = rig.home.spawn(&["run", "--observe"]);
    let about = json!({"kind": "Machine", "namespace": rig.kube.namespace, "name": machine.name, "uid": machine.uid});
    let event = json!({"metadata": {"name": "unhealthy"}, "involvedObject": about, "reason": "DetectedUnhealthy",
        "message": "its node is not ready", "source": {"component": "machinehealthcheck-controller"}});
    rig.create(&Resource::EVENTS, event).await;
    rig.ec2.shift(&instance(&machine), InstanceState::ShuttingDown, Some("Server.SpotInstanceTermination"));
    until("why has both", 60, async || {
        let story = String::from_utf8(rig.home.command(&["why", &node(&machine)]).output().unwrap().stdout).unwrap();
        story.contains("SpotInstanceTermination") && story.contains("reported DetectedUnhealthy")
    })
    .await;
    assert!(!rig.machine(&machine.name).await.unwrap().has_failed());
}

#[test]
fn a_scale_down_that_failed_or_is_long_past_is_not_blamed() {
    let (home, fleet) = played(async |world| {
        let fleet = observe(world, 3).await;
        report(world, &fleet[0], "cluster-autoscaler", "ScaleDown", "marked").await;
        world.pass(86_400).await;
        for machine in &fleet[1..] {
            report(world, machine, "cluster-autoscaler", "ScaleDown", "marked").await;
        }
        world.pass(5).await;
        report(world, &fleet[1], "cluster-autoscaler", "ScaleDownFailed", "cannot drain").await;
        for machine in &fleet {
            world.pass(5).await;
            remove_as_stock(world, machine).await;
        }
        fleet
    });
    let answer = |at: usize| home.run(&["why", &node(&fleet[at])]).lines().next().unwrap().to_owned();
    (0..2).for_each(|at| assert_says(&answer(at), &["the record does not say by whom"]));
    assert_says(&answer(2), &["cluster-autoscaler reported ScaleDown"]);
}

#[test]
fn a_machine_that_recovered_would_not_have_been_removed() {
    let (home, fleet) = played(async |world| {
        let fleet = observe(world, 3).await;
        world.health_check("workers", json!({})).await;
        world.set_ready(&fleet[..1], "Unknown").await;
        world.pass(400).await;
        world.set_ready(&fleet[..1], "True").await;
        world.pass(3600).await;
        remove_as_stock(world, &fleet[0]).await;
        fleet
    });
    assert_says(&home.run(&["why", &node(&fleet[0])]), &["remove (withheld)", "acquit", "had not itself decided"]);
}
