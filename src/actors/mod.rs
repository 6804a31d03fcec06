//! The running system: the turn loop, an actor for each thing that decides, and the two that act.

mod clock;
mod cluster;
mod decider;
mod ec2;
mod inbox;
mod intake;
mod lanes;
mod log;
mod turns;

use std::{rc::Rc, sync::Arc};

use actix::{Actor, Addr, Message};

pub use self::{
    clock::Clock,
    inbox::{Inbox, Input, Sighting},
    turns::{Turns, Vitals},
};
use self::{cluster::ClusterActor, ec2::Ec2Actor};
use crate::{
    api::{ids::Uid, time::WallTime},
    aws::{Cloud, Limits},
    cluster::Kube,
    rules::record::{Decision, Seq},
};

/// A committed decision on its way to be carried out. Only a deciding actor makes one, from a record that is on disk.
#[derive(Clone, Debug, Message)]
#[rtype(result = "()")]
pub struct Order {
    pub seq: Seq,
    pub time: WallTime,
    pub decision: Arc<Decision>,
    pub uids: Uids,
}

/// The subject's objects as they were when it was decided. A successor of the same name is never touched.
#[derive(Clone, Debug, Default)]
pub struct Uids {
    pub set: Option<Uid>,
    pub machine: Option<Uid>,
    pub node: Option<Uid>,
    /// Of the deciding actor's own object.
    pub actor: Option<Uid>,
}

/// The actors that do all the I/O.
#[derive(Clone)]
pub struct Executors {
    ec2: Addr<Ec2Actor>,
    cluster: Addr<ClusterActor>,
}

impl Executors {
    /// Starts them, and the watches, on the calling thread.
    pub fn start(kube: Kube, cloud: Rc<dyn Cloud>, limits: Limits, inbox: Inbox) -> Self {
        let ec2 = Ec2Actor::new(kube.clone(), cloud, limits, inbox.clone()).start();
        Self { ec2, cluster: ClusterActor::new(kube, inbox).start() }
    }
}
