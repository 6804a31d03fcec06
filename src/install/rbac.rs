//! Turns rights into Roles. Both modes use the same names, so applying one replaces the other's rules.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Install, NAME, object,
    rights::{Right, rights},
};

const GROUP: &str = "rbac.authorization.k8s.io";
const VERSION: &str = "rbac.authorization.k8s.io/v1";

pub struct Account {
    pub namespace: &'static str,
    pub name: &'static str,
}

pub const DAEMON: Account = Account { namespace: NAME, name: NAME };

pub fn objects(install: &Install) -> Vec<Value> {
    let machines = &install.settings.namespace;
    let mut objects = DAEMON.with(&rights(&install.needs()), machines);
    if install.managing.is_some() {
        // Remediators ship ClusterRoles for their own kinds under this label, for the stock health check to use.
        let (name, label) = ("machinist-remediation", "rbac.ext-remediation/aggregate-to-ext-remediation");
        let gathered = json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": {label: "true"}}]}});
        objects.push(object(VERSION, "ClusterRole", None, name, gathered));
        objects.push(DAEMON.binding("ClusterRole", name, Some(machines)));
    }
    objects
}

impl Account {
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    /// The ServiceAccount, and a role and its binding for each place where it has rights.
    pub fn with(&self, rights: &[Right], machines: &str) -> Vec<Value> {
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for right in rights {
            let names = (!right.names.is_empty()).then_some(&right.names);
            rules.entry(right.namespace(machines)).or_default().push(json!({
                "apiGroups": [right.group()], "resources": [right.path()], "resourceNames": names, "verbs": right.verbs,
            }));
        }
        let mut objects = vec![object("v1", "ServiceAccount", Some(self.namespace), self.name, json!({}))];
        for (namespace, rules) in rules {
            let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
            objects.push(object(VERSION, kind, namespace, self.name, json!({"rules": rules})));
            objects.push(self.binding(kind, self.name, namespace));
        }
        objects
    }

    fn binding(&self, role_kind: &str, name: &str, namespace: Option<&str>) -> Value {
        let kind = if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" };
        let body = json!({
            "roleRef": {"apiGroup": GROUP, "kind": role_kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": self.name}],
        });
        object(VERSION, kind, namespace, name, body)
    }
}
