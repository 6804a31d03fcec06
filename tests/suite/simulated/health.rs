use std::time::Duration;

use machinist::{
    api::{keys, time::WallTime},
    cluster::Resource,
    rules::{action::Verb, seen::InstanceState},
    sim::{SET_LABEL, World},
};
use serde_json::{Value, json};

use crate::support::*;

async fn status(world: &World) -> Value {
    world.kube.get(&Resource::CHECKS, "workers").await.unwrap().unwrap().status
}

async fn annotate_check(world: &World, key: &str, value: Value) {
    world.patch(&Resource::CHECKS, "workers", json!({"metadata": {"annotations": {key: value}}})).await;
}

#[test]
fn an_unhealthy_machine_is_replaced_after_its_timeout_and_the_record_has_the_evidence() {
    let told = story(async |world| {
        let machines = world.fleet("workers", 3).await;
        world.health_check("workers", json!({"maxUnhealthy": "40%"})).await;
        world.set_ready(&machines[..1], "False").await;
        world.pass(295).await;
        assert_eq!(removed(world, &machines).await, 0);
        let during = status(world).await;
        assert_eq!(
            ["expectedMachines", "currentHealthy", "remediationsAllowed"].map(|key| during[key].clone()),
            [3, 2, 0]
        );
        world.pass(10).await;
        assert_eq!(removed(world, &machines[..1]).await, 1);
        one_instance_each(world, "workers", 3).await;
        world.pass(60).await;
        let writes = world.cluster.server().writes;
        world.pass(3600).await;
        assert_eq!(world.cluster.server().writes, writes);
    });
    assert_eq!(
        told.decisions(Verb::Remove)[0].reason.to_string(),
        "health check workers found that its Node's Ready condition has been False past the timeout of 5m, for 5m in all \
         (1 of 3 unhealthy, 1 allowed); 1 of 1 repair slots taken"
    );
}

#[test]
fn a_selector_with_expressions_covers_only_what_it_names() {
    story(async |world| {
        let (covered, spared) = (world.fleet("workers", 1).await, world.fleet("infra", 1).await);
        let expressions = json!([{"key": SET_LABEL, "operator": "NotIn", "values": ["infra"]}, {"key": keys::ZONE, "operator": "Exists"}]);
        world
            .health_check("workers", json!({"selector": {"matchLabels": null, "matchExpressions": expressions}}))
            .await;
        world.set_ready(&[covered.clone(), spared.clone()].concat(), "Unknown").await;
        world.pass(1800).await;
        assert_eq!((removed(world, &covered).await, removed(world, &spared).await), (1, 0));
    });
}

#[test]
fn a_startup_timeout_of_zero_spares_a_slow_boot_and_a_spot_notice_is_acted_on_at_once() {
    story(async |world| {
        world.ec2.model().timing.join = Duration::from_secs(3000);
        let shipped: Value = serde_saphyr::from_str(include_str!("../../../config/spot-health-check.yaml")).unwrap();
        world.create(&Resource::CHECKS, shipped).await;
        world.machine_set("workers", 10, json!({"spotMarketOptions": {}}), json!({})).await;
        world.pass(3000).await;
        let machines = one_instance_each(world, "workers", 10).await;
        assert_eq!(world.ec2.model().instances.len(), 10);
        for machine in &machines {
            world
                .pod(machine.name.as_str(), node(machine), json!({"spec": {"terminationGracePeriodSeconds": 90}}))
                .await;
            world.set_condition(&node(machine), "Terminating", "True", world.clock.now()).await.unwrap();
        }
        world.pass(2).await;
        assert_eq!(removed(world, &machines).await, 10);
        assert_eq!(world.ec2.model().live().len(), 20, "the replacements start beside the drains");
    });
}

#[test]
fn our_own_status_writes_do_not_restart_the_startup_timeout() {
    story(async |world| {
        world.kubelets.cut_off.set(true);
        world.health_check("workers", json!({"nodeStartupTimeout": "10m"})).await;
        world.machine_set("workers", 1, json!({}), json!({})).await;
        world.pass(400).await;
        let machines = world.machines("workers").await;
        world.ec2.shift(&instance(&machines[0]), InstanceState::Stopping, None);
        world.pass(210).await;
        assert_eq!(removed(world, &machines).await, 1);
    });
}

#[test]
fn a_machine_that_waits_for_capacity_is_not_timed_out() {
    let told = story(async |world| {
        world.ec2.model().capacity = Some(0);
        world.health_check("workers", json!({})).await;
        world.machine_set("workers", 1, json!({}), json!({})).await;
        world.pass(1800).await;
    });
    assert!(told.decisions(Verb::Remove).is_empty());
}

#[test]
fn a_missing_node_or_a_terminated_instance_is_repaired_at_once() {
    story(async |world| {
        let machines = world.fleet("workers", 4).await;
        world.health_check("workers", json!({})).await;
        world.kubelets.cut_off.set(true);
        world.delete(&Resource::NODES, node(&machines[0])).await;
        for machine in &machines[1..] {
            world.ec2.shift(&instance(machine), InstanceState::ShuttingDown, None);
        }
        world.pass(20).await;
        assert_eq!(removed(world, &machines).await, 4, "a terminated instance needs no slot");
    });
}

