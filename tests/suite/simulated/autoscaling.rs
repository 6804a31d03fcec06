use std::time::Duration;

use machinist::{
    api::{autoscaling::*, keys},
    cluster::{
        Resource,
        autoscaling::{CLUSTER_AUTOSCALERS, DAEMON_SETS, MACHINE_AUTOSCALERS},
        sight,
    },
    leadership::LEASES,
    rules::{action::Verb, seen::SetSeen},
    sim::{World, until},
};
use serde_json::{Value, json};

use crate::support::*;

fn prompt() -> Value {
    json!({"scaleDown": {"enabled": true, "unneededTime": "1m", "delayAfterAdd": "1m"}})
}

/// An empty set that may grow to 10. `node` is merged into its template's spec.
async fn group(world: &World, name: &str, provider: Value, node: Value) {
    world.machine_set(name, 0, provider, json!({"template": {"spec": node}})).await;
    world.machine_autoscaler(name, 0, 10).await;
}

async fn workers(world: &mut World, spec: Value) {
    group(world, "workers", json!({}), json!({})).await;
    world.start_autoscaling(spec).await;
}

async fn set(world: &World, name: &str) -> SetSeen {
    sight::set(&world.kube.get(&Resource::SETS, name).await.unwrap().unwrap())
}

async fn pods(world: &World, numbers: std::ops::Range<u32>, cpu: &str, changes: Value) {
    for number in numbers {
        world.pending_pod(&format!("app-{number}"), cpu, changes.clone()).await;
    }
}

async fn placed(world: &World, pod: &str) -> String {
    until(&format!("{pod} has a node"), 600, async || world.node_of_pod(pod).await.is_some()).await;
    world.node_of_pod(pod).await.unwrap()
}

async fn is_tainted(world: &World, node: &str) -> bool {
    let raw = world.kube.get(&Resource::NODES, node).await.unwrap().expect("the Node exists");
    sight::node(&raw).taints.iter().any(|taint| taint.key == keys::AUTOSCALER_TAINT)
}

/// Three nodes with a pod each, of which the second has just been emptied and tainted.
async fn one_of_three_chosen(world: &mut World) -> [String; 3] {
    workers(world, prompt()).await;
    pods(world, 0..3, "1500m", json!({})).await;
    let nodes = [placed(world, "app-0").await, placed(world, "app-1").await, placed(world, "app-2").await];
    world.pass(120).await;
    world.end_pod("app-1").await;
    world.pass(59).await;
    assert!(!is_tainted(world, &nodes[1]).await);
    world.pass(2).await;
    assert!(is_tainted(world, &nodes[1]).await);
    nodes
}

async fn annotate(world: &World, resource: &Resource, name: &str, notes: Value) {
    world.patch(resource, name, json!({"metadata": {"annotations": notes}})).await;
}

#[test]
fn sets_say_how_large_their_instances_are() {
    let told = story(async |world| {
        let labels = format!("{CAPACITY_PREFIX}labels");
        world.machine_set("gpu", 0, json!({"instanceType": "g5g.xlarge"}), json!({})).await;
        world.machine_set("odd", 0, json!({"instanceType": "m6i.missing"}), json!({})).await;
        annotate(world, &Resource::SETS, "gpu", json!({&labels: "tier=ml", VCPU: "99"})).await;
        world.pass(3600).await;
        let notes = set(world, "gpu").await.annotations;
        let written = [VCPU, MEMORY_MB, GPU, &labels].map(|key| notes[key].as_str());
        assert_eq!(written, ["4", "16384", "1", "tier=ml,kubernetes.io/arch=arm64"]);
        assert!(set(world, "odd").await.annotations.is_empty());
        assert_eq!(world.ec2.model().calls["DescribeInstanceTypes"], 2);
    });
    assert!(told.says(Verb::Requeue, "the size of instance type m6i.missing is unknown"));
}

