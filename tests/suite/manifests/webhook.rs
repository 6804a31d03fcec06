use std::process::Output;

use base64::{Engine, prelude::BASE64_STANDARD};
use machinist::{
    cluster::Resource,
    rules::event::{Event, Request},
    sim::until,
};
use serde_json::{Value, json};

use super::{WORKERS, infrastructure, malformed};
use crate::support::*;

fn apply(rig: &Rig, manifest: &str, flags: &[&str]) -> Output {
    let file = rig.home.path("apply.yaml");
    std::fs::write(&file, manifest).unwrap();
    rig.cluster.kubectl(&[&["apply", "-f", file.to_str().unwrap()], flags].concat())
}

fn said(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

/// Applies the shipped configuration, pointed at `url`, and waits for the API server to take it up.
async fn register(rig: &Rig, url: &str, certificate: &str, round: &str) {
    let printed = Home::new().printed("manage --platform kubernetes --cluster-id demo --webhook-from 127.0.0.1/32");
    for mut configuration in printed.into_iter().filter(|object| object["webhooks"].is_array()).rev() {
        configuration["webhooks"].as_array_mut().unwrap().truncate(1);
        let hook = &mut configuration["webhooks"][0];
        let path = hook["clientConfig"]["service"]["path"].as_str().unwrap();
        hook["clientConfig"] = json!({"url": format!("{url}{path}"), "caBundle": BASE64_STANDARD.encode(certificate)});
        hook["name"] = format!("{round}.machinist.io").into();
        assert!(apply(rig, &configuration.to_string(), &[]).status.success());
    }
    let probe = malformed().replace("name: workers", "name: probe");
    until("the webhook answers", 60, async || said(&apply(rig, &probe, &["--dry-run=server"])).contains(round)).await;
}

async fn start(rig: &mut Rig) -> (Process, String) {
    let certificate = rig.issue_certificate();
    let (daemon, url) = rig.run_with_webhook().await;
    register(rig, &url, &certificate, "first").await;
    (daemon, url)
}

#[actix::test]
async fn the_webhook_refuses_warns_defaults_renews_and_fails_open() {
    let mut rig = Rig::start().await;
    let (daemon, url) = start(&mut rig).await;
    let refused = apply(&rig, &malformed(), &[]);
    let path = "spec.template.spec.providerSpec.value.securityGroups[0].filters: expected a list, found a map";
    assert!(!refused.status.success() && said(&refused).contains(path), "{refused:?}");

    let sparse = WORKERS.replace("instanceType: m6i.large", "futureField: 1").replace("aws-cloud-credentials", "typo");
    let stored = |output: &Output| {
        let set: Value = serde_json::from_slice(&output.stdout).unwrap();
        set["spec"]["template"]["spec"]["providerSpec"]["value"].clone()
    };
    let accepted = apply(&rig, &sparse, &["--dry-run=server", "-o=json"]);
    assert!(stored(&accepted)["instanceType"].is_string() && stored(&accepted)["futureField"] == 1);
    for warning in ["futureField: is not a known field", "there is no Secret openshift-machine-api/typo"] {
        assert!(said(&accepted).contains(warning), "{accepted:?}");
    }

    register(&rig, &url, &rig.issue_certificate(), "renewed").await;

    infrastructure(&rig, json!({})).await;
    let on_openshift = apply(&rig, &sparse, &["--dry-run=server"]);
    assert!(said(&on_openshift).contains("instanceType: is required"), "{on_openshift:?}");

    drop(daemon);
    assert!(apply(&rig, &malformed(), &[]).status.success());
}

#[actix::test]
async fn a_broken_object_can_be_scaled_and_deleted_and_who_asked_is_recorded() {
    let mut rig = Rig::start().await;
    assert!(apply(&rig, &malformed(), &[]).status.success());
    let spec = json!({"providerSpec": {"value": {"subnet": []}}});
    let broken = json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "Machine",
        "metadata": {"name": "broken", "finalizers": ["example.com/hold"]}, "spec": spec});
    rig.create(&Resource::MACHINES, broken).await;
    rig.machine_set("frowned-on", 1, json!({"cpuOptions": {}}), json!({})).await;
    let (mut daemon, _) = start(&mut rig).await;
    rig.scale("frowned-on", 2).await;
    rig.until_running("frowned-on", 2).await;
    let kubectl = |command: &str| rig.cluster.kubectl(&command.split(' ').collect::<Vec<_>>());
    for (command, refusal) in [
        ("scale machineset workers --replicas=9 --dry-run=server", None),
        ("delete machine broken --dry-run=server", None),
        ("scale machineset workers --replicas=0", None),
        (r#"patch machineset workers --type=merge -p {"spec":{"replicas":2}}"#, None),
        (
            r#"patch machineset workers --type=merge -p {"spec":{"replicas":7,"selector":{"matchLabels":{"a":"b"}}}}"#,
            Some("cannot be changed"),
        ),
        ("delete machine broken --wait=false", None),
        (
            r#"patch machine broken --type=merge -p {"spec":{"lifecycleHooks":{"preDrain":[{"name":"Late","owner":"test"}]}}}"#,
            Some("hooks can only be removed"),
        ),
        (r#"patch machine broken --type=merge -p {"metadata":{"finalizers":null}}"#, None),
    ] {
        let output = kubectl(command);
        assert!(refusal.map_or(output.status.success(), |text| said(&output).contains(text)), "{command}: {output:?}");
    }
    assert!(rig.machine("broken").await.is_none());
    until("the set says why it cannot grow", 60, async || rig.home.run(&["status"]).contains("expected a list")).await;

    assert!(daemon.terminate().success());
    let folder = machinist::journal::Folder::new(rig.home.path("data"));
    let asked = records(&mut machinist::journal::History::open(&folder).unwrap()).into_iter().filter_map(|record| {
        let Event::Asked { object, request, user, .. } = record.event()? else { return None };
        let named = ["workers", "broken"].contains(&object.name());
        named.then(|| (object.to_string(), request.clone(), user.clone()))
    });
    let expected = [
        ("set workers", Request::Scale { replicas: 0 }),
        ("set workers", Request::Scale { replicas: 2 }),
        ("machine broken", Request::Delete),
    ];
    // The API server asks again when a write meets a conflict.
    assert_eq!(
        itertools::Itertools::dedup(asked).collect::<Vec<_>>(),
        expected.map(|(object, request)| (object.into(), request, "admin".into()))
    );
}
