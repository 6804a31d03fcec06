//! The daemon's pods, with their settings, Service, disruption budget and NetworkPolicy.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Credentials, Install, NAME, object, selector, webhook};
use crate::{
    api::{ids::Digest, keys::CONTROL_PLANE_ROLES},
    settings::Settings,
};

pub const AWS_SECRET: &str = "machinist-aws";
const SETTINGS: &str = "machinist-settings";
const METRICS_PORT: u16 = 9440;
const VOLUME: &str = "/var/lib/machinist";
/// The Dockerfile's group. OpenShift picks one of its own.
const GROUP: u32 = 65532;

pub fn objects(install: &Install) -> Result<Vec<Value>> {
    let (settings, pods) = (settings_file(install)?, json!({"matchLabels": selector(NAME)}));
    let service = json!({"metadata": {"labels": selector(NAME)}, "spec": {
        "clusterIP": "None",
        "selector": selector(NAME),
        "ports": [{"name": "metrics", "port": METRICS_PORT, "targetPort": "metrics"}],
        // An unready daemon's metrics are the ones most wanted.
        "publishNotReadyAddresses": true,
    }});
    let budget = json!({"spec": {"selector": pods, "maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow"}});
    let ingress = json!([{"ports": [{"port": METRICS_PORT}]}, webhook::ingress(install)]);
    let fence = json!({"spec": {"podSelector": pods, "policyTypes": ["Ingress"], "ingress": ingress}});
    let replicas = json!({"spec": {
        "replicas": install.replicas(),
        "serviceName": NAME,
        // A replica whose zone is down must not keep the other from starting.
        "podManagementPolicy": "Parallel",
        "selector": pods,
        "template": pod(install, &settings),
        "volumeClaimTemplates": (!install.options.ephemeral).then(|| [claim(install)]),
    }});
    Ok(vec![
        object("v1", "ConfigMap", Some(NAME), SETTINGS, json!({"data": {"machinist.toml": settings}})),
        object("networking.k8s.io/v1", "NetworkPolicy", Some(NAME), NAME, fence),
        object("v1", "Service", Some(NAME), NAME, service),
        object("policy/v1", "PodDisruptionBudget", Some(NAME), NAME, budget),
        object("apps/v1", "StatefulSet", Some(NAME), NAME, replicas),
    ])
}

/// Only what differs from the defaults, so that a newer image brings its own.
fn settings_file(install: &Install) -> Result<String> {
    let mut settings = install.settings.clone();
    // The volume's root is root's and open to the group. A folder that the daemon makes in it is the daemon's alone.
    settings.data_dir = format!("{VOLUME}/data").into();
    settings.listen = ([0; 4], METRICS_PORT).into();
    settings.webhook = Default::default();
    if install.has_webhook() {
        settings.webhook.listen = ([0; 4], webhook::PORT).into();
    }
    let mut table = toml::Table::try_from(settings)?;
    drop_defaults(&mut table, &toml::Table::try_from(Settings::default())?);
    Ok(table.to_string())
}

fn drop_defaults(table: &mut toml::Table, defaults: &toml::Table) {
    table.retain(|key, value| defaults.get(key) != Some(value));
    for (key, value) in table {
        if let (toml::Value::Table(section), Some(toml::Value::Table(defaults))) = (value, defaults.get(key)) {
            drop_defaults(section, defaults);
        }
    }
}

fn claim(install: &Install) -> Value {
    let size = format!("{}Gi", install.options.volume_size.0.div_ceil(1 << 30));
    json!({"metadata": {"name": "journal"}, "spec": {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": install.options.storage_class,
        "resources": {"requests": {"storage": size}},
    }})
}

/// A volume, and where the container has it.
pub struct Mount {
    pub name: String,
    pub path: String,
    /// Null for the claim, which the StatefulSet adds.
    pub source: Value,
}

fn mount(name: &str, path: &str, source: Value) -> Mount {
    Mount { name: name.into(), path: path.into(), source }
}

pub fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value})
}

pub fn locked_down() -> Value {
    json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
}

