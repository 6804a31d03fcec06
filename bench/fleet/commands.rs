//! The commands that the other benchmarks leave out, and the webhook, each on a small and a large input.

use std::time::Instant;

use itertools::Itertools;
use machinist::{api::validate::source::documents, cluster::Resource};
use serde_json::json;

use crate::{scale::time, support::Rig};

const WORKERS: &str = include_str!("../../config/examples/workers.yaml");

async fn median(what: &str, runs: usize, mut work: impl AsyncFnMut()) {
    let mut times = Vec::new();
    for _ in 0..runs {
        let began = Instant::now();
        work().await;
        times.push(began.elapsed());
    }
    times.sort();
    println!("{what}: {:.1} ms", times[runs / 2].as_secs_f64() * 1000.0);
}

/// On another thread, because this one serves the simulated EC2.
async fn command(rig: &Rig, what: &str, args: &[&str]) {
    let run = async || {
        let output = tokio::process::Command::from(rig.home.command(args)).output().await.unwrap();
        assert!(output.status.success(), "{args:?}: {output:?}");
    };
    median(&format!("{}{what}", args[0]), 5, run).await;
}

pub async fn run(count: u32) {
    let mut rig = Rig::start().await;
    for copies in [1, count] {
        let manifests = (0..copies).map(|copy| WORKERS.replace("workers", &format!("workers-{copy}"))).join("\n---\n");
        std::fs::write(rig.home.path("sets.yaml"), manifests).unwrap();
        command(&rig, &format!(", {copies} copies of the example"), &["validate", "sets.yaml"]).await;
    }
    command(&rig, "", &["manifests"]).await;
    command(&rig, "", &["demo", "--data-dir", "demo"]).await;

    let trusted = [reqwest::Certificate::from_pem(rig.issue_certificate().as_bytes()).unwrap()];
    let (_daemon, url) = rig.run_with_webhook().await;
    let client = reqwest::Client::builder().tls_certs_only(trusted).no_proxy().build().unwrap();
    for tags in [1, count] {
        let mut set = documents(WORKERS).unwrap()[0].json();
        set["spec"]["template"]["spec"]["providerSpec"]["value"]["tags"] =
            (0..tags).map(|tag| json!({"name": format!("tag-{tag}"), "value": "x"})).collect();
        let [kind, resource] = [("kind", "MachineSet"), ("resource", "machinesets")]
            .map(|(key, name)| json!({"group": "machine.openshift.io", "version": "v1beta1", key: name}));
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
            "uid": "1", "kind": kind, "resource": resource, "name": "workers", "namespace": rig.kube.namespace,
            "operation": "CREATE", "userInfo": {"username": "bench"}, "object": set, "dryRun": false,
        }});
        let ask = async || {
            let reply = client.post(format!("{url}/validate")).json(&review).send().await.unwrap();
            assert_eq!(reply.json::<serde_json::Value>().await.unwrap()["response"]["uid"], "1");
        };
        median(&format!("the webhook, a set with {tags} tags"), 21, ask).await;
    }

    rig.machine_set("workers", 0, json!({}), json!({})).await;
    for machines in [1, count] {
        let scale = rig.scale("workers", machines);
        time(&rig, Resource::MACHINES, machines, |raw| raw.status["phase"] == "Running", scale).await;
        let what = format!(", {machines} machines");
        for args in [
            &["status"][..],
            &["doctor"],
            &["report", "report.html"],
            &["pause", "--reason", "timing"],
            &["resume"],
            &["lift", "--for", "1m", "--reason", "timing"],
        ] {
            command(&rig, &what, args).await;
        }
    }
}
