//! The one validator. The admission webhook and `machinist validate` call it whole; the controller calls its parts.

mod findings;
mod health_check;
mod shape;
pub mod source;

use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::findings::{Finding, Findings, Severity, kind_of};
use super::{
    Labels, keys,
    machine::Hooks,
    machine_set::selector_fault,
    provider::{self, Tenancy},
    selector::Selector,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(ascii_case_insensitive)]
pub enum Kind {
    Machine,
    MachineSet,
    MachineHealthCheck,
}

impl Kind {
    /// None for other kinds, Cluster API's namesakes among them. A mistyped header still counts, so that it is reported.
    pub fn of(api_version: Option<&str>, kind: Option<&str>) -> Option<Self> {
        kind?
            .parse()
            .ok()
            .filter(|_| api_version.is_none_or(|version| version.contains("openshift") || !version.contains('/')))
    }

    /// The JSON pointer to the Machine that an object is, or is a template for.
    fn machine(self) -> Option<&'static str> {
        match self {
            Self::Machine => Some(""),
            Self::MachineSet => Some("/spec/template"),
            Self::MachineHealthCheck => None,
        }
    }

    /// The JSON pointer to its providerSpec.
    pub fn provider_spec(self) -> Option<String> {
        Some(format!("{}/spec/providerSpec/value", self.machine()?))
    }
}

/// Fills in the stock defaults, and returns a warning for each. Nothing else is touched.
pub fn fill_defaults(kind: Kind, object: &mut Value) -> Findings {
    let mut filled = Findings::default();
    let pointer = kind.provider_spec();
    let Some((value, pointer)) = pointer.and_then(|pointer| Some((object.pointer_mut(&pointer)?, pointer))) else {
        return filled;
    };
    for (key, default) in provider::missing_defaults(value) {
        let problem = format!("is missing; admission sets it to {default}");
        filled.warn(format!("{}.{key}", pointer.replace('/', ".")), problem);
        value[key] = default;
    }
    filled
}

