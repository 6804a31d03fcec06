//! What a scrape says, held against the simulated cluster, EC2 and the journal.

use machinist::{
    cluster::{Resource, set_controls},
    rules::record::Record,
    sim::{Fault, World},
};
use serde_json::json;

use super::Scrape;
use crate::support::*;

const WORKERS: &str = r#"{name="workers",namespace="openshift-machine-api"}"#;

fn refuse(world: &World, call: &'static str, code: &'static str) {
    world.ec2.model().faults.insert(call, Fault::Refuse(code));
}

/// Leaves a fleet in which something has gone wrong for every metric.
pub async fn troubles(world: &World) {
    refuse(world, "CreateTags", "InternalError");
    let machines = world.fleet("workers", 3).await;
    world.health_check("workers", json!({})).await;
    refuse(world, "TerminateInstances", "InternalError");
    refuse(world, "RunInstances", "RequestLimitExceeded");
    world.delete(&Resource::MACHINES, &machines[0].name).await;
    world.pass(120).await;
}

#[test]
fn the_stock_series_follow_the_fleet() {
    story(async |world| {
        world.pass(7).await;
        let machines = world.fleet("workers", 3).await;
        world.pass(60).await;
        let scrape = Scrape::of(world).await;
        assert_eq!((scrape.one("mapi_machine_items", &[]), scrape.one("mapi_machineset_items", &[])), (3., 1.));
        assert_eq!(scrape.values("mapi_mao_collector_up", &[]), [1., 1.]);
        let first = &machines[0];
        let labels = format!(
            r#"{{name="{}",namespace="openshift-machine-api",spec_provider_id="aws:///us-east-2a/{}",node="{}",api_version="machine.openshift.io/v1beta1",phase="Running"}}"#,
            first.name,
            instance(first),
            node(first)
        );
        assert_eq!(scrape.one("mapi_machine_created_timestamp_seconds", &[&labels]), (first.created.0 / 1000) as f64);
        assert_eq!(scrape.one("mapi_machineset_created_timestamp_seconds", &[]), (DAWN.0 / 1000 + 7) as f64);
        for phase in ["\"Provisioning\"", "\"Provisioned\"", "\"Running\""] {
            assert_eq!(scrape.one("mapi_machine_phase_transition_seconds_count", &[phase]), 3., "{phase}");
        }
        let running_within = |le| scrape.one("mapi_machine_phase_transition_seconds_bucket", &["Running", le]);
        assert_eq!((running_within("le=\"10\""), running_within("le=\"30\"")), (0., 3.), "a node takes 11 s to join");

        world.scale("workers", 2).await;
        let left = world.until_running("workers", 2).await;
        world.set_ready(&left[..1], "False").await;
        world.pass(10).await;
        let scrape = Scrape::of(world).await;
        let replicas = |kind| scrape.one(&format!("mapi_machine_set_status_replicas{kind}"), &[WORKERS]);
        assert_eq!(["", "_ready", "_available"].map(replicas), [2., 1., 1.]);
        assert_eq!(scrape.values("mapi_machine_created_timestamp_seconds", &[]).len(), 2);
        assert_eq!(
            scrape.values("mapi_machine_phase_transition_seconds_count", &[]),
            [3.; 3],
            "Deleting is no transition"
        );
    });
}

