//! Keeps a MachineSet at its number of Machines.
//!
//! A set names its Machines itself, so a create can be repeated, and it counts what it has asked for but not yet seen.
//! It removes only what a consistent read, made after it saw the new `replicas`, says should go.

mod choose;
pub mod retired;
mod size;
mod status;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use self::size::Unanswered;
pub use self::size::missing_annotations;
use super::{
    action::{Action, Verb},
    errands::Task,
    event::Outcome,
    facts::{Facts, MachineFacts, Roster, SetFacts},
    plan::Plan,
    reason::{Reason, Scaling},
    record::{Decision, LogTime, Subject},
};
use crate::api::{ids::MachineName, machine_set::selector_fault, time::Span};

/// Enough to keep the API server busy; few enough that a create which keeps failing makes little noise.
const CREATES_AT_ONCE: usize = 128;
/// This many Machines that lost their labels before they ran mean that something strips them.
const STRAYS_TOLERATED: usize = 3;
/// OpenShift approves a node's first certificate only within two hours of its Machine's creation.
const LAUNCH_PATIENCE: Span = Span::minutes(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scaler {
    /// Creates that have not succeeded yet.
    creating: BTreeSet<MachineName>,
    /// Scale-down choices whose delete has not succeeded yet. They stand until the set is edited.
    removing: BTreeMap<MachineName, Reason>,
    review: Option<Review>,
    unanswered: Option<Box<Unanswered>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Review {
    generation: i64,
    matching: u32,
    at: LogTime,
}

impl Scaler {
    pub fn decide(&self, set: &SetFacts, facts: &Facts, plan: &mut Plan) {
        let seen = &set.seen;
        let whole = Subject { set: Some(seen.name.clone()), ..Subject::default() };
        plan.subject = whole.clone();
        if let Some(why) = &seen.hands_off {
            return plan.wait(Reason::LeftAlone(why.clone()));
        }
        if seen.deleted {
            return;
        }
        let roster = facts.roll.roster(&seen.name);
        match selector_fault(&seen.selector, &seen.template_labels) {
            Some(fault) => plan.wait(Reason::InvalidSelector(fault)),
            None => self.scale(set, roster, facts, plan),
        }
        (plan.subject, plan.cause) = (whole, None);
        size::publish(seen, self.unanswered.as_deref(), facts, plan);
        status::publish(seen, roster, plan);
    }

    fn scale(&self, set: &SetFacts, roster: &Roster, facts: &Facts, plan: &mut Plan) {
        let (pause, whole) = (facts.pause(Some(&set.seen.name)), plan.subject.clone());
        let retired = retired::members(&set.seen, facts);
        for machine in retired.values().filter(|machine| machine.seen.hands_off.is_none()) {
            let (cause, reason) = facts.autoscaling.choice_of(&machine.seen.name);
            plan.cause = cause;
            match &pause {
                Some(pause) => plan.wait(Reason::Held(pause.clone())),
                None => about(set, machine, facts, plan).send(Action::Remove, reason),
            }
        }
        (plan.subject, plan.cause) = (whole, Some(set.scaled.0));
        let (count, replicas) = (roster.members - retired.len() as u32, set.seen.replicas);
        if count > replicas {
            match &pause {
                Some(pause) => plan.wait(Reason::Held(pause.clone())),
                None => self.shrink(set, count, facts, plan),
            }
        } else if count < replicas {
            match runaway(set, roster, facts) {
                Some(reason) => plan.wait(reason),
                None => self.grow(set, count, facts, plan),
            }
        }
        plan.cause = None;
        for name in roster.unowned.iter().filter(|name| !retired.contains_key(name)) {
            about(set, &facts.machines[name], facts, plan).send(Action::Adopt, Reason::Unowned);
        }
        if count > replicas || pause.is_some() {
            return;
        }
        for (created, name) in roster.stalled.iter().filter(|(_, name)| !retired.contains_key(name)) {
            let age = Span::from(plan.now.time.since(*created));
            if !plan.reached(plan.now.clock + Span(LAUNCH_PATIENCE.0.saturating_sub(age.0))) {
                break;
            }
            // An old Machine that we have only just met may have an instance that EC2 has yet to show us.
            let machine = &facts.machines[name];
            if plan.reached(facts.started_at.max(machine.first_seen) + Span::minutes(1)) {
                about(set, machine, facts, plan).send(Action::Remove, Reason::TooOldToJoin(LAUNCH_PATIENCE));
            }
        }
    }

    fn grow(&self, set: &SetFacts, members: u32, facts: &Facts, plan: &mut Plan) {
        let (seen, turn) = (&set.seen, plan.now.turn);
        let unseen = self.creating.iter().filter(|name| !facts.machines.contains_key(name)).cloned();
        let fresh = (0..).map(|attempt| new_name(set, facts.unique(turn, &(&seen.name, attempt)).as_str()));
        let fresh = fresh.filter(|name| !facts.machines.contains_key(name) && !self.creating.contains(name)).unique();
        let lacking = (seen.replicas - members) as usize;
        let raised = facts.autoscaling.raised(seen, set.scaled.1, plan.now.clock);
        plan.cause = raised.map(|(decided, _)| decided).or(plan.cause);
        let (wanted, errands) = (unseen.chain(fresh).take(lacking.min(CREATES_AT_ONCE)), plan.errands);
        for name in wanted.filter(|name| !errands.is_busy_with(&Task::on(Verb::Create, name))) {
            plan.subject.machine = Some(name);
            let too_few = Reason::TooFewMachines { members, replicas: seen.replicas };
            plan.send(Action::Create { generation: seen.generation }, raised.map_or(too_few, |(_, why)| why.clone()));
        }
    }

    fn shrink(&self, set: &SetFacts, count: u32, facts: &Facts, plan: &mut Plan) {
        if plan.errands.is_doing(Verb::Remove) {
            return;
        }
        let (seen, replicas) = (&set.seen, set.seen.replicas);
        let excess = (count - replicas) as usize;
        let stays = |machine: &&MachineFacts| {
            facts.roll.is_member(&machine.seen.name, &seen.name) && !retired::is_listed(seen, &machine.seen)
        };
        let review = self.review.as_ref().filter(|review| review.generation == seen.generation);
        let chosen = self.removing.iter().filter_map(|(name, reason)| Some((&**facts.machines.get(name)?, reason)));
        let chosen: Vec<_> = chosen.filter(|(machine, _)| stays(machine)).take(excess).collect();
        if review.is_some() && !chosen.is_empty() {
            for (machine, reason) in chosen {
                about(set, machine, facts, plan).send(Action::Remove, reason.clone());
            }
            return;
        }
        if plan.errands.is_doing(Verb::Create) {
            return;
        }
        // A review is good for the turn that brings it, and only if the watch has caught up with what it counted.
        let matching = || facts.index.labelled.sum_where(|labels| seen.selector.matches(labels));
        if !review.is_some_and(|review| review.at == plan.now.clock && review.matching == matching()) {
            let action = Action::Review { generation: seen.generation, selector: seen.selector.to_string() };
            return plan.send(action, Reason::TooManyMachines { members: count, replicas });
        }
        let scaling = match set.scaled.1.filter(|&from| from > replicas) {
            Some(from) => Scaling::Scaled { set: seen.name.clone(), from, to: replicas, by: seen.scaled_by.clone() },
            None => Scaling::Excess { set: seen.name.clone(), members: count, replicas },
        };
        let members: Vec<_> = facts.owned_by(Some(&seen.uid)).chain(facts.owned_by(None)).filter(stays).collect();
        let going = choose::in_order(&members, seen.policy, facts);
        if going.is_empty() {
            plan.wait(Reason::TooManyMachines { members: count, replicas });
        }
        for (machine, choice) in going.into_iter().take(excess) {
            about(set, machine, facts, plan)
                .send(Action::Remove, Reason::ScaledDown { scaling: scaling.clone(), choice });
        }
    }

    pub fn decided(&mut self, decision: &Decision) {
        match (&decision.action, &decision.subject.machine, &decision.reason) {
            (Action::Create { .. }, Some(name), _) => drop(self.creating.insert(name.clone())),
            (Action::Remove, Some(name), reason @ Reason::ScaledDown { .. }) => {
                self.removing.insert(name.clone(), reason.clone());
            }
            (Action::Review { .. }, ..) => (self.review, self.removing) = Default::default(),
            _ => {}
        }
    }

    pub fn finished(&mut self, decision: &Decision, outcome: &Outcome, now: LogTime) {
        match (&decision.action, &decision.subject.machine, outcome) {
            (Action::Create { .. }, Some(name), Outcome::Done) => drop(self.creating.remove(name)),
            (Action::Remove, Some(name), Outcome::Done) => drop(self.removing.remove(name)),
            (&Action::Review { generation, .. }, _, &Outcome::Reviewed { matching }) => {
                self.review = Some(Review { generation, matching, at: now });
            }
            (asked @ Action::LookUpType { .. }, ..) => {
                let earlier = self.unanswered.take().map(|earlier| *earlier);
                self.unanswered =
                    outcome.failure().map(|failure| Box::new(Unanswered::after(earlier, asked, failure, now)));
            }
            _ => {}
        }
    }
}

fn about<'p, 'a>(set: &SetFacts, machine: &MachineFacts, facts: &Facts, plan: &'p mut Plan<'a>) -> &'p mut Plan<'a> {
    plan.subject = Subject { set: Some(set.seen.name.clone()), ..facts.subject(&machine.seen) };
    plan
}

/// Shaped like the API server's generated names: at most 63 characters, the last five random, with no vowels.
fn new_name(set: &SetFacts, entropy: &str) -> MachineName {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let prefix: String = format!("{}-", set.seen.name).chars().take(58).collect();
    let random = blake3::hash(entropy.as_bytes());
    let suffix = random.as_bytes()[..5].iter().map(|&byte| LETTERS[byte as usize % LETTERS.len()] as char);
    MachineName::new(prefix.chars().chain(suffix).collect::<String>())
}

/// A set whose own Machines do not count as members would create more without end.
fn runaway(set: &SetFacts, roster: &Roster, facts: &Facts) -> Option<Reason> {
    let strays: Vec<_> =
        roster.strays.iter().map(|name| &*facts.machines[name]).filter(|stray| !stray.relabelled).collect();
    let missed =
        |stray: &&MachineFacts| set.former_selector.as_ref().is_some_and(|old| old.matches(&stray.seen.labels));
    (strays.len() >= STRAYS_TOLERATED || strays.iter().any(missed))
        .then(|| Reason::MachinesMissSelector { count: strays.len() as u32, example: strays[0].seen.name.clone() })
}
