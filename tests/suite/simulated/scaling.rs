use std::time::Duration;

use machinist::{
    api::keys,
    cluster::Resource,
    rules::{action::Verb, seen::MachineSeen},
    sim::{SET_LABEL, World},
};
use serde_json::json;

use crate::support::*;

/// A set grown one Machine at a time. Returns them oldest first.
async fn by_age(world: &World, count: u32, policy: &str) -> Vec<MachineSeen> {
    world.machine_set("workers", 0, json!({}), json!({"deletePolicy": policy})).await;
    let mut machines = Vec::new();
    for replicas in 1..=count {
        world.scale("workers", replicas).await;
        machines = world.until_running("workers", replicas).await;
    }
    machines.sort_by_key(|machine| machine.created);
    machines
}

/// Scales to `replicas`, and returns the places in `machines` of those that are gone.
async fn gone_at(world: &World, machines: &[MachineSeen], replicas: u32) -> Vec<usize> {
    world.scale("workers", replicas).await;
    let left = one_instance_each(world, "workers", replicas).await;
    (0..machines.len()).filter(|&index| left.iter().all(|kept| kept.name != machines[index].name)).collect()
}

#[test]
fn each_delete_policy_takes_from_its_end() {
    for (policy, expected) in [("Oldest", [0, 1]), ("Newest", [2, 3]), ("Random", [2, 3])] {
        story(async |world| {
            let machines = by_age(world, 4, policy).await;
            assert_eq!(gone_at(world, &machines, 2).await, expected, "{policy}");
        });
    }
}

#[test]
fn marks_of_either_name_win_even_when_the_watch_brings_them_last() {
    story(async |world| {
        let machines = by_age(world, 5, "Oldest").await;
        world.cluster.server().watch_lag.insert("machines", Duration::from_secs(5));
        for (key, index) in keys::DELETE_MARKS.into_iter().zip([2, 3]) {
            world
                .patch(&Resource::MACHINES, &machines[index].name, json!({"metadata": {"annotations": {key: "x"}}}))
                .await;
        }
        assert_eq!(gone_at(world, &machines, 3).await, [2, 3]);
    });
}

#[test]
fn a_fresh_mark_beats_a_stale_one_and_the_autoscalers_go_in_its_order() {
    story(async |world| {
        let machines = by_age(world, 5, "Oldest").await;
        for index in [0, 4] {
            world.mark(&machines[index]).await;
            world.pass(60).await;
        }
        restart(world, true).await;
        assert_eq!(gone_at(world, &machines, 4).await, [4]);
        for (index, at) in
            [(1, "2026-03-02 10:00:09.5 +0000 UTC m=+9.1"), (2, "2026-03-02 10:00:02.25 +0000 UTC m=+2.1")]
        {
            let taint = json!({"spec": {"taints": [{"key": keys::AUTOSCALER_TAINT, "effect": "NoSchedule"}]}});
            world.patch(&Resource::NODES, node(&machines[index]), taint).await;
            let mark = json!({"metadata": {"annotations": {keys::DELETE_MARKS[0]: at}}});
            world.patch(&Resource::MACHINES, &machines[index].name, mark).await;
        }
        assert_eq!(gone_at(world, &machines, 3).await, [2, 4]);
    });
}

#[test]
fn a_deletion_that_the_watch_has_not_brought_yet_is_counted() {
    story(async |world| {
        let machines = by_age(world, 3, "Oldest").await;
        world.cluster.server().watch_lag.insert("machines", Duration::from_secs(20));
        world
            .patch(&Resource::MACHINES, &machines[2].name, json!({"metadata": {"labels": {SET_LABEL: "parked"}}}))
            .await;
        world.scale("workers", 2).await;
        world.pass(120).await;
        assert!(world.ec2.model().terminated.is_empty());
    });
}

#[test]
fn scale_down_takes_too_many() {
    let told = story(async |world| {
        let machines = by_age(world, 3, "Oldest").await;
        world.pod("db", node(&machines[0]), json!({})).await;
        world.budget("db", 0).await;
        world.scale("workers", 2).await;
        world.pass(30).await;
        world.set_condition(&node(&machines[1]), "Ready", "False", world.clock.now()).await.unwrap();
        restart(world, false).await;
        world.pass(600).await;
    });
    assert_eq!(told.decisions(Verb::Remove).len(), 1);
}

#[test]
fn failing_creates_are_repeated_under_the_same_names() {
    let told = story(async |world| {
        world.cluster.server().refusals.insert("POST machines", 500);
        world.machine_set("workers", 3, json!({}), json!({})).await;
        world.pass(120).await;
        world.cluster.server().refusals.clear();
        one_instance_each(world, "workers", 3).await;
    });
    let names: std::collections::BTreeSet<_> =
        told.decisions(Verb::Create).iter().map(|d| &d.subject.machine).collect();
    assert_eq!(names.len(), 3);
}

#[test]
fn status_counts_ready_and_available_machines() {
    story(async |world| {
        world.machine_set("workers", 2, json!({}), json!({"minReadySeconds": 60})).await;
        let machines = world.until_running("workers", 2).await;
        let counts = async |world: &World| {
            let status = world.kube.get(&Resource::SETS, "workers").await.unwrap().unwrap().status;
            ["replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas"].map(|key| status[key].clone())
        };
        world.pass(5).await;
        assert_eq!(counts(world).await, [2, 2, 2, 0]);
        world.set_condition(&node(&machines[0]), "Ready", "False", world.clock.now()).await.unwrap();
        world.pass(60).await;
        assert_eq!(counts(world).await, [2, 2, 1, 1]);
    });
}

#[test]
fn machines_taken_out_of_a_set_by_hand_are_replaced_and_kept() {
    story(async |world| {
        for machine in world.fleet("workers", 4).await {
            world
                .patch(&Resource::MACHINES, &machine.name, json!({"metadata": {"labels": {SET_LABEL: "parked"}}}))
                .await;
        }
        world.until_running("workers", 4).await;
        assert_eq!(world.ec2.model().live().len(), 8);
    });
}

#[test]
fn selector_runaway() {
    let told = story(async |world| {
        world.machine_set("unmatched", 3, json!({}), json!({"selector": {"matchLabels": {"other": "x"}}})).await;
        world.fleet("edited", 2).await;
        let labels = json!({SET_LABEL: "renamed"});
        let edit = json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}});
        world.patch(&Resource::SETS, "edited", edit).await;
        world.machine_set("stripped", 2, json!({}), json!({})).await;
        for _ in 0..60 {
            world.pass(1).await;
            for machine in world.machines("stripped").await {
                world
                    .patch(&Resource::MACHINES, &machine.name, json!({"metadata": {"labels": {SET_LABEL: null}}}))
                    .await;
            }
        }
    });
    let created = |set: &str| told.decisions(Verb::Create).iter().filter(|d| d.subject.set == Some(set.into())).count();
    assert_eq!([created("unmatched"), created("edited"), created("stripped")], [0, 2, 4]);
    assert!(
        told.says(Verb::Requeue, "does not match the template's labels")
            && told.says(Verb::Requeue, "do not match its selector")
    );
    assert!(told.decisions(Verb::Remove).is_empty());
}
