//! The one place where a Machine is removed for being unhealthy, and where that stops when it is not helping.
//!
//! A repair is written into the book before it is begun. It holds one of a few slots until its replacement is Ready, so
//! repair goes on in waves while replacements come up, and halts when they do not.

mod book;
mod case;
mod hold;

use std::collections::BTreeMap;

pub use self::{book::Book, case::Grounds, hold::Hold};
use self::{book::Terms, case::Case};
use super::{
    action::Action,
    facts::{Facts, MachineFacts},
    health::{Lift, Remedy, Symptom},
    plan::Plan,
    reason::Reason,
    record::{LogTime, Subject},
};
use crate::api::{ids::MachineName, keys, time::Span};

/// Creation times are whole seconds, and a replacement must be told from the Machine that it replaces.
const YOUNGEST: Span = Span::seconds(2);

struct Brake<'a> {
    facts: &'a Facts,
    cases: &'a BTreeMap<&'a MachineName, Case<'a>>,
    /// The book as it should be.
    book: Book,
    slots: u32,
    lift: Option<&'a Lift>,
}

pub fn decide(facts: &Facts, plan: &mut Plan) {
    let cases = facts.ailing().filter_map(|machine| Case::against(machine, facts, plan.now.clock));
    let cases: BTreeMap<_, _> = cases.map(|case| (&case.machine.seen.name, case)).collect();
    let mut book = facts.book.clone();
    book.tidy(facts, plan, |machine| {
        let handed_over =
            [keys::REMEDIATED_FOR, keys::BARE_METAL_REMEDIATION].map(|key| machine.seen.annotations.contains_key(key));
        handed_over.contains(&true) || cases.get(&machine.seen.name).is_some_and(|case| case.bar.is_none())
    });
    let slots = (facts.roll.checked * facts.policy().repair_slots_percent / 100).max(1);
    let mut brake = Brake { facts, cases: &cases, book, slots, lift: lift(facts, plan) };

    // The longest sick go first.
    let mut ailing: Vec<_> = facts.ailing().map(|machine| (cases.get(&machine.seen.name), machine)).collect();
    ailing.sort_by_key(|(case, _)| case.map(|case| case.cause));
    for (case, machine) in ailing {
        (plan.subject, plan.cause) = (facts.subject(&machine.seen), case.map(|case| case.cause));
        let hold = case.and_then(|case| brake.handle(case, plan));
        if hold.as_ref() != machine.hold.as_ref().map(|(hold, _)| hold) {
            let (action, reason) =
                hold.map_or((Action::Unhold, Reason::Settled), |hold| (Action::Hold, Reason::Held(hold)));
            plan.note(action, reason);
        }
    }
    (plan.subject, plan.cause) = (Subject::default(), None);
    if brake.book != facts.book {
        let reason = Reason::RepairsChanged { slots_taken: brake.book.slots_taken() };
        plan.send(Action::Book { version: facts.book_version.clone(), book: brake.book }, reason);
    }
}

fn lift<'a>(facts: &'a Facts, plan: &mut Plan) -> Option<&'a Lift> {
    match facts.controls.as_ref()?.lift.as_ref()? {
        Ok(lift) if !plan.reached(plan.now.clock + lift.until.since(plan.now.time).into()) => {
            plan.wait(Reason::BrakeLifted(lift.clone()));
            Some(lift)
        }
        Ok(_) => None,
        Err(fault) => {
            plan.wait(Reason::InvalidControls(fault.clone()));
            None
        }
    }
}

