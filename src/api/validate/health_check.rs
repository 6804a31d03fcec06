//! The rules of a MachineHealthCheck that its schema does not hold.

use serde_json::Value;

use super::{Findings, read};
use crate::api::{health_check::MaxUnhealthy, selector::Selector, time::Span};

pub fn check(spec: &Value, found: &mut Findings) {
    match read::<Selector>(&spec["selector"]) {
        Some(selector) if selector.is_empty() => {
            found.warn(".spec.selector", "is empty, so every Machine is checked, the control plane's too");
        }
        Some(selector) => selector.fault().into_iter().for_each(|fault| found.fatal(".spec.selector", fault)),
        None => {}
    }
    duration(&spec["nodeStartupTimeout"], ".spec.nodeStartupTimeout", found);
    let limit = &spec["maxUnhealthy"];
    let written = limit.as_str().map(String::from).or(limit.as_i64().map(|number| number.to_string()));
    if let Some(Err(fault)) = written.map(|text| text.parse::<MaxUnhealthy>()) {
        found.fatal(".spec.maxUnhealthy", fault);
    }
    for (index, condition) in spec["unhealthyConditions"].as_array().into_iter().flatten().enumerate() {
        let path = |key: &str| format!(".spec.unhealthyConditions[{index}].{key}");
        duration(&condition["timeout"], &path("timeout"), found);
        if condition["timeout"].is_null() {
            found.warn(path("timeout"), r#"is missing, so a machine is replaced at once; write it like "5m""#);
        }
        if condition["type"].is_null() || condition["type"] == "" {
            found.warn(path("type"), r#"is missing, so this never matches; write it like "Ready""#);
        }
        let status = &condition["status"];
        if status.is_null() || status.as_str().is_some_and(|status| !matches!(status, "True" | "False" | "Unknown")) {
            found.warn(path("status"), r#"never matches: a Node's status is "True", "False" or "Unknown""#);
        }
    }
}

/// The stock CRD takes only Go's units, and no spaces.
fn duration(value: &Value, path: &str, found: &mut Findings) {
    let Some(text) = value.as_str() else { return };
    let mut units = text.split(|c: char| c.is_ascii_digit() || c == '.');
    let go = units.all(|unit| matches!(unit, "" | "ns" | "us" | "µs" | "ms" | "s" | "m" | "h"));
    if !go || text.parse::<Span>().is_err() {
        found.fatal(path, r#"expected a duration in h, m or s, such as "10m" or "1h30m""#);
    }
}
