use std::collections::BTreeSet;

use machinist::{cluster::Resource, sim::until};
use serde_json::{Value, json};

use crate::support::*;

const SETS: [&str; 3] = ["a", "b", "c"];

async fn nodes(rig: &Rig) -> BTreeSet<String> {
    rig.kube.list(&Resource::NODES, &[], |node| Some(node.name().to_owned())).await.unwrap().into_iter().collect()
}

#[actix::test]
async fn pods_take_three_nodes_to_fourteen_and_back_and_the_audit_names_those_that_went() {
    let rig = Rig::start().await;
    let _scheduler = rig.scheduler();
    let daemon = rig.home.spawn(&["run", "--autoscale"]);
    for set in SETS {
        let placement = json!({"placement": {"availabilityZone": format!("us-east-2{set}")}});
        rig.machine_set(set, 1, placement, json!({"deletePolicy": "Newest"})).await;
        rig.machine_autoscaler(set, 1, 6).await;
    }
    let delays = json!({"enabled": true, "unneededTime": "8s", "delayAfterAdd": "5s", "delayAfterDelete": "1s"});
    rig.cluster_autoscaler(json!({"scaleDown": delays, "maxPodGracePeriod": 60})).await;
    until("three nodes have joined", 90, async || nodes(&rig).await.len() == 3).await;

    let pods: Vec<_> = (0..14).map(|number| format!("app-{number}")).collect();
    let mut placed = Vec::new();
    for pod in &pods {
        rig.pending_pod(pod, "1500m", json!({})).await;
    }
    for pod in &pods {
        until("the pod has a node", 120, async || rig.node_of_pod(pod).await.is_some()).await;
        placed.push(rig.node_of_pod(pod).await.unwrap());
    }
    let mut staying = BTreeSet::new();
    for (set, size) in SETS.into_iter().zip([5, 5, 4]) {
        let machines = rig.until_running(set, size).await;
        // The one that deletePolicy would take first.
        staying.insert(node(machines.iter().max_by_key(|machine| machine.created).unwrap()));
    }
    for (pod, _) in pods.iter().zip(&placed).filter(|(_, node)| !staying.contains(*node)) {
        rig.end_pod(pod).await;
    }

    until("nodes are tainted", 60, async || daemon.log().contains("taint: ")).await;
    let meddle = async |set| {
        for round in 0.. {
            let note = json!({"metadata": {"annotations": {"example.com/round": format!("{round}")}}});
            rig.patch(&Resource::SETS, set, note).await;
        }
    };
    tokio::select! {
        _ = futures::future::join_all(SETS.into_iter().chain(SETS).map(meddle)) => {}
        () = until("a write to replicas conflicts", 60, async || daemon.log().contains("retire failed: Conflict")) => {}
    }
    until("the fleet is back to three", 120, async || nodes(&rig).await.len() == 3).await;
    assert_eq!(nodes(&rig).await, staying);
    assert_eq!(rig.ec2.model().instances.len(), 14);
    assert_eq!(rig.ec2.model().terminated.len(), 11);

    let went: BTreeSet<_> = placed.into_iter().filter(|node| !staying.contains(node)).collect();
    for action in ["retire", "remove", "terminate"] {
        let logged = rig.home.run(&["audit", "--action", action, "-o", "json"]);
        let node = |line| serde_json::from_str::<Value>(line).unwrap()["node"].as_str().unwrap().to_owned();
        assert_eq!(logged.lines().map(node).collect::<BTreeSet<_>>(), went, "{action}");
    }
    assert!(rig.home.run(&["why", went.first().unwrap()]).contains("only DaemonSet and mirror pods for"));
    assert!(rig.home.run(&["why", staying.first().unwrap()]).contains("openshift-machine-api/app-"));
    let shown = |args: &[&str]| String::from_utf8(rig.cluster.kubectl(args).stdout).unwrap();
    assert!(shown(&["get", "clusterautoscaler", "default", "-oyaml"]).contains("no effect: spec.maxPodGracePeriod"));
    assert!(shown(&["get", "machineset", "a", "-oyaml"]).contains(r#"machine.openshift.io/memoryMb: "8192""#));
    rig.home.run(&["replay"]);
    rig.cluster.assert_nothing_was_forbidden();
}
