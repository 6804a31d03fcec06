use std::time::Duration;

use machinist::{
    api::{ids::MachineName, keys, machine::Phase},
    cluster::Resource,
    rules::{
        action::{Action, Verb},
        seen::InstanceState,
    },
    sim::{Fault, World, until},
};
use serde_json::json;

use crate::support::*;

fn refuse(world: &World, action: &'static str, code: &'static str) {
    world.ec2.model().faults.insert(action, Fault::Refuse(code));
}

async fn until_launched(world: &World) {
    until("EC2 has taken a launch", 30, async || !world.ec2.model().instances.is_empty()).await;
}

/// Leaves the daemon down, and a set of none with one Machine whose launch EC2 has taken.
async fn unwanted_in_mid_launch(world: &mut World) -> MachineName {
    world.machine_set("workers", 1, json!({}), json!({})).await;
    until_launched(world).await;
    world.crash().await;
    world.scale("workers", 0).await;
    world.machines("workers").await.remove(0).name
}

#[test]
fn a_machine_gets_its_instance_and_node_and_says_so() {
    story(async |world| {
        let trim =
            json!({"metadata": {"labels": {"tier": "web"}}, "taints": [{"key": "edge", "effect": "NoSchedule"}]});
        world.machine_set("workers", 2, json!({"spotMarketOptions": {}}), json!({"template": {"spec": trim}})).await;
        world.pass(30).await;
        for machine in one_instance_each(world, "workers", 2).await {
            let id = instance(&machine);
            assert_eq!(machine.provider_id, Some(format!("aws:///us-east-2a/{id}")));
            let labels =
                [keys::REGION, keys::ZONE, keys::INSTANCE_TYPE, keys::INTERRUPTIBLE].map(|key| &machine.labels[key]);
            assert_eq!(labels, ["us-east-2", "us-east-2a", "m6i.large", ""]);
            assert_eq!(machine.annotations[keys::INSTANCE_STATE], "running");
            let conditions: Vec<_> =
                machine.status.conditions.iter().map(|c| format!("{}={}", c.kind, c.status)).collect();
            assert_eq!(conditions, ["Drainable=True", "InstanceExists=True", "Terminable=True"]);
            assert_eq!(world.ec2.model().instances[&id].seen.tags["Name"], machine.name.as_str());
            let node = world.kube.get(&Resource::NODES, &node(&machine)).await.unwrap().unwrap();
            let labels = node.metadata.labels.unwrap();
            assert!(
                labels["tier"] == "web"
                    && labels.contains_key(keys::INTERRUPTIBLE)
                    && node.spec["taints"][0]["key"] == "edge"
            );
            assert_eq!(
                node.metadata.annotations.unwrap()[keys::NODE_MACHINE],
                format!("openshift-machine-api/{}", machine.name)
            );
        }
    });
}

#[test]
fn an_idle_fleet_records_nothing_writes_nothing_and_reads_little() {
    let told = story(async |world| {
        let machines = world.fleet("workers", 50).await;
        world.pass(60).await;
        let (writes, calls) = (world.cluster.server().writes, world.ec2.model().calls["DescribeInstances"]);
        let mut beating = world.kube.get(&Resource::NODES, &node(&machines[0])).await.unwrap().unwrap().status;
        for _ in 0..60 {
            beating["conditions"][0]["lastHeartbeatTime"] = json!(world.clock.now());
            world.patch(&Resource::NODES, node(&machines[0]) + "/status", json!({"status": beating})).await;
            world.pass(60).await;
        }
        assert_eq!(world.cluster.server().writes, writes);
        assert!(world.ec2.model().calls["DescribeInstances"] - calls <= 3600 / 15 + 1);
    });
    assert!(told.0.last().unwrap().stamp.time.since(DAWN) < Duration::from_secs(75));
}

#[test]
fn a_large_fleet_shares_calls_and_is_never_throttled() {
    story(async |world| {
        world.fleet("workers", 300).await;
        world.pass(40).await;
        world.scale("workers", 0).await;
        one_instance_each(world, "workers", 0).await;
        let model = world.ec2.model();
        assert_eq!((model.throttled, model.calls["RunInstances"], model.calls["CreateTags"]), (0, 3, 300));
        assert!(model.calls.values().sum::<u32>() < 360, "{:?}", model.calls);
    });
}

