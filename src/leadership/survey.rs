//! One look at the Leases, for commands. It goes by this machine's clock, so nothing that acts may rely on it.

use std::time::Duration;

use super::{OUR_LEASE, STOCK_LEASES, Takeover, lease::Leases, stock::HOLDER};
use crate::{actors::Clock, cluster::Kube, rules::failure::Failure};

/// How far a laptop's clock may be ahead of the cluster's.
const SKEW: Duration = Duration::from_secs(60);

pub struct Survey {
    /// The daemon that is renewing our Lease.
    pub leader: Option<String>,
    pub has_stock: bool,
    /// A stock controller is renewing its Lease.
    pub stock_active: bool,
    /// One of their Leases is in our name.
    pub holding: bool,
    pub takeover: Option<Takeover>,
}

impl Survey {
    pub async fn take(kube: &Kube) -> Result<Self, Failure> {
        let (mut leases, now) = (Leases::default(), Clock::System.now());
        leases.read(kube).await?;
        let live_holder = |name: &str| {
            let lease = leases.get(name)?;
            lease.holder().filter(|_| lease.renewed().is_some_and(|at| now.since(at) < lease.duration() + SKEW))
        };
        let stock = || STOCK_LEASES.into_iter();
        Ok(Self {
            leader: live_holder(OUR_LEASE).map(Into::into),
            has_stock: stock().any(|name| leases.get(name).is_some()),
            stock_active: stock().filter_map(live_holder).any(|holder| holder != HOLDER),
            holding: stock().filter_map(live_holder).any(|holder| holder == HOLDER),
            takeover: Takeover::read(kube).await?,
        })
    }
}
