//! A real etcd and kube-apiserver, and moto, on loopback.

use std::{
    fs,
    net::{TcpListener, TcpStream, UdpSocket},
    path::{Path, PathBuf},
    process::{Command, Output},
};

use kube::config::Kubeconfig;
use machinist::{
    cluster::{Kube, Resource},
    settings::Settings,
    sim::{User, until},
};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::Process;

/// For a server that takes a while to bind. The kernel hands out no port this low, and the UDP port of the same number
/// keeps other tests off it.
struct Port(UdpSocket);

impl Port {
    fn reserve() -> Self {
        let reserve = |number: u16| {
            let held = UdpSocket::bind(("127.0.0.1", number)).ok()?;
            TcpListener::bind(("127.0.0.1", number)).ok().map(|_| Self(held))
        };
        std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).take(1000).find_map(reserve).expect("a port is free")
    }

    fn number(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }
}

pub(super) fn kubectl(kubeconfig: &Path, args: &[&str]) -> Output {
    let mut command = Command::new("kubectl");
    command.env("KUBECONFIG", kubeconfig).env("KUBECACHEDIR", kubeconfig.with_file_name("cache"));
    command.args(args).output().expect("kubectl runs; tests/run installs it")
}

pub struct Cluster {
    pub user: User,
    pub kubeconfig: PathBuf,
    api_server: Process,
    _etcd: Process,
    _ports: [Port; 3],
    _folder: TempDir,
}