#[test]
fn crash_after_launch() {
    for lose_disk in [false, true] {
        story(async |world| {
            world.ec2.model().timing.invisible = Duration::from_secs(40);
            world.ec2.model().faults.insert("RunInstances", Fault::LoseReplies(3));
            world.machine_set("workers", 5, json!({}), json!({})).await;
            for attempts in 1..=3 {
                until("another attempt", 30, async || world.ec2.model().calls.get("RunInstances") >= Some(&attempts))
                    .await;
                restart(world, lose_disk).await;
            }
            one_instance_each(world, "workers", 5).await;
            assert_eq!(world.ec2.model().instances.len(), 5);
        });
    }
}

#[test]
fn a_refused_repeat_does_not_prove_that_the_first_attempt_failed() {
    story(async |world| {
        world.ec2.model().timing.invisible = Duration::from_secs(120);
        world.machine_set("workers", 2, json!({}), json!({})).await;
        until_launched(world).await;
        world.patch(&Resource::SECRETS, "worker-user-data", json!({"data": {"userData": "bmV3"}})).await;
        restart(world, true).await;
        world.pass(600).await;
        one_instance_each(world, "workers", 2).await;
        assert_eq!(world.ec2.model().instances.len(), 2);
    });
}

#[test]
fn a_machine_deleted_during_its_launch_leaks_nothing() {
    for force in [false, true] {
        let told = story(async |world| {
            let name = unwanted_in_mid_launch(world).await;
            world.delete(&Resource::MACHINES, &name).await;
            if force {
                world.patch(&Resource::MACHINES, &name, json!({"metadata": {"finalizers": []}})).await;
            }
            world.start().await;
            world.pass(60).await;
            one_instance_each(world, "workers", 0).await;
        });
        assert_eq!(told.says(Verb::Terminate, "for a Machine that is gone"), force);
    }
}

