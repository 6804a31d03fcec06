//! Talking to Kubernetes: watches, sightings and writes.

mod announce;
pub mod autoscaling;
mod bystander;
mod client;
mod commands;
mod drain;
mod ledger;
mod nodes;
mod raw;
mod repair;
mod settings;
pub mod sight;
mod volumes;
mod watch;

pub use self::{
    announce::Announcement,
    client::{Kube, Namespace, Resource},
    commands::Commands,
    raw::Raw,
    repair::{check as sight_check, set_controls},
    settings::Platform,
    watch::watch_all,
};
