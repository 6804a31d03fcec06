use std::collections::BTreeSet;

use kube::config::Kubeconfig;
use machinist::{
    cluster::{Kube, Resource},
    sim::until,
};
use serde_json::{Value, json};

use super::{CONFIG, assert_has, said};
use crate::support::*;

const NAMESPACES: Resource = Resource::global("v1", "namespaces");
const DAEMON: &str = "system:serviceaccount:machinist:machinist";
const EPHEMERAL: &str = "--ephemeral --archive s3://history/machinist --region us-east-2";

/// As an administrator does it. Unknown fields and pod security warnings are errors.
#[track_caller]
fn apply(cluster: &Cluster, home: &Home, words: &str) {
    let file = home.path("install.yaml");
    std::fs::write(&file, home.manifests(words)).unwrap();
    let applied = cluster.kubectl(&["apply", "-f", file.to_str().unwrap()]);
    // Kubernetes frowns on OpenShift's label for its control plane.
    let complaints =
        String::from_utf8_lossy(&applied.stderr).lines().any(|line| !line.contains("node-role.kubernetes.io/master"));
    assert!(applied.status.success() && !complaints, "{words}: {}", said(&applied));
}

/// A cluster that also serves the kinds of OpenShift and cert-manager, though with no schema for them.
async fn cluster() -> Cluster {
    let cluster = Cluster::start().await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definitions = Resource::global("apiextensions.k8s.io/v1", "customresourcedefinitions");
    let (cco, certs) = ("cloudcredential.openshift.io", "cert-manager.io");
    for (group, kind) in [(cco, "CredentialsRequest"), (certs, "Issuer"), (certs, "Certificate")] {
        let plural = kind.to_lowercase() + "s";
        let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}});
        cluster.user.create(&definitions, definition).await;
        let served = async || cluster.user.kube.discover(&format!("{group}/v1"), kind).await.is_ok();
        until("the kind is served", 60, served).await;
    }
    cluster
}

