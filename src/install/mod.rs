//! What `machinist manifests` prints. It reads no cluster, so the same options always give the same objects.

pub mod iam;
mod options;
mod pods;
mod rbac;
pub mod rights;
mod spot;
mod webhook;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use kube::CustomResourceExt;
use serde_json::{Value, json};

pub use self::options::{Credentials, Managing, Options, Platform};
use crate::{
    api::{
        autoscaling::{ClusterAutoscaler, MachineAutoscaler},
        health_check::MachineHealthCheck,
        machine::Machine,
        machine_set::MachineSet,
    },
    settings::Settings,
};

/// Of the namespace, the ServiceAccount and most other objects.
const NAME: &str = "machinist";

pub fn crds() -> Vec<Value> {
    [Machine::crd(), MachineSet::crd(), MachineHealthCheck::crd(), ClusterAutoscaler::crd(), MachineAutoscaler::crd()]
        .iter()
        .map(|crd| json!(crd))
        .collect()
}

pub struct Install {
    /// As the pods will have them.
    settings: Settings,
    options: Options,
    /// None for an observer.
    managing: Option<Managing>,
}

impl Install {
    pub fn new(mut settings: Settings, options: Options, managing: Option<Managing>) -> Result<Self> {
        settings.cluster_id = options.cluster_id.as_deref().map_or(settings.cluster_id, Into::into);
        settings.archive.to = options.archive.clone().unwrap_or(settings.archive.to);
        if settings.archive.is_on() && settings.archive.cluster.is_empty() {
            settings.archive.cluster = settings.cluster_id.to_string();
        }
        settings.rules.autoscale |= options.autoscale;
        let mut install = Self { settings, options, managing };
        install.settings.aws.own_credentials = install.credentials() != Credentials::Machines;
        install.check()?;
        Ok(install)
    }

    fn check(&self) -> Result<()> {
        let Self { settings, options, managing } = self;
        let archive = &settings.archive;
        let needs_id = managing.is_some() || (archive.is_on() && archive.cluster.is_empty());
        ensure!(
            !needs_id || settings.cluster().is_some(),
            "--cluster-id is needed: the <id> of the instances' tag kubernetes.io/cluster/<id>. On OpenShift, \
             `oc get infrastructure cluster -o jsonpath='{{.status.infrastructureName}}'` prints it"
        );
        settings.check()?;
        // Uninstalling deletes our namespace, and would take the Machines with it.
        ensure!(
            settings.namespace != NAME,
            "--namespace names the Machines' namespace, which must not be machinist's own; leave it out, or name another"
        );
        ensure!(!archive.is_on() || archive.to.starts_with("s3://"), "a pod's archive must be s3://bucket/prefix");
        ensure!(!archive.is_on() || options.region.is_some(), "an archive needs --region, the region of its bucket");
        ensure!(!options.ephemeral || archive.is_on(), "--ephemeral needs --archive, or history goes with each pod");
        ensure!(
            options.ephemeral || options.volume_size >= settings.retention.room(),
            "--volume-size must be at least {}, which retention.max_size needs",
            settings.retention.room()
        );
        ensure!(
            self.credentials() != Credentials::Node || (!self.on_openshift() && options.role_arn.is_none()),
            "--credentials node is for plain Kubernetes, and does not go with --role-arn"
        );
        Ok(())
    }

    fn on_openshift(&self) -> bool {
        self.options.platform == Platform::Openshift
    }

    fn credentials(&self) -> Credentials {
        self.managing.as_ref().map_or(Credentials::Own, |managing| managing.credentials)
    }

    /// Each observer records everything, so two would put everything in the archive twice.
    fn replicas(&self) -> u32 {
        if self.managing.is_none() && self.settings.archive.is_on() { 1 } else { 2 }
    }

