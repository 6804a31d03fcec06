//! Mirrors EC2's token buckets, so that calls wait here instead of being throttled there.

use std::{cell::RefCell, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::Reply;
use crate::rules::failure::Class;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    pub burst: u32,
    pub per_second: f64,
}

/// EC2's limits for one account and region. AWS raises them on request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub launch_calls: Limit,
    pub launched_instances: Limit,
    pub terminate_calls: Limit,
    pub terminated_instances: Limit,
    pub tag_calls: Limit,
    pub describe_calls: Limit,
}

impl Default for Limits {
    fn default() -> Self {
        let limit = |burst, per_second| Limit { burst, per_second };
        Self {
            launch_calls: limit(5, 2.0),
            launched_instances: limit(1000, 2.0),
            terminate_calls: limit(100, 5.0),
            terminated_instances: limit(1000, 20.0),
            tag_calls: limit(100, 10.0),
            describe_calls: limit(50, 10.0),
        }
    }
}

impl Limits {
    pub fn all(&self) -> [Limit; 6] {
        let Self { launch_calls: a, launched_instances: b, terminate_calls: c, terminated_instances: d, .. } = *self;
        [a, b, c, d, self.tag_calls, self.describe_calls]
    }
}

#[derive(Clone, Debug)]
pub struct Bucket {
    limit: Limit,
    level: f64,
    at: Instant,
}

impl Bucket {
    pub fn full(limit: Limit) -> Self {
        Self { limit, level: limit.burst.into(), at: Instant::now() }
    }

    /// Adds tokens, or takes them if negative, and returns the level. A debt is a queue.
    pub fn add(&mut self, tokens: f64) -> f64 {
        let (now, full) = (Instant::now(), f64::from(self.limit.burst));
        let level = (self.level + (now - self.at).as_secs_f64() * self.limit.per_second).min(full);
        (self.level, self.at) = ((level + tokens).min(full), now);
        self.level
    }
}

pub struct Pace(RefCell<Bucket>);

impl Pace {
    fn new(limit: Limit) -> Self {
        Self(RefCell::new(Bucket::full(limit)))
    }

    /// Leaves a fifth of the burst to other programs, and for calls that overtake each other on the way.
    fn shared(limit: Limit) -> Self {
        Self::new(Limit { burst: (limit.burst - limit.burst / 5).max(1), ..limit })
    }

    pub async fn take(&self, tokens: usize) {
        let debt = -self.0.borrow_mut().add(-(tokens as f64));
        if debt > 0.0 {
            let per_second = self.0.borrow().limit.per_second;
            sleep(Duration::from_secs_f64(debt / per_second)).await;
        }
    }

    pub fn give_back(&self, tokens: usize) {
        self.0.borrow_mut().add(tokens as f64);
    }

    /// EC2 says that the bucket is empty: someone else has been using it.
    pub fn empty(&self) {
        let mut bucket = self.0.borrow_mut();
        let level = bucket.add(0.0);
        bucket.add(-level.max(0.0));
    }
}

pub struct Pacer {
    pub launch_calls: Pace,
    pub launched: Pace,
    pub terminate_calls: Pace,
    pub terminated: Pace,
    pub tag_calls: Pace,
    pub describe_calls: Pace,
    /// EC2's other changes, such as those to hosts.
    pub other_calls: Pace,
    pub balancer_calls: Pace,
}

impl Pacer {
    pub fn new(limits: &Limits) -> Self {
        Self {
            launch_calls: Pace::shared(limits.launch_calls),
            launched: Pace::new(limits.launched_instances),
            terminate_calls: Pace::shared(limits.terminate_calls),
            terminated: Pace::new(limits.terminated_instances),
            tag_calls: Pace::shared(limits.tag_calls),
            describe_calls: Pace::shared(limits.describe_calls),
            other_calls: Pace::shared(Limit { burst: 50, per_second: 5.0 }),
            // At most every second call is a change, and changes get half of what all calls do.
            balancer_calls: Pace::shared(Limit { burst: 40, per_second: 8.0 }),
        }
    }
}

/// Makes the call when `pace` allows.
pub async fn paced<T>(pace: &Pace, call: impl Future<Output = Reply<T>>) -> Reply<T> {
    pace.take(1).await;
    call.await.inspect_err(|failure| {
        if failure.class == Class::Throttled {
            pace.empty();
        }
    })
}
