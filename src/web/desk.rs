//! Answers the page's questions, and keeps what it has read so that the next answer costs only the new records.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde::Serialize;

use super::{Journals, Summary, USUAL_RANGE, earlier, journals::Change, make_plain};
use crate::{
    api::time::WallTime,
    history::{
        overview::Overview,
        timeline::{Excerpt, Position, Timeline},
        why::why_across,
    },
    journal::{Link, Period},
    rules::{facts::Woken, record::Seq, state::State},
};

/// Records read between one answer and the next: about a tenth of a second's work.
const STEP: u64 = 50_000;
const READINGS_KEPT: usize = 4;
/// A reading that begins up to this much too early still serves, so that "the last hour" is not read afresh each time.
const SLACK: Duration = USUAL_RANGE;
/// The same for the one that a page holds. Without an end to it, a page left open would gather lanes for ever.
const HELD_SLACK: Duration = USUAL_RANGE.saturating_mul(7);

pub struct Desk {
    journals: Journals,
    present: Option<Present>,
    /// The one last asked for is last.
    readings: Vec<Reading>,
}

struct Present {
    at: Link,
    state: Arc<State>,
    overview: Overview,
    begins: WallTime,
}

struct Reading {
    id: u32,
    timeline: Timeline,
    /// There may be records that it has not read.
    behind: bool,
}

impl Reading {
    fn new(period: Period, history_begins: Option<WallTime>) -> Self {
        let since = period.since.filter(|since| Some(*since) > history_begins);
        Self { id: fastrand::u32(..), timeline: Timeline::new(Period { since, ..period }), behind: true }
    }
}

#[derive(Serialize)]
struct Update<'a> {
    /// If this is not the reading that was asked about, `excerpt` starts from the beginning.
    reading: u32,
    excerpt: Excerpt<'a>,
    /// Set while there is more to read.
    reached: Option<WallTime>,
}

impl Desk {
    pub fn new(journals: Journals) -> Self {
        Self { journals, present: None, readings: Vec::new() }
    }

    /// Starts on what the page will ask for first.
    pub fn prepare(&mut self, period: Period) -> Result<()> {
        let (mut journals, last) = (self.journals.all.clone(), self.journals.last().last_time()?);
        let usual = earlier(period.until.unwrap_or(self.journals.ends(last)), USUAL_RANGE);
        let mut reading =
            Reading::new(Period { since: period.since.or(Some(usual)), ..period }, journals[0].first_time()?);
        // The state where the range begins takes as long to load as the present one.
        std::thread::scope(|scope| {
            scope.spawn(|| reading.timeline.read(&mut journals, STEP).is_ok());
            self.catch_up()
        })?;
        self.readings.push(reading);
        Ok(())
    }

    /// Reads on while nothing is being asked, and says whether there is more to do. An error will recur when it matters.
    pub fn read_ahead(&mut self) -> bool {
        self.step().unwrap_or(false)
    }

    fn step(&mut self) -> Result<bool> {
        let Some(reading) = self.readings.last_mut().filter(|reading| reading.behind) else { return Ok(false) };
        reading.behind = reading.timeline.read(&mut self.journals.all, STEP)?;
        Ok(reading.behind)
    }

    /// Brings `present` up to date, and returns the time up to which it holds.
    fn catch_up(&mut self) -> Result<WallTime> {
        match self.journals.refresh()? {
            Change::None => {}
            // Otherwise the folder holds another journal by now, or retention has dropped our place in this one.
            Change::Grown if self.fold_on().is_ok() => self.readings.iter_mut().for_each(|read| read.behind = true),
            _ => (self.present, self.readings) = (None, Vec::new()),
        }
        let present = match self.present.take() {
            Some(present) => present,
            None => {
                let (at, state) = self.journals.last().state_at(Seq::LAST)?;
                let begins = self.journals.all[0].first_time()?.unwrap_or(state.stamp.time);
                Present { at, overview: Overview::of(&state), state: state.into(), begins }
            }
        };
        self.journals.last().know_present(present.state.clone());
        Ok(self.journals.ends(self.present.insert(present).state.stamp.time))
    }

    fn fold_on(&mut self) -> Result<()> {
        let Some(present) = &mut self.present else { return Ok(()) };
        self.journals.last().scan(present.at, |record, link| {
            Arc::make_mut(&mut present.state).fold(&record, &mut Woken::new());
            present.at = link;
            Ok(())
        })?;
        present.overview = Overview::of(&present.state);
        Ok(())
    }

    pub fn summary(&mut self) -> Result<Vec<u8>> {
        let ends = self.catch_up()?;
        let Some(Present { overview: fleet, begins, .. }) = &self.present else { unreachable!("it has caught up") };
        Ok(serde_json::to_vec(&Summary { fleet, begins: *begins, ends, live: self.journals.is_live() })?)
    }

    /// Puts last a reading that covers `period`: the one that the page `has`, if that will do.
    fn open(&mut self, period: Period, has: Option<u32>) {
        let begins = self.present.as_ref().map(|present| present.begins);
        let first = |period: Period| period.since.max(begins).unwrap_or_default();
        let covers = |reading: &Reading| {
            let read = reading.timeline.period;
            first(read) <= first(period) && read.until.is_none_or(|end| period.until.is_some_and(|until| until <= end))
        };
        let serves =
            |reading: &Reading, slack| covers(reading) && first(period).since(first(reading.timeline.period)) <= slack;
        let held = (self.readings.iter().position(|reading| serves(reading, HELD_SLACK) && Some(reading.id) == has))
            .or_else(|| self.readings.iter().rposition(|reading| serves(reading, SLACK)));
        let reading = held.map(|at| self.readings.remove(at)).unwrap_or_else(|| Reading::new(period, begins));
        self.readings.drain(..self.readings.len().saturating_sub(READINGS_KEPT - 1));
        self.readings.push(reading);
    }

    /// What a page that has `position` of the reading `has` lacks of `period`.
    pub fn timeline(&mut self, period: Period, has: Option<u32>, position: Position) -> Result<Vec<u8>> {
        self.open(period, has);
        self.step().inspect_err(|_| drop(self.readings.pop()))?;
        let Reading { id, timeline, behind } = self.readings.last().expect("one has been opened");
        let excerpt = timeline.after(if has == Some(*id) { position } else { Position::default() });
        Ok(serde_json::to_vec(&Update { reading: *id, excerpt, reached: behind.then(|| timeline.reached()) })?)
    }

    pub fn why(&mut self, name: &str, period: Period) -> Result<Vec<u8>> {
        let mut stories = why_across(&mut self.journals.all, name, period)?;
        stories.iter_mut().for_each(make_plain);
        Ok(serde_json::to_vec(&stories)?)
    }
}
