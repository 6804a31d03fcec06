use std::collections::BTreeSet;

use machinist::{cluster::Resource, sim::until};
use serde_json::{Value, json};

use crate::support::*;

#[actix::test]
async fn a_fleet_rises_and_falls_and_the_record_names_what_went() {
    let mut rig = Rig::start().await;
    rig.home.env.push(("RUST_LOG", "trace".into()));
    let mut daemon = rig.home.spawn(&["run"]);
    let trim = json!({"metadata": {"labels": {"tier": "web"}}, "taints": [{"key": "edge", "effect": "NoSchedule"}]});
    rig.machine_set("workers", 4, json!({"futureField": 1}), json!({"template": {"spec": trim}})).await;
    let machines = rig.until_running("workers", 4).await;
    let copied = rig.kube.get(&Resource::MACHINES, machines[0].name.as_str()).await.unwrap().unwrap();
    assert_eq!(copied.spec["providerSpec"]["value"]["futureField"], 1);
    until("the Node is linked and /scale counts all", 60, async || {
        let node = rig.kube.get(&Resource::NODES, &node(&machines[0])).await.unwrap().unwrap();
        let scale = rig.cluster.kubectl(&[
            "get",
            "machineset",
            "workers",
            "--subresource=scale",
            "-o=jsonpath={.status.replicas}",
        ]);
        node.spec["taints"][0]["key"] == "edge"
            && node.metadata.labels.unwrap()["tier"] == "web"
            && scale.stdout == b"4"
    })
    .await;

    rig.pod("db", node(&machines[0]), json!({})).await;
    rig.budget("db", 0).await;
    rig.mark(&machines[0]).await;
    rig.mark(&machines[1]).await;
    rig.scale("workers", 2).await;
    let held = "pod openshift-machine-api/db is held by budget openshift-machine-api/db";
    until("the other drain ends and an Event names the budget", 60, async || {
        let events = String::from_utf8(rig.cluster.kubectl(&["get", "events"]).stdout).unwrap();
        rig.machine(&machines[1].name).await.is_none() && events.contains(held)
    })
    .await;
    assert!(rig.home.run(&["status"]).contains(held));
    assert_eq!(rig.ec2.model().live().len(), 3);
    rig.budget("db", 1).await;
    rig.until_running("workers", 2).await;

    let named =
        machines[..2].iter().map(|m| json!([m.name, node(m), instance(m)]).to_string()).collect::<BTreeSet<_>>();
    let check = |source: &[&str]| {
        let ask = |args: &[&str]| rig.home.run(&[args, source].concat());
        let logged = ask(&["audit", "--action", "terminate", "-o", "json"]);
        let logged = logged.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert_eq!(named, logged.map(|d| json!([d["machine"], d["node"], d["instance"]]).to_string()).collect());
        assert!(ask(&["why", instance(&machines[0]).as_str()]).contains("was scaled from 4 to 2 by test"));
        assert!(ask(&["status"]).contains(machines[3].name.as_str()));
        ask(&["replay"]);
    };
    rig.cluster.assert_nothing_was_forbidden();
    check(&[]);
    assert!(daemon.terminate().success());
    check(&[]);
    rig.home.run(&["export", "all.jsonl"]);
    check(&["--from", "all.jsonl"]);

    // The last two are how base64 starts for the first two.
    let written = std::fs::read_to_string(rig.home.path("all.jsonl")).unwrap() + &daemon.log();
    for secret in ["sandbox-secret-key", "sandbox-user-data", "c2FuZGJveC1zZWNyZXQt", "c2FuZGJveC11c2VyLWRh"] {
        assert!(!written.contains(secret), "{secret} was recorded");
    }
}

#[actix::test]
async fn a_daemon_killed_during_a_launch_duplicates_nothing_and_then_goes_quiet() {
    let rig = Rig::start().await;
    rig.ec2.model().timing.launch_call = std::time::Duration::from_secs(5);
    let daemon = rig.home.spawn(&["run"]);
    rig.machine_set("workers", 5, json!({}), json!({})).await;
    until("EC2 has taken the launch", 60, async || !rig.ec2.model().instances.is_empty()).await;
    drop(daemon);
    let _daemon = rig.home.spawn(&["run"]);
    rig.until_running("workers", 5).await;
    assert_eq!(rig.ec2.model().instances.len(), 5);
    until("all are named", 60, async || rig.ec2.model().instances.values().all(|i| i.seen.tags.contains_key("Name")))
        .await;

    // Longer than the poller's period. A write that the API server normalises would otherwise be repeated for ever.
    let mut last = String::new();
    until("nothing is recorded for 17 s", 90, async || {
        tokio::time::sleep(std::time::Duration::from_secs(17)).await;
        std::mem::replace(&mut last, rig.home.run(&["replay"])) == last
    })
    .await;
}

#[actix::test]
async fn the_sandbox_runs_the_example_set_and_refuses_a_cluster_with_real_machines() {
    let (cluster, mut home) = (Cluster::start().await, Home::new());
    home.env.push(("KUBECONFIG", cluster.kubeconfig.display().to_string()));
    std::fs::write(home.path("crds.yaml"), home.run(&["manifests"])).unwrap();
    assert!(cluster.kubectl(&["apply", "-f", home.path("crds.yaml").to_str().unwrap()]).status.success());
    let sandbox = home.spawn(&["sandbox", "--ec2-listen", "127.0.0.1:0", "--step", "500ms"]);
    until("the sandbox serves", 60, async || sandbox.log().contains("kubectl apply")).await;
    let endpoint =
        sandbox.log().split_whitespace().find_map(|word| word.strip_prefix("AWS_ENDPOINT_URL=")).unwrap().into();
    home.env.push(("AWS_ENDPOINT_URL", endpoint));
    let daemon = home.spawn(&["run"]);
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/examples/workers.yaml");
    assert!(cluster.kubectl(&["apply", "-f", example]).status.success());
    cluster.user.until_running("workers", 3).await;
    drop((daemon, sandbox));

    let real = json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "Machine", "metadata": {"name": "precious"},
        "spec": {"providerID": "aws:///us-east-2a/i-0123456789abcdef0"}});
    cluster.user.create(&Resource::MACHINES, real).await;
    assert!(home.refuse(&["sandbox", "--ec2-listen", "127.0.0.1:0"]).contains("real Machines, such as precious"));
}
