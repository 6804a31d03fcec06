//! The story of a machine or a set: a sentence, and the records behind it.
//!
//! Only the records that name the subject are read. An actor is named only where a record names it.

mod answer;
mod gather;
mod horizon;
mod life;
mod machine;
mod set;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::Serialize;

use self::{gather::Found, horizon::Horizon};
use super::name::Name;
use crate::{
    api::time::WallTime,
    journal::{History, Period, names, short_name},
    rules::{action::Verb, record::Seq},
};

#[derive(Debug, Serialize)]
pub struct Story {
    pub answer: String,
    /// What else the reader must know, a sentence each.
    pub notes: Vec<String>,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub seq: Seq,
    pub time: WallTime,
    /// None for something seen and not decided.
    pub action: Option<Verb>,
    pub withheld: bool,
    pub text: String,
    /// How often it was decided in a row, and when last.
    pub times: u32,
    pub last: WallTime,
}

#[derive(Debug, thiserror::Error)]
pub enum NoStory {
    #[error("nothing was called {name} at that time; it is last on the record at {last}")]
    NotThen { name: String, last: WallTime },
    #[error("the record has no machine, node, instance or set named {name:?}{near}")]
    Never { name: String, near: String },
}

pub fn why(history: &mut History, name: &str) -> Result<Vec<Story>> {
    why_across(std::slice::from_mut(history), name, Period::default())
}

/// A story for each machine that had the name during `period`, oldest first. `journals` are successive daemons'.
pub fn why_across(journals: &mut [History], name: &str, period: Period) -> Result<Vec<Story>> {
    let name = Name::new(name);
    let gathered = gather::about(journals, &name, period)?;
    let mut stories = Vec::from_iter(set::tell(&gathered, &name, period, &mut Horizon::new(journals))?);
    if let Some((story, history)) = stories.first_mut().zip(journals.last_mut()) {
        story.notes.splice(..0, set::waiting_members(&*history.present()?, &name));
    }
    // A set's members are not asked about, but a machine may share its name.
    let (is_set, found) = (!stories.is_empty(), gathered.found);
    let of_machines = found.iter().filter(|found| {
        !is_set || found.record.decision().is_none_or(|decision| decision.acted_on().any(|known| name.is(known)))
    });
    let lives = life::sort_into_lives(of_machines).into_iter().filter(|life| life.goes_by(&name)).collect_vec();
    let mut horizon = Horizon::new(journals);
    for life in lives.iter().filter(|life| life.overlaps(period)) {
        stories.push(machine::tell(life, &found, &mut horizon)?);
    }
    match lives.last().and_then(|life| life.records.last()) {
        _ if !stories.is_empty() => Ok(stories),
        Some(last) => bail!(NoStory::NotThen { last: last.time(), name: name.to_string() }),
        None => bail!(NoStory::Never { near: near(journals, &name)?, name: name.as_str().into() }),
    }
}

fn near(journals: &mut [History], name: &Name) -> Result<String> {
    const OFFERED: usize = 5;
    /// Names that were last used more than about this many records ago are not offered.
    const RECENT: u64 = 50_000;
    let (wanted, mut best) = (short_name(name.as_str()), BTreeSet::new());
    let mut consider = |known: &str| {
        let known = short_name(known);
        let distance = strsim::damerau_levenshtein(wanted, known);
        let is_part = wanted.len() >= 4 && known.contains(wanted);
        if is_part || distance <= 1 + wanted.len() / 6 {
            best.insert((if is_part { 0 } else { distance }, known.to_owned()));
            if best.len() > OFFERED {
                best.pop_last();
            }
        }
    };
    let mut seen = BTreeSet::new();
    for history in journals {
        let end = history.end().unwrap_or_default().seq;
        let (after, state) = history.state_at(Seq(end.0.saturating_sub(RECENT)))?;
        state.facts.objects().for_each(|object| consider(object.name()));
        history.scan(after, |record, _| {
            names(&record)
                .into_iter()
                .filter(|known| seen.insert(smol_str::SmolStr::new(known)))
                .for_each(&mut consider);
            Ok(())
        })?;
    }
    let offer = best.iter().map(|(_, name)| crate::text::plain(name)).join(", ");
    Ok(if best.is_empty() { offer } else { format!("; near matches: {offer}") })
}

/// Lines in the making.
#[derive(Default)]
struct Lines(Vec<((usize, Seq), Line)>);

impl Lines {
    fn say(&mut self, found: &Found, text: impl ToString) {
        let (seq, time, text) = (found.record.seq, found.time(), text.to_string());
        let action = found.record.decision().map(|decision| decision.action.verb());
        // A retry takes turns with its wait, and either may come again and again.
        let mut recent = self.0.iter_mut().rev().take_while(|(_, line)| line.action.is_some()).take(2);
        match recent.find(|(_, line)| line.action == action && line.text == text) {
            Some((_, line)) => (line.times, line.last) = (line.times + 1, time),
            None => {
                let line = Line { seq, time, action, withheld: found.is_withheld(), text, times: 1, last: time };
                self.0.push((found.place(), line));
            }
        }
    }

    /// For what a restart records a second time.
    fn say_once(&mut self, found: &Found, text: String) {
        if self.0.iter().all(|(_, line)| line.text != text) {
            self.say(found, text);
        }
    }

    fn in_order(self) -> Vec<Line> {
        self.0.into_iter().sorted_by_key(|(place, _)| *place).map(|(_, line)| line).collect()
    }
}
