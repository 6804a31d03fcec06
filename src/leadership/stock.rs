//! Standing in for OpenShift's own controllers.
//!
//! Its operators restore them if they are scaled down, so we take over by holding their Leases. They then idle as
//! standbys, and resume by themselves if we die.

use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::{Standing, lease::Leases};
use crate::{
    api::{keys, time::WallTime},
    cluster::{Kube, Resource, set_controls},
    rules::failure::Failure,
};

pub const STOCK_LEASES: [&str; 4] = [
    "cluster-api-provider-aws-leader",
    "cluster-api-provider-machineset-leader",
    "cluster-api-provider-healthcheck-leader",
    "cluster-api-provider-nodelink-leader",
];
/// The same for every replica, so that a failover of ours is no change to them.
pub(super) const HOLDER: &str = "machinist";
const DURATION: Duration = Duration::from_secs(120);
const RENEW_EVERY: Duration = Duration::from_secs(10);
/// A holder that is alive writes at least this often.
const THEIR_RETRY: Duration = Duration::from_secs(26);
/// A deposed holder goes on for its retry period and then its renew deadline: at most 26 s and 107 s.
const THEY_HAVE_STOPPED: Duration = Duration::from_secs(135);

/// Kept in the controls, under `takeover`.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Takeover {
    Requested,
    Held,
    /// We stopped renewing, and the stock controllers came back.
    Lapsed,
    HandingBack,
    HandedBack,
}

impl Takeover {
    pub async fn read(kube: &Kube) -> Result<Option<Self>, Failure> {
        let controls = kube.get(&Resource::CONFIG_MAPS, keys::CONTROLS).await?.unwrap_or_default();
        Ok(controls.data.get(keys::TAKEOVER_KEY).and_then(|state| state.parse().ok()))
    }

    pub async fn write(self, kube: &Kube) -> Result<(), Failure> {
        set_controls(kube, json!({keys::TAKEOVER_KEY: self.to_string()})).await
    }
}

#[derive(Default)]
pub struct Stock {
    seized: Option<Instant>,
    /// The fleet was fit to hand back, and we have been told to stop acting.
    stood_down: bool,
}

impl Stock {
    /// Called by the holder of our own Lease. `settled` says that the fleet is fit to hand back.
    pub async fn step(
        &mut self,
        kube: &Kube,
        leases: &mut Leases,
        settled: bool,
        now: WallTime,
    ) -> Result<Standing, Failure> {
        let present = || STOCK_LEASES.iter().filter_map(|name| leases.get(name));
        if present().next().is_none() {
            return Ok(Standing::Leading);
        }
        let all_ours =
            STOCK_LEASES.iter().all(|name| leases.get(name).is_some_and(|lease| lease.holder() == Some(HOLDER)));
        // They never release a Lease, so one that is long past its time and stays untouched has no one behind it.
        let in_use = present().filter(|lease| lease.holder() != Some(HOLDER)).any(|lease| {
            let long_past = lease.renewed().is_some_and(|renewed| now.since(renewed) > lease.duration());
            !(lease.is_free() || (long_past && lease.quiet_for() > THEIR_RETRY))
        });
        let takeover = Takeover::read(kube).await?;
        let seized = self.seized.take().filter(|_| all_ours);
        let stood_down = std::mem::take(&mut self.stood_down);
        Ok(match takeover {
            None if in_use => Standing::StockControllersActive,
            None => Standing::Leading,
            Some(Takeover::Requested) => {
                hold(kube, leases, now).await?;
                if self.seized.insert(seized.unwrap_or_else(Instant::now)).elapsed() >= THEY_HAVE_STOPPED {
                    Takeover::Held.write(kube).await?;
                }
                Standing::TakingOver
            }
            Some(Takeover::Held) if !all_ours => {
                release(kube, leases, now).await?;
                Takeover::Lapsed.write(kube).await?;
                Standing::Lapsed
            }
            Some(Takeover::HandingBack) if stood_down || !all_ours => {
                release(kube, leases, now).await?;
                Takeover::HandedBack.write(kube).await?;
                Standing::HandedBack
            }
            Some(Takeover::HandingBack) if settled => {
                self.stood_down = true;
                Standing::HandedBack
            }
            Some(Takeover::Held | Takeover::HandingBack) => {
                hold(kube, leases, now).await?;
                Standing::Leading
            }
            Some(state @ (Takeover::Lapsed | Takeover::HandedBack)) => {
                release(kube, leases, now).await?;
                if state == Takeover::Lapsed { Standing::Lapsed } else { Standing::HandedBack }
            }
        })
    }
}

async fn hold(kube: &Kube, leases: &mut Leases, now: WallTime) -> Result<(), Failure> {
    for name in STOCK_LEASES {
        // After a restart we cannot tell how long ago it was renewed by how long we have watched it.
        let fresh = leases.get(name).is_some_and(|lease| {
            let recent = lease.renewed().is_some_and(|renewed| now.since(renewed) < RENEW_EVERY);
            lease.holder() == Some(HOLDER) && lease.quiet_for() < RENEW_EVERY && recent
        });
        if !fresh {
            leases.write(kube, name, Some(HOLDER), DURATION, now).await?;
        }
    }
    Ok(())
}

async fn release(kube: &Kube, leases: &mut Leases, now: WallTime) -> Result<(), Failure> {
    for name in STOCK_LEASES {
        if leases.get(name).is_some_and(|lease| lease.holder() == Some(HOLDER)) {
            leases.write(kube, name, None, Duration::from_secs(1), now).await?;
        }
    }
    Ok(())
}
