//! What tests and benchmarks stand on: a simulated world, or real processes on loopback.

mod probes;
mod process;
mod rig;
mod scheduler;
mod servers;
mod story;

pub use self::{
    process::{Home, Process},
    rig::Rig,
    servers::{Cluster, Moto},
    story::*,
};
