//! A lane for each machine over a stretch of time: how it stood, what it waited for, and what was decided about it.
//!
//! Only that stretch is read. It is read a step at a time, so that it can be shown early and can follow a daemon.

mod lanes;
mod sheet;

use anyhow::{Result, ensure};

use self::lanes::Lanes;
pub use self::sheet::{Excerpt, Position};
use crate::{
    api::{ids::*, time::WallTime},
    journal::{History, Link, Period},
    rules::record::Seq,
};

/// About a month of 5,000 machines that are each replaced daily, and more than a browser draws with ease.
const MOST_STROKES: usize = 3_000_000;

pub struct Timeline {
    pub period: Period,
    journal: usize,
    /// The last record read of that journal. None until the state before `period` has been taken from it.
    at: Option<Link>,
    /// A record from after `period` has been seen.
    complete: bool,
    lanes: Lanes,
}

impl Timeline {
    pub fn new(period: Period) -> Self {
        Self { period, journal: 0, at: None, complete: false, lanes: Lanes::default() }
    }

    /// Reads about `most` more records, and says whether any are left. `journals` are successive daemons'.
    pub fn read(&mut self, journals: &mut [History], most: u64) -> Result<bool> {
        ensure!(self.lanes.sheet.strokes() <= MOST_STROKES, "too much happened in that time; choose a shorter one");
        let is_last = self.journal + 1 == journals.len();
        let history = &mut journals[self.journal];
        let left = match self.at {
            _ if self.complete => return Ok(false),
            None => self.begin(history, is_last)?,
            Some(at) => self.go_on(history, at, most)?,
        };
        if left || is_last || self.complete {
            return Ok(left && !self.complete);
        }
        self.lanes.lose_sight();
        (self.journal, self.at) = (self.journal + 1, None);
        Ok(true)
    }

    /// Says whether this journal has a part in the period.
    fn begin(&mut self, history: &mut History, is_last: bool) -> Result<bool> {
        let (at, state) = match history.seq_before(self.period)? {
            Some(Seq::LAST) if !is_last => return Ok(false),
            Some(seq) if seq > history.start().seq => history.state_at(seq)?,
            _ => history.beginning()?,
        };
        self.complete = self.period.until.is_some_and(|until| state.stamp.time > until);
        if !self.complete {
            self.lanes.inherit(&state);
        }
        self.at = Some(at);
        Ok(true)
    }

    /// Says whether this journal has more.
    fn go_on(&mut self, history: &mut History, from: Link, most: u64) -> Result<bool> {
        let through = Seq(from.seq.0 + most);
        history.scan_through(from, through, |record, link| {
            self.at = Some(link);
            self.complete |= self.period.until.is_some_and(|until| record.stamp.time > until);
            if !self.complete {
                self.lanes.take(&record);
            }
            Ok(())
        })?;
        Ok(self.at.is_some_and(|at| at.seq == through))
    }

    /// The time of the last record read.
    pub fn reached(&self) -> WallTime {
        self.lanes.sheet.time
    }

    /// What has been added since `position`.
    pub fn after(&self, position: Position) -> Excerpt<'_> {
        self.lanes.sheet.after(position)
    }

    pub fn sets(&self) -> impl Iterator<Item = &SetName> {
        self.lanes.sets()
    }

    /// Those in trouble come first, then those removed, then those that changed at all.
    pub fn machines(&self) -> impl Iterator<Item = &MachineName> {
        self.lanes.machines(self.period.until.unwrap_or(self.reached()))
    }
}
