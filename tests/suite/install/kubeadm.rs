//! The real kubeadm makes the token and checks the join configuration. No kubelet joins.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use machinist::{api::validate::source::documents, cluster::Resource, sim::until};
use serde_json::json;

use super::{CONFIG, assert_has, doctor::doctor, said};
use crate::support::*;

/// Stands in for the metadata service.
const CURL: &str = r#"#!/usr/bin/env bash
case "$*" in
  *PUT*/latest/api/token) printf session ;;
  *"token: session"*/instance-id) printf i-0123456789abcdef0 ;;
  *"token: session"*/placement/availability-zone) printf us-east-2a ;;
  *"token: session"*/local-hostname) printf 'ip-10-0-0-1.example.com example.org' ;;
  *) exit 22 ;;
esac"#;
const KUBEADM: &str = r#"#!/usr/bin/env bash
[[ $1 == join ]] && cp "$3" "$HOME/join.yaml" && PATH=${PATH#*:} exec kubeadm config validate --config "$3""#;

#[track_caller]
fn succeeds(home: &Home, command: &mut Command) {
    let closed = "http://127.0.0.1:9";
    command.env("HOME", home.path("")).env("AWS_EC2_METADATA_SERVICE_ENDPOINT", closed);
    let output = command.env("HTTPS_PROXY", closed).env("NO_PROXY", "127.0.0.1").output().unwrap();
    assert!(output.status.success(), "{}", said(&output));
}

#[actix::test]
async fn the_token_is_renewed_the_node_gets_its_provider_id_and_doctor_tells_when_the_token_has_gone() {
    let rig = Rig::start().await;
    let (home, public) = (&rig.home, Resource::CONFIG_MAPS.within("kube-public"));
    rig.create(&public, json!({"metadata": {"name": "cluster-info"}, "data": {"kubeconfig": "{}"}})).await;
    let _signer = rig.cluster.controllers("bootstrapsigner");
    rig.machine_set("workers", 0, json!({}), json!({})).await;
    let template = fs::read_to_string(format!("{CONFIG}/kubeadm/user-data.sh")).unwrap();
    fs::write(home.path("template"), format!("\u{feff}{}", template.replace('\n', "\r\n"))).unwrap();
    let until_signed_by = async |tokens: usize| {
        let signed = async || rig.kube.get(&public, "cluster-info").await.unwrap().unwrap().data.len() == 1 + tokens;
        until("cluster-info is signed with each token", 120, signed).await;
    };
    let renew = async || {
        let mut script = Command::new(format!("{CONFIG}/kubeadm/machinist-join-token"));
        succeeds(home, script.arg(home.path("template")).env("KUBECONFIG", &rig.cluster.kubeconfig));
        until_signed_by(1).await;
    };
    renew().await;

    let user_data = rig.kube.secret(&"worker-user-data".into()).await.unwrap().remove("userData").unwrap();
    fs::create_dir(home.path("bin")).unwrap();
    for (name, text) in [("bin/curl", CURL.as_bytes()), ("bin/kubeadm", KUBEADM.as_bytes()), ("user-data", &user_data)]
    {
        fs::write(home.path(name), text).unwrap();
        fs::set_permissions(home.path(name), fs::Permissions::from_mode(0o700)).unwrap();
    }
    assert!(user_data.starts_with(b"#!"));
    let path = format!("{}:{}", home.path("bin").display(), std::env::var("PATH").unwrap());
    succeeds(home, Command::new("bash").arg(home.path("user-data")).env("PATH", path));
    let join = documents(&fs::read_to_string(home.path("join.yaml")).unwrap()).unwrap()[0].json();
    let (node, token) = (&join["nodeRegistration"], join["discovery"]["bootstrapToken"]["token"].as_str().unwrap());
    assert_eq!(
        node["kubeletExtraArgs"][0],
        json!({"name": "provider-id", "value": "aws:///us-east-2a/i-0123456789abcdef0"})
    );
    assert_eq!(node["name"], "ip-10-0-0-1.example.com");

    assert_has(&doctor(home, &[], true), &["the kubeadm token in Secret worker-user-data is valid"]);
    rig.delete(&Resource::SECRETS.within("kube-system"), format!("bootstrap-token-{}", &token[..6])).await;
    until_signed_by(0).await;
    let told = doctor(home, &[], false);
    assert!(told.contains("has expired or was deleted") && !told.contains(&token[7..]), "{told}");
    renew().await;
    doctor(home, &[], true);
}