#[test]
fn repairs_count_as_unhealthy() {
    story(async |world| {
        let machines = world.fleet("workers", 10).await;
        let marked = |value: Value| json!({"metadata": {"annotations": {keys::BARE_METAL_REMEDIATION: value}}});
        world.patch(&Resource::MACHINES, &machines[0].name, marked(json!(""))).await;
        world.pod("db", node(&machines[1]), json!({})).await;
        world.budget("db", 0).await;
        world.delete(&Resource::MACHINES, &machines[1].name).await;
        world.health_check("workers", json!({"maxUnhealthy": 2})).await;
        world.set_ready(&machines[2..3], "False").await;
        world.pass(900).await;
        assert_eq!(removed(world, &machines[2..]).await, 0);
        let allowed = &status(world).await["conditions"][0];
        assert_eq!(
            [&allowed["type"], &allowed["status"], &allowed["reason"]],
            ["RemediationAllowed", "False", "TooManyUnhealthy"]
        );
        assert!(waiting(world, &machines[2]).await.contains("maxUnhealthy"));
        world.patch(&Resource::MACHINES, &machines[0].name, marked(Value::Null)).await;
        world.pass(5).await;
        assert_eq!(removed(world, &machines[2..]).await, 1);
    });
}

#[test]
fn planned_reboot_looks_like_failure() {
    let told = story(async |world| {
        let machines = world.fleet("workers", 3).await;
        world.health_check("workers", json!({})).await;
        annotate_check(world, keys::CHECK_PAUSED, json!("")).await;
        world.set_ready(&machines[..1], "False").await;
        world.pass(900).await;
        world.set_ready(&machines[..1], "True").await;
        annotate_check(world, keys::CHECK_PAUSED, Value::Null).await;
        world.pass(900).await;
        assert_eq!(waiting(world, &machines[0]).await, "");
    });
    assert!(told.decisions(Verb::Remove).is_empty() && told.says(Verb::Hold, "health check workers is paused"));
}

#[test]
fn clock_skew() {
    const HOUR: i64 = 3_600_000;
    for (node_skew, own_jump) in [(-HOUR, 0), (HOUR, 0), (0, HOUR), (0, -HOUR)] {
        story(async |world| {
            let machines = world.fleet("workers", 2).await;
            world.health_check("workers", json!({})).await;
            let claimed = WallTime(world.clock.now().0 + node_skew);
            world.set_condition(&node(&machines[0]), "Ready", "False", claimed).await.unwrap();
            world.pass(100).await;
            world.jump_clock(own_jump);
            world.set_condition(&node(&machines[1]), "MemoryPressure", "False", claimed).await.unwrap();
            world.pass(190).await;
            assert_eq!(removed(world, &machines).await, 0);
            world.pass(20).await;
            assert_eq!(removed(world, &machines).await, 1);
        });
    }
}

#[test]
fn a_machine_with_no_owner_is_reported_and_kept() {
    story(async |world| {
        let machines = world.fleet("workers", 1).await;
        world.delete(&Resource::SETS, "workers").await;
        world.pass(1).await;
        world.patch(&Resource::MACHINES, &machines[0].name, json!({"metadata": {"ownerReferences": null}})).await;
        world.health_check("workers", json!({})).await;
        world.set_ready(&machines, "False").await;
        world.pass(900).await;
        assert!(waiting(world, &machines[0]).await.contains("no controlling owner"));
    });
}

#[test]
fn the_bare_metal_strategy_annotates_instead_of_deleting() {
    story(async |world| {
        let machines = world.fleet("workers", 1).await;
        world.health_check("workers", json!({})).await;
        annotate_check(world, keys::REMEDIATION_STRATEGY, json!("external-baremetal")).await;
        world.set_ready(&machines, "False").await;
        world.pass(900).await;
        assert!(world.machine(&machines[0].name).await.unwrap().annotations.contains_key(keys::BARE_METAL_REMEDIATION));
    });
}

#[test]
fn a_check_that_cannot_be_read_does_nothing_and_stops_nothing() {
    let told = story(async |world| {
        world.health_check("workers", json!({"maxUnhealthy": "most"})).await;
        let machines = world.fleet("workers", 1).await;
        world.set_ready(&machines, "False").await;
        world.pass(900).await;
    });
    assert!(told.says(Verb::Requeue, "spec.maxUnhealthy") && told.decisions(Verb::Remove).is_empty());
}

#[test]
fn a_drain_deadline_overrides_a_budget_only_when_asked_and_a_hook_never() {
    let told = story(async |world| {
        world.stop().await;
        world.settings.rules.drain_deadline = "20m".parse().unwrap();
        world.start().await;
        let machines = world.fleet("workers", 5).await;
        let deadline = |text: &str| json!({"metadata": {"annotations": {keys::DRAIN_DEADLINE: text}}});
        let hook = json!({"spec": {"lifecycleHooks": {"preTerminate": [{"name": "keep", "owner": "test"}]}}});
        for (machine, patch) in machines.iter().zip([deadline("5m"), json!({}), deadline("0"), deadline("soon"), hook])
        {
            world.pod(machine.name.as_str(), node(machine), json!({"metadata": {"labels": {"app": "db"}}})).await;
            world.patch(&Resource::MACHINES, &machine.name, patch).await;
        }
        world.budget("db", 0).await;
        world.scale("workers", 0).await;
        for (seconds, left) in [(290, 5), (20, 4), (900, 3), (7200, 3)] {
            world.pass(seconds).await;
            assert_eq!(world.ec2.model().live().len(), left);
        }
        assert!(waiting(world, &machines[3]).await.contains("drain-deadline is ignored"));
    });
    assert!(told.says(Verb::Terminate, "the drain has taken the 5m"));
}