fn rights(cluster: &Cluster, namespace: &str, user: &str) -> BTreeSet<String> {
    let listed = cluster.kubectl(&["auth", "can-i", "--list", "--no-headers", "-n", namespace, "--as", user]);
    assert!(listed.status.success(), "{}", said(&listed));
    said(&listed).lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[actix::test]
async fn on_openshift_it_applies_spreads_over_zones_and_an_observer_can_change_nothing() {
    let (cluster, home) = (cluster().await, Home::new());
    for name in ["openshift-machine-api", "openshift-config-managed", "openshift-cloud-credential-operator"] {
        cluster.user.create(&NAMESPACES, json!({"metadata": {"name": name}})).await;
    }
    apply(&cluster, &home, &format!("manage --platform openshift --cluster-id demo --autoscale {EPHEMERAL}"));

    // The control plane's second zone has the least room, so only the spread sends a pod there.
    let control_plane = "node-role.kubernetes.io/master";
    for (name, zone, cpus, role) in [
        ("a1", "a", 64, control_plane),
        ("a2", "a", 64, control_plane),
        ("b1", "b", 1, control_plane),
        ("c1", "c", 64, "worker"),
    ] {
        let labels = json!({role: "", "topology.kubernetes.io/zone": zone, "kubernetes.io/hostname": name});
        let node = json!({"metadata": {"name": name, "labels": labels},
            "spec": {"taints": [{"key": control_plane, "effect": "NoSchedule"}]},
            "status": {"allocatable": {"cpu": cpus, "memory": format!("{cpus}Gi"), "pods": 10}}});
        cluster.user.create(&Resource::NODES, node).await;
    }
    let _running = (cluster.controllers("statefulset,clusterrole-aggregation"), cluster.beside("kube-scheduler", &[]));
    let placed = async || {
        let zone = |pod: machinist::cluster::Raw| pod.spec["nodeName"].as_str()?.chars().next();
        cluster.user.kube.list(&Resource::PODS, &[], zone).await.unwrap().into_iter().collect::<BTreeSet<_>>()
    };
    until("both pods pass pod security, and are placed", 120, async || placed().await == ['a', 'b'].into()).await;

    let remedy = json!({"metadata": {"name": "remedy", "labels": {"rbac.ext-remediation/aggregate-to-ext-remediation": "true"}},
        "rules": [{"apiGroups": ["fix.example"], "resources": ["remedies"], "verbs": ["create"]}]});
    cluster.user.create(&Resource::global("rbac.authorization.k8s.io/v1", "clusterroles"), remedy).await;
    let remediates =
        async || rights(&cluster, "openshift-machine-api", DAEMON).contains("remedies.fix.example [] [] [create]");
    until("a remediator's rights are gathered", 60, remediates).await;

    // As docs/takeover.md says to go back to observing.
    let leftovers = [
        "rolebinding/machinist-remediation",
        "clusterrole/machinist-remediation",
        "validatingwebhookconfiguration/machinist",
    ];
    assert!(cluster.kubectl(&[&["delete"][..], &leftovers].concat()).status.success());
    apply(&cluster, &home, &format!("observe --platform openshift --cluster-id demo --autoscale {EPHEMERAL}"));
    for namespace in ["openshift-machine-api", "machinist", "default", "kube-system", "openshift-config-managed"] {
        let anyone = rights(&cluster, namespace, "system:serviceaccount:machinist:other");
        let ours = &rights(&cluster, namespace, DAEMON) - &anyone;
        assert!(ours.len() > 3, "{ours:?}");
        for right in ours {
            let mut verbs = right.rsplit('[').next().unwrap().trim_end_matches(']').split(' ');
            assert!(verbs.all(|verb| ["get", "list", "watch"].contains(&verb)), "{right}");
            assert!(!right.starts_with("secrets"), "{right}");
        }
    }
}

#[actix::test]
async fn on_plain_kubernetes_an_observer_becomes_a_manager_and_a_spot_node_marks_only_itself() {
    let (cluster, home) = (cluster().await, Home::new());
    apply(&cluster, &home, "observe --platform kubernetes --storage-class gp3");
    for files in ["examples", "spot-health-check.yaml"] {
        let applied = cluster.kubectl(&["apply", "-f", &format!("{CONFIG}/{files}")]);
        assert!(applied.status.success(), "{}", said(&applied));
    }
    let flags = "--cluster-id demo --autoscale --webhook-from 10.0.0.0/24,fd00::/64 --secrets worker-user-data";
    apply(&cluster, &home, &format!("manage --platform kubernetes --storage-class gp3 {flags}"));
    let ours = rights(&cluster, "openshift-machine-api", DAEMON);
    assert_eq!(
        ours.iter().filter(|right| right.starts_with("secrets")).collect::<Vec<_>>(),
        ["secrets [] [worker-user-data] [get]"]
    );

    for name in ["own", "other"] {
        cluster.user.create(&Resource::NODES, json!({"metadata": {"name": name}})).await;
    }
    let (handler, daemons) = ("machinist-termination-handler", Resource::ours("apps/v1", "daemonsets"));
    let mut pod =
        cluster.user.kube.get(&daemons.within("kube-system"), handler).await.unwrap().unwrap().spec["template"].take();
    (pod["metadata"]["name"], pod["spec"]["nodeName"]) = ("handler".into(), "own".into());
    cluster.user.create(&Resource::PODS.within("kube-system"), pod).await;
    let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": "handler"});
    let file = Kubeconfig::from_yaml(&cluster.kubeconfig_of("kube-system", handler, bound).await).unwrap();
    let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap();
    let (kube, patch) = (Kube::with_config(config, "kube-system").unwrap(), json!({"status": {"phase": "Running"}}));
    let mark = async |node| kube.patch(&Resource::NODES, &[node, "status"], &patch).await;
    let refused =
        async || mark("other").await.is_err_and(|failure| failure.message.contains("only the Node that it runs on"));
    until("another Node is refused", 60, refused).await;
    mark("own").await.unwrap();

    // As docs/install.md says to uninstall. No controller empties the namespace here, so it is not waited for.
    let kinds = "validatingwebhookconfigurations,mutatingwebhookconfigurations,validatingadmissionpolicies,\
        validatingadmissionpolicybindings,daemonsets,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,namespaces";
    let deleted =
        cluster.kubectl(&["delete", kinds, "-A", "-l", "app.kubernetes.io/part-of=machinist", "--wait=false"]);
    assert!(deleted.status.success(), "{}", said(&deleted));
    let fleet = cluster.user.kube.get(&NAMESPACES, "openshift-machine-api").await.unwrap().unwrap();
    assert!(fleet.metadata.deletion_timestamp.is_none());
    assert!(cluster.user.kube.get(&Resource::SETS, "workers").await.unwrap().is_some());
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Option<&'a Value> {
    objects.iter().find(|object| object["kind"] == kind)
}

#[test]
fn each_platform_gets_only_what_it_lacks() {
    let home = Home::new();
    let kinds = [
        "CustomResourceDefinition",
        "DaemonSet",
        "CredentialsRequest",
        "ValidatingWebhookConfiguration",
        "Certificate",
    ];
    for (words, expected) in [
        ("observe --platform openshift", [false, false, true, false, false]),
        ("observe --platform openshift --role-arn arn:aws:iam::1:role/m", [false, false, false, false, false]),
        ("manage --platform openshift --cluster-id a", [false, false, true, true, false]),
        ("manage --platform openshift --cluster-id a --no-webhook --credentials machines", [false; 5]),
        ("observe --platform kubernetes", [true, false, false, false, false]),
        ("manage --platform kubernetes --cluster-id a", [true, true, false, false, false]),
        ("manage --platform kubernetes --cluster-id a --webhook-from 10.0.0.0/8", [true, true, false, true, true]),
    ] {
        let objects = home.printed(words);
        assert_eq!(kinds.map(|kind| of_kind(&objects, kind).is_some()), expected, "{words}");
        let pod = of_kind(&objects, "StatefulSet").unwrap().to_string();
        assert!(!pod.contains("runAsUser") && pod.contains(r#""fsGroup""#) != words.contains("openshift"), "{pod}");
        // A rule with no peers lets everyone in.
        let ingress = of_kind(&objects, "NetworkPolicy").unwrap()["spec"]["ingress"].as_array().unwrap();
        let open = ingress.iter().filter(|rule| rule["from"].as_array().is_none_or(Vec::is_empty));
        assert_eq!(open.collect::<Vec<_>>(), [&json!({"ports": [{"port": 9440}]})], "{words}");
    }
}

#[test]
fn settings_reach_the_pods_and_a_change_replaces_them() {
    let home = Home::new();
    let file =
        "\u{feff}namespace = 'fleet'\r\ncluster_id = '007'\r\ndata_dir = '/mine'\r\n[rules]\r\nlaunch_batch = 7\r\n";
    std::fs::write(home.path("m.toml"), file).unwrap();
    let [with, without] = ["--config m.toml", "--cluster-id 007 -n fleet"]
        .map(|flags| home.printed(&format!("manage --platform kubernetes {flags}")));
    let settings = of_kind(&with, "ConfigMap").unwrap()["data"]["machinist.toml"].as_str().unwrap();
    let expected = toml::toml! {
        namespace = "fleet"
        cluster_id = "007"
        data_dir = "/var/lib/machinist/data"
        listen = "0.0.0.0:9440"
        rules.launch_batch = 7
        aws.own_credentials = true
    };
    assert_eq!(settings.parse::<toml::Table>().unwrap(), expected);
    assert_ne!(of_kind(&with, "StatefulSet"), of_kind(&without, "StatefulSet"));
    assert_eq!(of_kind(&with, "Role").unwrap()["metadata"]["namespace"], "fleet");
}

#[test]
fn options_that_cannot_work_are_refused_by_name() {
    let home = Home::new();
    for (flags, named) in [
        ("", "--cluster-id is needed"),
        ("--cluster-id *", "cluster_id must be"),
        ("--cluster-id a --ephemeral", "--ephemeral needs --archive"),
        ("--cluster-id a --archive s3://history", "needs --region"),
        ("--cluster-id a --archive /backup", "must be s3://"),
        ("--cluster-id a --volume-size 1Gi", "which retention.max_size needs"),
        ("--cluster-id a --credentials node", "is for plain Kubernetes"),
        ("--cluster-id a --webhook-from 10.0.0.1", "such as 10.0.0.0/24"),
        ("--cluster-id a --role-arn machinist", "expected an ARN"),
        ("--cluster-id a --pass-role arn:aws:iam::1:role/a", "a role's name"),
    ] {
        let words = format!("manifests manage --platform openshift --image i {flags}");
        let output = home.command(&words.split_whitespace().collect::<Vec<_>>()).output().unwrap();
        assert!(!output.status.success() && output.stdout.is_empty(), "{flags}");
        assert_has(&said(&output), &[named]);
    }
}
