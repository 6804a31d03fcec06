//! The brake's memory. It is kept in a ConfigMap, so a failover or a lost disk does not release the brake.
//!
//! A replacement is known by its creation time, which comes from the API server like the time it is compared with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    api::{
        ids::{Digest, MachineName, Uid},
        time::{Span, WallTime},
    },
    rules::{
        errands::doubling,
        facts::{Facts, MachineFacts},
        plan::Plan,
        policy::Policy,
        record::{LogTime, Stamp},
        seen::Owner,
    },
};

/// A replacement that lasts this long was a good one.
const PROBATION: Span = Span::minutes(60);
/// A set with no repair for this long starts afresh.
const MEMORY: Span = Span::minutes(24 * 60);
const MOST_PATIENCE_STEPS: usize = 4;

/// By the uid of the Machines' owner. Machines with none are under the empty uid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Book(pub BTreeMap<Uid, Page>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Page {
    owner: Option<Owner>,
    template: Option<Digest>,
    /// Oldest first.
    pub repairs: Vec<Repair>,
    /// Machines created after this came in place of repaired ones.
    replacements_after: WallTime,
    /// Machines created after this came since the last round of failed replacements.
    round_after: WallTime,
    failed_rounds: u32,
    last_repair: WallTime,
    /// Each of these that a Machine was created after multiplies its time to boot.
    slow_boots: Vec<WallTime>,
}

/// Leave to repair one Machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub machine: MachineName,
    pub uid: Uid,
    /// Held until a replacement is Ready.
    pub slot: bool,
    inherited: bool,
    pub control_plane: bool,
    /// Its replacement is created after this.
    pub after: WallTime,
}

impl Repair {
    /// The Machine, until it is deleted.
    pub fn patient<'a>(&self, facts: &'a Facts) -> Option<&'a MachineFacts> {
        let machine = facts.machines.get(&self.machine)?;
        (machine.seen.uid == self.uid && machine.seen.deleted.is_none()).then_some(machine)
    }
}

fn key(machine: &MachineFacts) -> Uid {
    machine.seen.owner.as_ref().map(|owner| owner.uid.clone()).unwrap_or_default()
}

fn template(owner: Option<&Owner>, facts: &Facts) -> Option<Digest> {
    Some(facts.set_owning(owner?)?.template.clone())
}

/// When a Machine counts as having come up. The wait lets the old nodes come back first, if a partition has just healed.
fn settles_at(machine: &MachineFacts, facts: &Facts) -> Option<LogTime> {
    let node = facts.node_of(&machine.seen)?;
    let proven = node.proven.then_some(LogTime::default());
    proven.or_else(|| Some(node.since("Ready", "True")? + facts.policy().repair_settle))
}

impl Book {
    pub fn repairs(&self) -> impl Iterator<Item = &Repair> {
        self.0.values().flat_map(|page| &page.repairs)
    }

    pub fn slots_taken(&self) -> u32 {
        self.repairs().filter(|repair| repair.slot).count() as u32
    }

    pub fn page(&self, machine: &MachineFacts) -> Option<&Page> {
        self.0.get(&key(machine))
    }

    pub fn permits(&self, machine: &MachineFacts) -> bool {
        self.page(machine).is_some_and(|page| page.repairs.iter().any(|repair| repair.uid == machine.seen.uid))
    }

    /// Strikes out the repairs that are over. `wanted` says whether a Machine is still to be repaired.
    pub fn tidy(&mut self, facts: &Facts, plan: &mut Plan, wanted: impl Fn(&MachineFacts) -> bool) {
        self.0.retain(|_, page| {
            page.repairs.retain_mut(|repair| match repair.patient(facts).map(&wanted) {
                Some(true) => true,
                // The slot was an earlier Machine's, whose replacement has yet to prove itself.
                Some(false) if repair.inherited => {
                    repair.uid = Uid::default();
                    true
                }
                Some(false) => false,
                None => repair.slot,
            });
            page.free_slots(facts, plan);
            let quiet = page.repairs.is_empty() && plan.now.time > page.last_repair + MEMORY.duration();
            // A new template, or none, is a fresh start.
            !quiet && page.template == template(page.owner.as_ref(), facts)
        });
    }