pub fn object(kind: Kind, object: &Value) -> Findings {
    let mut found = Findings::default();
    for (key, expected) in [("apiVersion", keys::API_VERSION.into()), ("kind", kind.to_string())] {
        if object[key] != expected {
            found.fatal(format!(".{key}"), format!("expected {expected:?}"));
        }
    }
    let metadata = &object["metadata"];
    if ["name", "generateName"].iter().all(|key| metadata[key].is_null() || metadata[key] == "") {
        found.fatal(".metadata.name", r#"is required, such as "workers""#);
    }
    shape::check(kind, object, &mut found);
    labels(&metadata["labels"], ".metadata.labels", &mut found);
    match kind {
        _ if !object["spec"].is_object() => {}
        Kind::Machine => machine(object, "", &mut found),
        Kind::MachineSet => set(&object["spec"], &mut found),
        Kind::MachineHealthCheck => health_check::check(&object["spec"], &mut found),
    }
    found
}

/// What is wrong with changing `old` into `new`, beyond what is wrong with `new` itself.
pub fn change(kind: Kind, old: &Value, new: &Value) -> Findings {
    let mut found = Findings::default();
    let selector = |set: &Value| read::<Selector>(&set["spec"]["selector"]);
    // A selector that never worked has no Machines to lose, and must be open to repair.
    let worked = |set: &Value| {
        let labels = read::<Labels>(&set["spec"]["template"]["metadata"]["labels"]);
        selector(set).zip(labels).is_some_and(|(selector, labels)| selector_fault(&selector, &labels).is_none())
    };
    if kind == Kind::MachineSet && selector(old) != selector(new) && worked(old) {
        found.error(".spec.selector", "cannot be changed; make a new set instead");
    }
    if kind == Kind::Machine && !old["metadata"]["deletionTimestamp"].is_null() {
        let [old, new] =
            [old, new].map(|machine| read::<Hooks>(&machine["spec"]["lifecycleHooks"]).unwrap_or_default());
        for (stage, old, new) in
            [("preDrain", old.pre_drain, new.pre_drain), ("preTerminate", old.pre_terminate, new.pre_terminate)]
        {
            if new.iter().any(|hook| !old.contains(hook)) {
                let problem = "hooks can only be removed once the Machine is being deleted";
                found.error(format!(".spec.lifecycleHooks.{stage}"), problem);
            }
        }
    }
    found
}

/// None if it is mistyped, which the check of the shape reports.
fn read<T: DeserializeOwned>(value: &Value) -> Option<T> {
    let mut without_nulls = Value::Object(Default::default());
    if !value.is_null() {
        json_patch::merge(&mut without_nulls, value);
    }
    serde_json::from_value(without_nulls).ok()
}

fn set(spec: &Value, found: &mut Findings) {
    if spec["replicas"].as_i64().is_some_and(|replicas| replicas < 0) {
        found.fatal(".spec.replicas", "expected 0 or more");
    }
    let template = &spec["template"];
    let pair = read::<Selector>(&spec["selector"]).zip(read::<Labels>(&template["metadata"]["labels"]));
    if let Some(fault) = pair.and_then(|(selector, labels)| selector_fault(&selector, &labels)) {
        found.fatal(".spec.selector", format!("{fault}; give matchLabels that spec.template.metadata.labels also has"));
    }
    labels(&template["metadata"]["labels"], ".spec.template.metadata.labels", found);
    machine(template, ".spec.template", found);
}

/// A Machine, or a set's template for one.
fn machine(machine: &Value, path: &str, found: &mut Findings) {
    let (own_labels, spec) = (&machine["metadata"]["labels"], &machine["spec"]);
    if own_labels[keys::CLUSTER].is_null() || own_labels[keys::CLUSTER] == "" {
        let problem = format!(
            "lacks {}; nothing is launched unless OpenShift or the setting cluster_id supplies it",
            keys::CLUSTER
        );
        found.warn(format!("{path}.metadata.labels"), problem);
    }
    labels(&spec["metadata"]["labels"], &format!("{path}.spec.metadata.labels"), found);
    for (index, taint) in spec["taints"].as_array().into_iter().flatten().enumerate() {
        if taint["effect"]
            .as_str()
            .is_some_and(|effect| !matches!(effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute"))
        {
            let problem = r#"a Node takes only "NoSchedule", "PreferNoSchedule" or "NoExecute""#;
            found.warn(format!("{path}.spec.taints[{index}].effect"), problem);
        }
    }
    for stage in ["preDrain", "preTerminate"] {
        let names =
            spec["lifecycleHooks"][stage].as_array().into_iter().flatten().filter_map(|hook| hook["name"].as_str());
        let path = format!("{path}.spec.lifecycleHooks.{stage}");
        if let Some(name) = names.clone().find(|name| !name.splitn(2, '/').all(is_name)) {
            found.error(&path, format!(r#"{name:?} is not a hook's name, such as "Quorum" or "example.com/Quorum""#));
        }
        if let Some(name) = names.duplicates().next() {
            found.fatal(path, format!("has two hooks named {name:?}"));
        }
    }

    let (path, value) = (format!("{path}.spec.providerSpec.value"), &spec["providerSpec"]["value"]);
    // The check of the shape has reported a value that is not a map.
    if !(value.is_object() || value.is_null()) {
        return;
    }
    let (provider, findings) = provider::examine(value);
    found.absorb(&path, findings);
    let is_master = |key: &&str| own_labels[key] == "master";
    if provider.is_some_and(|spec| spec.placement.tenancy == Some(Tenancy::Host))
        && keys::MACHINE_ROLES.iter().any(is_master)
    {
        found.error(format!("{path}.placement.tenancy"), r#"cannot be "host" on the control plane; use "dedicated""#);
    }
}

/// The API server checks a template's labels only when a Machine or Node gets them, which is too late to help.
fn labels(labels: &Value, path: &str, found: &mut Findings) {
    let is_word = |text: &str| text.len() <= 63 && is_name(text);
    for (key, value) in labels.as_object().into_iter().flatten() {
        let name = key.split_once('/').map_or(key.as_str(), |(_, name)| name);
        if !is_word(name) || value.as_str().is_some_and(|value| !value.is_empty() && !is_word(value)) {
            let problem = "a label's name and value each take up to 63 ASCII letters and digits, with - _ . between \
                           them, such as tier: web-2";
            found.error(format!("{path}.{key}"), problem);
        }
    }
}

fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain) && text.chars().all(|c| plain(c) || "-_.".contains(c))
}
