use base64::{Engine, prelude::BASE64_STANDARD};
use machinist::{
    api::{keys, machine::Phase},
    cluster::{Raw, Resource},
    rules::{action::Verb, seen::InstanceState},
    sim::{OTHER_ACCOUNT_KEY, World, provider_spec},
};
use serde_json::{Value, json};

use crate::support::*;

async fn lone_machine(world: &World, name: &str, spec: Value) {
    let mut machine = json!({"metadata": {"name": name, "labels": {keys::CLUSTER: "demo"}},
        "spec": {"providerSpec": {"value": provider_spec(json!({}))}}});
    json_patch::merge(&mut machine["spec"], &spec);
    world.create(&Resource::MACHINES, machine).await;
}

/// Removes objects behind the daemon's back, and returns them.
async fn take_away(world: &World, resource: &Resource) -> Vec<Raw> {
    let all = world.kube.list(resource, &[], Some).await.unwrap();
    for object in &all {
        world.patch(resource, object.name(), json!({"metadata": {"finalizers": null}})).await;
        world.delete(resource, object.name()).await;
    }
    all
}

#[test]
fn a_stopped_instance_is_left_stopped_across_a_restart() {
    let told = story(async |world| {
        let machine = world.fleet("workers", 2).await.remove(0);
        world.ec2.shift(&instance(&machine), InstanceState::Stopping, None);
        world.pass(30).await;
        restart(world, true).await;
        world.pass(3600).await;
        let status = world.machine(&machine.name).await.unwrap().status;
        assert_eq!((status.phase, status.instance_state.as_deref()), (Some(Phase::Running), Some("stopped")));
        world.ec2.shift(&instance(&machine), InstanceState::Pending, None);
        world.pass(30).await;
        assert_eq!(waiting(world, &machine).await, "");
        assert_eq!(world.ec2.model().instances.len(), 2);
    });
    assert!(told.says(Verb::Requeue, "instance is stopped") && told.decisions(Verb::Terminate).is_empty());
}

#[test]
fn wrong_account_or_region() {
    story(async |world| {
        let machines = world.fleet("workers", 10).await;
        let login = |key: &str| json!({"data": {"aws_access_key_id": BASE64_STANDARD.encode(key)}});
        world.patch(&Resource::SECRETS, "aws-cloud-credentials", login(OTHER_ACCOUNT_KEY)).await;
        let moved = json!({"spec": {"providerSpec": {"value": {"placement": {"region": "eu-west-1"}}}}});
        world.patch(&Resource::MACHINES, &machines[1].name, moved).await;
        restart(world, true).await;
        world.set_condition(&node(&machines[1]), "Ready", "Unknown", world.clock.now()).await.unwrap();
        world.scale("workers", 9).await;
        world.pass(3600).await;
        let during = world.machines("workers").await;
        assert!(during.len() == 10 && during.iter().all(|machine| !machine.has_failed()));
        assert!(waiting(world, &machines[1]).await.contains("the credentials are for account 999999999999"));
        world.patch(&Resource::SECRETS, "aws-cloud-credentials", login("AKIASANDBOX")).await;
        one_instance_each(world, "workers", 9).await;
        assert_eq!(world.ec2.model().instances.len(), 10);
    });
}

#[test]
fn a_renamed_credentials_secret_is_followed() {
    story(async |world| {
        let machine = world.fleet("workers", 1).await.remove(0);
        let old = world.kube.get(&Resource::SECRETS, "aws-cloud-credentials").await.unwrap().unwrap();
        world.create(&Resource::SECRETS, json!({"metadata": {"name": "new"}, "data": old.data})).await;
        let renamed = json!({"spec": {"providerSpec": {"value": {"credentialsSecret": {"name": "new"}}}}});
        world.patch(&Resource::MACHINES, &machine.name, renamed).await;
        world.delete(&Resource::SECRETS, "aws-cloud-credentials").await;
        world.scale("workers", 0).await;
        one_instance_each(world, "workers", 0).await;
    });
}

#[test]
fn cold_start_sees_no_machines() {
    for (call, lose_disk) in [("*", false), ("GET nodes", true), ("GET machines", true), ("GET configmaps", false)] {
        story(async |world| {
            world.fleet("workers", 10).await;
            world.cluster.server().refusals.insert(call, 503);
            restart(world, lose_disk).await;
            let writes = world.cluster.server().writes;
            world.pass(600).await;
            assert!(!world.is_ready() && world.cluster.server().writes == writes);
            world.cluster.server().refusals.clear();
            world.pass(60).await;
            assert!(world.is_ready());
            one_instance_each(world, "workers", 10).await;
        });
    }
}

