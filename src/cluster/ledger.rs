//! The ConfigMap that holds the open launches, one key each, so that they outlive the data folder.

use serde_json::{Map, Value, json};
use tokio::sync::Mutex;

use super::{Kube, Raw, Resource, sight::MACHINES};
use crate::{
    actors::Input,
    api::{ids::Token, keys::LEDGER as NAME},
    rules::{
        failure::{Class, Failure},
        launcher::Launch,
    },
};

/// Calls take turns, and what each returns must be reported at once. No report is then older than the one before.
#[derive(Default)]
pub struct Ledger {
    reported: Mutex<Raw>,
}

impl Ledger {
    /// Only for before the Machines are first listed.
    pub async fn read(&self, kube: &Kube) -> Result<Input, Failure> {
        let mut reported = self.reported.lock().await;
        report(fetch(kube).await?, &mut reported)
    }

    /// Another leader may have launched, claimed and closed, and the watch need not show those claims yet. So a changed
    /// ledger comes only with the Machines as they were after it.
    pub async fn reread(&self, kube: &Kube) -> Result<Vec<Input>, Failure> {
        let mut reported = self.reported.lock().await;
        let mut ledger = fetch(kube).await?;
        if ledger.metadata.resource_version.is_none() && !reported.data.is_empty() && !kube.observing {
            // Someone has deleted it. Launches that are forgotten leak, and are made a second time.
            ledger = kube.swap(&Resource::CONFIG_MAPS, NAME, None, json!({"data": reported.data})).await?;
        }
        let mut seen = Vec::new();
        if ledger.metadata.resource_version != reported.metadata.resource_version && launches(&ledger).is_ok() {
            seen = kube.list(&MACHINES.resource, &[], |raw| Some(Input::Sighted(MACHINES.sighting(&raw)))).await?;
        }
        seen.push(report(ledger, &mut reported)?);
        Ok(seen)
    }

    /// Succeeds only on the version that was decided on, so of two daemons only one can open a launch.
    pub async fn write(
        &self,
        kube: &Kube,
        version: Option<&str>,
        open: &[Launch],
        close: &[Token],
    ) -> Result<Input, Failure> {
        let opened = open.iter().map(|launch| (launch.token.to_string(), json!(launch).to_string().into()));
        let data: Map<_, _> = opened.chain(close.iter().map(|token| (token.to_string(), Value::Null))).collect();
        let mut reported = self.reported.lock().await;
        report(kube.swap(&Resource::CONFIG_MAPS, NAME, version, json!({"data": data})).await?, &mut reported)
    }
}

async fn fetch(kube: &Kube) -> Result<Raw, Failure> {
    Ok(kube.get(&Resource::CONFIG_MAPS, NAME).await?.unwrap_or_default())
}

fn report(map: Raw, reported: &mut Raw) -> Result<Input, Failure> {
    let report = Input::Ledger { launches: launches(&map)?, version: map.metadata.resource_version.clone() };
    *reported = map;
    Ok(report)
}

fn launches(map: &Raw) -> Result<Vec<Launch>, Failure> {
    let launch = |(key, text): (&String, &String)| {
        let unreadable = |error| format!("key {key} of ConfigMap {NAME} is not a launch: {error}");
        serde_json::from_str(text).map_err(|error| Failure::new(Class::Refused, "LedgerUnreadable", unreadable(error)))
    };
    map.data.iter().map(launch).collect()
}
