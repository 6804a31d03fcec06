//! The built binary, against a real API server and through the real AWS SDK.

mod autoscaling;
mod commands;
mod daemon;
mod faults;
mod moto;
mod pod;
mod repair;
mod store;
mod takeover;
