//! What machinist decides, as plain functions of the record.
//!
//! Nothing here does I/O, reads a clock or iterates a hash map, so equal records give equal decisions. The daemon, the
//! demo and replay all call this code.

pub mod action;
pub mod autoscaler;
pub mod brake;
pub mod bystander;
pub mod errands;
pub mod event;
pub mod facts;
pub mod failure;
pub mod health;
pub mod launcher;
pub mod machine;
pub mod own;
pub mod plan;
pub mod policy;
pub mod reason;
pub mod record;
pub mod seen;
pub mod set;
pub mod state;
pub mod table;
pub mod withheld;

/// Recorded at each start. Raise it when the same records can lead to other decisions.
pub const VERSION: u32 = 1;