#[test]
fn only_an_autoscaled_set_fails_a_machine_that_finds_no_capacity() {
    story(async |world| {
        world.ec2.model().capacity = Some(0);
        world.machine_set("plain", 1, json!({}), json!({})).await;
        world.machine_set("scaled", 1, json!({}), json!({})).await;
        annotate(world, &Resource::SETS, "scaled", json!({MAX_SIZE: "5"})).await;
        world.pass(175).await;
        assert!(!world.machines("scaled").await[0].has_failed());
        world.pass(15).await;
        let failed = world.machines("scaled").await.remove(0);
        assert!(failed.has_failed() && failed.status.error_message.unwrap().contains("InsufficientInstanceCapacity"));
        assert_eq!(failed.status.error_reason.unwrap(), "InsufficientResources");
        world.ec2.model().capacity = None;
        one_instance_each(world, "plain", 1).await;
    });
}

#[test]
fn pods_are_packed_beside_daemon_sets_and_machines_on_their_way_count() {
    let told = story(async |world| {
        let agent = json!({"containers": [{"name": "agent", "resources": {"requests": {"cpu": "300m"}}}]});
        let agents = json!({"metadata": {"name": "agent"}, "spec": {"template": {"spec": agent}}});
        world.create(&DAEMON_SETS.within("kube-system"), agents).await;
        workers(world, prompt()).await;
        pods(world, 0..7, "500m", json!({})).await;
        world.pass(3).await;
        assert_eq!(set(world, "workers").await.replicas, 3);
        restart(world, true).await;
        pods(world, 7..10, "500m", json!({})).await;
        one_instance_each(world, "workers", 4).await;
    });
    assert_eq!(told.decisions(Verb::Scale).len(), 1);
    assert!(told.says(Verb::Create, "openshift-machine-api/app-"));
}

#[test]
fn each_pod_gets_a_set_that_suits_it_or_is_told_why_not() {
    let told = story(async |world| {
        let taints = json!({"taints": [{"key": "gpu", "effect": "NoSchedule"}]});
        group(world, "gpu", json!({"instanceType": "g5.xlarge"}), taints).await;
        group(world, "large", json!({"instanceType": "m6i.4xlarge"}), json!({"metadata": {"labels": {"rank": "7"}}}))
            .await;
        workers(world, prompt()).await;
        let gpu = json!([{"name": "app", "resources": {"requests": {"nvidia.com/gpu": "1"}}}]);
        world.pending_pod("intolerant", "1", json!({"containers": gpu})).await;
        world.pending_pod("spare", "1", json!({"priority": -100})).await;
        world.pending_pod("lost", "1", json!({"nodeSelector": {"pool": "none"}})).await;
        world.pass(60).await;
        assert!(world.ec2.model().instances.is_empty());
        world.end_pod("spare").await;

        let terms =
            json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rank", "operator": "Gt", "values": ["6"]}]}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
        for (pod, changes, set) in [
            ("small", json!({}), "workers"),
            ("trainer", json!({"containers": gpu, "tolerations": [{"key": "gpu", "operator": "Exists"}]}), "gpu"),
            ("ranked", json!({"affinity": affinity}), "large"),
        ] {
            world.pending_pod(pod, "1", changes).await;
            assert_eq!(placed(world, pod).await, node(&world.until_running(set, 1).await[0]));
        }
        let reasons = [("fieldSelector", "reason=NotTriggerScaleUp")];
        assert_eq!(world.kube.list(&Resource::EVENTS, &reasons, Some).await.unwrap().len(), 2);
    });
    assert!(told.says(
        Verb::Decline,
        "set gpu: its nodes have the taint gpu; set large: its nodes have too little nvidia.com/gpu"
    ));
    assert!(told.says(Verb::Decline, "nodeSelector's pool"));
}

