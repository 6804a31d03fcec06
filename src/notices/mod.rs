//! AWS's warnings that an instance is about to go, by both routes: an SQS queue, and the instance's own metadata.

mod handler;
mod message;
mod queue;

pub use self::{
    handler::watch_metadata,
    message::parse,
    queue::{QueueSettings, consume},
};