    pub fn grant(
        &mut self,
        machine: &MachineFacts,
        terms: Terms,
        facts: &Facts,
        Stamp { time: now, clock, .. }: Stamp,
    ) {
        let (seen, owner) = (&machine.seen, machine.seen.owner.as_ref());
        let siblings = facts.owned_by(owner.map(|owner| &owner.uid));
        let after = siblings.map(|sibling| sibling.seen.created).max().unwrap_or(seen.created);
        let page = self.0.entry(key(machine)).or_insert_with(|| Page {
            owner: owner.cloned(),
            template: template(owner, facts),
            repairs: Vec::new(),
            replacements_after: after,
            round_after: after,
            failed_rounds: 0,
            last_repair: now,
            slow_boots: Vec::new(),
        });
        if now > page.last_repair + (PROBATION.duration() + facts.policy().repair_backoff_limit.duration()) {
            (page.replacements_after, page.round_after, page.failed_rounds) = (after, after, 0);
        }
        if page.is_on_probation(machine, now) && seen.created > page.round_after {
            (page.round_after, page.failed_rounds) = (after, page.failed_rounds + 1);
        }
        if terms.slow_boot
            && page.patience_steps(machine) == page.slow_boots.len()
            && page.slow_boots.len() < MOST_PATIENCE_STEPS
        {
            page.slow_boots.push(after);
        }
        let inherited = page.slot_awaiting(machine, facts, clock).map(|index| page.repairs.remove(index));
        // Replacements of one wave are created within the same second, so its slots share the earliest time.
        let after = page.repairs.iter().chain(&inherited).filter(|r| r.slot).fold(after, |after, r| after.min(r.after));
        let slot = terms.slot || inherited.is_some();
        let (machine, uid) = (seen.name.clone(), seen.uid.clone());
        page.repairs.push(Repair {
            machine,
            uid,
            slot,
            inherited: inherited.is_some(),
            control_plane: terms.control_plane,
            after,
        });
        page.last_repair = now;
    }
}

#[derive(Clone, Copy)]
pub struct Terms {
    pub slot: bool,
    pub control_plane: bool,
    pub slow_boot: bool,
}

impl Page {
    /// The slot that this Machine was meant to free, and so takes over if it is replaced in turn.
    pub fn slot_awaiting(&self, machine: &MachineFacts, facts: &Facts, now: LogTime) -> Option<usize> {
        let awaits =
            |repair: &Repair| repair.slot && repair.patient(facts).is_none() && machine.seen.created > repair.after;
        self.repairs.iter().position(awaits).filter(|_| settles_at(machine, facts).is_none_or(|at| now < at))
    }

    fn is_on_probation(&self, machine: &MachineFacts, now: WallTime) -> bool {
        let created = machine.seen.created;
        let never_joined = machine.seen.status.node.is_none();
        created > self.replacements_after && (never_joined || now < created + PROBATION.duration())
    }

    /// How long a failed replacement must have lived before it is replaced again.
    pub fn backoff(&self, machine: &MachineFacts, policy: &Policy, now: WallTime) -> Option<Span> {
        let round = self.failed_rounds + u32::from(machine.seen.created > self.round_after);
        self.is_on_probation(machine, now).then(|| doubling(policy.repair_backoff, round, policy.repair_backoff_limit))
    }

    pub fn patience_steps(&self, machine: &MachineFacts) -> usize {
        self.slow_boots.iter().filter(|&&mark| machine.seen.created > mark).count()
    }

    /// Keeps as many slots as there are replacements still to come up.
    fn free_slots(&mut self, facts: &Facts, plan: &mut Plan) {
        let replaced = |repair: &Repair| repair.patient(facts).is_none();
        let Some(after) = self.repairs.iter().filter(|repair| replaced(repair)).map(|repair| repair.after).min() else {
            return;
        };
        let held = self.repairs.iter().filter(|repair| replaced(repair)).count();
        let members = facts.owned_by(self.owner.as_ref().map(|owner| &owner.uid)).filter(|m| m.seen.deleted.is_none());
        let (mut count, mut up, mut coming) = (0, 0, 0);
        for member in members {
            count += 1;
            // One that is being replaced in turn has taken its slot along.
            if member.seen.created > after && self.repairs.iter().all(|repair| repair.uid != member.seen.uid) {
                let settled = settles_at(member, facts).is_some_and(|at| plan.reached(at));
                *if settled { &mut up } else { &mut coming } += 1;
            }
        }
        let owed = match &self.owner {
            None => 0,
            Some(owner) => match facts.set_owning(owner) {
                Some(set) => coming + (set.replicas as usize).saturating_sub(count),
                None => coming.max(held.saturating_sub(up)),
            },
        };
        let mut spare = held.saturating_sub(owed);
        self.repairs.retain(|repair| {
            let free = spare > 0 && replaced(repair);
            spare -= usize::from(free);
            !free
        });
    }
}