#[test]
fn instance_removed_outside() {
    let told = story(async |world| {
        let machine = world.fleet("workers", 1).await.remove(0);
        world.pass(100).await;
        world.ec2.shift(&instance(&machine), InstanceState::ShuttingDown, Some("Server.SpotInstanceTermination"));
        world.pass(20).await;
        assert!(world.machine(&machine.name).await.unwrap().has_failed());
        let calls = world.ec2.model().calls.clone();
        world.pass(7200).await;
        assert!(world.ec2.model().calls["DescribeInstances"] <= calls["DescribeInstances"] + 2);
        world.scale("workers", 0).await;
        until_gone(world, &machine, 400).await;
        assert_eq!(world.ec2.model().instances.len(), 1);
    });
    assert_eq!(told.decisions(Verb::Fail).len(), 1);
    assert!(told.says(Verb::Fail, "outside machinist: Server.SpotInstanceTermination"));
}

#[test]
fn absence_counts_only_after_the_grace_and_never_while_the_node_is_ready() {
    story(async |world| {
        let machines = world.fleet("workers", 2).await;
        let now = tokio::time::Instant::now();
        world.ec2.model().instances.values_mut().for_each(|instance| instance.visible_until = Some(now));
        world.set_condition(&node(&machines[0]), "Ready", "Unknown", world.clock.now()).await.unwrap();
        let failed =
            async |world: &World| world.machines("workers").await.iter().map(|m| m.has_failed()).collect::<Vec<_>>();
        world.pass(280).await;
        assert_eq!(failed(world).await, [false, false]);
        world.pass(3600).await;
        assert_eq!(failed(world).await, [true, false]);
    });
}

#[test]
fn node_name_or_ip_reused() {
    story(async |world| {
        let old = world.fleet("workers", 1).await.remove(0);
        let hook = json!({"spec": {"lifecycleHooks": {"preDrain": [{"name": "hold", "owner": "test"}]}}});
        world.patch(&Resource::MACHINES, &old.name, hook).await;
        world.scale("workers", 0).await;
        world.ec2.shift(&instance(&old), InstanceState::Terminated, None);
        world.pass(30).await;
        world.delete(&Resource::NODES, node(&old)).await;
        let address = json!({"addresses": [{"type": "InternalIP", "address": old.internal_ips().next()}]});
        world.create(&Resource::NODES, json!({"metadata": {"name": node(&old)}, "spec": {}, "status": address})).await;
        world.patch(&Resource::MACHINES, &old.name, json!({"spec": {"lifecycleHooks": null}})).await;
        until_gone(world, &old, 30).await;
        let successor = world.kube.get(&Resource::NODES, &node(&old)).await.unwrap().expect("the new Node is kept");
        assert_eq!((successor.spec, successor.metadata.annotations), (json!({}), None));
    });
}

#[test]
fn restore_from_backup() {
    for (set_first, lose_disk) in [(true, true), (true, false), (false, true), (false, false)] {
        story(async |world| {
            let originals = world.fleet("workers", 3).await;
            world.pass(60).await;
            world.crash().await;
            let mut backup = vec![];
            for resource in [Resource::MACHINES, Resource::SETS] {
                backup.push((take_away(world, &resource).await, resource));
            }
            world.start().await;
            restart(world, lose_disk).await;
            backup.rotate_left(set_first.into());
            for (objects, resource) in backup {
                for old in objects {
                    let metadata = json!({"name": old.name(), "labels": old.metadata.labels, "annotations": old.metadata.annotations});
                    world.create(&resource, json!({"metadata": metadata, "spec": old.spec})).await;
                }
                world.pass(4).await;
            }
            let restored = one_instance_each(world, "workers", 3).await;
            assert!(
                restored.iter().zip(&originals).all(|(new, old)| instance(new) == instance(old) && new.owner.is_some())
            );
        });
    }
}

#[test]
fn controller_upgrade_replaces_fleet() {
    let told = story(async |world| {
        let machines = world.fleet("workers", 3).await;
        world.pass(30).await;
        world.crash().await;
        // As the stock controller leaves them: done, with only the id saved, and with nothing but the instance's tags.
        let no_status =
            json!({"status": {"nodeRef": null, "addresses": null, "phase": "Provisioning", "conditions": null}});
        for (index, machine) in machines.iter().enumerate() {
            let old = json!({"apiVersion": "awsproviderconfig.openshift.io/v1beta1", "publicIp": null, "keyName": ""});
            let patch = json!({"metadata": {"annotations": null}, "spec": {"providerSpec": {"value": old}}});
            world.patch(&Resource::MACHINES, &machine.name, patch).await;
            let status = format!("{}/status", machine.name);
            if index > 0 {
                world.patch(&Resource::MACHINES, &machine.name, json!({"spec": {"providerID": null}})).await;
                world.patch(&Resource::MACHINES, &status, no_status.clone()).await;
            }
            if index > 1 {
                world.patch(&Resource::MACHINES, &status, json!({"status": {"providerStatus": null}})).await;
            }
        }
        std::fs::remove_dir_all(world.folder.path()).unwrap();
        world.start().await;
        world.pass(60).await;
        let adopted = one_instance_each(world, "workers", 3).await;
        assert!(adopted.iter().zip(&machines).all(|(new, old)| new.provider_id == old.provider_id));
    });
    assert!([Verb::Launch, Verb::Terminate, Verb::Evict].iter().all(|&verb| told.decisions(verb).is_empty()));
}

