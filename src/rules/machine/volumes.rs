//! Waits, for a bounded time, for a drained Node's volumes to detach.
//!
//! If the instance went first, Kubernetes would take minutes to let the evicted pods have their volumes elsewhere.

use serde::{Deserialize, Serialize};

use super::locate::View;
use crate::rules::{
    action::Action, event::Outcome, failure::Class, plan::Plan, reason::Reason, record::LogTime, seen::InstanceState,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Detaching {
    /// The first look. It outlasts restarts, so that they do not lengthen the wait.
    since: Option<LogTime>,
    attached: Option<Vec<String>>,
}

impl Detaching {
    pub fn learn(&mut self, action: &Action, outcome: &Outcome, now: LogTime) {
        if *action != Action::ListVolumes {
            return;
        }
        self.since.get_or_insert(now);
        match outcome {
            Outcome::Volumes(attached) => self.attached = Some(attached.clone()),
            // The stock controller's role lacks this right, and waiting would not bring it.
            Outcome::Failed(failure) if failure.class == Class::Denied => self.attached = Some(Vec::new()),
            _ => {}
        }
    }
}

/// Once there is nothing to wait for, returns why the instance may go.
pub fn decide(view: &View, cleared: Reason, plan: &mut Plan) -> Option<Reason> {
    let (own, limit) = (&view.own.detaching, view.facts.policy().volume_detach_timeout);
    // Only a live kubelet can unmount a volume.
    let alive = view.node.is_some_and(|node| !node.is_unreachable())
        && view.instance().is_some_and(|instance| instance.state == InstanceState::Running);
    if cleared != Reason::DeletedAndDrained
        || !alive
        || limit.0 == 0
        || own.attached.as_ref().is_some_and(Vec::is_empty)
    {
        return Some(cleared);
    }
    if own.since.is_some_and(|since| plan.reached(since + limit)) {
        return Some(Reason::DeletedWithVolumes(limit));
    }
    if let Some([first, others @ ..]) = own.attached.as_deref() {
        plan.retry(Reason::VolumesAttached { first: first.clone(), others: others.len() as u32 }, limit);
    }
    plan.send(Action::ListVolumes, Reason::Deleting);
    None
}
