//! Where the journals end, and so how far a story can be trusted.

use std::fmt;

use anyhow::Result;

use crate::{api::time::WallTime, journal::History, rules::event::Kind};

/// Reads a journal's end only if a story needs it.
pub struct Horizon<'a> {
    journals: &'a mut [History],
}

/// The time in which an object went unseen.
#[derive(Clone, Copy)]
pub struct Interval {
    from: WallTime,
    to: WallTime,
    /// The journal that lacks the object.
    pub before: usize,
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "between {}, where one journal ends, and {}, where another begins", self.from, self.to)
    }
}

impl<'a> Horizon<'a> {
    pub fn new(journals: &'a mut [History]) -> Self {
        Self { journals }
    }

    /// The words that open an unfinished story, of which `journal` has the last record.
    pub fn as_of(&mut self, journal: usize) -> Result<String> {
        if self.journals[journal].is_live() {
            return Ok(String::new());
        }
        Ok(format!("As of {}, ", self.journals[journal].last_time()?))
    }

    /// For an object that `journal` is the last to show: it went, if a later one has listed its kind in full.
    pub fn went(&mut self, kind: Kind, journal: usize) -> Result<Option<Interval>> {
        for later in journal + 1..self.journals.len() {
            let (from, first) = (self.journals[journal].last_time()?, self.journals[later].first_time()?);
            if let Some(to) = first.filter(|to| *to >= from)
                && self.journals[later].present()?.facts.synced.contains(&kind)
            {
                return Ok(Some(Interval { from, to, before: later }));
            }
        }
        Ok(None)
    }
}
