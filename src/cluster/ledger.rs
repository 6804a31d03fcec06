//! The ConfigMap that holds the open launches, one key each, so that they outlive the data folder.

use serde_json::{Map, Value, json};

use super::{Kube, Raw, Resource, sight::MACHINES};
use crate::{
    actors::Input,
    api::{ids::Token, keys::LEDGER as NAME},
    rules::{
        failure::{Class, Failure},
        launcher::Launch,
    },
};

/// Only for before the Machines are first listed.
pub async fn read(kube: &Kube) -> Result<Input, Failure> {
    contents(fetch(kube).await?)
}

/// Since `known`, another leader may have launched, claimed and closed, and the watch need not show those claims yet. So
/// a changed ledger comes only with the Machines as they were after it.
pub async fn read_after(kube: &Kube, known: Option<&str>) -> Result<Vec<Input>, Failure> {
    let ledger = fetch(kube).await?;
    let changed = ledger.metadata.resource_version.as_deref() != known;
    let (ledger, mut seen) = (contents(ledger)?, Vec::new());
    if changed {
        seen = kube.list(&MACHINES.resource, &[], |raw| Some(Input::Sighted(MACHINES.sighting(&raw)))).await?;
    }
    seen.push(ledger);
    Ok(seen)
}

/// Succeeds only on the version that was decided on, so of two daemons only one can open a launch.
pub async fn write(kube: &Kube, version: Option<&str>, open: &[Launch], close: &[Token]) -> Result<Input, Failure> {
    let opened = open.iter().map(|launch| (launch.token.to_string(), json!(launch).to_string().into()));
    let data: Map<_, _> = opened.chain(close.iter().map(|token| (token.to_string(), Value::Null))).collect();
    contents(kube.swap(&Resource::CONFIG_MAPS, NAME, version, json!({"data": data})).await?)
}

async fn fetch(kube: &Kube) -> Result<Raw, Failure> {
    Ok(kube.get(&Resource::CONFIG_MAPS, NAME).await?.unwrap_or_default())
}

fn contents(map: Raw) -> Result<Input, Failure> {
    let launch = |(key, text): (&String, &String)| {
        let unreadable = |error| format!("key {key} of ConfigMap {NAME} is not a launch: {error}");
        serde_json::from_str(text).map_err(|error| Failure::new(Class::Refused, "LedgerUnreadable", unreadable(error)))
    };
    let launches = map.data.iter().map(launch).collect::<Result<_, _>>()?;
    Ok(Input::Ledger { version: map.metadata.resource_version, launches })
}
