//! Questions about the past. They read a `History` and nothing else: no cluster, no AWS. They return data, and print nothing.

pub mod audit;
pub mod changes;
pub mod moment;
pub mod name;
pub mod overview;
pub mod replay;
pub mod status;
pub mod timeline;
pub mod what_if;
pub mod why;
