//! A timeline as it is sent: a list of strokes that only grows, with each text held once.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{api::time::WallTime, rules::record::Seq, text::plain};

/// What a stroke says of its lane. `src/web/page/model.js` reads these by number.
#[derive(Clone, Copy)]
pub enum Stroke {
    /// The word is `machine`, `set`, `node`, `instance` or `address`.
    Name = 0,
    /// The word is a condition, or empty once the machine is out of sight.
    Condition = 1,
    /// The word is `waiting` or `held`, or empty once the wait is over.
    Wait = 2,
    /// The word is the action, and the text its reason.
    Decision = 3,
    Withheld = 4,
    /// The word is the number, and the text says who set it.
    Replicas = 5,
    /// The daemon started.
    Start = 6,
}

/// Lanes are numbered as they appear. The first is for what concerns no one machine or set.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct LaneId(pub usize);

/// A stroke's record number, time, lane, kind, word and text.
type Row = [i64; 6];

#[derive(Default)]
pub struct Sheet {
    /// Of the record that is being drawn.
    pub seq: Seq,
    pub time: WallTime,
    rows: Vec<Row>,
    texts: Vec<String>,
    numbers: HashMap<String, usize>,
}

/// How much of a sheet a reader has.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Position {
    pub strokes: usize,
    pub texts: usize,
}

#[derive(Serialize)]
pub struct Excerpt<'a> {
    texts: &'a [String],
    /// Rows end to end. Each one's record number and time are differences from the row before.
    strokes: Vec<i64>,
}

impl Sheet {
    pub fn draw(&mut self, lane: LaneId, stroke: Stroke, word: &str, text: &str) {
        let row = [self.seq.0 as i64, self.time.0, lane.0 as i64, stroke as i64, self.number(word), self.number(text)];
        self.rows.push(row);
    }

    fn number(&mut self, text: &str) -> i64 {
        let number = self.numbers.get(text).copied().unwrap_or_else(|| {
            self.numbers.insert(text.into(), self.texts.len());
            self.texts.push(plain(text));
            self.texts.len() - 1
        });
        number as i64
    }

    pub fn strokes(&self) -> usize {
        self.rows.len()
    }

    pub fn after(&self, position: Position) -> Excerpt<'_> {
        let mut before = (0, 0);
        let rows = self.rows.iter().skip(position.strokes).flat_map(|&[seq, time, lane, stroke, word, text]| {
            let (seq_before, time_before) = std::mem::replace(&mut before, (seq, time));
            [seq - seq_before, time - time_before, lane, stroke, word, text]
        });
        Excerpt { strokes: rows.collect(), texts: self.texts.get(position.texts..).unwrap_or_default() }
    }
}
