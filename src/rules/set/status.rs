//! Derives a MachineSet's status, and writes it only where it differs.

use crate::{
    api::{machine_set::MachineSetStatus, time::Span},
    rules::{action::Action, facts::Roster, plan::Plan, reason::Reason, seen::SetSeen},
};

pub fn publish(set: &SetSeen, roster: &Roster, plan: &mut Plan) {
    let min_ready = Span::seconds(set.min_ready_seconds.into());
    let too_new = roster.ready.iter().rev().take_while(|(since, _)| {
        let ready_for = Span::from(plan.now.time.since(*since));
        !plan.reached(plan.now.clock + Span(min_ready.0.saturating_sub(ready_for.0)))
    });
    let mut status = MachineSetStatus {
        replicas: roster.members as i32,
        fully_labeled_replicas: roster.fully_labelled as i32,
        ready_replicas: roster.ready.len() as i32,
        available_replicas: (roster.ready.len() - too_new.count()) as i32,
        observed_generation: set.generation,
        label_selector: (!set.selector.is_empty()).then(|| set.selector.to_string()),
        conditions: set.status.conditions.clone(),
    };
    plan.show_wait(&mut status.conditions);
    if status != set.status {
        plan.send(Action::SetStatus(Box::new(status)), Reason::OutOfDate);
    }
}
