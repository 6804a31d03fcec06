//! Talking to Kubernetes: watches, sightings and writes.

mod announce;
mod client;
mod commands;
mod drain;
mod ledger;
mod settings;
pub mod sight;
mod watch;

pub use self::{
    announce::Announcement,
    client::{Kube, Namespace, Raw, Resource},
    commands::Commands,
    watch::watch_all,
};
