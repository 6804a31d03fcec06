use std::time::Duration;

use machinist::{
    api::keys,
    cluster::Resource,
    rules::{action::Verb, seen::InstanceState},
    sim::{World, until},
};
use serde_json::json;

use crate::support::*;

async fn pods(world: &World) -> Vec<String> {
    world.kube.list(&Resource::PODS, &[], |pod| Some(pod.name().to_owned())).await.unwrap()
}

async fn is_cordoned(world: &World, node: String) -> bool {
    world.kube.get(&Resource::NODES, &node).await.unwrap().unwrap().spec["unschedulable"] == true
}

#[test]
fn the_finalizer_stays_until_the_instance_is_terminated() {
    let told = story(async |world| {
        world.ec2.model().timing.shutting_down = Duration::from_secs(3600);
        let machine = world.fleet("workers", 1).await.remove(0);
        world.scale("workers", 0).await;
        world.pass(3500).await;
        assert_eq!(world.machine(&machine.name).await.unwrap().annotations[keys::INSTANCE_STATE], "shutting-down");
        until_gone(world, &machine, 120).await;
        assert_eq!(world.ec2.state(&instance(&machine)), InstanceState::Terminated);
        assert!(world.kube.get(&Resource::NODES, &node(&machine)).await.unwrap().is_none());
    });
    assert!(told.says(Verb::Requeue, "instance is shutting-down") && told.decisions(Verb::Terminate).len() == 1);
}

#[test]
fn a_node_that_the_watch_has_yet_to_show_is_drained_and_deleted() {
    story(async |world| {
        world.pass(5).await;
        world.cluster.server().watch_lag.insert("nodes", Duration::from_secs(3600));
        world.machine_set("workers", 3, json!({}), json!({})).await;
        world.pass(60).await;
        let nodes = async || world.kube.list(&Resource::NODES, &[], |node| Some(node.name().to_owned())).await.unwrap();
        world.budget("db", 0).await;
        world.pod("db-0", nodes().await.remove(0), json!({"metadata": {"labels": {"app": "db"}}})).await;
        world.scale("workers", 0).await;
        world.pass(120).await;
        assert_eq!((nodes().await.len(), world.ec2.model().live().len()), (1, 1));
        world.budget("db", 1).await;
        world.pass(120).await;
        assert_eq!((nodes().await.len(), world.ec2.model().live().len()), (0, 0));
    });
}

#[test]
fn a_node_that_joined_before_the_provider_id_was_written_is_drained() {
    story(async |world| {
        world.machine_set("workers", 1, json!({}), json!({})).await;
        until("EC2 has taken the launch", 30, async || !world.ec2.model().instances.is_empty()).await;
        world.crash().await;
        world.pass(60).await;
        // Outside OpenShift, a node needs no Machine's word to join.
        let provider_id = format!("aws:///us-east-2a/{}", world.ec2.model().live()[0]);
        let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        let node = json!({"metadata": {"name": "early"}, "spec": {"providerID": provider_id}, "status": status});
        world.create(&Resource::NODES, node).await;
        world.budget("db", 0).await;
        world.pod("db-0", "early", json!({"metadata": {"labels": {"app": "db"}}})).await;
        world.scale("workers", 0).await;
        let machine = world.machines("workers").await.remove(0);
        world.delete(&Resource::MACHINES, &machine.name).await;
        world.cluster.server().refusals.insert("PATCH machines", 500);
        world.start().await;
        world.pass(30).await;
        world.cluster.server().refusals.clear();
        world.pass(120).await;
        assert_eq!(world.ec2.model().live().len(), 1);
        world.budget("db", 1).await;
        until_gone(world, &machine, 120).await;
    });
}

