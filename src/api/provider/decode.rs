//! Reads a providerSpec as leniently as Go's JSON decoder does, and says how to mend one that it cannot read.
//!
//! `example.json` holds every field. It gives the spelling of keys, the type of each value, and the example in errors.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Market, ProviderSpec};
use crate::api::ids::SecretName;

static EXAMPLE: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("example.json")).expect("the example is JSON"));

/// Fields that change where or how an instance runs, which machinist cannot honour. To launch without them would be wrong.
const UNSUPPORTED: [&str; 7] = [
    "/loadBalancers",
    "/placementGroupName",
    "/capacityReservationId",
    "/networkInterfaceType",
    "/cpuOptions",
    "/placement/tenancy",
    "/placement/host",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("providerSpec.value{path}: {problem}")]
pub struct SpecError {
    /// Such as `.securityGroups[0].filters`.
    pub path: String,
    pub problem: String,
}

fn fault(path: &str, problem: impl Into<String>) -> SpecError {
    SpecError { path: path.into(), problem: problem.into() }
}

pub fn decode(value: Option<&Value>) -> Result<ProviderSpec, SpecError> {
    let value = value.filter(|value| !value.is_null()).ok_or_else(|| fault("", "is missing"))?;
    let spec: ProviderSpec = serde_path_to_error::deserialize(tidy(value, &EXAMPLE, &mut String::new())?)
        .map_err(|error| fault(&format!(".{}", error.path()), error.inner().to_string()))?;
    for pointer in UNSUPPORTED {
        let asked = pointer.split('/').skip(1).try_fold(value, |value, key| field(value, key));
        let usual = |v: &Value| v == "default" || v == "ENA" || v.as_array().is_some_and(Vec::is_empty);
        if asked.is_some_and(|asked| !usual(asked)) {
            return Err(fault(&pointer.replace('/', "."), "is not supported"));
        }
    }
    let required = |path: &str, example: &str| Err(fault(path, format!("is required, such as {example}")));
    if spec.ami.id.is_none() && spec.ami.filters.is_empty() {
        return required(".ami.id", &EXAMPLE["ami"]["id"].to_string());
    }
    if spec.instance_type.is_empty() {
        return required(".instanceType", &EXAMPLE["instanceType"].to_string());
    }
    if spec.spot_market_options.is_some() && spec.market() != Market::Spot {
        return Err(fault(".spotMarketOptions", "goes only with marketType Spot"));
    }
    Ok(spec)
}

/// Readable even where the rest is not, so that an inherited instance can still be found.
pub fn credentials_secret(value: &Value) -> Option<SecretName> {
    field(field(value, "credentialsSecret")?, "name")?.as_str().map(SecretName::new)
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == ""
}

/// The value under `key` in any letter case. The exact spelling wins.
fn field<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let object = object.as_object()?;
    let any_case = || object.iter().find(|(other, _)| other.eq_ignore_ascii_case(key)).map(|(_, value)| value);
    object.get(key).or_else(any_case).filter(|value| !is_unset(value))
}

/// `value` with only the keys of `example`, spelt as there, and with nothing unset.
fn tidy(value: &Value, example: &Value, path: &mut String) -> Result<Value, SpecError> {
    let mut within = |step: String, value: &Value, example: &Value| {
        path.push_str(&step);
        let tidied = tidy(value, example, path);
        path.truncate(path.len() - step.len());
        tidied
    };
    match (value, example) {
        (Value::Object(_), Value::Object(known)) => {
            let mut tidied = Map::new();
            for (key, example) in known {
                if let Some(value) = field(value, key) {
                    tidied.insert(key.clone(), within(format!(".{key}"), value, example)?);
                }
            }
            Ok(tidied.into())
        }
        (Value::Array(items), Value::Array(examples)) => {
            let items = items.iter().enumerate().filter(|(_, item)| !item.is_null());
            items.map(|(index, item)| within(format!("[{index}]"), item, &examples[0])).collect()
        }
        _ if kind(value) == kind(example) => Ok(value.clone()),
        _ => Err(fault(
            path,
            format!("expected {}, found {}; write it like {}", kind(example), kind(value), shortest(example)),
        )),
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "nothing",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

/// A reference needs only one of its ways to name a resource.
fn shortest(example: &Value) -> Value {
    match example {
        Value::Object(fields) if fields.contains_key("arn") => serde_json::json!({"id": fields["id"]}),
        Value::Object(fields) => fields.iter().map(|(key, value)| (key.clone(), shortest(value))).collect(),
        Value::Array(items) => items.iter().map(shortest).collect(),
        plain => plain.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_example_holds_every_field() {
        assert_eq!(serde_json::to_value(decode(Some(&EXAMPLE)).unwrap()).unwrap(), *EXAMPLE);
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
