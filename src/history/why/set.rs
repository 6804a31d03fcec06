//! A set's changes of size, who asked for each, and what the set did about them.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;

use super::{
    Lines, Story,
    gather::{Found, Gathered},
    horizon::Horizon,
};
use crate::{
    api::ids::SetName,
    history::name::Name,
    journal::Period,
    rules::{
        action::Verb,
        event::{Event, Kind, Object, Request},
        reason::suffix,
        record::{ActorId, Body, Decision},
        state::State,
    },
};

/// A request comes just before the change that it makes. An older one was turned down, or overtaken.
pub const REQUEST_TO_CHANGE: Duration = Duration::from_secs(30);
const LINES_SHOWN: usize = 60;

pub struct Scaled<'a> {
    pub found: &'a Found,
    pub set: &'a SetName,
    /// None when the set is first seen.
    pub from: Option<u32>,
    pub to: u32,
    manager: &'a Option<String>,
    pub user: Option<&'a str>,
}

impl Scaled<'_> {
    pub fn by(&self) -> String {
        let user = self.user.map(|user| format!(" (user {user})")).unwrap_or_default();
        format!("{}{user}", suffix(" by ", self.manager))
    }

    pub fn line(&self) -> String {
        match self.from {
            Some(from) => format!("{}: replicas {from} → {}{}", self.set, self.to, self.by()),
            None => format!("{}: first seen, with replicas set to {}{}", self.set, self.to, self.by()),
        }
    }
}

/// The user whom admission saw make `request` of `object`, for the change that `change` shows.
pub fn asker<'a>(
    all: impl IntoIterator<Item = &'a Found>,
    object: &Object,
    request: &Request,
    change: &Found,
) -> Option<&'a str> {
    let apart = |found: &Found| found.time().since(change.time()).max(change.time().since(found.time()));
    let asks = all.into_iter().filter_map(|found| match found.record.event()? {
        Event::Asked { object: of, request: made, user, .. } if of == object && made == request => Some((found, user)),
        _ => None,
    });
    // The record of a request can trail the change by a moment, but a request made well after it did not cause it.
    let in_time = |found: &Found| apart(found) <= REQUEST_TO_CHANGE && found.time().since(change.time()).as_secs() < 1;
    asks.filter(|(found, _)| in_time(found)).min_by_key(|(found, _)| apart(found)).map(|(_, user)| user.as_str())
}

pub fn scalings<'a>(all: &'a [Found], set: &SetName) -> Vec<Scaled<'a>> {
    let (mut scalings, mut held) = (Vec::new(), None);
    for found in all {
        let Some(Event::Set(seen)) = found.record.event() else { continue };
        if seen.name != *set {
            continue;
        }
        let from = held.replace((&seen.uid, seen.replicas)).filter(|(uid, _)| **uid == seen.uid).map(|(_, from)| from);
        if from != Some(seen.replicas) && !found.follows_gap {
            let user = asker(all, &Object::Set(set.clone()), &Request::Scale { replicas: seen.replicas }, found);
            scalings.push(Scaled { found, set: &seen.name, from, to: seen.replicas, manager: &seen.scaled_by, user });
        }
    }
    scalings
}

fn is_told(decision: &Decision) -> bool {
    let verb = decision.action.verb();
    (matches!(decision.actor, ActorId::Set(_)) && !verb.is_routine())
        || matches!(verb, Verb::Remove | Verb::Fail | Verb::Hold | Verb::Remediate)
}

fn is_own_wait(decision: &Decision) -> bool {
    matches!((&decision.actor, decision.action.verb()), (ActorId::Set(_), Verb::Requeue | Verb::Resume))
}

/// Whether `tell` has a use for a decision that names the set.
pub fn bears_on_set(decision: &Decision) -> bool {
    is_told(decision) || is_own_wait(decision)
}