    /// In the order to apply them.
    pub fn objects(&self) -> Result<Vec<Value>> {
        let plain = !self.on_openshift();
        let mut objects = if plain { crds() } else { Vec::new() };
        // It and the CRDs go without our label, so that deleting by the label never deletes a Machine.
        if plain {
            objects
                .push(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.settings.namespace}}));
        }
        objects.push(self.namespace());
        objects.extend(rbac::objects(self));
        objects.extend(self.credentials_request()?);
        objects.extend(pods::objects(self)?);
        objects.extend(webhook::objects(self));
        if plain && self.managing.is_some() {
            objects.extend(spot::objects(self.options.image.as_deref().unwrap_or_default()));
        }
        Ok(objects)
    }

    fn namespace(&self) -> Value {
        let mut namespace = object("v1", "Namespace", None, NAME, json!({}));
        namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"] = "restricted".into();
        if self.on_openshift() {
            // A cluster-wide default node selector would keep the pods off the control plane.
            namespace["metadata"]["annotations"] = json!({"openshift.io/node-selector": ""});
        }
        namespace
    }

    fn needs(&self) -> rights::Needs {
        let named = self.managing.iter().flat_map(|managing| &managing.secrets).cloned().collect::<BTreeSet<_>>();
        rights::Needs {
            managing: self.managing.is_some(),
            openshift: self.on_openshift(),
            autoscaling: self.settings.rules.autoscale,
            secrets: (!named.is_empty()).then_some(named),
        }
    }

    /// What machinist's own AWS identity must be allowed.
    pub fn grants(&self) -> Result<Vec<iam::Grant>> {
        let fleet = match &self.managing {
            None => iam::Fleet::Observed,
            Some(managing) if managing.credentials == Credentials::Machines => iam::Fleet::Unreached,
            Some(managing) => iam::Fleet::Managed {
                cluster: &self.settings.cluster_id,
                roles: &managing.pass_role,
                hosts: managing.dedicated_hosts,
            },
        };
        iam::grants(&fleet, &self.settings)
    }

    fn credentials_request(&self) -> Result<Option<Value>> {
        let grants = self.grants()?;
        if !self.on_openshift() || self.options.role_arn.is_some() || grants.is_empty() {
            return Ok(None);
        }
        let (version, home) = ("cloudcredential.openshift.io/v1", Some("openshift-cloud-credential-operator"));
        let spec = json!({
            "serviceAccountNames": [NAME],
            "secretRef": {"namespace": NAME, "name": pods::AWS_SECRET},
            "providerSpec": {"apiVersion": version, "kind": "AWSProviderSpec", "statementEntries": iam::entries(&grants)},
        });
        Ok(Some(object(version, "CredentialsRequest", home, NAME, json!({"spec": spec}))))
    }

    /// What is left for the administrator to do or know.
    pub fn notes(&self) -> Result<Vec<String>> {
        let (grants, mut notes) = (self.grants()?, Vec::new());
        let by_secret = self.options.role_arn.is_none() && self.credentials() != Credentials::Node;
        if by_secret && !self.on_openshift() && !grants.is_empty() {
            notes.push(format!(
                "Put an AWS credentials file in the Secret {NAME}/{}, under the key `credentials`. \
                 --iam-policy prints what it must allow.",
                pods::AWS_SECRET
            ));
        }
        if by_secret && self.on_openshift() && !iam::can_be_minted(&grants) {
            notes.push(
                "This policy is too long for the IAM user that OpenShift makes in mint mode. \
                 There, create a role from --iam-policy and name it with --role-arn."
                    .into(),
            );
        }
        if self.managing.as_ref().is_some_and(|managing| !managing.no_webhook) && !self.has_webhook() {
            notes.push("The webhook is left out. It needs cert-manager, and --webhook-from.".into());
        }
        Ok(notes)
    }

    /// An observer has none, since a webhook can refuse a change.
    fn has_webhook(&self) -> bool {
        let reachable = |managing: &Managing| self.on_openshift() || !managing.webhook_from.is_empty();
        self.managing.as_ref().is_some_and(|managing| !managing.no_webhook && reachable(managing))
    }
}

fn selector(app: &str) -> Value {
    json!({"app.kubernetes.io/name": app})
}

/// An object of ours with `body` merged in. Whatever is null in it is left out.
fn object(api_version: &str, kind: &str, namespace: Option<&str>, name: &str, body: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind,
        "metadata": {"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/part-of": NAME}}});
    json_patch::merge(&mut object, &body);
    drop_nulls(&mut object);
    object
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