impl Brake<'_> {
    /// Takes the case its next step, or says what holds it.
    fn handle(&mut self, case: &Case, plan: &mut Plan) -> Option<Hold> {
        let (facts, machine) = (self.facts, case.machine);
        if case.is_handed_over() {
            return None;
        }
        if case.bar.is_some() {
            return case.bar.clone();
        }
        let control_plane = facts.is_control_plane(&machine.seen);
        if (case.is_interruption() && !control_plane) || (facts.book.permits(machine) && self.book.permits(machine)) {
            return self.repair(case, plan);
        }
        if let Some(other) = self.control_plane_busy(machine, plan.now.clock).filter(|_| control_plane) {
            return Some(Hold::ControlPlaneBusy(other));
        }
        let braked = self.lift.is_none() && !case.is_interruption();
        let slot = braked && !case.is_empty_shell(facts);
        if braked && let Some(hold) = self.too_soon(case, plan) {
            return Some(hold);
        }
        let inherits =
            self.book.page(machine).is_some_and(|page| page.slot_awaiting(machine, facts, plan.now.clock).is_some());
        if slot && !inherits && !self.has_slot_for(machine) {
            return Some(Hold::NoSlot);
        }
        if plan.reached(machine.first_seen + YOUNGEST) {
            let slow_boot = matches!(case.symptom(), Some(Symptom::NoNode { .. }));
            self.book.grant(machine, Terms { slot: slot || control_plane, control_plane, slow_boot }, facts, plan.now);
        }
        None
    }

    fn repair(&self, case: &Case, plan: &mut Plan) -> Option<Hold> {
        let action = match (&case.remedy, &case.grounds) {
            (Remedy::Delete, _) | (_, Grounds::Notice(_)) => Action::Remove,
            (remedy, Grounds::Check { check, .. }) => {
                Action::Remediate { check: check.clone(), remedy: remedy.clone() }
            }
        };
        let (verb, grounds) = (action.verb(), case.grounds.clone());
        let failure = plan.setback_of(&action).map(|setback| setback.failure.clone());
        let reason = match self.lift {
            _ if case.is_interruption() => Reason::Interrupted(grounds),
            Some(lift) => Reason::RepairUnderLift { grounds, lift: lift.clone() },
            None => Reason::Repair { grounds, slots_taken: self.facts.book.slots_taken(), slots: self.slots },
        };
        plan.send(action, reason);
        failure.map(|failure| Hold::Failing { verb, failure })
    }

    fn control_plane_busy(&self, machine: &MachineFacts, now: LogTime) -> Option<MachineName> {
        let facts = self.facts;
        let deleting = facts.index.deleting.iter().find(|name| facts.is_control_plane(&facts.machines[*name].seen));
        // A failed replacement may be replaced in its turn.
        let inherited =
            self.book.page(machine).and_then(|page| Some(&page.repairs[page.slot_awaiting(machine, facts, now)?]));
        let repairing = self.book.repairs().find(|repair| repair.control_plane && Some(*repair) != inherited);
        deleting.or(repairing.map(|repair| &repair.machine)).cloned()
    }

    fn too_soon(&self, case: &Case, plan: &mut Plan) -> Option<Hold> {
        let (machine, policy) = (case.machine, self.facts.policy());
        let page = self.book.page(machine)?;
        if let (Some(Symptom::NoNode { timeout, image }), Some(launched)) = (case.symptom(), machine.launched) {
            let factor = u64::from(policy.boot_patience).saturating_pow(page.patience_steps(machine) as u32);
            let patience = Span(timeout.0.saturating_mul(factor));
            if !plan.reached(launched + patience) {
                return Some(Hold::SlowBoot { patience, image: image.clone() });
            }
        }
        let backoff = page.backoff(machine, policy, plan.now.time)?;
        (!plan.reached(machine.first_seen + backoff)).then_some(Hold::Backoff(backoff))
    }

    /// With all slots taken, a lone failure among healthy neighbours gets one more: the trouble is elsewhere.
    fn has_slot_for(&self, machine: &MachineFacts) -> bool {
        let (facts, taken) = (self.facts, self.book.slots_taken());
        if taken < self.slots {
            return true;
        }
        if taken >= 2 * self.slots
            || self.book.page(machine).is_some_and(|page| page.repairs.iter().any(|repair| repair.slot))
        {
            return false;
        }
        let seen = &machine.seen;
        let other = |other: &&MachineFacts| other.seen.name != seen.name && other.seen.deleted.is_none();
        let well = |other: &MachineFacts| {
            !self.cases.contains_key(&other.seen.name)
                && facts.node_of(&other.seen).is_some_and(|node| node.seen.is_ready())
        };
        let mut siblings = facts.owned_by(seen.owner.as_ref().map(|owner| &owner.uid)).filter(other).peekable();
        if siblings.peek().is_some() {
            return siblings.all(well);
        }
        let zone = facts
            .machines
            .values()
            .map(|m| &**m)
            .filter(|m| m.seen.labels.get(keys::ZONE) == seen.labels.get(keys::ZONE));
        zone.filter(other).map(|neighbour| if well(neighbour) { 1 } else { -1 }).sum::<i64>() > 0
    }
}
