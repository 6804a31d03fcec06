//! The decisions, one flat entry each.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use strum::VariantNames;

use super::name::Name;
use crate::{
    api::{ids::*, time::WallTime},
    journal::{History, Key, Link, Period, Sieve},
    rules::{
        action::Verb,
        event::Event,
        record::{ActorId, Decision, Record, Seq},
    },
};

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub seq: Seq,
    pub time: WallTime,
    pub action: Verb,
    pub set: Option<SetName>,
    pub machine: Option<MachineName>,
    pub node: Option<NodeName>,
    pub instance: Option<InstanceId>,
    pub code: &'static str,
    pub reason: String,
    pub cause: Option<Seq>,
    /// Decided while observing, and so not carried out.
    pub withheld: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub period: Period,
    pub actions: Vec<Verb>,
    pub set: Option<Name>,
    pub machine: Option<Name>,
    pub node: Option<Name>,
    pub instance: Option<Name>,
    /// A reason's code, or words in its text. Case does not matter.
    pub reason: Option<String>,
    /// Also status writes, look-ups and other routine.
    pub all: bool,
}

impl Entry {
    /// A decision about several Machines has an entry for each.
    pub fn of<'a>(record: &'a Record, decision: &'a Decision, observing: bool) -> impl Iterator<Item = Self> + 'a {
        let (subject, many, action) = (&decision.subject, decision.action.machines(), decision.action.verb());
        let machines =
            if many.is_empty() { vec![subject.machine.as_ref()] } else { many.into_iter().map(Some).collect() };
        machines.into_iter().map(move |machine| Self {
            seq: record.seq,
            time: record.stamp.time,
            action,
            set: subject.set.clone(),
            machine: machine.cloned(),
            node: subject.node.clone(),
            instance: subject.instance.clone(),
            code: decision.reason.code(),
            reason: match &decision.actor {
                ActorId::Check(_) if subject.machine.is_none() => format!("{}: {}", decision.actor, decision.reason),
                _ => decision.reason.to_string(),
            },
            cause: decision.cause,
            withheld: observing && action.is_withheld_by_observer(),
        })
    }
}

impl Filter {
    pub fn narrowest(&self) -> Option<&Name> {
        [&self.instance, &self.machine, &self.node, &self.set].into_iter().flatten().next()
    }

    fn sieve(&self) -> Sieve {
        let verbs = Verb::VARIANTS.iter().filter_map(|name| name.parse().ok()).filter(|verb| self.wants(*verb));
        let keys = self.narrowest().map_or_else(|| verbs.map(Key::verb).collect(), |name| vec![name.key()]);
        Sieve { period: self.period, keys }
    }

    fn wants(&self, verb: Verb) -> bool {
        if self.actions.is_empty() { self.all || !verb.is_routine() } else { self.actions.contains(&verb) }
    }

    fn keeps(&self, entry: &Entry) -> bool {
        let names = [
            (&self.set, entry.set.as_ref().map(SetName::as_str)),
            (&self.machine, entry.machine.as_ref().map(MachineName::as_str)),
            (&self.node, entry.node.as_ref().map(NodeName::as_str)),
            (&self.instance, entry.instance.as_ref().map(InstanceId::as_str)),
        ];
        let gives = |words: &String| {
            entry.code.eq_ignore_ascii_case(words) || entry.reason.to_lowercase().contains(&words.to_lowercase())
        };
        names.iter().all(|(wanted, name)| wanted.as_ref().is_none_or(|wanted| name.is_some_and(|name| wanted.is(name))))
            && self.reason.as_ref().is_none_or(gives)
    }
}

/// How far an audit has read, so that it can go on when there is more.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    pub at: Link,
    observing: bool,
}

pub fn audit(history: &mut History, filter: &Filter, mut found: impl FnMut(Entry) -> Result<()>) -> Result<Cursor> {
    let mut cursor = Cursor { at: history.start(), observing: history.opening().is_observing()? };
    history.sift(&filter.sieve(), |record, link| cursor.pass(&record, link, filter, &mut found))?;
    Ok(Cursor { at: history.end().unwrap_or(cursor.at), ..cursor })
}

impl Cursor {
    pub fn go_on(
        &mut self,
        history: &mut History,
        filter: &Filter,
        mut found: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        history.scan(self.at, |record, link| self.pass(&record, link, filter, &mut found))
    }

    fn pass(
        &mut self,
        record: &Record,
        link: Link,
        filter: &Filter,
        found: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        self.at = link;
        if let Some(Event::Started(start)) = record.event() {
            self.observing = start.observing;
        }
        let wanted = |decision: &&Decision| filter.wants(decision.action.verb());
        let decision = record.decision().filter(wanted).filter(|_| filter.period.contains(record.stamp.time));
        let entries = decision.into_iter().flat_map(|decision| Entry::of(record, decision, self.observing));
        entries.filter(|entry| filter.keeps(entry)).try_for_each(found)
    }
}

/// How often one action was decided for one kind of reason.
#[derive(Clone, Debug, Serialize)]
pub struct Count {
    pub count: u64,
    pub action: Verb,
    pub code: &'static str,
    pub withheld: bool,
    /// The text of the latest.
    pub example: String,
}

#[derive(Default)]
pub struct Counts(BTreeMap<(Verb, &'static str, bool), Count>);

impl Counts {
    pub fn add(&mut self, Entry { action, code, withheld, reason, .. }: Entry) {
        let count = self.0.get(&(action, code, withheld)).map_or(0, |so_far| so_far.count) + 1;
        self.0.insert((action, code, withheld), Count { count, action, code, withheld, example: reason });
    }

    pub fn most_first(self) -> impl Iterator<Item = Count> {
        self.0.into_values().sorted_by_key(|count| std::cmp::Reverse(count.count))
    }
}
