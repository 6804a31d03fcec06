//! The health checks that `replay --with` tries, read as the daemon would see them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use crate::{
    api::validate::{
        self, Finding, Kind,
        source::{LARGEST_FILE, Node, documents},
    },
    cluster::{Raw, sight_check},
    rules::health::CheckSeen,
    text::read_file,
};

pub fn read(files: &[PathBuf]) -> Result<Vec<CheckSeen>> {
    let checks: Vec<_> = files.iter().map(|file| read_one(file)).flatten_ok().try_collect()?;
    if let Some(twice) = checks.iter().map(|check| &check.name).duplicates().next() {
        bail!("health check {twice} is given twice");
    }
    Ok(checks)
}

fn read_one(file: &Path) -> Result<Vec<CheckSeen>> {
    let (text, name) = (read_file(file, LARGEST_FILE)?, file.display());
    let documents = documents(&text).map_err(|(line, cause)| anyhow!("in {name}, line {line}: {cause}"))?;
    let is_check =
        |node: &&Node| Kind::of(node.text("apiVersion"), node.text("kind")) == Some(Kind::MachineHealthCheck);
    let checks = documents.iter().flat_map(Node::objects).filter(is_check).map(check);
    let checks: Vec<_> = checks.collect::<Result<_>>().with_context(|| format!("in {name}"))?;
    ensure!(!checks.is_empty(), "{name} holds no MachineHealthCheck");
    Ok(checks)
}

fn check(node: &Node) -> Result<CheckSeen> {
    let object = node.json();
    // A misspelt field would silently leave its default in the trial.
    let bars = |found: &Finding| found.refuses() || (found.is_unknown_field() && found.path.starts_with(".spec"));
    if let Some(found) = validate::object(Kind::MachineHealthCheck, &object).into_iter().find(bars) {
        bail!("line {}: {found}", node.line_of(&found.path));
    }
    let raw: Raw = serde_path_to_error::deserialize(&object)?;
    ensure!(!raw.name().is_empty(), "a health check has no metadata.name");
    let seen = sight_check(&raw);
    match &seen.hands_off {
        Some(fault) => bail!("health check {}: {fault}", seen.name),
        None => Ok(seen),
    }
}
