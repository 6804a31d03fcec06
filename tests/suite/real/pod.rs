//! The printed StatefulSet, run as a kubelet would run it, but with its volumes under a folder and its ports on loopback.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    process::Command,
};

use machinist::{admission::Request, api::keys, cluster::Resource, sim::until};
use serde_json::{Value, json};

use crate::{manifests::infrastructure, support::*};

struct Pod<'a> {
    home: &'a Home,
    container: Value,
    env: Vec<(String, String)>,
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

impl<'a> Pod<'a> {
    /// Fills each volume as the kubelet would, with the Secrets that the cluster's operators would make.
    fn schedule(rig: &'a Rig, words: &str, credentials: &str) -> Self {
        let (home, objects) = (&rig.home, Home::new().printed(words));
        let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
        let spec = &of_kind("StatefulSet")["spec"]["template"]["spec"];
        let (container, root) = (spec["containers"][0].clone(), home.path("").display().to_string());
        let within = |content: &str| content.replace("/var/", &format!("{root}var/"));
        let certificate = rcgen::generate_simple_self_signed(["machinist-1.machinist.svc".into()]).unwrap();
        for mount in container["volumeMounts"].as_array().unwrap() {
            let volume = spec["volumes"].as_array().unwrap().iter().find(|volume| volume["name"] == mount["name"]);
            let (volume, folder) = (volume.unwrap_or(&Value::Null), home.path(&text(&mount["mountPath"])[1..]));
            let token = &volume["projected"]["sources"][0]["serviceAccountToken"];
            let files = match volume["secret"]["secretName"].as_str() {
                Some("machinist-aws") => vec![("credentials", within(credentials))],
                Some("machinist-1-tls") => {
                    vec![("tls.crt", certificate.cert.pem()), ("tls.key", certificate.signing_key.serialize_pem())]
                }
                _ if token.is_object() => vec![(text(&token["path"]), format!("for-{}", text(&token["audience"])))],
                _ if volume["configMap"]["name"] == of_kind("ConfigMap")["metadata"]["name"] => {
                    vec![("machinist.toml", within(text(&of_kind("ConfigMap")["data"]["machinist.toml"])))]
                }
                _ => Vec::new(),
            };
            fs::create_dir_all(&folder).unwrap();
            fs::set_permissions(&folder, fs::Permissions::from_mode(0o2775)).unwrap();
            files.iter().for_each(|(name, content)| fs::write(folder.join(name), content).unwrap());
        }
        let variable = |variable: &Value| {
            let value = variable["value"].as_str()?.replace("$(POD_NAME)", "machinist-1");
            Some((
                text(&variable["name"]).into(),
                value.strip_prefix('/').map_or(value.clone(), |path| format!("{root}{path}")),
            ))
        };
        let mut env: Vec<_> = container["env"].as_array().unwrap().iter().filter_map(variable).collect();
        let sts = &home.env.iter().find(|(name, _)| *name == "AWS_ENDPOINT_URL").unwrap().1;
        let loopback = [
            ("AWS_ENDPOINT_URL_STS", sts.as_str()),
            ("MACHINIST_WEBHOOK__LISTEN", "127.0.0.1:0"),
            // A call that missed the simulator would end at this closed port.
            ("HTTPS_PROXY", "http://127.0.0.1:9"),
            ("NO_PROXY", "127.0.0.1"),
        ];
        env.extend(loopback.map(|(name, value)| (name.into(), value.into())));
        Self { home, container, env }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.home.command(args);
        command.env_remove("MACHINIST_DATA_DIR").env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY");
        command.envs(self.env.clone());
        command
    }