impl Cluster {
    /// Empty: no CRDs and no namespace of ours.
    pub async fn start() -> Self {
        let (folder, ports) = (tempfile::tempdir().unwrap(), [(); 3].map(|()| Port::reserve()));
        let (dir, [client, peer, port]) = (folder.path().display(), ports.each_ref().map(Port::number));
        let key = rcgen::KeyPair::generate().unwrap();
        fs::write(folder.path().join("sa.key"), key.serialize_pem()).unwrap();
        fs::write(folder.path().join("sa.pub"), key.public_key_pem()).unwrap();
        fs::write(folder.path().join("tokens"), "admin,admin,1,system:masters\n").unwrap();
        let rule = json!({"level": "Metadata", "userGroups": ["system:serviceaccounts"]});
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [rule]});
        fs::write(folder.path().join("audit.json"), audit.to_string()).unwrap();
        let spawn = |program: &str, flags: String| {
            Process::spawn(
                Command::new(program).args(flags.split_whitespace()),
                folder.path().join(format!("{program}.log")),
            )
        };
        let (client, peer) = (format!("http://127.0.0.1:{client}"), format!("http://127.0.0.1:{peer}"));
        let etcd = spawn(
            "etcd",
            format!(
                "--data-dir={dir}/etcd --listen-client-urls={client} --advertise-client-urls={client} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
            ),
        );
        // OpenShift turns OwnerReferencesPermissionEnforcement on. Aggregator routing keeps a webhook's call on
        // loopback: it goes to the Service's endpoints, of which there are none, and not to its cluster IP.
        let api_server = spawn(
            "kube-apiserver",
            format!(
                "--etcd-servers={client} --cert-dir={dir} --bind-address=127.0.0.1 --secure-port={port} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 \
             --token-auth-file={dir}/tokens --authorization-mode=RBAC --service-account-issuer=https://test.invalid \
             --service-account-key-file={dir}/sa.pub --service-account-signing-key-file={dir}/sa.key \
             --audit-policy-file={dir}/audit.json --audit-log-path={dir}/audit.log \
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement --enable-aggregator-routing \
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
            ),
        );

        let kubeconfig = folder.path().join("kubeconfig");
        let server = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": format!("{dir}/apiserver.crt")});
        let config = json!({"apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}], "users": [{"name": "admin", "user": {"token": "admin"}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin", "namespace": Settings::default().namespace}}]});
        fs::write(&kubeconfig, config.to_string()).unwrap();
        until("kube-apiserver listens", 180, async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        let file = Kubeconfig::read_from(&kubeconfig).unwrap();
        let config = kube::Config::from_custom_kubeconfig(file, &Default::default()).await;
        let kube = Kube::with_config(config.unwrap(), &Settings::default().namespace).unwrap().acting_as("test");
        let namespaces = Resource::global("v1", "namespaces");
        until("kube-apiserver serves", 180, async || kube.get(&namespaces, "default").await.is_ok_and(|n| n.is_some()))
            .await;
        // The built-in roles come a little later.
        until("kube-apiserver is ready", 180, async || {
            kubectl(&kubeconfig, &["get", "--raw", "/readyz"]).status.success()
        })
        .await;
        Self { user: User::new(kube), kubeconfig, api_server, _etcd: etcd, _ports: ports, _folder: folder }
    }

    /// Kills it and starts it again.
    pub async fn restart_api_server(&mut self) {
        self.api_server.restart();
        let machines = async || self.user.kube.list(&Resource::MACHINES, &[], Some).await.is_ok();
        until("kube-apiserver serves again", 180, machines).await;
    }

    pub fn kubectl(&self, args: &[&str]) -> Output {
        kubectl(&self.kubeconfig, args)
    }

    /// With a ServiceAccount's token, which may be `bound` to an object.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str, bound: Value) -> String {
        let accounts = Resource::ours("v1", "serviceaccounts").within(namespace);
        let (path, request) =
            ([account, "token"], json!({"spec": {"expirationSeconds": 86_400, "boundObjectRef": bound}}));
        let reply: Value =
            self.user.kube.request(http::Method::POST, &accounts, &path, &[], Some(&request)).await.unwrap();
        let mut config: Value = serde_json::from_slice(&fs::read(&self.kubeconfig).unwrap()).unwrap();
        config["users"][0]["user"]["token"] = reply["status"]["token"].clone();
        config.to_string()
    }

    /// By the API server's audit log, which also shows the refusals that a daemon passes over in silence.
    #[track_caller]
    pub fn assert_nothing_was_forbidden(&self) {
        let log = fs::read_to_string(self.kubeconfig.with_file_name("audit.log")).unwrap();
        assert!(log.contains("system:serviceaccount:machinist:machinist"), "no daemon used the ServiceAccount");
        assert_eq!(log.lines().find(|line| line.contains(r#""reason":"Forbidden""#)), None);
    }

    /// Another program of the control plane.
    pub fn beside(&self, program: &str, flags: &[&str]) -> Process {
        let mut command = Command::new(program);
        command.arg("--kubeconfig").arg(&self.kubeconfig).args(["--secure-port=0", "--leader-elect=false"]);
        Process::spawn(command.args(flags), self.kubeconfig.with_file_name(format!("{program}.log")))
    }

    pub fn controllers(&self, names: &str) -> Process {
        self.beside("kube-controller-manager", &["--controllers", names])
    }
}

/// Shares no code with our simulator, so it checks the wire format. It does not check client tokens.
pub struct Moto {
    pub url: String,
    _process: Process,
    _port: Port,
    _folder: TempDir,
}

impl Moto {
    pub async fn start() -> Self {
        let (folder, reserved) = (tempfile::tempdir().unwrap(), Port::reserve());
        let port = reserved.number();
        let mut command = Command::new("moto_server");
        let process =
            Process::spawn(command.args(["-H", "127.0.0.1", "-p", &port.to_string()]), folder.path().join("moto.log"));
        until("moto listens", 180, async || TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        Self { url: format!("http://127.0.0.1:{port}"), _process: process, _port: reserved, _folder: folder }
    }

    /// For a test's own calls.
    pub async fn config(&self) -> aws_config::SdkConfig {
        aws_config::defaults(aws_config::BehaviorVersion::latest())
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .credentials_provider(aws_sdk_ec2::config::Credentials::new("dummy", "dummy", None, None, "test"))
            .region("us-east-2")
            .endpoint_url(&self.url)
            .load()
            .await
    }
}
