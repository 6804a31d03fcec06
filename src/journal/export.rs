//! The journal as JSON Lines: a header with the state at the start, a line for each record, and a trailer.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Hash, History, Link, encode};
use crate::{
    api::time::WallTime,
    migrations::FORMAT,
    rules::{
        event::Event,
        record::{Body, Decision, LogTime, Record, Seq, Stamp},
        state::State,
    },
};

/// The header holds the whole fleet's state; at 100,000 machines that is about half of this.
const LONGEST_LINE: u64 = 1 << 30;

#[derive(Serialize, Deserialize)]
struct Header {
    machinist_export: u32,
    after: Link,
    state: State,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    seq: Seq,
    turn: Seq,
    time: WallTime,
    clock: LogTime,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<Event>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decision: Option<Box<Decision>>,
    hash: Hash,
}

/// Shows that nothing was cut from the end, and ties the header to the chain.
#[derive(PartialEq, Serialize, Deserialize)]
struct Trailer {
    end: Seq,
    seal: Hash,
}

impl Trailer {
    fn new(header: &Header, last: Link) -> Self {
        Self { end: last.seq, seal: last.hash.then(&encode(header)) }
    }
}

/// Returns the number of records written.
pub fn export(history: &mut History, out: &mut dyn Write) -> Result<u64> {
    fn put(out: &mut dyn Write, line: &impl Serialize) -> Result<()> {
        out.write_all(&serde_json::to_vec(line)?)?;
        Ok(out.write_all(b"\n")?)
    }
    let (after, state) = history.beginning()?;
    let header = Header { machinist_export: FORMAT, after, state };
    put(out, &header)?;
    let mut last = after;
    history.scan(after, |Record { seq, stamp: Stamp { turn, time, clock }, body }, link| {
        last = link;
        let (event, decision) = match body {
            Body::Event(event) => (Some(event), None),
            Body::Decision(decision) => (None, Some(decision)),
        };
        put(out, &Line { seq, turn, time, clock, event, decision, hash: link.hash })
    })?;
    put(out, &Trailer::new(&header, last))?;
    Ok(last.seq.0 - after.seq.0)
}

pub struct ExportFile {
    name: String,
    file: File,
    header: Header,
}

impl ExportFile {
    /// `-` is standard input.
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let read = || {
            let mut file = if name == "-" { File::open("/dev/stdin")? } else { File::open(path)? };
            // Queries make several passes, which a pipe does not allow.
            if !file.metadata()?.is_file() {
                let mut spool = tempfile::tempfile()?;
                std::io::copy(&mut file, &mut spool)?;
                file = spool;
            }
            let (_, first) = lines(&file)?.next().context("it is empty")??;
            #[derive(Deserialize)]
            struct Version {
                machinist_export: u32,
            }
            let version: Version =
                serde_json::from_str(&first).ok().context("it does not start with an export's header")?;
            let format = version.machinist_export;
            ensure!(format <= FORMAT, "it has format {format}, and this machinist reads up to format {FORMAT}");
            Ok((file, serde_json::from_str(&first).context("its header is damaged")?))
        };
        let (file, header) = read().with_context(|| format!("cannot read the export {name}"))?;
        Ok(Self { name, file, header })
    }

    pub fn beginning(&self) -> (Link, State) {
        (self.header.after, self.header.state.clone())
    }

    pub fn scan(&self, after: Link, visit: &mut dyn FnMut(Record, Link) -> Result<()>) -> Result<()> {
        let mut at = self.header.after;
        let mut lines = lines(&self.file)?.skip(1);
        while let Some((number, text)) = lines.next().transpose()? {
            let here = || format!("{}, line {number}", self.name);
            let line = match serde_json::from_str(&text) {
                Ok(line) => line,
                Err(error) => {
                    let trailer: Trailer = serde_json::from_str(&text)
                        .map_err(|_| error)
                        .with_context(|| format!("{}: record {} cannot be read", here(), at.seq.next()))?;
                    ensure!(
                        trailer.end == at.seq,
                        "{}: records {} to {} are missing",
                        here(),
                        at.seq.next(),
                        trailer.end
                    );
                    ensure!(
                        trailer == Trailer::new(&self.header, at),
                        "{}: the header or the trailer was changed",
                        here()
                    );
                    ensure!(lines.next().is_none(), "{}: more follows the export's end", here());
                    return Ok(());
                }
            };
            let record;
            (record, at) = verified(line, at).with_context(here)?;
            if at.seq > after.seq {
                visit(record, at)?;
            }
        }
        bail!("{} is cut short after record {}", self.name, at.seq)
    }
}

fn verified(Line { seq, turn, time, clock, event, decision, hash }: Line, before: Link) -> Result<(Record, Link)> {
    ensure!(
        seq == before.seq.next(),
        "expected record {} and found {seq}: records were cut or reordered",
        before.seq.next()
    );
    let body = match (event, decision) {
        (Some(event), None) => Body::Event(event),
        (None, Some(decision)) => Body::Decision(decision),
        _ => bail!("record {seq} must be either an event or a decision"),
    };
    let record = Record { seq, stamp: Stamp { turn, time, clock }, body };
    let link = before.then(&encode(&record));
    ensure!(link.hash == hash, "record {seq} was changed: it does not match its hash");
    Ok((record, link))
}

/// The lines that are not blank, with their numbers.
fn lines(mut file: &File) -> Result<impl Iterator<Item = Result<(usize, String)>> + use<>> {
    file.rewind()?;
    let mut reader = BufReader::with_capacity(1 << 16, crate::text::decoded(file.try_clone()?));
    let all = (1..).map_while(move |number| {
        let mut line = String::new();
        match reader.by_ref().take(LONGEST_LINE).read_line(&mut line) {
            Ok(0) => None,
            read => Some(read.map(|_| (number, line)).with_context(|| format!("line {number} cannot be read"))),
        }
    });
    Ok(all.filter(|line| !line.as_ref().is_ok_and(|(_, text)| text.trim().is_empty())))
}
