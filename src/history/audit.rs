//! The decisions, one flat entry each.

use anyhow::Result;
use serde::Serialize;

use crate::{
    api::{ids::*, time::WallTime},
    journal::History,
    rules::{
        action::Verb,
        record::{Decision, Record, Seq},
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
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub actions: Vec<Verb>,
    pub set: Option<SetName>,
    pub machine: Option<MachineName>,
    /// Also status writes, look-ups and other routine.
    pub all: bool,
}

impl Entry {
    /// A decision about several Machines has an entry for each.
    pub fn of<'a>(record: &'a Record, decision: &'a Decision) -> impl Iterator<Item = Self> + 'a {
        let (subject, many) = (&decision.subject, decision.action.machines());
        let machines =
            if many.is_empty() { vec![subject.machine.as_ref()] } else { many.into_iter().map(Some).collect() };
        machines.into_iter().map(move |machine| Self {
            seq: record.seq,
            time: record.stamp.time,
            action: decision.action.verb(),
            set: subject.set.clone(),
            machine: machine.cloned(),
            node: subject.node.clone(),
            instance: subject.instance.clone(),
            code: decision.reason.code(),
            reason: decision.reason.to_string(),
            cause: decision.cause,
        })
    }
}

pub fn audit(history: &mut History, filter: &Filter, mut found: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    let wanted = |verb: Verb| {
        if filter.actions.is_empty() { filter.all || !verb.is_routine() } else { filter.actions.contains(&verb) }
    };
    let (beginning, _) = history.beginning()?;
    history.scan(beginning, |record, _| {
        let Some(decision) = record.decision().filter(|decision| wanted(decision.action.verb())) else { return Ok(()) };
        Entry::of(&record, decision)
            .filter(|entry| filter.set.is_none() || entry.set == filter.set)
            .filter(|entry| filter.machine.is_none() || entry.machine == filter.machine)
            .try_for_each(&mut found)
    })
}