pub fn tell(gathered: &Gathered, name: &Name, period: Period, horizon: &mut Horizon) -> Result<Option<Story>> {
    let all = &gathered.found;
    let last_seen = all.iter().rev().find_map(|found| match found.record.event()? {
        Event::Set(seen) if seen.name.as_str() == name.as_str() => Some((found, seen)),
        _ => None,
    });
    let Some((last_seen, seen)) = last_seen else { return Ok(None) };
    let object = Object::Set(seen.name.clone());
    let (mut lines, mut waiting, mut gone) = (Lines::default(), None, None);
    let scalings = scalings(all, &seen.name);
    scalings.iter().for_each(|scaled| lines.say(scaled.found, scaled.line()));
    for found in all {
        match &found.record.body {
            Body::Event(Event::Gone(what)) if *what == object => {
                let by = asker(all, &object, &Request::Delete, found).map(|user| format!(" by user {user}"));
                lines.say(found, format!("the set was deleted{}", by.as_deref().unwrap_or_default()));
                gone = (found.place() > last_seen.place())
                    .then_some(by.unwrap_or("; the record does not say by whom".into()));
            }
            Body::Event(Event::Remark(remark)) if remark.object == object => lines.say_once(found, remark.to_string()),
            Body::Decision(decision) if decision.subject.set.as_ref() == Some(&seen.name) => {
                if is_own_wait(decision) {
                    waiting = (decision.action.verb() == Verb::Requeue).then_some(&decision.reason);
                }
                if is_told(decision) {
                    let machine = decision.subject.machine.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
                    lines.say(found, format!("{machine}{}", decision.reason));
                }
            }
            _ => {}
        }
    }

    if gone.is_none() {
        gone = horizon.went(Kind::Sets, last_seen.journal)?.map(|when| format!(" {when}; the cause is not recorded"));
    }
    let as_of = if gone.is_none() { horizon.as_of(last_seen.journal)? } else { String::new() };
    let ready = format!("has {} of {} machines ready", seen.status.ready_replicas, seen.replicas);
    // Past a gap there may have been more.
    let is_last = |scaled: &&Scaled| !all.iter().any(|found| found.follows_gap && found.place() > scaled.found.place());
    let scaled = scalings.last().filter(is_last).and_then(|scaled| Some((scaled, scaled.from?)));
    let standing = match (&gone, waiting, scaled) {
        (Some(by), ..) => format!("was deleted{by}"),
        (_, Some(reason), _) => format!("{ready} and is waiting: {reason}"),
        (_, _, Some((scaled, from))) => {
            format!("{ready}; it was last scaled from {from} to {}{}", scaled.to, scaled.by())
        }
        _ => ready,
    };
    let mut notes = Vec::new();
    let mut lines = lines.in_order();
    lines.retain(|line| period.overlaps(line.time, line.last));
    let older = lines.drain(..lines.len().saturating_sub(LINES_SHOWN)).count();
    if older > 0 || gathered.is_partial {
        notes.push(format!("Older lines are left out; `audit --set {}` lists every decision.", seen.name));
    }
    Ok(Some(Story { answer: format!("{as_of}Set {} {standing}.", seen.name), notes, lines }))
}

/// A set that has all its Machines waits for nothing itself, so its Machines' waits are why nothing is happening.
pub fn waiting_members(state: &State, set: &Name) -> Vec<String> {
    let members = state.facts.machines.values().filter(|m| m.seen.set().is_some_and(|of| of.as_str() == set.as_str()));
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for name in members.map(|machine| &machine.seen.name) {
        let waiting = state.actors.get(&ActorId::Machine(name.clone())).and_then(|own| own.errands.waiting.as_ref());
        waiting.inspect(|waiting| alike.entry(waiting.reason.to_string()).or_default().push(name));
    }
    let sentence = |(reason, machines): (String, Vec<_>)| match machines.len() - 1 {
        0 => format!("Machine {} is waiting: {reason}.", machines[0]),
        others => format!("Machine {} and {others} more are waiting: {reason}.", machines[0]),
    };
    alike.into_iter().map(sentence).collect()
}