#[test]
fn a_node_that_the_watch_never_showed_goes_with_its_terminated_instance() {
    story(async |world| {
        world.pass(5).await;
        world.cluster.server().watch_lag.insert("nodes", Duration::from_secs(3600));
        world.machine_set("workers", 1, json!({}), json!({})).await;
        world.pass(60).await;
        let machine = world.machines("workers").await.remove(0);
        world.ec2.shift(&instance(&machine), InstanceState::Terminated, None);
        world.pass(60).await;
        world.scale("workers", 0).await;
        until_gone(world, &machine, 60).await;
        assert!(world.kube.list(&Resource::NODES, &[], Some).await.unwrap().is_empty());
    });
}

#[test]
fn a_spec_broken_after_launch_neither_harms_nor_leaks_the_instance() {
    story(async |world| {
        let machine = world.fleet("workers", 1).await.remove(0);
        let broken = json!({"securityGroups": {}, "placement": null, "credentialsSecret": null});
        let patch = json!({"metadata": {"labels": {keys::CLUSTER: null}}, "spec": {"providerSpec": {"value": broken}}});
        world.delete(&Resource::SETS, "workers").await;
        world.patch(&Resource::MACHINES, &machine.name, patch).await;
        restart(world, true).await;
        world.pass(600).await;
        one_instance_each(world, "workers", 1).await;
        world.delete(&Resource::MACHINES, &machine.name).await;
        one_instance_each(world, "workers", 0).await;
    });
}

#[test]
fn hooks_hold_the_drain_and_then_the_termination() {
    story(async |world| {
        let hook = json!([{"name": "quorum", "owner": "etcd"}]);
        let hooks = json!({"template": {"spec": {"lifecycleHooks": {"preDrain": hook, "preTerminate": hook}}}});
        world.machine_set("workers", 1, json!({}), hooks).await;
        let machine = world.until_running("workers", 1).await.remove(0);
        world.scale("workers", 0).await;
        for (stage, drained) in [("preDrain", false), ("preTerminate", true)] {
            world.pass(3600).await;
            assert_eq!(waiting(world, &machine).await, format!("held by {stage} hook quorum (owner etcd)"));
            let conditions = world.machine(&machine.name).await.unwrap().status.conditions;
            assert_eq!(conditions.iter().any(|condition| condition.kind == "Drained"), drained);
            assert_eq!((is_cordoned(world, node(&machine)).await, world.ec2.model().live().len()), (drained, 1));
            world.patch(&Resource::MACHINES, &machine.name, json!({"spec": {"lifecycleHooks": {stage: null}}})).await;
        }
        until_gone(world, &machine, 10).await;
    });
}

#[test]
fn a_drain_leaves_daemon_and_mirror_pods_and_respects_grace_periods() {
    story(async |world| {
        let machine = world.fleet("workers", 1).await.remove(0);
        let owner =
            json!([{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true}]);
        world.pod("daemon", node(&machine), json!({"metadata": {"ownerReferences": owner}})).await;
        world
            .pod("mirror", node(&machine), json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}}))
            .await;
        world.pod("slow", node(&machine), json!({"spec": {"terminationGracePeriodSeconds": 600}})).await;
        world.scale("workers", 0).await;
        world.pass(590).await;
        assert_eq!(waiting(world, &machine).await, "pod openshift-machine-api/slow is shutting down");
        until_gone(world, &machine, 30).await;
        assert_eq!(pods(world).await, ["daemon", "mirror"]);
    });
}

#[test]
fn a_machine_can_ask_for_no_drain() {
    story(async |world| {
        let machine = world.fleet("workers", 1).await.remove(0);
        world.pod("db", node(&machine), json!({})).await;
        world.budget("db", 0).await;
        world
            .patch(&Resource::MACHINES, &machine.name, json!({"metadata": {"annotations": {keys::SKIP_DRAIN: ""}}}))
            .await;
        world.scale("workers", 0).await;
        until_gone(world, &machine, 10).await;
    });
}