#[test]
fn growth_stops_at_each_limit() {
    for (limits, size, says) in [
        (json!({}), 10, "its maximum of 10"),
        (json!({"maxNodesTotal": 4}), 4, "maxNodesTotal"),
        (json!({"cores": {"min": 0, "max": 7}}), 3, "cores"),
        (json!({"memory": {"min": 0, "max": 16}}), 2, "memory"),
    ] {
        let told = story(async |world| {
            workers(world, json!({"resourceLimits": limits})).await;
            pods(world, 0..12, "1500m", json!({})).await;
            world.pass(300).await;
            one_instance_each(world, "workers", size).await;
        });
        assert!(told.says(Verb::Decline, says), "{says}");
    }
}

#[test]
fn a_set_with_no_capacity_gives_way_to_another() {
    let told = story(async |world| {
        world.ec2.model().exhausted.push("us-east-2a".into());
        group(world, "zone-b", json!({"placement": {"availabilityZone": "us-east-2b"}}), json!({})).await;
        workers(world, prompt()).await;
        pods(world, 0..4, "1500m", json!({})).await;
        world.pass(5).await;
        assert_eq!(set(world, "workers").await.replicas, 2);
        one_instance_each(world, "zone-b", 4).await;
        world.pass(300).await;
        world.until_running("workers", 0).await;
        assert_eq!(set(world, "workers").await.replicas, 0);
    });
    assert!(told.says(Verb::Remove, "gave it up"));
}

#[test]
fn an_unmodelled_constraint_gets_one_machine_at_a_time_while_that_helps() {
    let told = story(async |world| {
        workers(world, prompt()).await;
        let apart =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "host"}]}});
        pods(world, 0..3, "100m", json!({"affinity": apart})).await;
        placed(world, "app-2").await;
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "elsewhere"}}]);
        pods(world, 3..8, "1950m", json!({"volumes": volumes})).await;
        world.pass(3 * 3600).await;
        one_instance_each(world, "workers", 3).await;
        assert_eq!(world.ec2.model().instances.len(), 4);
    });
    assert!(told.says(Verb::Decline, "did not help, perhaps because of a persistent volume"));
}

#[test]
fn a_pod_that_the_scheduler_refuses_for_no_visible_reason_costs_one_machine() {
    let told = story(async |world| {
        workers(world, prompt()).await;
        pods(world, 0..1, "1", json!({"schedulerName": "other"})).await;
        let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        let pods = Resource::PODS.within(&world.kube.namespace);
        world.patch(&pods, "app-0/status", json!({"status": {"conditions": [refused]}})).await;
        world.pass(3 * 3600).await;
        assert_eq!(world.ec2.model().instances.len(), 1);
    });
    assert!(told.says(Verb::Decline, "is empty and fits, but the scheduler does not use it"));
}

#[test]
fn a_new_pod_can_be_made_to_wait_and_a_minimum_enforced() {
    story(async |world| {
        workers(world, json!({"scaleUp": {"newPodScaleUpDelay": "2m"}, "enforceNodeGroupMinSize": "Enabled"})).await;
        pods(world, 0..1, "1", json!({})).await;
        world.pass(115).await;
        assert_eq!(set(world, "workers").await.replicas, 0);
        placed(world, "app-0").await;
        world.patch(&MACHINE_AUTOSCALERS, "workers", json!({"spec": {"minReplicas": 3}})).await;
        world.pass(3600).await;
        one_instance_each(world, "workers", 3).await;
    });
}

#[test]
fn conflicts_crashes_and_a_lost_disk_never_change_the_choice_or_remove_two() {
    for (refused, lose_disk) in [("PATCH machinesets", false), ("PATCH machinesets", true), ("DELETE machines", true)] {
        let told = story(async |world| {
            let nodes = one_of_three_chosen(world).await;
            world.cluster.server().refusals.insert(refused, 409);
            world.pass(20).await;
            restart(world, lose_disk).await;
            world.cluster.server().watch_lag.insert("machinesets", Duration::from_secs(4));
            world.pass(10).await;
            world.cluster.server().refusals.clear();
            world.pass(50).await;
            let left = one_instance_each(world, "workers", 2).await;
            assert!(left.iter().all(|machine| node(machine) != nodes[1]));
            world.pass(600).await;
            assert_eq!((set(world, "workers").await.replicas, world.ec2.model().instances.len()), (2, 3));
        });
        assert_eq!(told.decisions(Verb::Terminate).len(), 1);
        assert!(told.says(Verb::Remove, if lose_disk { "before this journal began" } else { "mirror pods for 1m" }));
    }
}