#[test]
fn a_copy_of_a_machine_takes_nothing_with_it() {
    story(async |world| {
        let original = world.fleet("workers", 1).await.remove(0);
        lone_machine(world, "copy", json!({"providerID": original.provider_id})).await;
        world.pass(30).await;
        let copy = world.machine("copy").await.unwrap();
        world.delete(&Resource::MACHINES, "copy").await;
        until_gone(world, &copy, 10).await;
        one_instance_each(world, "workers", 1).await;
        assert!(
            world.kube.get(&Resource::NODES, &node(&original)).await.unwrap().unwrap().spec["unschedulable"].is_null()
        );
    });
}

#[test]
fn an_instance_of_another_cluster_or_of_a_vanished_machine_is_never_touched() {
    story(async |world| {
        let machines = world.fleet("workers", 2).await;
        world.crash().await;
        take_away(world, &Resource::SETS).await;
        take_away(world, &Resource::MACHINES).await;
        world.start().await;
        world.ec2.model().instances.get_mut(&instance(&machines[0])).unwrap().seen.tags.clear();
        world.pass(30).await;
        lone_machine(world, "typo", json!({"providerID": machines[0].provider_id})).await;
        world.pass(30).await;
        let typo = world.machine("typo").await.unwrap();
        assert!(waiting(world, &typo).await.contains("not ours to touch"));
        world.delete(&Resource::MACHINES, "typo").await;
        until_gone(world, &typo, 10).await;
        world.pass(3600).await;
        assert_eq!(world.ec2.model().live().len(), 2);
        world.stop().await;
        let state = machinist::journal::History::open(&world.folder).unwrap().latest().unwrap();
        assert_eq!(machinist::history::status::fleet(&state).unclaimed, [instance(&machines[1])]);
        assert_eq!(world.kube.list(&Resource::NODES, &[], Some).await.unwrap().len(), 2);
    });
}

#[test]
fn objects_of_another_authority_or_that_cannot_be_read_are_left_alone() {
    let told = story(async |world| {
        lone_machine(world, "theirs", json!({"authoritativeAPI": "ClusterAPI"})).await;
        lone_machine(world, "garbled", json!({"taints": "none"})).await;
        world.machine_set("their-set", 2, json!({}), json!({"authoritativeAPI": "ClusterAPI"})).await;
        world.machine_set("garbled-set", 2, json!({}), json!({"deletePolicy": 7})).await;
        world.pass(60).await;
        assert_eq!(world.cluster.server().writes, 0);
        lone_machine(world, "ours", json!({"authoritativeAPI": "MachineAPI"})).await;
        world.pass(60).await;
        assert_eq!(world.machine("ours").await.unwrap().status.phase, Some(Phase::Running));
    });
    assert!(told.says(Verb::Requeue, "authoritativeAPI is ClusterAPI") && told.says(Verb::Requeue, "spec.taints"));
}

#[test]
fn two_machines_with_one_instance_deleted_together_leak_nothing() {
    for gap in [0, 1, 3, 10] {
        story(async |world| {
            let original = world.fleet("workers", 1).await.remove(0);
            lone_machine(world, "copy", json!({"providerID": original.provider_id})).await;
            world.delete(&Resource::SETS, "workers").await;
            world.pass(30).await;
            world.delete(&Resource::MACHINES, "copy").await;
            tokio::time::sleep(std::time::Duration::from_millis(gap)).await;
            world.delete(&Resource::MACHINES, &original.name).await;
            one_instance_each(world, "workers", 0).await;
        });
    }
}

#[test]
fn nothing_is_decided_while_a_watch_is_broken() {
    story(async |world| {
        world.health_check("workers", json!({"nodeStartupTimeout": "1m"})).await;
        world.machine_set("workers", 1, json!({}), json!({})).await;
        world.pass(7).await;
        world.cluster.server().refusals.insert("GET nodes", 403);
        world.cluster.server().break_watches();
        world.pass(600).await;
        assert!(!world.is_ready());
        world.cluster.server().refusals.clear();
        one_instance_each(world, "workers", 1).await;
        assert_eq!(world.ec2.model().instances.len(), 1);
    });
}

#[test]
fn machines_that_a_deleted_set_let_go_are_not_adopted_again() {
    story(async |world| {
        let machine = world.fleet("workers", 1).await.remove(0);
        world.pass(30).await;
        world.cluster.server().watch_lag.insert("machinesets", std::time::Duration::from_secs(20));
        world.delete(&Resource::SETS, "workers").await;
        world.patch(&Resource::MACHINES, &machine.name, json!({"metadata": {"ownerReferences": null}})).await;
        world.pass(60).await;
        assert_eq!(world.machine(&machine.name).await.unwrap().owner, None);
    });
}
