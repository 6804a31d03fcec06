//! A Kubernetes Lease as one observer sees it.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::{
    api::time::WallTime,
    cluster::{Kube, Raw, Resource},
    rules::failure::Failure,
};

pub const LEASES: Resource = Resource::ours("coordination.k8s.io/v1", "leases");

pub struct Lease {
    raw: Raw,
    /// When we first saw it as it is. Expiry is judged by our own clock, not by the holder's.
    unchanged_since: Instant,
}

impl Lease {
    pub fn holder(&self) -> Option<&str> {
        self.raw.spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty())
    }

    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.raw.spec["leaseDurationSeconds"].as_u64().unwrap_or_default())
    }

    pub fn quiet_for(&self) -> Duration {
        self.unchanged_since.elapsed()
    }

    pub fn is_free(&self) -> bool {
        self.holder().is_none() || self.quiet_for() >= self.duration()
    }

    pub fn renewed(&self) -> Option<WallTime> {
        serde::Deserialize::deserialize(&self.raw.spec["renewTime"]).ok()
    }
}

#[derive(Default)]
pub struct Leases(BTreeMap<String, Lease>);

impl Leases {
    pub fn get(&self, name: &str) -> Option<&Lease> {
        self.0.get(name)
    }

    pub async fn read(&mut self, kube: &Kube) -> Result<(), Failure> {
        let listed = kube.list(&LEASES, &[], Some).await?;
        self.0.retain(|name, _| listed.iter().any(|raw| raw.name() == name));
        listed.into_iter().for_each(|raw| self.note(raw));
        Ok(())
    }

    fn note(&mut self, raw: Raw) {
        if self.get(raw.name()).is_none_or(|held| held.raw.spec != raw.spec) {
            self.0.insert(raw.name().into(), Lease { raw, unchanged_since: Instant::now() });
        } else if let Some(held) = self.0.get_mut(raw.name()) {
            held.raw = raw;
        }
    }

    /// Takes or renews a Lease, unless it has changed since it was read. No holder releases it.
    pub async fn write(
        &mut self,
        kube: &Kube,
        name: &str,
        holder: Option<&str>,
        duration: Duration,
        now: WallTime,
    ) -> Result<(), Failure> {
        let held = self.get(name);
        let now = Value::from(now.timestamp().strftime("%FT%T%.6fZ").to_string());
        let mut spec = json!({"holderIdentity": holder.unwrap_or_default(), "leaseDurationSeconds": duration.as_secs(), "renewTime": now});
        if held.and_then(Lease::holder) != holder {
            let transitions = held.map_or(0, |held| held.raw.spec["leaseTransitions"].as_i64().unwrap_or_default() + 1);
            (spec["acquireTime"], spec["leaseTransitions"]) = (now, transitions.into());
        }
        let version = held.and_then(|held| held.raw.metadata.resource_version.as_deref());
        self.note(kube.swap(&LEASES, name, version, json!({"spec": spec})).await?);
        Ok(())
    }
}
