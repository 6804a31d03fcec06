//! Who may act: one of our replicas, and only while OpenShift's own controllers do not.

mod lease;
mod stock;
mod survey;

use std::time::Duration;

use anyhow::Result;
use futures::{FutureExt, future::LocalBoxFuture};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

pub use self::{
    lease::LEASES,
    stock::{STOCK_LEASES, Takeover},
    survey::Survey,
};
use self::{lease::Leases, stock::Stock};
use crate::{
    actors::{Clock, Vitals},
    cluster::Kube,
    rules::failure::Failure,
    text::plain,
};

pub const OUR_LEASE: &str = "machinist-leader";
const DURATION: Duration = Duration::from_secs(15);
/// A leader that has not renewed for this long stops. The rest of the duration lets its last calls land.
const RENEW_DEADLINE: Duration = Duration::from_secs(12);
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, derive_more::Display, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    #[default]
    #[display("not acting: the journal is not open")]
    Starting,
    #[display("observing")]
    Observing,
    #[display("leading")]
    Leading,
    #[display("not acting: {_0} is the leader")]
    Standby(String),
    #[display("not acting: the Leases cannot be read or written: {_0}")]
    CutOff(String),
    #[display("not acting: OpenShift's own controllers hold their Leases; `machinist takeover` takes over from them")]
    StockControllersActive,
    #[display("not acting yet: holding the stock controllers' Leases until they must have stopped, 135 s in all")]
    TakingOver,
    #[display(
        "not acting: the stock controllers resumed while machinist was away; `machinist takeover` takes over again"
    )]
    Lapsed,
    #[display("not acting: the fleet was handed back to the stock controllers; `machinist takeover` takes over again")]
    HandedBack,
}

/// One stretch of leadership.
pub struct Term<'a> {
    /// Must be polled throughout, since it renews the Lease. When it ends, so must all action.
    pub over: LocalBoxFuture<'a, ()>,
    /// Until when calls may be made. It stops a process that was frozen and has yet to notice.
    pub fence: Option<watch::Receiver<Instant>>,
}

pub struct Election {
    kube: Kube,
    clock: Clock,
    /// Names the data folder. Only one process at a time has it, so a Lease under this name is a dead process's.
    seat: String,
    identity: String,
    leases: Leases,
    stock: Stock,
    /// Whether we have held the Lease.
    seated: bool,
    fence: watch::Sender<Instant>,
    vitals: watch::Receiver<Vitals>,
    standing: watch::Sender<Standing>,
}

impl Election {
    /// `process` tells this start from others on the same folder.
    pub fn new(
        kube: Kube,
        clock: Clock,
        seat: &str,
        process: &str,
        standing: watch::Sender<Standing>,
        vitals: watch::Receiver<Vitals>,
    ) -> Self {
        let (seat, identity) = (format!("{seat}_"), format!("{seat}_{process}"));
        let (leases, stock) = Default::default();
        Self {
            kube,
            clock,
            seat,
            identity,
            leases,
            stock,
            seated: false,
            fence: watch::Sender::new(Instant::now()),
            vitals,
            standing,
        }
    }

    /// Until `stop`: opens the data folder, waits to lead, and acts for as long as it does.
    pub async fn lead<J>(
        mut self,
        stop: impl Future<Output = ()>,
        mut open: impl AsyncFnMut() -> Result<J>,
        mut act: impl AsyncFnMut(J, Term<'_>) -> Result<()>,
    ) -> Result<()> {
        let stop = stop.shared();
        while stop.peek().is_none() {
            let elected = async {
                let journal = open().await?;
                while !self.round().await {
                    sleep(RETRY).await;
                }
                anyhow::Ok(journal)
            };
            let journal = tokio::select! {
                biased;
                () = stop.clone() => break,
                journal = elected => journal?,
            };
            let fence = Some(self.fence.subscribe());
            let over = futures::future::select(stop.clone(), Box::pin(self.keep())).map(drop).boxed_local();
            act(journal, Term { over, fence }).await?;
        }
        self.resign().await;
        Ok(())
    }

    async fn keep(&mut self) {
        loop {
            let deadline = *self.fence.borrow();
            let renew = async {
                sleep(RETRY).await;
                self.round().await || matches!(*self.standing.borrow(), Standing::CutOff(_))
            };
            match timeout_at(deadline, renew).await {
                Ok(true) => {}
                Ok(false) => return,
                Err(_) => return tracing::warn!("stopping: the Lease could not be renewed in time"),
            }
        }
    }

    /// Returns whether we may act.
    async fn round(&mut self) -> bool {
        let began = Instant::now();
        // A call that hangs must leave time for another before the deadline.
        let standing = match timeout(RENEW_DEADLINE / 2, self.step()).await {
            Ok(Ok(standing)) => standing,
            Ok(Err(failure)) => Standing::CutOff(failure.to_string()),
            Err(_) => Standing::CutOff("the API server does not answer".into()),
        };
        match standing {
            Standing::Leading => drop(self.fence.send_replace(began + RENEW_DEADLINE)),
            Standing::CutOff(_) => {}
            _ => drop(self.fence.send_replace(began)),
        }
        if self.standing.send_replace(standing.clone()) != standing {
            tracing::info!("{}", plain(&standing));
        }
        standing == Standing::Leading
    }

    async fn step(&mut self) -> Result<Standing, Failure> {
        self.leases.read(&self.kube).await?;
        if let Some(lease) = self.leases.get(OUR_LEASE).filter(|lease| !lease.is_free())
            && let Some(holder) = lease.holder().filter(|holder| *holder != self.identity)
            // Once we have led, another of our seat can only be running on a copy of the folder.
            && (self.seated || !holder.starts_with(&self.seat))
        {
            self.stock = Stock::default();
            return Ok(Standing::Standby(holder.into()));
        }
        self.leases.write(&self.kube, OUR_LEASE, Some(&self.identity), DURATION, self.clock.now()).await?;
        self.seated = true;
        let settled = self.vitals.borrow().fit_to_hand_back;
        self.stock.step(&self.kube, &mut self.leases, settled, self.clock.now()).await
    }

    /// Spares a standby the wait. If this fails, the Lease runs out by itself.
    async fn resign(&mut self) {
        self.fence.send_replace(Instant::now());
        let release = async {
            self.leases.read(&self.kube).await?;
            match self.leases.get(OUR_LEASE).and_then(|lease| lease.holder()) == Some(&self.identity) {
                true => self.leases.write(&self.kube, OUR_LEASE, None, DURATION, self.clock.now()).await,
                false => Ok(()),
            }
        };
        let _ = timeout(RETRY, release).await;
    }
}
