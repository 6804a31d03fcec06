//! The admission webhook's Services, certificate and registration.
//!
//! Only the leader records who asked for a change, so the API server calls each replica through a Service of its own.

use serde_json::{Value, json};

use super::{
    Install, NAME, object,
    pods::{Mount, variable},
    rbac::DAEMON,
};

pub const PORT: u16 = 8443;
const CERTIFICATE: &str = "machinist-webhook";

/// The replicas' pods, whose Services have the same names. None if there is no webhook.
fn replicas(install: &Install) -> Vec<String> {
    (0..install.replicas()).filter(|_| install.has_webhook()).map(|index| format!("{NAME}-{index}")).collect()
}

/// OpenShift issues a certificate for each Service. cert-manager issues one for both.
fn secret(install: &Install, pod: &str) -> String {
    if install.on_openshift() { format!("{pod}-tls") } else { CERTIFICATE.into() }
}

pub fn add_certificates(install: &Install, env: &mut Vec<Value>, mounts: &mut Vec<Mount>) {
    const FOLDER: &str = "/etc/machinist/tls";
    if install.has_webhook() {
        env.push(json!({"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}));
        env.push(variable("MACHINIST_WEBHOOK__CERT_DIR", &format!("{FOLDER}/$(POD_NAME)")));
    }
    mounts.extend(replicas(install).iter().map(|pod| Mount {
        name: format!("{pod}-tls"),
        path: format!("{FOLDER}/{pod}"),
        source: json!({"secret": {"secretName": secret(install, pod)}}),
    }));
}

/// The webhook believes whoever calls it, so only the API servers may. They are on the host network, where no pod
/// selector finds them.
pub fn ingress(install: &Install) -> Option<Value> {
    let ranges = &install.managing.as_ref().filter(|_| install.has_webhook())?.webhook_from;
    let hosts = json!({"namespaceSelector": {"matchLabels": {"policy-group.network.openshift.io/host-network": ""}}});
    let ranges = ranges.iter().map(|range| json!({"ipBlock": {"cidr": range}}));
    let from: Value = install.on_openshift().then_some(hosts).into_iter().chain(ranges).collect();
    Some(json!({"ports": [{"port": PORT}], "from": from}))
}

pub fn objects(install: &Install) -> Vec<Value> {
    if !install.has_webhook() {
        return Vec::new();
    }
    let service = |pod: &String| {
        let issue = json!({"service.beta.openshift.io/serving-cert-secret-name": secret(install, pod)});
        let body = json!({"metadata": {"annotations": install.on_openshift().then_some(issue)}, "spec": {
            "selector": {"statefulset.kubernetes.io/pod-name": pod},
            "ports": [{"name": "webhook", "port": 443, "targetPort": "webhook"}],
        }});
        object("v1", "Service", Some(NAME), pod, body)
    };
    let mut objects: Vec<_> = replicas(install).iter().map(service).collect();
    let all = json!({"operations": ["CREATE", "UPDATE", "DELETE"],
        "resources": ["machines", "machinesets", "machinesets/scale", "machinehealthchecks"]});
    objects.push(registration(install, "ValidatingWebhookConfiguration", "validate", all));
    // On OpenShift, the stock webhook fills in the defaults.
    if !install.on_openshift() {
        let new = json!({"operations": ["CREATE"], "resources": ["machines", "machinesets"]});
        objects.push(registration(install, "MutatingWebhookConfiguration", "default", new));
        objects.extend(certificate(install));
    }
    objects
}

fn registration(install: &Install, kind: &str, path: &str, mut rule: Value) -> Value {
    (rule["apiGroups"], rule["apiVersions"]) = (json!(["machine.openshift.io"]), json!(["v1beta1"]));
    let hook = |pod: &String| {
        json!({
            "name": format!("{path}.{pod}.machinist.io"),
            "clientConfig": {"service": {"namespace": NAME, "name": pod, "path": format!("/{path}")}},
            "admissionReviewVersions": ["v1"],
            "failurePolicy": "Ignore",
            "sideEffects": "NoneOnDryRun",
            "timeoutSeconds": 5,
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": install.settings.namespace}},
            // A replica that cannot be reached would otherwise slow each of the leader's writes.
            "matchConditions": [{"name": "not-machinist", "expression": format!("request.userInfo.username != '{}'", DAEMON.user())}],
            "rules": [rule],
        })
    };
    let inject = match install.on_openshift() {
        true => json!({"service.beta.openshift.io/inject-cabundle": "true"}),
        false => json!({"cert-manager.io/inject-ca-from": format!("{NAME}/{CERTIFICATE}")}),
    };
    let body =
        json!({"metadata": {"annotations": inject}, "webhooks": replicas(install).iter().map(hook).collect::<Value>()});
    object("admissionregistration.k8s.io/v1", kind, None, NAME, body)
}

fn certificate(install: &Install) -> [Value; 2] {
    let names: Value = replicas(install).iter().map(|pod| format!("{pod}.{NAME}.svc")).collect();
    let spec = json!({"secretName": CERTIFICATE, "dnsNames": names, "issuerRef": {"name": CERTIFICATE}});
    [("Issuer", json!({"selfSigned": {}})), ("Certificate", spec)]
        .map(|(kind, spec)| object("cert-manager.io/v1", kind, Some(NAME), CERTIFICATE, json!({"spec": spec})))
}
