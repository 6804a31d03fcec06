//! Reads one machine's records in order: a line for each step, and notes for the answer.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;

use super::{
    Lines, Story,
    gather::Found,
    horizon::{Horizon, Interval},
    life::Life,
    set::{Scaled, asker, scalings},
};
use crate::api::time::WallTime;
use crate::rules::{
    action::Verb,
    bystander::{CertificateRequest, Remark},
    event::{Event, Kind, Object, Request},
    health::Notice,
    reason::{Reason, suffix},
    record::{ActorId, Body, Decision},
    seen::{InstanceSeen, InstanceState, MachineSeen, NodeSeen},
};

/// A set's controller acts within moments of a change of replicas.
const PROMPTLY: Duration = Duration::from_secs(60);

/// The autoscaler reports a scale-down and then drains the Node, by default for up to ten minutes.
const REPORT_TO_DELETION: Duration = Duration::from_secs(15 * 60);

/// How a Machine came to be deleted.
pub enum Deletion<'a> {
    Ours { reason: &'a Reason, user: Option<&'a str> },
    Outside { user: Option<&'a str>, after: Option<&'a Scaled<'a>>, marked_by: Option<&'a str> },
    BeforeHistory,
    BetweenJournals(Interval),
}

#[derive(Default)]
pub struct Account<'a> {
    lines: Lines,
    pub machine: Option<&'a MachineSeen>,
    pub instance: Option<&'a InstanceSeen>,
    pub node: Option<&'a NodeSeen>,
    /// Its instance has been seen other than pending or running, so each later state is of note.
    halted: bool,
    pub node_gone: bool,
    pub gone: bool,
    pub created: bool,
    pub deletion: Option<Deletion<'a>>,
    /// The reason that we gave for terminating its instance.
    pub terminated: Option<&'a Reason>,
    /// Its instance was ending before anyone had deleted the Machine.
    pub ended_first: bool,
    /// A health check's finding and the brake's hold, while they stand.
    pub sickness: Option<&'a Reason>,
    pub hold: Option<&'a Reason>,
    /// The last hold, even if it has ended.
    pub spared_by: Option<&'a Reason>,
    pub failure: Option<&'a Reason>,
    pub waits: BTreeMap<&'a ActorId, &'a Reason>,
    pub certificates: BTreeMap<bool, &'a CertificateRequest>,
    /// Another controller's word that it deleted the Machine, or scaled its Node away.
    confessions: Vec<&'a Remark>,
    deleted_at: Option<WallTime>,
    /// When it went, if no journal saw it go.
    pub went: Option<Interval>,
    pub observing: bool,
    pub withheld_removal: Option<&'a Reason>,
    /// Why machinist was leaving it be when someone else deleted it.
    pub held_back: Option<&'a Reason>,
    pub ec2_unreadable: Option<&'a Reason>,
}

pub fn tell(life: &Life, all: &[Found], horizon: &mut Horizon) -> Result<Story> {
    let scalings = life.subject.set.as_ref().map(|set| scalings(all, set)).unwrap_or_default();
    let mut account = Account::default();
    let kind = if life.subject.machine.is_some() { Kind::Machines } else { Kind::Nodes };
    let sighted = life
        .records
        .iter()
        .rfind(|found| found.record.event().and_then(Event::sighted).is_some_and(|(object, _)| object.kind() == kind));
    let mut went = sighted.map(|found| horizon.went(kind, found.journal)).transpose()?.flatten();
    for found in &life.records {
        // What a later journal sees of its instance may be our own doing.
        account.went_unseen(kind, went.take_if(|went| went.before <= found.journal));
        account.observing = found.observing;
        match &found.record.body {
            Body::Decision(decision) => account.decided(found, decision, &scalings),
            Body::Event(Event::Machine(seen)) => account.saw_machine(found, seen, life, &scalings),
            Body::Event(event) => account.saw(found, event, life, &scalings),
        }
    }
    account.went_unseen(kind, went);
    let as_of = match sighted.or(life.records.last()).filter(|_| !account.is_finished(&life.subject)) {
        Some(last) => horizon.as_of(last.journal)?,
        None => String::new(),
    };
    let (answer, notes) = (as_of + &account.answer(&life.subject), account.notes());
    Ok(Story { answer, notes, lines: account.lines.in_order() })
}

