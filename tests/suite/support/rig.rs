//! The real binary on a real API server, with the simulated EC2 served over HTTP from this process.
//!
//! Each `machinist run` has only the ServiceAccount and the rights that `machinist manifests` prints for its flags.

use std::{fs, path::PathBuf, process::Command, sync::Mutex, time::Duration};

use machinist::{
    actors::Clock,
    api::validate::source::documents,
    cluster::Resource,
    install::crds,
    sim::{SimCloud, Timing, User, play_kubelets, serve_ec2, until},
};
use serde_json::{Value, json};

use super::{Cluster, Home, Process, servers::kubectl};

pub struct Rig {
    pub home: Home,
    pub ec2: SimCloud,
    pub cluster: Cluster,
}

impl Rig {
    /// Instances take a second for each step. Needs an actix runtime.
    pub async fn start() -> Self {
        let (cluster, second) = (Cluster::start().await, Duration::from_secs(1));
        cluster.user.install(&crds()).await.unwrap();
        let ec2 = SimCloud::new(
            Clock::System,
            Timing { pending: second, join: second, shutting_down: second, ..Timing::default() },
        );
        play_kubelets(&cluster.user.kube, &ec2, Clock::System);
        let address = serve_ec2(ec2.clone(), ([127, 0, 0, 1], 0).into()).unwrap();
        let mut home = cluster.home().await;
        home.env.push(("AWS_ENDPOINT_URL", format!("http://{address}")));
        Self { home, ec2, cluster }
    }

    /// Saves a new certificate for the webhook, and returns it.
    pub fn issue_certificate(&self) -> String {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(self.home.path("tls.crt"), issued.cert.pem()).unwrap();
        fs::write(self.home.path("tls.key"), issued.signing_key.serialize_pem()).unwrap();
        issued.cert.pem()
    }

    /// Starts a daemon that serves the certificate last issued, and returns it with its webhook's URL.
    pub async fn run_with_webhook(&mut self) -> (Process, String) {
        self.home.env.push(("MACHINIST_WEBHOOK__CERT_DIR", self.home.path("").display().to_string()));
        self.home.env.push(("MACHINIST_WEBHOOK__LISTEN", "127.0.0.1:0".into()));
        let daemon = self.home.spawn(&["run"]);
        until("the daemon is up", 60, async || daemon.log().contains("managing namespace")).await;
        let url = daemon.log().split_whitespace().find(|word| word.starts_with("https://127.0.0.1")).unwrap().into();
        (daemon, url)
    }

    /// From now on the daemon gets its rights for OpenShift.
    pub async fn on_openshift(&mut self) {
        self.cluster.on_openshift(&mut self.home).await;
    }
}

impl std::ops::Deref for Rig {
    type Target = User;

    fn deref(&self) -> &User {
        &self.cluster.user
    }
}

impl Cluster {
    /// A home whose daemon has the printed ServiceAccount, and whose other commands are the administrator's.
    pub async fn home(&self) -> Home {
        let mut home = Home::new();
        home.env.push(("KUBECONFIG", self.kubeconfig.display().to_string()));
        let (admin, kubeconfig) = (self.kubeconfig.clone(), home.path("daemon.kubeconfig"));
        let account = Account { admin, kubeconfig, platform: "kubernetes", granted: Mutex::default() };
        account.grant(&[]);
        fs::write(&account.kubeconfig, self.kubeconfig_of("machinist", "machinist", Value::Null).await).unwrap();
        home.account = Some(account);
        home
    }

    pub async fn on_openshift(&self, home: &mut Home) {
        let namespace = json!({"metadata": {"name": "openshift-config-managed"}});
        self.user.create(&Resource::global("v1", "namespaces"), namespace).await;
        home.account.as_mut().unwrap().platform = "openshift";
    }
}

pub struct Account {
    admin: PathBuf,
    kubeconfig: PathBuf,
    platform: &'static str,
    /// The arguments of `manifests` that are in force.
    granted: Mutex<String>,
}

impl Account {
    /// `doctor` gets the account with whatever rights the last daemon had.
    pub(super) fn lend(&self, args: &[&str], command: &mut Command) {
        if args.first() == Some(&"run") {
            self.grant(args);
        }
        if matches!(args, ["run" | "doctor", ..]) {
            command.env("KUBECONFIG", &self.kubeconfig);
        }
    }

    fn grant(&self, flags: &[&str]) {
        let mode = if flags.contains(&"--observe") { "observe" } else { "manage" };
        let more = if flags.contains(&"--autoscale") { "--autoscale" } else { "" };
        let wanted = format!("{mode} --platform {} --cluster-id demo {more}", self.platform);
        if std::mem::replace(&mut *self.granted.lock().unwrap(), wanted.clone()) == wanted {
            return;
        }
        let about_rights = |object: &Value| {
            let kind = object["kind"].as_str().unwrap();
            kind.contains("Role") || ["Namespace", "ServiceAccount"].contains(&kind)
        };
        let items: Value = Home::new().printed(&wanted).into_iter().filter(about_rights).collect();
        let file = self.kubeconfig.with_extension("json");
        fs::write(&file, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()).unwrap();
        let applied =
            kubectl(&self.admin, &["apply", "--server-side", "--validate=false", "-f", file.to_str().unwrap()]);
        assert!(applied.status.success(), "{applied:?}");
    }
}

impl Home {
    /// What `machinist manifests` prints for these words.
    pub fn manifests(&self, words: &str) -> String {
        let words = format!("manifests {words} --image machinist:test");
        self.run(&words.split_whitespace().collect::<Vec<_>>())
    }

    pub fn printed(&self, words: &str) -> Vec<Value> {
        documents(&self.manifests(words)).unwrap().iter().map(|document| document.json()).collect()
    }
}
