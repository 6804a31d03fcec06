//! A MachineHealthCheck says which Machines are sick. Whether any is repaired is for the brake to say.

mod diagnose;
mod seen;

use std::collections::BTreeSet;

pub use self::{
    diagnose::{Census, Health, Symptom, diagnose},
    seen::*,
};
use super::{
    action::{Action, Verb},
    brake::Hold,
    facts::{Facts, MachineFacts},
    plan::Plan,
    reason::Reason,
    record::Subject,
};
use crate::api::{
    condition::{self, Condition},
    health_check::MachineHealthCheckStatus,
};

pub fn decide(check: &CheckSeen, facts: &Facts, plan: &mut Plan) {
    if let Some(why) = &check.hands_off {
        return plan.wait(Reason::LeftAlone(why.clone()));
    }
    let (ward, census, mut sick) = (facts.roll.ward(&check.name), Census::take(check, facts), BTreeSet::new());
    for (due, name) in &ward.due {
        if !plan.reached(*due) {
            break;
        }
        sick.insert(name);
        let machine = &facts.machines[name];
        if !machine.condemned.contains_key(&check.name)
            && let Health::Sick { symptom, .. } = diagnose(check, machine, facts, plan.now.clock)
        {
            plan.subject = facts.subject(&machine.seen);
            plan.note(Action::Condemn, Reason::Unhealthy { check: check.name.clone(), symptom });
        }
    }
    if let (Remedy::Template(template), false) = (&check.remedy, check.paused) {
        for name in &ward.mended {
            plan.subject = facts.subject(&facts.machines[name].seen);
            plan.send(Action::EndRemediation(template.clone()), Reason::Recovered(check.name.clone()));
        }
    }
    let mut holds = Vec::new();
    for machine in facts.ailing().filter(|machine| machine.condemned.contains_key(&check.name)) {
        if sick.contains(&machine.seen.name) {
            holds.extend(&machine.hold);
        } else {
            plan.subject = facts.subject(&machine.seen);
            plan.note(Action::Acquit, recovery(check, machine, facts));
        }
    }

    plan.subject = Subject::default();
    if check.paused {
        return plan.wait(Reason::Held(Hold::CheckPaused(check.name.clone())));
    }
    if !census.allows_repair() {
        plan.wait(Reason::Held(Hold::TooManyUnhealthy(check.name.clone())));
    } else if let Some((hold, _)) = holds.first() {
        plan.wait(Reason::Held(hold.clone()));
    }
    publish(check, census, holds.iter().map(|(hold, _)| hold), plan);
}

fn recovery(check: &CheckSeen, machine: &MachineFacts, facts: &Facts) -> Reason {
    let node = facts.node_of(&machine.seen);
    let condemned_at = machine.condemned[&check.name].1;
    match node.zip(machine.launched) {
        Some((node, launched)) if node.first_seen > condemned_at && machine.seen.status.node.is_none() => {
            Reason::BootedLate { after: node.first_seen.since(launched), image: facts.image_of(&machine.seen) }
        }
        _ if node.is_some_and(|node| node.reprieved.is_some()) => Reason::Reprieved,
        _ => Reason::Recovered(check.name.clone()),
    }
}

fn publish<'a>(check: &CheckSeen, census: Census, mut holds: impl Iterator<Item = &'a Hold>, plan: &mut Plan) {
    let mut conditions = check.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default();
    const ALLOWED: &str = "RemediationAllowed";
    let allowed = match census.allows_repair() {
        true => Condition::holds(ALLOWED),
        false => Condition::fails(ALLOWED).because("TooManyUnhealthy", census),
    };
    condition::set(&mut conditions, allowed);
    const TEMPLATE: &str = "ExternalRemediationTemplateAvailable";
    match holds.find(|hold| matches!(hold, Hold::Failing { verb: Verb::Remediate, .. })) {
        Some(hold) => {
            condition::set(&mut conditions, Condition::fails(TEMPLATE).because("ExternalRemediationFailed", hold))
        }
        None => conditions.retain(|condition| condition.kind != TEMPLATE),
    }
    plan.show_wait(&mut conditions);
    let status = MachineHealthCheckStatus {
        expected_machines: census.expected as i32,
        current_healthy: (census.expected - census.unhealthy) as i32,
        remediations_allowed: census.allowed.saturating_sub(census.unhealthy) as i32,
        conditions,
    };
    if check.status.as_ref() != Some(&status) {
        plan.send(Action::CheckStatus(Box::new(status)), Reason::OutOfDate);
    }
}
