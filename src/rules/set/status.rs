//! Derives a MachineSet's status, and writes it only where it differs.

use crate::{
    api::{machine_set::MachineSetStatus, time::Span},
    rules::{
        action::Action,
        facts::{Facts, MachineFacts},
        plan::Plan,
        reason::Reason,
        seen::SetSeen,
    },
};

pub fn publish(set: &SetSeen, members: &[&MachineFacts], facts: &Facts, plan: &mut Plan) {
    let mut status = MachineSetStatus {
        replicas: members.len() as i32,
        observed_generation: set.generation,
        label_selector: (!set.selector.is_empty()).then(|| set.selector.to_string()),
        conditions: set.status.conditions.clone(),
        ..MachineSetStatus::default()
    };
    let min_ready = Span::seconds(set.min_ready_seconds.into());
    for machine in members {
        let labels = &machine.seen.labels;
        status.fully_labeled_replicas +=
            set.template_labels.iter().all(|(key, value)| labels.get(key) == Some(value)) as i32;
        let Some(ready) = facts.node_of(&machine.seen).and_then(|node| node.seen.condition("Ready", "True")) else {
            continue;
        };
        let ready_for = ready.since.map_or(min_ready, |since| plan.now.time.since(since).into());
        status.ready_replicas += 1;
        status.available_replicas +=
            plan.reached(plan.now.clock + Span(min_ready.0.saturating_sub(ready_for.0))) as i32;
    }
    plan.show_wait(&mut status.conditions);
    if status != set.status {
        plan.send(Action::SetStatus(Box::new(status)), Reason::OutOfDate);
    }
}
