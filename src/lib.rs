//! machinist runs a Kubernetes cluster's EC2 machines and keeps every decision on the record.
//!
//! `docs/architecture.md` explains how the parts fit.

pub mod actors;
pub mod admission;
pub mod api;
pub mod archive;
pub mod aws;
pub mod cli;
pub mod cluster;
pub mod doctor;
pub mod history;
pub mod install;
pub mod journal;
pub mod leadership;
pub mod metrics;
#[path = "../migrations/mod.rs"]
pub mod migrations;
pub mod notices;
pub mod rules;
pub mod settings;
pub mod sim;
pub mod text;
pub mod web;

/// Reading records and JSON is mostly allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