#[test]
fn a_chosen_node_stays_if_anything_speaks_for_it_in_time() {
    for why in ["it runs a pod", "a pending pod fits it", "paused", "scale-down is disabled", "autoscaling is off"] {
        let told = story(async |world| {
            let nodes = one_of_three_chosen(world).await;
            match why {
                "it runs a pod" => {
                    world.cluster.server().watch_lag.insert("pods", Duration::from_secs(30));
                    world.pod("late", &nodes[1], json!({})).await;
                }
                "a pending pod fits it" => world.pending_pod("next", "1500m", json!({})).await,
                "paused" => annotate(world, &Resource::SETS, "workers", json!({keys::PAUSED: "incident"})).await,
                "scale-down is disabled" => {
                    annotate(world, &Resource::NODES, &nodes[1], json!({SCALE_DOWN_DISABLED: "true"})).await
                }
                _ => {
                    world.settings.rules.autoscale = false;
                    restart(world, false).await;
                }
            }
            world.pass(1800).await;
            assert!(!is_tainted(world, &nodes[1]).await, "{why}");
            assert_eq!(world.ec2.model().instances.len(), 3, "{why}");
        });
        assert!(told.says(Verb::Untaint, why) && told.decisions(Verb::Retire).is_empty(), "{why}");
    }
}

#[test]
fn daemon_mirror_and_finished_pods_keep_no_node_but_the_minimum_does() {
    story(async |world| {
        let machines = world.fleet("workers", 4).await;
        let owner =
            json!([{"kind": "DaemonSet", "name": "agent", "uid": "1", "apiVersion": "apps/v1", "controller": true}]);
        for (number, machine) in machines.iter().enumerate() {
            let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}});
            world.pod(&format!("agent-{number}"), node(machine), json!({"metadata": {"ownerReferences": owner}})).await;
            world.pod(&format!("mirror-{number}"), node(machine), mirror).await;
            world.pod(&format!("job-{number}"), node(machine), json!({})).await;
            let pods = Resource::PODS.within(&world.kube.namespace);
            world.patch(&pods, format!("job-{number}/status"), json!({"status": {"phase": "Succeeded"}})).await;
        }
        world.machine_autoscaler("workers", 2, 10).await;
        world.start_autoscaling(prompt()).await;
        world.pass(1800).await;
        one_instance_each(world, "workers", 2).await;
    });
}

#[test]
fn it_stands_aside_while_another_autoscaler_renews_its_lease() {
    let told = story(async |world| {
        let lease =
            json!({"metadata": {"name": LEASE}, "spec": {"holderIdentity": "rival", "leaseDurationSeconds": 137}});
        world.create(&LEASES, lease).await;
        workers(world, prompt()).await;
        pods(world, 0..1, "1", json!({})).await;
        for _ in 0..20 {
            world.patch(&LEASES, LEASE, json!({"spec": {"renewTime": world.clock.now()}})).await;
            world.pass(26).await;
        }
        assert_eq!(set(world, "workers").await.replicas, 0);
        placed(world, "app-0").await;
    });
    assert!(told.says(Verb::Requeue, "rival holds Lease"));
}

