//! Reads a providerSpec as leniently as Go's JSON decoder does, and says how to mend one that it cannot read.
//!
//! `example.json` holds every field. It gives the spelling of keys, the type of each value, and the example in errors.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{ProviderSpec, check};
use crate::api::{
    ids::SecretName,
    validate::{Findings, Severity, kind_of},
};

static EXAMPLE: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("example.json")).expect("the example is JSON"));

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("providerSpec.value{path}: {problem}")]
pub struct SpecError {
    /// Such as `.securityGroups[0].filters`.
    pub path: String,
    pub problem: String,
}

/// The controller's door to `examine`: the spec, or the first thing that stops it from being launched.
pub fn decode(value: Option<&Value>) -> Result<ProviderSpec, SpecError> {
    let (spec, findings) = examine(value.unwrap_or(&Value::Null));
    match findings.into_iter().find(|finding| finding.severity == Severity::Fatal) {
        Some(finding) => Err(SpecError { path: finding.path, problem: finding.problem }),
        None => Ok(spec.expect("what cannot be read has a fatal finding")),
    }
}

/// The spec if it can be read, and all that there is to say about it.
pub fn examine(value: &Value) -> (Option<ProviderSpec>, Findings) {
    let mut found = Findings::default();
    if value.is_null() {
        found.fatal("", format!("is missing; write it like {}", shortest(&EXAMPLE)));
        return (None, found);
    }
    let tidied = tidy(value, &EXAMPLE, "", &mut found);
    // Rules about a spec that lost a mistyped field would blame the wrong thing.
    if found.is_fatal() {
        return (None, found);
    }
    let spec = serde_path_to_error::deserialize(tidied).map_err(|error| {
        let path = format!(".{}", error.path());
        let example = EXAMPLE.pointer(&pointer(error.path())).map(shortest).unwrap_or_default();
        found.fatal(path, format!("{}; write it like {example}", error.inner()).replace("i32", "a whole number"));
    });
    spec.iter().for_each(|spec| check::all(spec, value, &mut found));
    (spec.ok(), found)
}

/// Where the example holds the like of this field.
fn pointer(path: &serde_path_to_error::Path) -> String {
    let step = |step: &serde_path_to_error::Segment| match step {
        serde_path_to_error::Segment::Seq { .. } => "/0".into(),
        key => format!("/{key}"),
    };
    path.iter().map(step).collect()
}

/// Readable even where the rest is not, so that an inherited instance can still be found.
pub fn credentials_secret(value: &Value) -> Option<SecretName> {
    field(field(value, "credentialsSecret")?, "name")?.as_str().map(SecretName::new)
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == ""
}

/// The value under `key` in any letter case. The exact spelling wins.
pub(super) fn field<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let spellings = object.as_object()?.iter().filter(|(other, _)| other.eq_ignore_ascii_case(key));
    spellings.filter(|(_, value)| !is_unset(value)).max_by_key(|(other, _)| *other == key).map(|(_, value)| value)
}

/// `value` with only the keys of `example`, spelt as there, and with nothing unset.
fn tidy(value: &Value, example: &Value, path: &str, found: &mut Findings) -> Value {
    match (value, example) {
        (Value::Object(given), Value::Object(known)) => {
            let mut tidied = Map::new();
            for (key, inner) in given.iter().filter(|(_, inner)| !is_unset(inner)) {
                let path = format!("{path}.{key}");
                match known.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
                    Some((name, example)) if field(value, name).is_some_and(|read| std::ptr::eq(read, inner)) => {
                        tidied.insert(name.clone(), tidy(inner, example, &path, found));
                    }
                    Some((name, _)) => found.warn(path, format!("is ignored, because {name} is given twice")),
                    None => unread(&path, key, inner, known, found),
                }
            }
            tidied.into()
        }
        (Value::Array(items), Value::Array(examples)) => {
            let item = |(index, item)| tidy(item, &examples[0], &format!("{path}[{index}]"), found);
            items.iter().enumerate().map(item).collect()
        }
        // In a list, Go reads null as an empty item.
        (Value::Null, Value::Object(_)) => json!({}),
        (Value::Null, _) => json!(""),
        (Value::String(text), _)
            if let Some(known) = ignored_unless(path)
                && !known.contains(&text.as_str()) =>
        {
            found.error(path, format!("expected {:?} or {:?}, found {text:?}", known[0], known[1]));
            Value::Null
        }
        _ if kind_of(value) == kind_of(example) => value.clone(),
        _ => {
            found.mistyped(path, kind_of(example), value, &shortest(example));
            Value::Null
        }
    }
}

