//! The one place that reads the time of day.

use tokio::time::Instant;

use crate::api::time::WallTime;

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Follows tokio's clock, which a simulation pauses and winds on.
    Simulated {
        from: WallTime,
        at: Instant,
    },
}

impl Clock {
    pub fn now(&self) -> WallTime {
        match self {
            Self::System => jiff::Timestamp::now().into(),
            Self::Simulated { from, at } => *from + at.elapsed(),
        }
    }
}
