//! Talking to Kubernetes: watches, sightings and writes.

mod announce;
pub mod autoscaling;
mod book;
mod bystander;
mod client;
mod commands;
mod drain;
mod ledger;
mod nodes;
mod patches;
mod raw;
mod remediation;
mod repair;
mod settings;
pub mod sight;
mod target;
mod volumes;
mod watch;

pub use self::{
    announce::Announcement,
    client::{Kube, Namespace, Resource},
    commands::Commands,
    ledger::Ledger,
    raw::Raw,
    repair::{check as sight_check, set_controls},
    settings::Platform,
    watch::watch_all,
};