fn pod(install: &Install, settings: &str) -> Value {
    let openshift = install.on_openshift();
    let mut env = vec![variable("MACHINIST_CONFIG", "/etc/machinist/settings/machinist.toml")];
    let mut mounts = vec![
        mount("journal", VOLUME, json!(install.options.ephemeral.then(|| json!({"emptyDir": {}})))),
        mount("tmp", "/tmp", json!({"emptyDir": {}})),
        mount("settings", "/etc/machinist/settings", json!({"configMap": {"name": SETTINGS}})),
    ];
    add_credentials(install, &mut env, &mut mounts);
    webhook::add_certificates(install, &mut env, &mut mounts);

    let probe = |path: &str, failures: u32| json!({"httpGet": {"path": path, "port": "metrics"}, "periodSeconds": 5, "timeoutSeconds": 5, "failureThreshold": failures});
    let webhook_port = install.has_webhook().then(|| json!({"name": "webhook", "containerPort": webhook::PORT}));
    let container = json!({
        "name": NAME,
        "image": install.options.image,
        "args": ["run", install.managing.is_none().then_some("--observe")],
        "env": env,
        "ports": [{"name": "metrics", "containerPort": METRICS_PORT}, webhook_port],
        // Ten minutes, since a start reads its saved state from a volume that may be slow.
        "startupProbe": probe("/healthz", 120),
        "livenessProbe": probe("/healthz", 12),
        "readinessProbe": probe("/readyz", 3),
        // No limit: queries run in this container too, and a large one must not get the daemon killed.
        "resources": {"requests": {"cpu": "50m", "memory": "256Mi"}},
        "securityContext": locked_down(),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": mounts.iter().map(|mount| json!({"name": mount.name, "mountPath": mount.path})).collect::<Value>(),
    });
    let volume = |Mount { name, mut source, .. }| {
        source.as_object_mut()?.insert("name".into(), name.into());
        Some(source)
    };
    let spread = |key: &str, strictly: bool| {
        json!({"topologyKey": key, "maxSkew": 1, "labelSelector": {"matchLabels": selector(NAME)},
            "whenUnsatisfiable": if strictly { "DoNotSchedule" } else { "ScheduleAnyway" }})
    };
    let [control_plane, master] = CONTROL_PLANE_ROLES;
    json!({
        "metadata": {"labels": selector(NAME), "annotations": {
            // Settings are read at the start, so a change of them must replace the pods.
            "machinist.io/settings": Digest::of(&settings),
            "openshift.io/required-scc": openshift.then_some("restricted-v2"),
        }},
        "spec": {
            "serviceAccountName": NAME,
            "enableServiceLinks": false,
            "priorityClassName": "system-cluster-critical",
            // Clusters that began on an early OpenShift have only the older label.
            "nodeSelector": {(if openshift { master } else { control_plane }): ""},
            "tolerations": CONTROL_PLANE_ROLES.map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"})),
            // Being strict rules out nodes with no zone label, which a plain cluster may have.
            "topologySpreadConstraints": [spread("topology.kubernetes.io/zone", openshift), spread("kubernetes.io/hostname", false)],
            // Under the default policy, each mount would open the data folder to the group.
            "securityContext": {"fsGroup": (!openshift).then_some(GROUP), "fsGroupChangePolicy": "OnRootMismatch"},
            "containers": [container],
            "volumes": mounts.into_iter().filter_map(volume).collect::<Value>(),
        },
    })
}

fn add_credentials(install: &Install, env: &mut Vec<Value>, mounts: &mut Vec<Mount>) {
    let options = &install.options;
    env.extend(options.region.iter().map(|region| variable("AWS_REGION", region)));
    if install.credentials() == Credentials::Node {
        return;
    }
    // The control-plane node's own role can do far more than ours.
    env.push(variable("AWS_EC2_METADATA_DISABLED", "true"));
    // OpenShift's credentials files name this path.
    let (audience, folder) = match install.on_openshift() {
        true => ("openshift", "/var/run/secrets/openshift/serviceaccount"),
        false => ("sts.amazonaws.com", "/var/run/secrets/aws"),
    };
    let token = json!({"serviceAccountToken": {"audience": audience, "path": "token", "expirationSeconds": 3600}});
    mounts.push(mount("aws-token", folder, json!({"projected": {"sources": [token]}})));
    if let Some(role) = &options.role_arn {
        env.extend([
            variable("AWS_ROLE_ARN", role),
            variable("AWS_WEB_IDENTITY_TOKEN_FILE", &format!("{folder}/token")),
        ]);
    } else {
        // Optional, so that the Kubernetes side is recorded while the credentials are being arranged.
        mounts.push(mount(
            "aws",
            "/etc/machinist/aws",
            json!({"secret": {"secretName": AWS_SECRET, "optional": true}}),
        ));
        env.push(variable("AWS_SHARED_CREDENTIALS_FILE", "/etc/machinist/aws/credentials"));
    }
}
