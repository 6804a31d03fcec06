//! The health checks that `replay --with` tries, read as the daemon would see them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    api::health_check::MachineHealthCheckSpec,
    cluster::{Raw, sight_check},
    rules::health::CheckSeen,
    text::read_file,
};

const LARGEST_FILE: u64 = 4 << 20;

pub fn read(files: &[PathBuf]) -> Result<Vec<CheckSeen>> {
    let checks: Vec<_> = files.iter().map(|file| read_one(file)).flatten_ok().try_collect()?;
    if let Some(twice) = checks.iter().map(|check| &check.name).duplicates().next() {
        bail!("health check {twice} is given twice");
    }
    Ok(checks)
}

fn read_one(file: &Path) -> Result<Vec<CheckSeen>> {
    let (text, within) = (read_file(file, LARGEST_FILE)?, || format!("in {}", file.display()));
    let options = serde_saphyr::options! { with_snippet: false };
    let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options).with_context(within)?;
    // `kubectl get -o yaml` wraps several objects in a List.
    let objects =
        documents.iter().flat_map(|one| one["items"].as_array().map_or(std::slice::from_ref(one), Vec::as_slice));
    let checks = objects.filter(|object| object["kind"] == "MachineHealthCheck").map(check);
    let checks: Vec<_> = checks.collect::<Result<_>>().with_context(within)?;
    ensure!(!checks.is_empty(), "{} holds no MachineHealthCheck", file.display());
    Ok(checks)
}

fn check(object: &Value) -> Result<CheckSeen> {
    let raw: Raw = serde_path_to_error::deserialize(object)?;
    ensure!(!raw.name().is_empty(), "a health check has no metadata.name");
    ensure!(raw.spec.is_object(), "health check {} has no spec", raw.name());
    let seen = sight_check(&raw);
    if let Some(fault) = &seen.hands_off {
        bail!("health check {}: {fault}", seen.name);
    }
    // A misspelt field would silently leave its default in the trial.
    let understood = json!(serde_json::from_value::<MachineHealthCheckSpec>(raw.spec.clone())?);
    match unknown_field(&raw.spec, &understood) {
        Some(field) => bail!("health check {} has an unknown field {field} in its spec", seen.name),
        None => Ok(seen),
    }
}

fn unknown_field<'a>(given: &'a Value, understood: &Value) -> Option<&'a str> {
    match given {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| match understood.get(name) {
            Some(understood) => unknown_field(value, understood),
            None if [json!(null), json!([]), json!({})].contains(value) => None,
            None => Some(name),
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(at, item)| unknown_field(item, &understood[at])),
        _ => None,
    }
}
