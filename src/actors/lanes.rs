//! Bounds the calls in flight to the API server, and lets the more pressing go first when it is the bottleneck.

use std::{cell::RefCell, collections::VecDeque, rc::Rc};

use futures::future::LocalBoxFuture;
use strum::EnumCount;

use crate::rules::action::Verb;

const AT_ONCE: usize = 24;
/// Each lane may always have this many in flight, so that none starves behind slow or endless others.
const RESERVED: usize = 1;
/// Reports that hang may take at most these, and so leave half of the calls to the lanes that act.
const REPORTS_AT_ONCE: usize = AT_ONCE / 2;

/// The first goes first. What starts a wait, for pods or for EC2, comes before what only reports.
#[derive(Clone, Copy, EnumCount)]
pub enum Lane {
    Drain,
    Create,
    Step,
    Status,
    Annotation,
    Event,
}

impl Lane {
    /// None for the writes that every launch or repair waits on. There is only ever one of each. Searches for
    /// Nodes share one call.
    pub fn of(verb: Verb) -> Option<Self> {
        Some(match verb {
            Verb::Ledger | Verb::Book | Verb::FindNode => return None,
            Verb::Cordon | Verb::ListPods | Verb::Evict | Verb::Review => Self::Drain,
            Verb::Create | Verb::Remove | Verb::SetStatus | Verb::CheckStatus => Self::Create,
            Verb::Annotate => Self::Annotation,
            _ if verb.is_upkeep() => Self::Status,
            _ => Self::Step,
        })
    }
}

/// Makes its future only when it starts, since a future is many times the size of its order.
type Call = Box<dyn FnOnce() -> LocalBoxFuture<'static, ()>>;

#[derive(Clone, Default)]
pub struct Lanes(Rc<RefCell<[Traffic; Lane::COUNT]>>);

#[derive(Default)]
struct Traffic {
    waiting: VecDeque<Call>,
    running: usize,
}

impl Lanes {
    pub fn backlog(&self, lane: Lane) -> usize {
        self.0.borrow()[lane as usize].waiting.len()
    }

    pub fn push(&self, lane: Lane, call: impl AsyncFnOnce() + 'static) {
        self.0.borrow_mut()[lane as usize].waiting.push_back(Box::new(|| Box::pin(async { call().await })));
        self.dispatch();
    }

    fn dispatch(&self) {
        while let Some((lane, call)) = self.next() {
            let lanes = self.clone();
            actix::spawn(async move {
                call().await;
                lanes.0.borrow_mut()[lane].running -= 1;
                lanes.dispatch();
            });
        }
    }

    fn next(&self) -> Option<(usize, Call)> {
        let mut lanes = self.0.borrow_mut();
        let running = |from: Lane| lanes[from as usize..].iter().map(|lane| lane.running).sum::<usize>();
        let (free, may_report) = (running(Lane::Drain) < AT_ONCE, running(Lane::Status) < REPORTS_AT_ONCE);
        let open = |index: usize| free && (may_report || index < Lane::Status as usize);
        lanes.iter_mut().enumerate().filter(|(index, lane)| open(*index) || lane.running < RESERVED).find_map(
            |(index, lane)| {
                let call = lane.waiting.pop_front()?;
                lane.running += 1;
                Some((index, call))
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{task::LocalSet, time::sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_drain_overtakes_a_backlog_and_hanging_reports_and_an_event_still_gets_through() {
        let (lanes, done) = (Lanes::default(), Rc::new(RefCell::new(Vec::new())));
        let all = async {
            (0..100).for_each(|_| lanes.push(Lane::Status, std::future::pending));
            for (lane, name, count) in
                [(Lane::Step, "step", 1000), (Lane::Event, "event", 1), (Lane::Drain, "drain", 15)]
            {
                for done in vec![done.clone(); count] {
                    lanes.push(lane, async move || {
                        sleep(Duration::from_secs(1)).await;
                        done.borrow_mut().push(name);
                    });
                }
            }
            sleep(Duration::from_millis(3500)).await;
        };
        LocalSet::new().run_until(all).await;
        let count = |name| done.borrow().iter().filter(|done| **done == name).count();
        assert_eq!((count("drain"), count("event")), (15, 1));
        assert!(count("step") < 3 * AT_ONCE);
    }
}
