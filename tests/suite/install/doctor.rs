use std::{fs, os::unix::fs::PermissionsExt};

use machinist::{api::keys, sim::Fault};
use serde_json::json;

use super::{assert_has, gate::Gate, policy, said};
use crate::support::*;

#[track_caller]
pub fn doctor(home: &Home, flags: &[&str], passes: bool) -> String {
    let output = home.command(&[&["doctor"], flags].concat()).output().unwrap();
    println!("doctor {flags:?}\n{}", said(&output));
    assert_eq!(output.status.code(), Some(i32::from(!passes)));
    said(&output)
}

#[test]
fn with_no_cluster_it_still_checks_the_disk_and_makes_no_folder() {
    let home = Home::new();
    assert_has(&doctor(&home, &[], false), &["fail  cluster  no cluster found", "To mend: set KUBECONFIG", " free"]);
    fs::create_dir(home.path("data")).unwrap();
    fs::set_permissions(home.path("data"), fs::Permissions::from_mode(0o755)).unwrap();
    assert_has(&doctor(&home, &[], false), &["is open to other users", "chmod 700"]);
    fs::write(home.path("file"), "").unwrap();
    assert_has(&doctor(&home, &["--data-dir", "file/data"], false), &["fail  disk     file/data cannot be written"]);
}

#[actix::test]
async fn an_empty_cluster_lacks_the_crds() {
    let cluster = Cluster::start().await;
    let told = doctor(&cluster.home().await, &[], false);
    assert_has(
        &told,
        &["does not serve Machine, MachineSet, MachineHealthCheck", "machinist manifests | kubectl apply"],
    );
}

#[actix::test]
async fn it_passes_a_sound_install_names_each_fault_and_changes_nothing() {
    let mut rig = Rig::start().await;
    let [managing, observing] = ["manage --cluster-id demo", "observe"].map(|words| policy(&rig.home, words));
    let gate = Gate::before(&mut rig, managing.clone());
    let mut daemon = rig.home.spawn(&["run"]);
    let profile = json!({"iamInstanceProfile": {"id": "demo-worker-profile"}});
    rig.machine_set("workers", 2, profile.clone(), json!({})).await;
    let machines = rig.until_running("workers", 2).await;
    let told = doctor(&rig.home, &[], true);
    assert_has(
        &told,
        &[
            "system:serviceaccount:machinist:machinist",
            "every right needed to manage",
            "Secret aws-cloud-credentials reach account 000000000000",
            "dry runs of 10 actions are allowed",
            "a dry run of a launch passes for set workers",
            "no dry run for elasticloadbalancing, iam:CreateServiceLinkedRole, kms",
            "holds machinist's Lease",
        ],
    );
    assert!(daemon.terminate().success());
    assert_has(
        &doctor(&rig.home, &["--autoscale"], false),
        &["may not watch pods, to autoscale", "manage --autoscale"],
    );
    assert_has(&doctor(&rig.home, &["--observe"], true), &["could change machines", "could terminate instances"]);

    rig.machine_set("image", 0, json!({"ami": {"id": "ami-missing"}}), json!({})).await;
    rig.machine_set("role", 0, json!({"iamInstanceProfile": {"id": "administrator"}}), json!({})).await;
    rig.machine_set("secret", 0, json!({"userDataSecret": {"name": "typo"}}), json!({})).await;
    rig.machine_set("shape", 0, json!({"subnet": []}), json!({})).await;
    let unlabelled = json!({"selector": {"matchLabels": {keys::CLUSTER: null}}, "template": {"metadata": {"labels": {keys::CLUSTER: null}}}});
    rig.machine_set("unlabelled", 0, profile, unlabelled).await;
    rig.ec2.model().instances.get_mut(&instance(&machines[0])).unwrap().seen.tags.clear();
    assert_has(
        &doctor(&rig.home, &[], false),
        &[
            "set image cannot launch: InvalidAMIID.NotFound",
            "set role cannot launch: UnauthorizedOperation",
            "--pass-role must cover",
            "set secret cannot launch: SecretNotFound",
            "set shape cannot launch: providerSpec.value.subnet",
            "no cluster id is known for set unlabelled",
            &format!("lists no tag kubernetes.io/cluster/demo on {}", instance(&machines[0])),
            "no daemon holds machinist's Lease",
        ],
    );

    gate.verdicts().policy = observing;
    assert_has(
        &doctor(&rig.home, &[], false),
        &["denied: ec2:DescribeImages", "ec2:TerminateInstances", "--iam-policy"],
    );
    drop(rig.home.spawn(&["run", "--observe"]));
    assert_has(&doctor(&rig.home, &["--observe"], true), &["none of a manager's rights", "cannot terminate instances"]);
    assert_has(&doctor(&rig.home, &[], false), &["may not create, patch, delete machines in openshift-machine-api"]);
    rig.ec2.model().faults.insert("GetCallerIdentity", Fault::Refuse("AuthFailure"));
    assert_has(&doctor(&rig.home, &["--observe"], true), &["warn  AWS      us-east-2: ", "supply credentials"]);
    let model = rig.ec2.model();
    assert_eq!((model.instances.len(), model.live().len()), (2, 2));
}
