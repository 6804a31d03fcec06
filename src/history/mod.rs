//! Questions about the past. They read a `History` and nothing else: no cluster, no AWS.

pub mod audit;
pub mod replay;
pub mod status;
pub mod why;