impl<'a> Account<'a> {
    fn went_unseen(&mut self, kind: Kind, went: Option<Interval>) {
        let gone = if kind == Kind::Machines { &mut self.gone } else { &mut self.node_gone };
        if let Some(went) = went.filter(|_| !*gone) {
            (*gone, self.went) = (true, Some(went));
            if kind == Kind::Machines {
                self.deletion.get_or_insert(Deletion::BetweenJournals(went));
            }
        }
    }

    /// The report nearest to the deletion, if any is near enough to explain it.
    pub fn confession(&self) -> Option<&'a Remark> {
        let deleted = self.deleted_at?;
        let apart = |remark: &&Remark| remark.at.since(deleted).max(deleted.since(remark.at));
        self.confessions.iter().rev().copied().min_by_key(apart).filter(|remark| apart(remark) <= REPORT_TO_DELETION)
    }

    fn decided(&mut self, found: &'a Found, decision: &'a Decision, scalings: &'a [Scaled]) {
        let (verb, reason) = (decision.action.verb(), &decision.reason);
        let cause =
            scalings.iter().find(|scaled| Some(scaled.found.place()) == decision.cause.map(|seq| (found.journal, seq)));
        // A Machine created long after the last change of replicas stands in for one that has gone.
        let prompt = |scaled: &Scaled| found.time().since(scaled.found.time()) <= PROMPTLY;
        if let Some(scaled) = cause.filter(|scaled| verb == Verb::Remove || (verb == Verb::Create && prompt(scaled))) {
            self.lines.say_once(scaled.found, scaled.line());
        }
        // Once someone else has deleted it, what an observer would do next only echoes them.
        let echo = found.is_withheld() && self.deletion.is_some();
        // The Machine's own wait only repeats the brake's hold.
        let repeats_hold = verb == Verb::Requeue && matches!(reason, Reason::Held(_));
        if !(verb.is_routine() || echo || repeats_hold || matches!(verb, Verb::Resume | Verb::Unhold)) {
            self.lines.say(found, reason);
        }
        match verb {
            Verb::Remove if found.is_withheld() => self.withheld_removal = Some(reason),
            _ if found.is_withheld() => {}
            Verb::Create => self.created = true,
            Verb::Remove => self.deletion = Some(Deletion::Ours { reason, user: cause.and_then(|scaled| scaled.user) }),
            Verb::Terminate => self.terminated = Some(reason),
            Verb::Condemn => self.sickness = Some(reason),
            Verb::Acquit => {
                self.sickness = None;
                // A Machine that someone has deleted is acquitted without having recovered.
                let is_repair =
                    |reason: &mut &Reason| matches!(reason, Reason::Repair { .. } | Reason::RepairUnderLift { .. });
                if self.deletion.is_none() {
                    self.withheld_removal.take_if(is_repair);
                }
            }
            Verb::Hold => (self.hold, self.spared_by) = (Some(reason), Some(reason)),
            Verb::Unhold => self.hold = None,
            Verb::Requeue if repeats_hold => drop(self.waits.remove(&decision.actor)),
            Verb::Fail => self.failure = Some(reason),
            Verb::Requeue => {
                self.waits.insert(&decision.actor, reason);
                self.ec2_unreadable =
                    matches!(reason, Reason::Ec2Unreadable(_)).then_some(reason).or(self.ec2_unreadable);
            }
            Verb::Resume => drop(self.waits.remove(&decision.actor)),
            _ => {}
        }
    }

    fn saw_machine(&mut self, found: &'a Found, seen: &'a MachineSeen, life: &Life<'a>, scalings: &'a [Scaled]) {
        let held = self.machine.replace(seen);
        if held.is_none() && !self.created {
            let when = if found.inherited { "there when history begins" } else { "first seen" };
            self.lines.say(found, format!("{when}; the Machine was created at {}", seen.created));
        }
        if let Some(mark) = seen.mark.as_ref().filter(|_| held.is_none_or(|held| held.mark.is_none())) {
            self.lines.say(found, format!("marked for deletion{}", suffix(" by ", &mark.by)));
        }
        if seen.has_failed() && self.failure.is_none() && held.is_none_or(|held| !held.has_failed()) {
            self.lines.say(found, format!("its phase is Failed{}", suffix(": ", &seen.status.error_message)));
        }
        if seen.deleted.is_some() && self.deletion.is_none() {
            self.deleted_outside(found, life, scalings);
        }
    }

    fn deleted_outside(&mut self, found: &'a Found, life: &Life<'a>, scalings: &'a [Scaled]) {
        let Some(seen) = self.machine else { return };
        if found.inherited {
            return self.deletion = Some(Deletion::BeforeHistory);
        }
        let user = asker(life.records.iter().copied(), &Object::Machine(seen.name.clone()), &Request::Delete, found);
        let after = scalings
            .iter()
            .rfind(|scaled| scaled.found.place().0 <= found.journal && scaled.found.time() <= found.time());
        let after =
            after.filter(|scaled| scaled.from > Some(scaled.to) && found.time().since(scaled.found.time()) <= PROMPTLY);
        if let Some(scaled) = after {
            self.lines.say_once(scaled.found, scaled.line());
        }
        let by = user.map_or("outside machinist".into(), |user| format!("by user {user}"));
        self.lines.say(found, format!("the Machine was deleted {by}"));
        let marked_by = seen.mark.as_ref().and_then(|mark| mark.by.as_deref());
        self.held_back = self.hold;
        self.deleted_at = Some(seen.deleted.unwrap_or(found.time()));
        self.deletion = Some(Deletion::Outside { user, after, marked_by });
    }

    fn saw(&mut self, found: &'a Found, event: &'a Event, life: &Life<'a>, scalings: &'a [Scaled]) {
        match event {
            Event::Instance(seen) => self.saw_instance(found, seen),
            Event::Node(seen) => self.saw_node(found, seen),
            Event::Notice { notice: Notice::State(_), .. } => {}
            Event::Notice { notice, .. } => self.lines.say(found, format!("notice from AWS: {notice}")),
            Event::InstanceUnlisted(_) => self.lines.say(found, "EC2 no longer lists the instance"),
            Event::Gone(Object::Node(_)) => {
                self.node_gone = true;
                self.lines.say(found, "the Node is gone");
            }
            Event::Gone(_) => {
                if self.deletion.is_none() {
                    self.deleted_outside(found, life, scalings);
                }
                self.gone = true;
                self.lines.say(found, "the Machine is gone");
            }
            Event::Remark(remark) => {
                match remark.reason.as_str() {
                    "MachineDeleted" | "ScaleDown" => self.confessions.push(remark),
                    "ScaleDownFailed" => self.confessions.retain(|earlier| earlier.reason != "ScaleDown"),
                    _ => {}
                }
                self.lines.say_once(found, remark.to_string());
            }
            Event::Certificate(request) => {
                self.certificates.insert(request.serving, request);
                self.lines.say_once(found, request.to_string());
            }
            _ => {}
        }
    }

    fn saw_instance(&mut self, found: &Found, seen: &'a InstanceSeen) {
        let held = self.instance.replace(seen);
        self.ended_first |= seen.state.is_ending() && self.deletion.is_none() && self.terminated.is_none();
        self.ec2_unreadable = None;
        let halted = !matches!(seen.state, InstanceState::Pending | InstanceState::Running);
        self.halted |= halted;
        if self.halted && held.is_none_or(|held| held.state != seen.state) {
            let reason = if halted { suffix(": ", &seen.state_reason) } else { String::new() };
            self.lines.say(found, format!("EC2 reports the instance {}{reason}", seen.state));
        }
    }

    fn saw_node(&mut self, found: &Found, seen: &'a NodeSeen) {
        let held = self.node.replace(seen);
        self.node_gone = false;
        if held.is_none() && !found.inherited && found.time().since(seen.created) < Duration::from_secs(60) {
            self.lines.say(found, format!("node {} joined", seen.name));
        }
        for condition in &seen.conditions {
            let before = held.and_then(|held| held.conditions.iter().find(|before| before.kind == condition.kind));
            let usual = if condition.kind == "Ready" { "True" } else { "False" };
            if before.map_or(usual, |before| &before.status) != condition.status {
                self.lines.say(found, format!("the node reports {}={}", condition.kind, condition.status));
            }
        }
        if seen.cordoned && held.is_some_and(|held| !held.cordoned) && (found.observing || self.deletion.is_none()) {
            self.lines.say(found, "the node was cordoned");
        }
    }
}
