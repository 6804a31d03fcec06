//! The journal as JSON Lines: a header with the state at the start, a line for each record, and a trailer.
//!
//! `docs/record.md` describes the format.

use std::io::Write;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Hash, History, Link, Period, encode};
use crate::{
    api::time::WallTime,
    migrations::FORMAT,
    rules::{
        event::Event,
        record::{Body, Decision, LogTime, Record, Seq, Stamp},
        state::State,
    },
};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Header {
    pub machinist_export: u32,
    pub after: Link,
    /// None in a file of an archive that goes on from another.
    pub state: Option<State>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Line {
    pub seq: Seq,
    pub turn: Seq,
    pub time: WallTime,
    pub clock: LogTime,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<Event>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<std::sync::Arc<Decision>>,
    pub hash: Hash,
}

/// Shows that nothing was cut from the end, and ties the header to the chain.
#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Trailer {
    pub end: Seq,
    head: Hash,
    seal: Hash,
}

impl Header {
    pub fn digest(&self) -> blake3::Hash {
        blake3::hash(&encode(self))
    }
}

impl Line {
    fn new(Record { seq, stamp: Stamp { turn, time, clock }, body }: Record, link: Link) -> Self {
        let (event, decision) = match body {
            Body::Event(event) => (Some(event), None),
            Body::Decision(decision) => (None, Some(decision)),
        };
        Self { seq, turn, time, clock, event, decision, hash: link.hash }
    }
}

impl Trailer {
    pub fn new(header: blake3::Hash, last: Link) -> Self {
        Self { end: last.seq, head: last.hash, seal: last.hash.then(header.as_bytes()) }
    }
}

/// Writes the records of `period`, and returns their number.
pub fn export(history: &mut History, period: Period, out: &mut dyn Write) -> Result<u64> {
    let before = history.seq_before(period)?;
    let through = period.until.map(|until| history.seq_at(until)).transpose()?.unwrap_or(Seq::LAST);
    let (after, state) = history.state_at(before.unwrap_or_default())?;
    let mut file = Exporter::begin(out, after, Some(state))?;
    file.records(history, through)?;
    Ok(file.end()?.seq.0 - after.seq.0)
}

pub struct Exporter<'a> {
    out: &'a mut dyn Write,
    header: blake3::Hash,
    last: Link,
}

impl<'a> Exporter<'a> {
    pub fn begin(out: &'a mut dyn Write, after: Link, state: Option<State>) -> Result<Self> {
        let header = Header { machinist_export: FORMAT, after, state };
        let mut file = Self { out, header: header.digest(), last: after };
        file.put(&header)?;
        Ok(file)
    }

    /// Writes the records that follow, up to `through`.
    pub fn records(&mut self, history: &mut History, through: Seq) -> Result<()> {
        let lines = |records: Vec<(Record, Link)>| {
            let (mut text, last) = (Vec::new(), records.last().map(|(_, link)| *link));
            records.into_iter().try_for_each(|(record, link)| put(&mut text, &Line::new(record, link)))?;
            Ok((text, last))
        };
        history.scan_with(self.last, through, lines, |(text, last)| {
            self.last = last.unwrap_or(self.last);
            Ok(self.out.write_all(&text)?)
        })
    }

    pub fn end(mut self) -> Result<Link> {
        self.put(&Trailer::new(self.header, self.last))?;
        Ok(self.last)
    }

    fn put(&mut self, line: &impl Serialize) -> Result<()> {
        let mut text = Vec::new();
        put(&mut text, line)?;
        Ok(self.out.write_all(&text)?)
    }
}

fn put(text: &mut Vec<u8>, line: &impl Serialize) -> Result<()> {
    text.extend(crate::text::plain_json(serde_json::to_string(line)?).as_bytes());
    text.push(b'\n');
    Ok(())
}
