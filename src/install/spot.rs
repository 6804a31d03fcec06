//! The termination handler on each spot node of a plain cluster. OpenShift runs its own.

use serde_json::{Value, json};

use super::{object, pods::locked_down, rbac::Account, rights::spot_rights, selector};
use crate::api::keys;

/// It needs the host's network, which the daemon's namespace forbids.
const HANDLER: Account = Account { namespace: "kube-system", name: "machinist-termination-handler" };

pub fn objects(image: &str) -> Vec<Value> {
    let Account { namespace, name } = HANDLER;
    let container = json!({
        "name": "handler",
        "image": image,
        "args": ["termination-handler"],
        "env": [{"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "resources": {"requests": {"cpu": "5m", "memory": "32Mi"}},
        "securityContext": locked_down(),
    });
    let daemons = json!({"spec": {
        "selector": {"matchLabels": selector(name)},
        "template": {"metadata": {"labels": selector(name)}, "spec": {
            "serviceAccountName": name,
            // With a hop limit of 1, the metadata service does not answer a pod's own network.
            "hostNetwork": true,
            "priorityClassName": "system-node-critical",
            "nodeSelector": {keys::INTERRUPTIBLE: "", "kubernetes.io/os": "linux"},
            "tolerations": [{"operator": "Exists"}],
            "containers": [container],
        }},
    }});
    let mut objects = HANDLER.with(&spot_rights(), namespace);
    objects.extend(own_node_only());
    objects.push(object("apps/v1", "DaemonSet", Some(namespace), name, daemons));
    objects
}

/// RBAC alone would let a token from one spot node report any Node as unhealthy, and so have it replaced.
fn own_node_only() -> [Value; 2] {
    let policy = json!({
        "matchConstraints": {"resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes/status"]},
        ]},
        "matchConditions": [{"name": "handler", "expression": format!("request.userInfo.username == '{}'", HANDLER.user())}],
        "validations": [{
            "expression": "object.metadata.name in request.userInfo.extra['authentication.kubernetes.io/node-name']",
            "message": "the termination handler may mark only the Node that it runs on",
        }],
    });
    let binding = json!({"policyName": HANDLER.name, "validationActions": ["Deny"]});
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
        .map(|(kind, spec)| object("admissionregistration.k8s.io/v1", kind, None, HANDLER.name, json!({"spec": spec})))
}