/// The fields of which the stock controller ignores any other value.
fn ignored_unless(path: &str) -> Option<[&'static str; 2]> {
    match path.rsplit('.').next()?.to_ascii_lowercase().as_str() {
        "authentication" => Some(["Required", "Optional"]),
        "confidentialcompute" => Some(["Disabled", "AMDEncryptedVirtualizationNestedPaging"]),
        _ => None,
    }
}

/// A key that the example lacks. Some belong to the API all the same.
fn unread(path: &str, key: &str, value: &Value, known: &Map<String, Value>, found: &mut Findings) {
    let within = |field: &str| known.contains_key(field);
    match key.to_ascii_lowercase().as_str() {
        "apiversion" | "kind" | "metadata" if within("ami") => {}
        "deleteontermination" if within("volumeSize") && value == true => {}
        "deleteontermination" if within("volumeSize") => {
            found.warn(path, "has no effect: volumes are always deleted with their instance");
        }
        "nodevice" | "virtualname" if within("ebs") => found.warn(path, "has no effect: only ebs devices are mapped"),
        "namespace" if path.to_ascii_lowercase().ends_with("secret.namespace") => {
            found.warn(path, "has no effect: the Secret is read from the Machine's namespace");
        }
        _ => found.unknown(path, key, known.keys()),
    }
}

/// A reference needs only one of its ways to name a resource, and few Machines need a host.
fn shortest(example: &Value) -> Value {
    let rare = |key: &str| matches!(key, "tenancy" | "host" | "dynamicHostAllocation" | "kmsKey");
    match example {
        Value::Object(fields) if fields.contains_key("arn") => json!({"id": fields["id"]}),
        Value::Object(fields) if fields.contains_key("ami") => {
            json!({"ami": shortest(&fields["ami"]), "instanceType": fields["instanceType"]})
        }
        Value::Object(fields) => {
            fields.iter().filter(|(key, _)| !rare(key)).map(|(key, value)| (key.clone(), shortest(value))).collect()
        }
        Value::Array(items) => items.iter().map(shortest).collect(),
        plain => plain.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_holds_every_field() {
        assert_eq!(json!(ProviderSpec::deserialize(&*EXAMPLE).unwrap()), *EXAMPLE);
    }

    #[test]
    fn nulls_empty_strings_unknown_keys_and_other_cases_are_read_as_go_reads_them() {
        let plain = json!({"ami": {"id": "ami-1"}, "instanceType": "m5.large", "publicIp": true});
        let worn = json!({"AMI": {"ID": "ami-1", "arn": ""}, "instancetype": "m5.large", "publicIP": true,
            "subnet": null, "keyName": "", "marketType": "", "versions": {"kubelet": ""}, "loadBalancers": []});
        assert_eq!(decode(Some(&worn)).unwrap(), decode(Some(&plain)).unwrap());
    }

    #[test]
    fn a_wrong_type_is_named_with_its_path_and_an_example() {
        let spec = json!({"securityGroups": [{"filters": {"id": "sg-1"}}]});
        assert_eq!(
            decode(Some(&spec)).unwrap_err().to_string(),
            r#"providerSpec.value.securityGroups[0].filters: expected a list, found a map; write it like [{"name":"tag:Name","values":["worker-sg"]}]"#
        );
    }
}
