use std::{collections::BTreeSet, fs};

use machinist::{
    api::{ids::InstanceId, keys},
    cluster::Resource,
    sim::{SET_LABEL, provider_spec, until},
};
use serde_json::{Value, json};

use super::{
    CONFIG,
    gate::{Gate, Verdicts, post},
    policy,
};
use crate::support::*;

const SIGNATURE: &str = "Credential=dummy/today/us-east-2/ec2/aws4_request";

fn launch(cluster: &str, value: &str, role: &str) -> String {
    format!(
        "Action=RunInstances&ClientToken={cluster}-{value}&ImageId=ami-1&InstanceType=m6i.large&MaxCount=1&\
         IamInstanceProfile.Name={role}&TagSpecification.1.ResourceType=instance&\
         TagSpecification.1.Tag.1.Key=kubernetes.io/cluster/{cluster}&TagSpecification.1.Tag.1.Value={value}"
    )
}

/// An instance that someone else launched.
async fn existing(gate: &Gate, cluster: &str, value: &str) -> InstanceId {
    let (_, reply) = post(&gate.behind, SIGNATURE, launch(cluster, value, "any")).await;
    reply.split_once("<instanceId>").unwrap().1.split('<').next().unwrap().into()
}

async fn until_all_is_used(gate: &Gate) {
    let began = std::time::Instant::now();
    let done = || gate.verdicts().spare().is_empty() || began.elapsed().as_secs() > 60;
    until("every grant is used", 120, async || done()).await;
    let verdicts = gate.verdicts();
    assert_eq!((&verdicts.denied, verdicts.spare()), (&Vec::new(), Vec::new()));
}

#[actix::test]
async fn each_policy_allows_every_call_of_its_mode_and_has_nothing_to_spare() {
    let mut rig = Rig::start().await;
    rig.home.env.extend([
        ("MACHINIST_QUEUE__URL", "http://127.0.0.1:9/000000000000/notices".into()),
        ("MACHINIST_QUEUE__REGION", "us-east-2".into()),
        ("MACHINIST_ARCHIVE__TO", "s3://history/machinist/".into()),
        ("MACHINIST_ARCHIVE__CLUSTER", "prod".into()),
        ("AWS_REGION", "us-east-2".into()),
    ]);
    let managing = policy(&rig.home, "manage --cluster-id demo --dedicated-hosts --region us-east-2");
    let gate = Gate::before(&mut rig, managing);
    let (adopted, foreign) = (existing(&gate, "demo", "shared").await, existing(&gate, "other", "owned").await);

    let mut manager = rig.home.spawn(&["run"]);
    let profile = json!({"id": "demo-worker-profile"});
    let on_host = |host: Value| json!({"iamInstanceProfile": profile, "placement": {"tenancy": "host", "host": {"affinity": "DedicatedHost", "dedicatedHost": host}}});
    let everything = json!({"iamInstanceProfile": profile, "spotMarketOptions": {}, "publicIp": true,
        "blockDevices": [{"ebs": {"encrypted": true, "kmsKey": {"arn": "arn:aws:kms:us-east-2:000000000000:key/1"}}}],
        "loadBalancers": [{"name": "api", "type": "network"}, {"name": "old", "type": "classic"}]});
    let sets = [
        ("workers", 2, everything),
        ("allocated", 1, on_host(json!({"allocationStrategy": "Dynamic"}))),
        ("provided", 1, on_host(json!({"id": "h-0123456789abcdef0"}))),
    ];
    for (name, replicas, spec) in &sets {
        rig.machine_set(name, *replicas, spec.clone(), json!({})).await;
    }
    let spec = json!({"providerID": format!("aws:///us-east-2a/{adopted}"), "providerSpec": {"value": provider_spec(json!({}))}});
    let metadata = json!({"name": "adopted", "labels": {keys::CLUSTER: "demo", SET_LABEL: "adopted"}});
    let machine = json!({"apiVersion": keys::API_VERSION, "kind": "Machine", "metadata": metadata, "spec": spec});
    rig.create(&Resource::MACHINES, machine).await;
    for (name, replicas, _) in &sets {
        rig.until_running(name, *replicas).await;
    }
    until("it is adopted", 60, async || rig.ec2.model().instances[&adopted].seen.tags.contains_key("Name")).await;
    let registered = async || !gate.verdicts().spare().iter().any(|(_, action)| action.contains(":Register"));
    until("the workers are registered", 60, registered).await;
    assert!(manager.terminate().success());

    let observing = policy(&rig.home, "observe --region us-east-2");
    let so_far = std::mem::replace(&mut *gate.verdicts(), Verdicts::of(observing));
    let mut observer = rig.home.spawn(&["run", "--observe", "--data-dir", "observer"]);
    let watched = async || gate.verdicts().spare().iter().all(|(statement, _)| statement == "Archive");
    until("only the archive, which a stop writes, is left", 60, watched).await;
    assert!(observer.terminate().success());
    until_all_is_used(&gate).await;

    *gate.verdicts() = so_far;
    let _manager = rig.home.spawn(&["run"]);
    rig.delete(&Resource::MACHINES, "adopted").await;
    for (name, ..) in &sets {
        rig.scale(name, 0).await;
    }
    until("the fleet is gone", 120, async || rig.kube.list(&Resource::MACHINES, &[], Some).await.unwrap().is_empty())
        .await;
    assert_eq!(rig.ec2.model().live(), std::slice::from_ref(&foreign));
    until_all_is_used(&gate).await;
    rig.cluster.assert_nothing_was_forbidden();

    for call in [
        format!("Action=TerminateInstances&InstanceId.1={foreign}"),
        format!("Action=CreateTags&ResourceId.1={foreign}&Tag.1.Key=kubernetes.io/cluster/demo&Tag.1.Value=owned"),
        format!("Action=CreateTags&ResourceId.1={foreign}&Tag.1.Key=kubernetes.io/cluster/demo&Tag.1.Value=shared"),
        "Action=ReleaseHosts&HostId.1=h-0123456789abcdef0".into(),
        launch("demo", "owned", "administrator"),
        launch("another", "owned", "demo-worker-profile"),
    ] {
        assert_eq!(post(&gate.url, SIGNATURE, call.clone()).await.0, 403, "{call}");
    }
    assert_eq!(post(&gate.url, SIGNATURE, launch("demo", "owned", "demo-worker-profile")).await.0, 200);
}