#[test]
fn a_pod_that_tolerates_the_cordon_is_evicted_under_its_budget_but_not_for_ever() {
    story(async |world| {
        let hook = json!({"template": {"spec": {"lifecycleHooks": {"preDrain": [{"name": "hold", "owner": "test"}]}}}});
        world.machine_set("workers", 1, json!({}), hook).await;
        let machine = world.until_running("workers", 1).await.remove(0);
        world.scale("workers", 0).await;
        world.pass(5).await;
        world.pod("slow", node(&machine), json!({"spec": {"terminationGracePeriodSeconds": 300}})).await;
        let tolerant = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
        world.pod("late", node(&machine), tolerant.clone()).await;
        world.budget("late", 0).await;
        world.patch(&Resource::MACHINES, &machine.name, json!({"spec": {"lifecycleHooks": null}})).await;
        world.pass(60).await;
        assert!(waiting(world, &machine).await.contains("late is held by budget"));
        world.budget("late", 1).await;
        world.pass(60).await;
        world.pod("returned", node(&machine), tolerant).await;
        until_gone(world, &machine, 300).await;
        assert_eq!(pods(world).await, ["returned"]);
    });
}

#[test]
fn drain_of_dead_node() {
    story(async |world| {
        let machines = world.fleet("workers", 2).await;
        for (machine, pod) in machines.iter().zip(["free", "held"]) {
            world.pod(pod, node(machine), json!({"spec": {"terminationGracePeriodSeconds": 3600}})).await;
            world.set_condition(&node(machine), "Ready", "Unknown", world.clock.now()).await.unwrap();
        }
        world.budget("held", 0).await;
        world.scale("workers", 0).await;
        until_gone(world, &machines[0], 10).await;
        world.pass(600).await;
        assert_eq!(world.ec2.model().live(), [instance(&machines[1])]);
    });
}

#[test]
fn blocked_drain_starves_others() {
    story(async |world| {
        let blocked = world.fleet("blocked", 20).await;
        for (index, machine) in blocked.iter().enumerate() {
            world.pod(&format!("db-{index}"), node(machine), json!({"metadata": {"labels": {"app": "db"}}})).await;
        }
        world.budget("db", 0).await;
        world.scale("blocked", 0).await;
        let free = world.fleet("free", 1).await.remove(0);
        world.scale("free", 0).await;
        until_gone(world, &free, 8).await;
        let writes = world.cluster.server().writes;
        world.pass(600).await;
        assert!(world.cluster.server().writes - writes < 20 * 25, "evictions back off");
        assert_eq!(
            waiting(world, &blocked[3]).await,
            "pod openshift-machine-api/db-3 is held by budget openshift-machine-api/db"
        );
        assert_eq!(world.ec2.model().live().len(), 20);
        world.budget("db", 20).await;
        one_instance_each(world, "blocked", 0).await;
    });
}

#[test]
fn control_plane_drain_deadlock() {
    story(async |world| {
        let role = json!({"template": {"spec": {"metadata": {"labels": {keys::CONTROL_PLANE_ROLES[0]: ""}}}}});
        world.machine_set("masters", 2, json!({}), role).await;
        let masters = world.until_running("masters", 2).await;
        world.pod("etcd", node(&masters[0]), json!({})).await;
        world.budget("etcd", 0).await;
        world.scale("masters", 0).await;
        world.pass(60).await;
        restart(world, true).await;
        world.pass(60).await;
        assert!(is_cordoned(world, node(&masters[0])).await && !is_cordoned(world, node(&masters[1])).await);
        assert!(waiting(world, &masters[1]).await.contains(masters[0].name.as_str()));
        world.budget("etcd", 1).await;
        one_instance_each(world, "masters", 0).await;
    });
}

#[test]
fn a_protected_instance_holds_up_no_other() {
    story(async |world| {
        let machines = world.fleet("workers", 5).await;
        let protect =
            |world: &World, on| world.ec2.model().instances.get_mut(&instance(&machines[2])).unwrap().protected = on;
        protect(world, true);
        world.scale("workers", 0).await;
        world.pass(20).await;
        assert_eq!(world.ec2.model().live(), [instance(&machines[2])]);
        assert!(waiting(world, &machines[2]).await.contains("OperationNotPermitted"));
        protect(world, false);
        one_instance_each(world, "workers", 0).await;
    });
}
