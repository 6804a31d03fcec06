//! Incidents that were reported against OpenShift's Machine API, played against machinist. The tests play them too.

use std::time::Duration;

use futures::{FutureExt, future::LocalBoxFuture};
use serde_json::json;

use super::{World, until};
use crate::{api::keys, cluster::Resource, rules::seen::InstanceState};

pub struct Scene {
    pub name: &'static str,
    pub title: &'static str,
    pub setting: &'static str,
    /// Needs a running daemon. Returns the name to ask `why` about.
    pub play: fn(&mut World) -> LocalBoxFuture<'_, String>,
}

pub const SCENES: &[Scene] = &[
    Scene {
        name: "stopped-instance",
        title: "The stopped instance",
        setting: "An operator stops a worker in the AWS console, and starts it again ten minutes later.",
        play: |world| stopped_instance(world).boxed_local(),
    },
    Scene {
        name: "slow-boot",
        title: "The slow boot",
        setting: "An old image takes 14 minutes to boot, and a health check allows 10.",
        play: |world| slow_boot(world).boxed_local(),
    },
    Scene {
        name: "partition",
        title: "The partition",
        setting: "For half an hour no node of a set of ten can reach the API server, old or new. Then they come back.",
        play: |world| partition(world).boxed_local(),
    },
    Scene {
        name: "early-finalizer",
        title: "The slow shutdown",
        setting: "A Machine is removed, and its instance takes three minutes to shut down.",
        play: |world| early_finalizer(world).boxed_local(),
    },
    Scene {
        name: "malformed-spec",
        title: "The malformed providerSpec",
        setting: "A set's security group filters are written as a map instead of a list. Then it is scaled back to 0.",
        play: |world| malformed_spec(world).boxed_local(),
    },
    Scene {
        name: "wrong-node-built-in",
        title: "The wrong node, with the built-in autoscaler",
        setting: "Pods grow a set from 1 to 4, and two of them end. Writes to replicas meet conflicts, and machinist is\n\
                  killed after it has chosen the nodes and before it has lowered replicas.",
        play: |world| wrong_node_built_in(world).boxed_local(),
    },
    Scene {
        name: "wrong-node",
        title: "The wrong node",
        setting: "An autoscaler marks two machines and lowers replicas. machinist hears of the marks last, and its first\n\
                  deletes meet a conflict. A disruption budget holds one of the nodes for a while.",
        play: |world| wrong_node(world).boxed_local(),
    },
];

async fn stopped_instance(world: &mut World) -> String {
    let machine = world.fleet("web", 2).await.remove(0);
    let instance = machine.claim().expect("a Running machine has an instance");
    world.ec2.shift(&instance, InstanceState::Stopping, Some("Client.UserInitiatedShutdown"));
    world.pass(600).await;
    world.ec2.shift(&instance, InstanceState::Pending, None);
    world.pass(60).await;
    machine.name.to_string()
}

async fn slow_boot(world: &mut World) -> String {
    let usual = std::mem::replace(&mut world.ec2.model().timing.join, Duration::from_secs(14 * 60));
    world.health_check("legacy", json!({"nodeStartupTimeout": "10m"})).await;
    world.machine_set("legacy", 1, json!({"ami": {"id": "ami-00000000000002019"}}), json!({})).await;
    world.pass(25 * 60).await;
    world.ec2.model().timing.join = usual;
    world.until_running("legacy", 1).await.remove(0).name.to_string()
}

async fn partition(world: &mut World) -> String {
    let machines = world.fleet("shop", 10).await;
    world.health_check("shop", json!({"nodeStartupTimeout": "1h"})).await;
    world.kubelets.cut_off.set(true);
    world.set_ready(&machines, "Unknown").await;
    world.pass(30 * 60).await;
    world.kubelets.cut_off.set(false);
    for machine in machines.chunks(1) {
        if world.machine(&machine[0].name).await.is_some() {
            world.set_ready(machine, "True").await;
            world.pass(20).await;
        }
    }
    machines[9].name.to_string()
}

async fn early_finalizer(world: &mut World) -> String {
    let machine = world.fleet("batch", 1).await.remove(0);
    let usual = std::mem::replace(&mut world.ec2.model().timing.shutting_down, Duration::from_secs(180));
    world.scale("batch", 0).await;
    until("the Machine is gone", 300, async || world.machine(&machine.name).await.is_none()).await;
    world.ec2.model().timing.shutting_down = usual;
    machine.name.to_string()
}

async fn malformed_spec(world: &mut World) -> String {
    world
        .machine_set("infra", 1, json!({"securityGroups": [{"filters": {"id": "sg-0123456789abcdef0"}}]}), json!({}))
        .await;
    world.pass(120).await;
    let machine = world.machines("infra").await.remove(0);
    world.scale("infra", 0).await;
    world.until_running("infra", 0).await;
    machine.name.to_string()
}

async fn wrong_node(world: &mut World) -> String {
    world.machine_set("workers", 3, json!({}), json!({"deletePolicy": "Oldest"})).await;
    let old = world.until_running("workers", 3).await;
    world.pass(600).await;
    let autoscaler = world.named("cluster-autoscaler");
    autoscaler.scale("workers", 5).await;
    let mut new = world.until_running("workers", 5).await;
    new.retain(|machine| old.iter().all(|old| old.name != machine.name));
    let nodes: Vec<_> = new.iter().filter_map(|machine| Some(machine.status.node.clone()?.name)).collect();
    world.pod("db", &nodes[0], json!({})).await;
    world.budget("db", 0).await;
    world.pass(600).await;

    world.cluster.server().watch_lag.insert("machines", Duration::from_secs(3));
    world.cluster.server().refusals.insert("DELETE machines", 409);
    for (machine, node) in new.iter().zip(&nodes) {
        let taint = json!({"spec": {"taints": [{"key": keys::AUTOSCALER_TAINT, "effect": "NoSchedule"}]}});
        autoscaler.patch(&Resource::NODES, node, taint).await;
        autoscaler.mark(machine).await;
    }
    autoscaler.scale("workers", 3).await;
    tokio::time::sleep(Duration::from_millis(300)).await;
    world.cluster.server().refusals.clear();
    world.pass(10).await;
    world.cluster.server().watch_lag.clear();
    world.budget("db", 1).await;
    world.until_running("workers", 3).await;
    nodes[0].as_str().split('.').next().unwrap_or_default().into()
}

async fn wrong_node_built_in(world: &mut World) -> String {
    let pool = json!({"pool": "jobs"});
    let spec = json!({"deletePolicy": "Oldest", "template": {"spec": {"metadata": {"labels": pool}}}});
    world.machine_set("jobs", 1, json!({}), spec).await;
    world.machine_autoscaler("jobs", 1, 10).await;
    world.start_autoscaling(json!({"scaleDown": {"enabled": true}})).await;
    world.until_running("jobs", 1).await;
    for job in 0..4 {
        world.pending_pod(&format!("job-{job}"), "1500m", json!({"nodeSelector": pool})).await;
    }
    world.until_running("jobs", 4).await;
    world.pass(600).await;

    let node = world.node_of_pod("job-2").await.expect("the pod has a node");
    world.cluster.server().refusals.insert("PATCH machinesets", 409);
    world.end_pod("job-2").await;
    world.end_pod("job-3").await;
    world.pass(607).await;
    world.crash().await;
    world.cluster.server().refusals.clear();
    world.start().await;
    world.until_running("jobs", 2).await;
    node.split('.').next().unwrap_or_default().into()
}
