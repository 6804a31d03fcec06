//! The time of day, real or simulated.

use std::cell::Cell;

use tokio::time::Instant;

use crate::api::time::WallTime;

thread_local! {
    /// A simulation has its thread to itself.
    static SKEW: Cell<i64> = const { Cell::new(0) };
}

#[derive(Clone, Copy, Debug)]
pub enum Clock {
    System,
    /// Follows tokio's clock, which a simulation pauses and winds on. Only a `skewed` one is moved by `jump`.
    Simulated {
        from: WallTime,
        at: Instant,
        skewed: bool,
    },
}

impl Clock {
    pub fn now(&self) -> WallTime {
        match self {
            Self::System => jiff::Timestamp::now().into(),
            Self::Simulated { from, at, skewed } => WallTime(from.0 + i64::from(*skewed) * SKEW.get()) + at.elapsed(),
        }
    }

    /// Sets this thread's skewed clocks that many milliseconds off.
    pub fn jump(milliseconds: i64) {
        SKEW.set(milliseconds);
    }
}
