//! `machinist manifests`: the CRDs, from our own types.

use std::io::Write;

use anyhow::Result;
use kube::CustomResourceExt;
use serde_json::{Value, json};

use crate::api::{
    autoscaling::{ClusterAutoscaler, MachineAutoscaler},
    health_check::MachineHealthCheck,
    machine::Machine,
    machine_set::MachineSet,
};

pub fn crds() -> Vec<Value> {
    [Machine::crd(), MachineSet::crd(), MachineHealthCheck::crd(), ClusterAutoscaler::crd(), MachineAutoscaler::crd()]
        .iter()
        .map(|crd| json!(crd))
        .collect()
}

pub fn run() -> Result<()> {
    Ok(std::io::stdout().write_all(serde_saphyr::to_string_multiple(&crds())?.as_bytes())?)
}