#[test]
fn what_has_no_effect_is_reported_on_its_resource_until_it_is_mended() {
    story(async |world| {
        workers(
            world,
            json!({"expanders": ["Priority"], "scaleDown": {"enabled": true, "utilizationThreshold": "0.4"}}),
        )
        .await;
        world.machine_autoscaler("absent", 0, 1).await;
        world.machine_autoscaler("upside-down", 2, 1).await;
        let report = async |resource, name| {
            world.pass(5).await;
            let notes = world.kube.get(resource, name).await.unwrap().unwrap().metadata.annotations;
            notes.unwrap_or_default().remove(NOT_HONOURED).unwrap_or_default()
        };
        let (clusters, machines) = (&CLUSTER_AUTOSCALERS, &MACHINE_AUTOSCALERS);
        let fields = report(clusters, DEFAULT).await;
        assert!(fields.contains("spec.expanders") && fields.contains("spec.scaleDown.utilizationThreshold"));
        assert!(report(machines, "absent").await.contains("there is no MachineSet absent"));
        assert!(report(machines, "upside-down").await.contains("minReplicas is above"));
        assert_eq!(report(machines, "workers").await, "");
        world.patch(clusters, DEFAULT, json!({"spec": {"scaleDown": {"unneededTime": "soon"}}})).await;
        assert!(report(clusters, DEFAULT).await.contains("spec.scaleDown.unneededTime: expected a length of time"));
        world.patch(clusters, DEFAULT, json!({"spec": {"expanders": null, "scaleDown": null}})).await;
        assert_eq!(report(clusters, DEFAULT).await, "");
    });
}

#[test]
fn pod_churn_on_busy_nodes_records_and_writes_nothing() {
    let mut quiet_from = DAWN;
    let told = story(async |world| {
        workers(world, prompt()).await;
        pods(world, 0..1, "1", json!({})).await;
        world.pending_pod("giant", "64", json!({})).await;
        world.pass(600).await;
        quiet_from = world.clock.now();
        let writes = world.cluster.server().writes;
        for number in 1..50 {
            pods(world, number..number + 1, "100m", json!({})).await;
            world.pass(60).await;
            world.end_pod(&format!("app-{}", number - 1)).await;
        }
        assert_eq!(world.cluster.server().writes, writes);
    });
    assert_eq!(told.0.iter().find(|record| record.stamp.time > quiet_from), None);
}

#[test]
fn a_label_that_is_promised_and_never_comes_costs_one_machine() {
    story(async |world| {
        workers(world, json!({})).await;
        annotate(world, &Resource::SETS, "workers", json!({format!("{CAPACITY_PREFIX}labels"): "pool=x"})).await;
        pods(world, 0..1, "1", json!({"nodeSelector": {"pool": "x"}})).await;
        world.pass(540).await;
        assert_eq!(world.ec2.model().instances.len(), 1);
    });
}

#[test]
fn nodes_that_join_and_never_open_do_not_bring_more() {
    story(async |world| {
        group(world, "workers", json!({}), json!({"taints": [{"key": "warming", "effect": "NoSchedule"}]})).await;
        world.start_autoscaling(json!({"startupTaints": ["warming"]})).await;
        pods(world, 0..1, "1", json!({"schedulerName": "none"})).await;
        let refused =
            json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}});
        world.patch(&Resource::PODS.within(&world.kube.namespace), "app-0/status", refused).await;
        world.pass(3600).await;
        assert_eq!(world.ec2.model().instances.len(), 1);
    });
}

#[test]
fn a_set_that_cannot_create_machines_gives_way_to_another() {
    story(async |world| {
        world.machine_set("broken", 0, json!({}), json!({"selector": {"matchLabels": {"other": "x"}}})).await;
        world.machine_autoscaler("broken", 0, 10).await;
        workers(world, json!({})).await;
        pods(world, 0..1, "1", json!({})).await;
        placed(world, "app-0").await;
    });
}

#[test]
fn a_set_at_the_cluster_autoscalers_minimum_keeps_asking_for_capacity() {
    story(async |world| {
        world.ec2.model().capacity = Some(0);
        world.machine_set("workers", 1, json!({}), json!({})).await;
        annotate(world, &Resource::SETS, "workers", json!({MIN_SIZE: "1", MAX_SIZE: "5"})).await;
        world.pass(600).await;
        world.ec2.model().capacity = None;
        one_instance_each(world, "workers", 1).await;
    });
}