    async fn start(&self) -> Process {
        let args: Vec<_> = self.container["args"].as_array().unwrap().iter().map(text).collect();
        let daemon = Process::spawn(&mut self.command(&args), self.home.path(format!("{}.log", args.join(""))));
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            let ask = || {
                let (log, mut reply) = (daemon.log(), String::new());
                let mut stream = TcpStream::connect(log.split_once("on http://")?.1.split_whitespace().next()?).ok()?;
                write!(stream, "GET {} HTTP/1.0\r\n\r\n", text(&self.container[probe]["httpGet"]["path"])).ok()?;
                stream.read_to_string(&mut reply).ok().map(|_| reply)
            };
            until(probe, 60, async || ask().is_some_and(|reply| reply.contains(" 200 "))).await;
        }
        daemon
    }

    /// As `kubectl exec` does.
    fn exec(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

#[actix::test]
async fn on_openshift_a_pod_manages_and_then_observes_with_the_requested_credentials() {
    let mut rig = Rig::start().await;
    rig.on_openshift().await;
    infrastructure(&rig, json!({"region": "us-east-2"})).await;
    rig.delete(&Resource::SECRETS, "aws-cloud-credentials").await;
    let by_token = "[default]\nsts_regional_endpoints = regional\nrole_arn = arn:machinist\n\
        web_identity_token_file = /var/run/secrets/openshift/serviceaccount/token\n";
    let pod = Pod::schedule(&rig, "manage --platform openshift --cluster-id demo", by_token);
    let mut daemon = pod.start().await;
    let machine = rig.fleet("workers", 1).await.remove(0);
    assert!(daemon.log().contains("serving the webhook"));
    assert_eq!(rig.ec2.model().requests["AssumeRoleWithWebIdentity"]["WebIdentityToken"], "for-openshift");
    assert_eq!(rig.ec2.model().requests["RunInstances"]["AccessKey"], "ASIAWEBIDENTITY");
    assert_eq!(rig.home.path("var/lib/machinist/data").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    assert!(pod.exec(&["doctor"]).contains("OpenShift answers"));
    assert!(daemon.terminate().success());

    let minted = "[default]\naws_access_key_id = AKIAMINTED\naws_secret_access_key = dummy\n";
    let pod = Pod::schedule(&rig, "observe --platform openshift", minted);
    let _daemon = pod.start().await;
    let signed = async || rig.ec2.model().requests["DescribeInstances"]["AccessKey"] == "AKIAMINTED";
    until("the observer reads EC2", 60, signed).await;
    rig.pod("db", node(&machine), json!({})).await;
    rig.scale("workers", 0).await;
    until("it would have removed the Machine", 60, async || pod.exec(&["audit"]).contains("remove (withheld)")).await;
    assert!(pod.exec(&["why", machine.name.as_str()]).contains(instance(&machine).as_str()));
    assert!(pod.exec(&["doctor", "--observe"]).contains("none of a manager's rights"));
    assert_eq!(rig.ec2.model().live().len(), 1);
    rig.cluster.assert_nothing_was_forbidden();
}

#[actix::test]
async fn on_plain_kubernetes_a_pod_assumes_its_role_and_gives_machines_the_cluster_id() {
    let rig = Rig::start().await;
    let pod =
        Pod::schedule(&rig, "manage --platform kubernetes --cluster-id prod --role-arn arn:aws:iam::1:role/m", "");
    let _daemon = pod.start().await;
    let unlabelled = json!({keys::CLUSTER: null});
    let changes = json!({"selector": {"matchLabels": unlabelled}, "template": {"metadata": {"labels": unlabelled}}});
    rig.machine_set("workers", 1, json!({}), changes).await;
    let machine = rig.until_running("workers", 1).await.remove(0);
    assert_eq!(machine.cluster(), Some("prod".into()));
    assert_eq!(rig.ec2.model().instances[&instance(&machine)].seen.tags["kubernetes.io/cluster/prod"], "owned");
    assert_eq!(rig.ec2.model().requests["AssumeRoleWithWebIdentity"]["WebIdentityToken"], "for-sts.amazonaws.com");
    assert_eq!(rig.fleet("labelled", 1).await[0].cluster(), Some("demo".into()));
    rig.cluster.assert_nothing_was_forbidden();

    // A Machine outside any set gets the id at admission.
    let (mut kube, mut lone) =
        (rig.kube.clone(), json!({"apiVersion": keys::API_VERSION, "kind": "Machine", "metadata": {}}));
    kube.cluster = Some("prod".into());
    let request: Request = serde_json::from_value(json!({"operation": "CREATE", "object": lone})).unwrap();
    json_patch::patch(&mut lone, &request.with_defaults(&kube).patch.unwrap()).unwrap();
    assert_eq!(lone["metadata"]["labels"], json!({keys::CLUSTER: "prod"}));
}
