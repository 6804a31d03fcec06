//! The built binary, against a real API server and through the real AWS SDK.

mod autoscaling;
mod commands;
mod daemon;
mod faults;
mod moto;
mod repair;
mod store;