#[test]
fn a_machine_that_only_anothers_finalizer_keeps_leaks_nothing() {
    story(async |world| {
        let name = unwanted_in_mid_launch(world).await;
        world.patch(&Resource::MACHINES, &name, json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
        world.delete(&Resource::MACHINES, &name).await;
        world.start().await;
        world.pass(60).await;
        assert!(open_launches(world).await.is_empty());
        assert_eq!(world.ec2.model().live(), []);
    });
}

/// A Machine that only its status tied to its instance could not find it again once its providerSpec was broken.
#[test]
fn a_status_names_no_instance_before_the_claim_is_written() {
    let told = story(async |world| {
        world.machine_set("workers", 1, json!({}), json!({})).await;
        until_launched(world).await;
        world.cluster.server().refusals.insert("PATCH machines", 429);
        world.pass(60).await;
    });
    let statuses = told.decisions(Verb::Status);
    assert!(told.decisions(Verb::Claim).len() > 1 && statuses.iter().any(|status| status.subject.instance.is_some()));
    for decision in statuses {
        let Action::Status(status) = &decision.action else { unreachable!() };
        assert_eq!((&status.instance, status.phase), (&None, Some(Phase::Provisioning)));
    }
}

#[test]
fn a_ledger_that_is_deleted_with_a_launch_open_is_put_back() {
    story(async |world| {
        world.ec2.model().faults.insert("RunInstances", Fault::LoseReplies(1000));
        world.ec2.model().timing.invisible = Duration::from_secs(120);
        world.machine_set("workers", 2, json!({}), json!({})).await;
        until_launched(world).await;
        world.delete(&Resource::CONFIG_MAPS, keys::LEDGER).await;
        world.pass(60).await;
        assert_eq!(open_launches(world).await.len(), 1);
        world.ec2.model().faults.clear();
        world.pass(120).await;
        one_instance_each(world, "workers", 2).await;
    });
}

#[test]
fn surplus_that_ec2_has_forgotten_does_not_keep_its_launch_open() {
    story(async |world| {
        let name = unwanted_in_mid_launch(world).await;
        world.patch(&Resource::MACHINES, &name, json!({"metadata": {"finalizers": []}})).await;
        world.delete(&Resource::MACHINES, &name).await;
        world.ec2.model().faults.insert("TerminateInstances", Fault::DelayReplies(Duration::from_secs(20)));
        world.pass(20).await;
        world.start().await;
        until("EC2 has taken the termination", 60, async || !world.ec2.model().terminated.is_empty()).await;
        world.crash().await;
        world.ec2.model().faults.clear();
        world.pass(2 * 3600).await;
        world.start().await;
        world.pass(240).await;
        assert_eq!(open_launches(world).await.len(), 1, "a new instance can be unknown to EC2 for this long");
        world.pass(180).await;
        assert!(open_launches(world).await.is_empty());
    });
}

#[test]
fn new_instance_not_yet_visible() {
    story(async |world| {
        world.ec2.model().timing.invisible = Duration::from_secs(60);
        world.ec2.model().timing.join = Duration::from_secs(200);
        world.machine_set("workers", 2, json!({}), json!({})).await;
        world.pass(70).await;
        let again = tokio::time::Instant::now() + Duration::from_secs(60);
        world.ec2.model().instances.values_mut().for_each(|instance| instance.visible_from = again);
        world.pass(90).await;
        assert!(world.machines("workers").await.iter().all(|machine| machine.status.phase == Some(Phase::Provisioned)));
        one_instance_each(world, "workers", 2).await;
        assert_eq!(world.ec2.model().instances.len(), 2);
    });
}

#[test]
fn throttled() {
    let told = story(async |world| {
        world.fleet("workers", 200).await;
        refuse(world, "*", "RequestLimitExceeded");
        world.scale("workers", 300).await;
        world.pass(60).await;
        world.ec2.model().faults.clear();
        one_instance_each(world, "workers", 300).await;
    });
    assert!(told.decisions(Verb::Fail).is_empty() && told.decisions(Verb::Remove).is_empty());
}

#[test]
fn passing_errors_are_named_and_heal_within_a_minute() {
    for (action, code) in [
        ("RunInstances", "VcpuLimitExceeded"),
        ("RunInstances", "InsufficientInstanceCapacity"),
        ("RunInstances", "RequestLimitExceeded"),
        ("RunInstances", "UnauthorizedOperation"),
        ("RunInstances", "InternalError"),
        ("DescribeSubnets", "RequestLimitExceeded"),
        ("*", "AuthFailure"),
    ] {
        story(async |world| {
            refuse(world, action, code);
            world.machine_set("workers", 3, json!({}), json!({})).await;
            world.pass(1200).await;
            for machine in world.machines("workers").await {
                assert!(waiting(world, &machine).await.contains(code), "{code} is not named");
                assert_eq!((machine.status.phase, machine.status.error_message), (Some(Phase::Provisioning), None));
            }
            assert!(world.ec2.model().calls[action.replace('*', "GetCallerIdentity").as_str()] < 150);
            world.ec2.model().faults.clear();
            world.pass(60).await;
            assert_eq!(world.ec2.model().instances.len(), 3, "after {code}");
        });
    }
}

#[test]
fn no_capacity() {
    story(async |world| {
        let first = world.fleet("workers", 2).await;
        world.ec2.model().capacity = Some(3);
        world.scale("workers", 5).await;
        world.pass(300).await;
        let mut unlucky = world.machines("workers").await;
        unlucky.retain(|machine| machine.claim().is_none());
        assert_eq!(unlucky.len(), 2, "a short batch serves whom it can");
        assert!(waiting(world, &unlucky[0]).await.contains("InsufficientInstanceCapacity"));
        world.scale("workers", 3).await;
        let left = one_instance_each(world, "workers", 3).await;
        assert!(first.iter().all(|machine| left.iter().any(|kept| kept.name == machine.name)));
        assert!(world.ec2.model().terminated.is_empty());
    });
}

#[test]
fn a_machine_that_waits_an_hour_to_launch_makes_way_for_one_young_enough_to_join() {
    let told = story(async |world| {
        world.ec2.model().capacity = Some(0);
        world.machine_set("workers", 1, json!({}), json!({})).await;
        world.pass(9000).await;
        world.ec2.model().capacity = None;
        one_instance_each(world, "workers", 1).await;
    });
    assert_eq!(told.decisions(Verb::Remove).len(), 2);
}

#[test]
fn a_wrong_request_fails_its_machines_and_no_others() {
    story(async |world| {
        world.machine_set("no-image", 2, json!({"ami": {"id": "ami-missing"}, "blockDevices": null}), json!({})).await;
        let filters = json!({"subnet": {"filters": [{"name": "tag:Name", "values": ["missing"]}]}});
        world.machine_set("no-subnet", 2, filters, json!({})).await;
        world.fleet("workers", 1).await;
        for (set, named) in [("no-image", "ami-missing"), ("no-subnet", "subnet matches nothing")] {
            for machine in world.machines(set).await {
                assert!(machine.has_failed() && machine.status.error_message.unwrap().contains(named));
                assert_eq!(machine.status.error_reason.as_deref(), Some("InvalidConfiguration"));
            }
            world.scale(set, 0).await;
            world.until_running(set, 0).await;
        }
    });
}

#[test]
fn a_malformed_spec_is_named_and_launches_once_mended() {
    story(async |world| {
        world.machine_set("workers", 1, json!({"securityGroups": [{"filters": {"id": "sg-1"}}]}), json!({})).await;
        world.pass(5).await;
        let machine = world.machines("workers").await.remove(0);
        assert!(waiting(world, &machine).await.contains("securityGroups[0].filters: expected a list"));
        assert_eq!(world.kube.list(&Resource::EVENTS, &[], Some).await.unwrap().len(), 1);
        let mended = json!({"spec": {"providerSpec": {"value": {"securityGroups": [{"id": "sg-1"}]}}}});
        world.patch(&Resource::MACHINES, &machine.name, mended).await;
        one_instance_each(world, "workers", 1).await;
    });
}

#[test]
fn a_missing_secret_is_waited_for_and_does_not_hold_up_deletion() {
    for field in ["credentialsSecret", "userDataSecret"] {
        story(async |world| {
            world.machine_set("workers", 2, json!({field: {"name": "late"}}), json!({})).await;
            world.pass(60).await;
            assert!(
                waiting(world, &world.machines("workers").await[0])
                    .await
                    .contains("no Secret openshift-machine-api/late")
            );
            world.scale("workers", 1).await;
            world.pass(5).await;
            assert_eq!(world.machines("workers").await.len(), 1);
            let data = json!({"userData": "eA==", "aws_access_key_id": "eA==", "aws_secret_access_key": "eA=="});
            world.create(&Resource::SECRETS, json!({"metadata": {"name": "late"}, "data": data})).await;
            one_instance_each(world, "workers", 1).await;
        });
    }
}

#[test]
fn credentials_that_may_not_tag_lead_to_single_launches_that_carry_the_name() {
    story(async |world| {
        refuse(world, "CreateTags", "UnauthorizedOperation");
        world.fleet("first", 2).await;
        for machine in world.fleet("second", 3).await {
            assert_eq!(world.ec2.model().instances[&instance(&machine)].seen.tags["Name"], machine.name.as_str());
        }
    });
}

#[test]
fn an_instance_that_dies_at_launch_fails_its_machine_with_the_reason() {
    story(async |world| {
        world.machine_set("workers", 1, json!({}), json!({})).await;
        until_launched(world).await;
        let id = world.ec2.model().live().remove(0);
        world.ec2.shift(&id, InstanceState::ShuttingDown, Some("Client.InvalidKMSKey.InvalidState"));
        world.pass(20).await;
        let machine = world.machines("workers").await.remove(0);
        assert!(machine.status.error_message.unwrap().contains("Client.InvalidKMSKey.InvalidState"));
        assert_eq!(world.ec2.model().instances.len(), 1);
    });
}

#[test]
fn custom_dhcp_domain() {
    for (domain, alias) in [("corp.example", "ip-10-0-0-4.corp.example"), ("", "ip-10-0-0-4")] {
        story(async |world| {
            world.ec2.model().dhcp_domain = Some(domain.into());
            let addresses = world.fleet("workers", 1).await.remove(0).status.addresses;
            let names: Vec<_> =
                addresses.iter().filter(|a| a.kind == "InternalDNS").map(|a| a.address.as_str()).collect();
            assert_eq!(names, ["ip-10-0-0-4.us-east-2.compute.internal", alias]);
        });
    }
}

#[test]
fn a_launch_in_doubt_that_is_denied_ever_after_does_not_hold_its_machines_for_ever() {
    story(async |world| {
        refuse(world, "RunInstances", "InternalError");
        world.machine_set("workers", 2, json!({}), json!({})).await;
        world.pass(10).await;
        refuse(world, "RunInstances", "UnauthorizedOperation");
        world.scale("workers", 0).await;
        world.pass(300).await;
        one_instance_each(world, "workers", 0).await;
    });
}

#[test]
fn a_refused_launch_stays_open_if_another_leader_has_signed_it_meanwhile() {
    story(async |world| {
        let open = async || open_launches(world).await;
        world.ec2.model().capacity = Some(0);
        world.ec2.model().timing.call = Duration::from_secs(3);
        world.machine_set("workers", 1, json!({}), json!({})).await;
        until("a launch is open", 60, async || !open().await.is_empty()).await;
        let (token, launch) = open().await.pop_first().unwrap();
        let mut launch: serde_json::Value = serde_json::from_str(&launch).unwrap();
        launch["sender"] = json!({"term": "rival", "inherited": true});
        world.patch(&Resource::CONFIG_MAPS, keys::LEDGER, json!({"data": {&token: launch.to_string()}})).await;
        world.pass(60).await;
        assert!(open().await.get(&token).is_some_and(|launch| !launch.contains("rival")), "the rival may have sent it");
        world.ec2.model().capacity = None;
        one_instance_each(world, "workers", 1).await;
    });
}