/// Catches a new call that the test above does not yet provoke.
#[test]
fn every_call_in_the_source_is_in_the_policy() {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/aws/sdk");
    let text: String =
        fs::read_dir(source).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let text: String = text.split_whitespace().collect();
    let mut called = BTreeSet::new();
    for (client, service) in [
        ("client.", "ec2"),
        ("ec2.", "ec2"),
        ("elb.", "elasticloadbalancing"),
        ("self.network.", "elasticloadbalancing"),
    ] {
        let methods = text.split(client).skip(1).filter_map(|rest| rest.split_once("()")).map(|(method, _)| method);
        let methods =
            methods.filter(|method| method.contains('_') && method.chars().all(|c| c.is_alphanumeric() || c == '_'));
        called.extend(methods.map(|method| format!("{service}:{}", method.replace('_', ""))));
    }
    let policy = policy(&Home::new(), "manage --cluster-id demo --dedicated-hosts");
    let actions =
        policy["Statement"].as_array().unwrap().iter().flat_map(|statement| statement["Action"].as_array().unwrap());
    let granted =
        actions.map(|action| action.as_str().unwrap().to_lowercase()).filter(|action| action.starts_with('e'));
    assert_eq!(called, granted.collect());
}

#[test]
fn the_shipped_policies_and_the_credentials_request_are_the_printed_ones() {
    let home = Home::new();
    for mode in ["observe", "manage"] {
        let words = format!("{mode} --cluster-id CLUSTER_ID");
        let shipped: Value =
            serde_json::from_str(&fs::read_to_string(format!("{CONFIG}/iam/{mode}.json")).unwrap()).unwrap();
        assert_eq!(shipped, policy(&home, &words), "write it again with `machinist manifests {words} --iam-policy`");
        let objects = home.printed(&format!("{words} --platform openshift"));
        let request = objects.iter().find(|object| object["kind"] == "CredentialsRequest").unwrap();
        let entries = request["spec"]["providerSpec"]["statementEntries"].as_array().unwrap();
        let asked = entries.iter().map(|entry| json!([entry["action"], [entry["resource"]], entry["policyCondition"]]));
        let stated = shipped["Statement"]
            .as_array()
            .unwrap()
            .iter()
            .map(|one| json!([one["Action"], one["Resource"], one["Condition"]]));
        assert_eq!(asked.collect::<Value>(), stated.collect::<Value>());
    }
}

#[test]
fn the_policy_fits_an_iam_user_under_openshifts_longest_cluster_id_or_a_note_says_that_it_does_not() {
    let note = |more: &str| {
        let words = format!("manifests manage --platform openshift --image i --cluster-id {} {more}", "a".repeat(27));
        Home::new().command(&words.split_whitespace().collect::<Vec<_>>()).output().unwrap().stderr
    };
    assert_eq!(String::from_utf8(note("--archive s3://cluster-history/machinist --region us-east-2")).unwrap(), "");
    assert!(String::from_utf8(note("--dedicated-hosts")).unwrap().contains("--role-arn"));
}
