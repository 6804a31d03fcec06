use machinist::{
    api::keys,
    cluster::Resource,
    rules::{
        action::Verb,
        seen::{InstanceState, MachineSeen},
    },
    sim::{Fault, World, until},
};
use serde_json::json;

use crate::support::*;

async fn behind_balancers(world: &World) -> MachineSeen {
    let balancers = json!([{"name": "api", "type": "network"}, {"name": "old", "type": "classic"}]);
    world.machine_set("front", 1, json!({"loadBalancers": balancers}), json!({})).await;
    let machine = world.until_running("front", 1).await.remove(0);
    let (id, address) = (instance(&machine).to_string(), machine.internal_ips().next().unwrap().to_owned());
    let expected = [("api/by-address", address), ("api/by-instance", id.clone()), ("old", id)];
    assert_eq!(world.ec2.model().targets, expected.map(|(group, target)| (group.to_owned(), target)).into());
    machine
}

#[test]
fn load_balancer_target_left() {
    story(async |world| {
        let machine = behind_balancers(world).await;
        let broken = json!({"spec": {"providerSpec": {"value": {"loadBalancers": "none"}}}});
        world.patch(&Resource::MACHINES, &machine.name, broken).await;
        world.ec2.model().faults.insert("DeregisterTargets", Fault::Refuse("Unavailable"));
        restart(world, true).await;
        world.scale("front", 0).await;
        world.pass(120).await;
        assert!(waiting(world, &machine).await.starts_with("deregister failed: Unavailable: api"));
        assert_eq!(world.ec2.state(&instance(&machine)), InstanceState::Running);
        world.ec2.model().faults.clear();
        until_gone(world, &machine, 60).await;
        assert_eq!(world.ec2.model().targets, [].into());
    });
}

#[test]
fn a_registered_machine_is_quiet_and_is_deregistered_even_if_its_instance_went_first() {
    let told = story(async |world| {
        let machine = behind_balancers(world).await;
        world.pass(3600).await;
        world.ec2.shift(&instance(&machine), InstanceState::Terminated, None);
        world.pass(60).await;
        world.scale("front", 0).await;
        until_gone(world, &machine, 60).await;
        assert_eq!(world.ec2.model().targets, [].into());
    });
    assert_eq!(told.decisions(Verb::Register).len(), 1);
}

#[test]
fn an_address_that_has_passed_to_another_instance_stays_registered() {
    story(async |world| {
        let (machine, heir) = (behind_balancers(world).await, world.fleet("heirs", 1).await.remove(0));
        let address = machine.internal_ips().next().unwrap().to_owned();
        world.ec2.shift(&instance(&machine), InstanceState::Terminated, None);
        world.ec2.model().instances.get_mut(&instance(&heir)).unwrap().seen.network.internal_ips =
            vec![address.clone()];
        world.pass(60).await;
        world.scale("front", 0).await;
        until_gone(world, &machine, 60).await;
        assert_eq!(world.ec2.model().targets, [("api/by-address".to_owned(), address)].into());
    });
}

#[test]
fn a_missing_load_balancer_is_named_and_holds_up_neither_the_others_nor_deletion() {
    story(async |world| {
        let balancers = json!([{"name": "a-missing-one", "type": "network"}, {"name": "api", "type": "network"}]);
        world.machine_set("front", 1, json!({"loadBalancers": balancers}), json!({})).await;
        let machine = world.until_running("front", 1).await.remove(0);
        assert!(waiting(world, &machine).await.contains("LoadBalancerNotFound: a-missing-one"));
        assert_eq!(world.ec2.model().targets.len(), 2);
        world.scale("front", 0).await;
        until_gone(world, &machine, 30).await;
    });
}

/// A Machine with a pod whose volume is attached. A daemon's pod stays through the drain.
async fn with_volume(world: &World, name: &str, daemon: bool) -> MachineSeen {
    let machine = world.fleet(name, 1).await.remove(0);
    let owner = json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": daemon}]);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
    world
        .pod(name, node(&machine), json!({"metadata": {"ownerReferences": owner}, "spec": {"volumes": volumes}}))
        .await;
    let volume = format!("pv-{name}");
    world.create(&Resource::VOLUME_CLAIMS, json!({"metadata": {"name": name}, "spec": {"volumeName": volume}})).await;
    let attachment = json!({"nodeName": node(&machine), "source": {"persistentVolumeName": volume}});
    world.create(&Resource::VOLUME_ATTACHMENTS, json!({"metadata": {"name": name}, "spec": attachment})).await;
    machine
}

