//! Checks an object against its CRD's schema, as the API server will.

use std::{collections::BTreeMap, sync::LazyLock};

use itertools::Itertools;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{Findings, Kind};
use crate::api::{health_check::MachineHealthCheck, machine::Machine, machine_set::MachineSet};

/// For each kind, its schema and an example to quote from.
static SHAPES: LazyLock<BTreeMap<Kind, (Value, Value)>> = LazyLock::new(|| {
    let parts: Value = serde_json::from_str(include_str!("examples.json")).expect("the examples are JSON");
    let spec = |kind: Kind| parts[kind.to_string()].clone();
    let (mut machine, mut set, mut check) =
        (spec(Kind::Machine), spec(Kind::MachineSet), spec(Kind::MachineHealthCheck));
    machine["metadata"] = parts["metadata"].clone();
    set["template"] = json!({"metadata": parts["metadata"], "spec": machine});
    (set["selector"], check["selector"]) = (parts["selector"].clone(), parts["selector"].clone());

    let (text, texts) =
        (json!({"type": "string"}), json!({"type": "object", "additionalProperties": {"type": "string"}}));
    let metadata = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true,
        "properties": {"name": text, "generateName": text, "namespace": text, "labels": texts, "annotations": texts}});
    let kinds = [
        (Kind::Machine, Machine::crd(), machine),
        (Kind::MachineSet, MachineSet::crd(), set),
        (Kind::MachineHealthCheck, MachineHealthCheck::crd(), check),
    ];
    let shapes = kinds.map(|(kind, crd, example)| {
        let spec = &json!(crd.spec.versions[0].schema)["openAPIV3Schema"]["properties"]["spec"];
        // A dump's status is dropped when it is applied, so nothing in it can be wrong.
        let fields = json!({"apiVersion": {}, "kind": {}, "metadata": metadata, "spec": spec, "status": {}});
        let schema = json!({"type": "object", "required": ["spec"], "properties": fields});
        (kind, (schema, json!({"metadata": parts["metadata"], "spec": example})))
    });
    shapes.into()
});

pub fn check(kind: Kind, object: &Value, found: &mut Findings) {
    let (schema, example) = &SHAPES[&kind];
    walk(object, schema, example, "", found);
}

fn walk(value: &Value, schema: &Value, example: &Value, path: &str, found: &mut Findings) {
    let whole = value.as_i64().is_some_and(|number| schema["format"] == "int64" || i32::try_from(number).is_ok());
    let (fits, expected) = match schema["type"].as_str() {
        _ if schema["x-kubernetes-int-or-string"] == true => (whole || value.is_string(), "a whole number or a string"),
        Some("object") => (value.is_object(), "a map"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") => (value.is_string(), "a string"),
        Some("integer") => (whole, "a whole number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        _ => return,
    };
    if !fits {
        return found.mistyped(path, expected, value, example);
    }
    if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.contains(value)) {
        let allowed = allowed.iter().filter(|one| !one.is_null()).format(", ");
        found.fatal(path, format!("expected one of {allowed}, found {value}"));
    }
    match value {
        Value::String(text) => size(text.chars().count(), ("Length", "characters"), schema, example, path, found),
        Value::Array(items) => {
            size(items.len(), ("Items", "items"), schema, example, path, found);
            for (index, item) in items.iter().enumerate() {
                walk(item, &schema["items"], &example[0], &format!("{path}[{index}]"), found);
            }
        }
        Value::Object(_) => fields(value, schema, example, path, found),
        _ => {}
    }
}

fn fields(object: &Value, schema: &Value, example: &Value, path: &str, found: &mut Findings) {
    for key in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if object[key].is_null() {
            found.fatal(format!("{path}.{key}"), format!("is required{}", such_as(&example[key])));
        }
    }
    let known = schema["properties"].as_object();
    // The API server drops nulls before it checks anything.
    for (key, value) in object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let path = format!("{path}.{key}");
        match (&schema["properties"][key], &schema["additionalProperties"]) {
            (field @ Value::Object(_), _) => walk(value, field, &example[key], &path, found),
            (_, any @ Value::Object(_)) => {
                let quoted = if value.is_array() || value.is_object() { "text".into() } else { value.to_string() };
                walk(value, any, &quoted.into(), &path, found);
            }
            _ if schema["x-kubernetes-preserve-unknown-fields"] == true => {}
            _ => found.unknown(&path, key, known.into_iter().flat_map(|known| known.keys())),
        }
    }
}

fn size(size: usize, (limit, unit): (&str, &str), schema: &Value, example: &Value, path: &str, found: &mut Findings) {
    let bound = |end: &str| schema[format!("{end}{limit}")].as_u64();
    let expected = match (bound("min"), bound("max")) {
        (Some(least), _) if (size as u64) < least => format!("{least} or more"),
        (_, Some(most)) if size as u64 > most => format!("at most {most}"),
        _ => return,
    };
    found.fatal(path, format!("expected {expected} {unit}{}", such_as(example)));
}

fn such_as(example: &Value) -> String {
    if example.is_null() { String::new() } else { format!(", such as {example}") }
}