#[test]
fn counters_agree_with_ec2_and_the_journal() {
    let mut last = None;
    let told = story(async |world| {
        troubles(world).await;
        let scrape = Scrape::of(world).await;
        let calls = |call| f64::from(world.ec2.model().calls[call]);
        let counted = |call, result| scrape.one("machinist_ec2_calls_total", &[call, result]);
        let throttled = counted("RunInstances", "\"throttled\"");
        assert_eq!((counted("RunInstances", "\"ok\""), throttled), (1., calls("RunInstances") - 1.));
        assert_eq!(scrape.one("mapi_instance_create_failed", &[r#"reason="RequestLimitExceeded""#]), throttled);
        assert_eq!(scrape.one("mapi_instance_delete_failed", &["InternalError"]), calls("TerminateInstances"));
        assert_eq!(scrape.values("mapi_instance_update_failed", &[]).iter().sum::<f64>(), calls("CreateTags"));
        assert_eq!(scrape.one("machinist_waiting", &[r#"kind="machine",reason="LaunchPostponed""#]), 1.);

        world.ec2.model().faults.clear();
        world.scale("workers", 0).await;
        world.until_running("workers", 0).await;
        world.pass(600).await;
        last = Some(Scrape::of(world).await);
    });
    let scrape = last.unwrap();
    assert!(!scrape.0.contains("workers-"), "a Machine that has gone leaves no series:\n{}", scrape.0);
    assert!(scrape.values("machinist_waiting", &[]).is_empty(), "{}", scrape.0);
    let decisions = told.0.iter().filter_map(Record::decision).count();
    assert_eq!(scrape.values("machinist_decisions_total", &[]).iter().sum::<f64>(), decisions as f64);
    assert_eq!(scrape.one("machinist_decisions_total", &[r#"{action="remove",reason="ScaledDown"}"#]), 3.);
    assert_eq!(scrape.one("machinist_events_total", &[]), (told.0.len() - decisions) as f64);
    assert_eq!(scrape.one("machinist_journal_head", &[]), told.0.len() as f64);
    let turns: Vec<_> = told.0.chunk_by(|a, b| a.stamp.turn == b.stamp.turn).collect();
    assert_eq!(scrape.one("machinist_commit_seconds_count", &[]), turns.len() as f64);
    let commands = |record: &Record| record.decision().is_some_and(|made| made.action.verb().executor().is_some());
    let commanding = turns.iter().filter(|turn| turn.iter().any(commands)).count();
    assert_eq!(scrape.one("machinist_event_to_command_seconds_count", &[]), commanding as f64);
    assert!(scrape.one("machinist_journal_size_bytes", &[]) > 0.);
}

#[test]
fn a_failed_look_up_counts_against_each_machine_that_needs_it() {
    story(async |world| {
        refuse(world, "DescribeSubnets", "UnauthorizedOperation");
        world.machine_set("workers", 2, json!({}), json!({})).await;
        world.pass(60).await;
        let tries = f64::from(world.ec2.model().calls["DescribeSubnets"]);
        assert_eq!(Scrape::of(world).await.values("mapi_instance_create_failed", &["Unauthorized"]), [tries; 2]);
    });
}

#[test]
fn repairs_holds_and_pauses_show_and_outlast_a_restart() {
    story(async |world| {
        let machines = world.fleet("workers", 5).await;
        world.health_check("workers", json!({"nodeStartupTimeout": "0"})).await;
        world.kubelets.cut_off.set(true);
        world.set_ready(&machines, "Unknown").await;
        world.pass(900).await;
        let scrape = Scrape::of(world).await;
        let check = |scrape: &Scrape, name| scrape.one(&format!("mapi_machinehealthcheck_{name}"), &[WORKERS]);
        let all = ["nodes_covered", "short_circuit", "remediation_success_total"];
        assert_eq!(all.map(|name| check(&scrape, name)), [5., 0., 1.]);
        assert_eq!(scrape.one("machinist_repair_slots_taken", &[]), 1.);

        restart(world, false).await;
        world.pass(100).await;
        let scrape = Scrape::of(world).await;
        assert_eq!((scrape.one("machinist_holds", &["NoSlot"]), scrape.one("machinist_holds", &["NoOwner"])), (4., 0.));
        let held = scrape.one("machinist_waiting_longest_seconds", &["\"machine\"", "NoSlot"]);
        assert!((695.0..705.).contains(&held), "held since the check's 300 s ran out, not for {held} s");

        world.patch(&Resource::CHECKS, "workers", json!({"spec": {"maxUnhealthy": 1}})).await;
        world.pass(10).await;
        assert_eq!(check(&Scrape::of(world).await, "short_circuit"), 1.);

        world.delete(&Resource::CHECKS, "workers").await;
        set_controls(&world.kube, json!({"paused": "looking into it"})).await.unwrap();
        world.pass(10).await;
        world.scale("workers", 1).await;
        world.pass(10).await;
        let scrape = Scrape::of(world).await;
        assert_eq!((scrape.one("machinist_paused", &[]), scrape.one("machinist_holds", &["FleetPaused"])), (1., 1.));
        assert_eq!(scrape.one("machinist_holds", &["NoSlot"]), 0.);
        assert!(!scrape.0.contains("mapi_machinehealthcheck"));
    });
}

#[test]
fn what_is_unknown_is_not_served_as_zero() {
    story(async |world| {
        let machines = world.fleet("workers", 2).await;
        world.health_check("workers", json!({})).await;
        world.pass(10).await;
        world.stop().await;
        assert!(!Scrape::of(world).await.0.contains("mapi_machine_items"), "a standby knows nothing of the fleet");

        world.patch(&Resource::MACHINES, &machines[0].name, json!({"metadata": {"finalizers": null}})).await;
        world.delete(&Resource::MACHINES, &machines[0].name).await;
        world.observing = true;
        world.cluster.server().refusals.insert("*", 500);
        world.start().await;
        world.pass(10).await;
        let scrape = Scrape::of(world).await;
        assert_eq!(scrape.values("mapi_mao_collector_up", &[]), [0., 0.]);
        assert_eq!(scrape.one("machinist_synced", &[]), 0.);
        assert!(scrape.values("mapi_machine_items", &[]).is_empty(), "the journal's fleet is not the present one");

        world.cluster.server().refusals.clear();
        world.pass(120).await;
        let scrape = Scrape::of(world).await;
        assert_eq!((scrape.one("mapi_machine_items", &[]), scrape.one("machinist_unclaimed_instances", &[])), (1., 1.));
        assert_eq!(scrape.one("machinist_ec2_readable", &["us-east-2"]), 1.);
        assert!(!scrape.0.contains("mapi_machinehealthcheck"), "the stock controller serves these beside an observer");

        refuse(world, "DescribeInstances", "UnauthorizedOperation");
        world.pass(60).await;
        assert_eq!(Scrape::of(world).await.one("machinist_ec2_readable", &["us-east-2"]), 0.);
    });
}