#[test]
fn volumes_still_attached() {
    let told = story(async |world| {
        let (slow, stuck) = (with_volume(world, "slow", false).await, with_volume(world, "stuck", false).await);
        let (daemon, dead) = (with_volume(world, "daemon", true).await, with_volume(world, "dead", false).await);
        world.set_condition(&node(&dead), "Ready", "Unknown", world.clock.now()).await.unwrap();
        for set in ["slow", "stuck", "daemon", "dead"] {
            world.scale(set, 0).await;
        }
        until_gone(world, &daemon, 15).await;
        until_gone(world, &dead, 5).await;
        world.pass(40).await;
        assert_eq!(waiting(world, &slow).await, "volume pv-slow is still attached");
        assert_eq!(world.ec2.model().live().len(), 2);
        world.delete(&Resource::VOLUME_ATTACHMENTS, "slow").await;
        until_gone(world, &slow, 20).await;
        restart(world, false).await;
        world.pass(30).await;
        assert_eq!(world.ec2.model().live().len(), 1);
        until_gone(world, &stuck, 50).await;
    });
    assert!(told.says(Verb::Terminate, "were not seen to detach within 2m"));
}

#[test]
fn a_role_that_may_not_list_attachments_does_not_slow_deletion() {
    story(async |world| {
        let machine = with_volume(world, "db", false).await;
        world.cluster.server().refusals.insert("GET volumeattachments", 403);
        world.scale("db", 0).await;
        until_gone(world, &machine, 15).await;
    });
}

#[test]
fn tags_follow_the_spec_and_none_is_removed() {
    story(async |world| {
        world.machine_set("workers", 1, json!({"tags": [{"name": "a", "value": "1"}]}), json!({})).await;
        let machine = world.until_running("workers", 1).await.remove(0);
        let edit = json!({"spec": {"providerSpec": {"value": {"tags": [{"name": "b", "value": "2"}]}}}});
        world.patch(&Resource::MACHINES, &machine.name, edit).await;
        world.pass(30).await;
        let tags = world.ec2.model().instances[&instance(&machine)].seen.tags.clone();
        assert_eq!([&tags["a"], &tags["b"]], ["1", "2"]);
    });
}

/// The test plays the two operators: one makes the successor, and the other lifts the hook once etcd has moved.
#[actix::test]
async fn a_control_plane_machine_is_replaced_and_its_hook_holds_until_it_is_lifted() {
    let rig = Rig::start().await;
    let _daemon = rig.home.spawn(&["run"]);
    let create = async |name: &str| {
        let owner = json!({"apiVersion": "machine.openshift.io/v1", "kind": "ControlPlaneMachineSet", "name": "cluster",
            "uid": "7", "controller": true});
        let balancers = ["internal", "external"].map(|name| json!({"name": name, "type": "network"}));
        let spec = json!({"lifecycleHooks": {"preDrain": [{"name": "EtcdQuorum", "owner": "clusteroperator/etcd"}]},
            "metadata": {"labels": {keys::CONTROL_PLANE_ROLES[0]: ""}},
            "providerSpec": {"value": machinist::sim::provider_spec(json!({"loadBalancers": balancers}))}});
        let labels = json!({keys::CLUSTER: "demo", machinist::sim::SET_LABEL: name});
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": [owner]});
        let machine = json!({"apiVersion": keys::API_VERSION, "kind": "Machine", "metadata": metadata, "spec": spec});
        rig.create(&Resource::MACHINES, machine).await;
        rig.until_running(name, 1).await.remove(0)
    };
    let old = create("master-0").await;
    // A node that boots in a second can join before a poll shows its instance running.
    until("the first is registered", 60, async || rig.ec2.model().targets.len() == 4).await;
    rig.pod("guard", node(&old), json!({})).await;
    rig.delete(&Resource::MACHINES, "master-0").await;
    let new = create("master-1").await;
    until("both are registered", 60, async || rig.ec2.model().targets.len() == 8).await;
    assert!(rig.home.run(&["status"]).contains("held by preDrain hook EtcdQuorum (owner clusteroperator/etcd)"));
    assert!(rig.kube.get(&Resource::NODES, &node(&old)).await.unwrap().unwrap().spec["unschedulable"].is_null());

    rig.patch(&Resource::MACHINES, "master-0", json!({"spec": {"lifecycleHooks": {"preDrain": null}}})).await;
    rig.until_running("master-0", 0).await;
    let steps = rig.home.run(&["audit", "--action", "cordon,evict,deregister,terminate,release", "-o", "json"]);
    let steps = steps.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["action"].clone());
    assert_eq!(steps.collect::<Vec<_>>(), ["cordon", "evict", "deregister", "terminate", "release"]);
    let model = rig.ec2.model();
    assert_eq!((model.live(), model.targets.len()), (vec![instance(&new)], 4));
}
