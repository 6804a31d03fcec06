//! Reads exports, and names the first record that was edited, cut or reordered.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;

use super::{
    History, Link, encode,
    export::{Header, Line, Trailer},
    parallel,
    spool::Spool,
};
use crate::{
    migrations::FORMAT,
    rules::{
        record::{Body, Record, Seq, Stamp},
        state::State,
    },
};

/// The header holds the whole fleet's state; at 100,000 machines that is about half of this.
const LONGEST_LINE: u64 = 1 << 30;

const ZSTD_MAGIC: [u8; 4] = zstd::zstd_safe::MAGICNUMBER.to_le_bytes();

/// Lines are parsed on several threads, about this many bytes at a time.
const BYTES_PER_JOB: usize = 256 << 10;

/// One export, or several of which each goes on from the one before, checked and indexed.
pub struct Exports(History);

impl From<Exports> for History {
    fn from(files: Exports) -> Self {
        files.0
    }
}

type Lines = Box<dyn Iterator<Item = Result<(usize, String)>>>;

/// An export whose header has been read.
struct ExportFile {
    /// What the user calls it.
    name: String,
    after: Link,
    header: blake3::Hash,
    lines: Lines,
}

enum Parsed {
    Record(Line),
    /// With the reason that it is not a record.
    Other(Option<Trailer>, serde_json::Error),
}

impl Exports {
    pub(super) fn single(path: &Path) -> Result<Self> {
        Self::chain(vec![(path.display().to_string(), path.into())])
    }

    /// Takes each file's name and where it is. Each is read once, so it may be a pipe.
    pub fn chain(files: Vec<(String, PathBuf)>) -> Result<Self> {
        let mut spool = None;
        for (name, path) in files {
            let opened = ExportFile::open(&name, &path);
            let (file, state) = opened.with_context(|| format!("cannot read the export {name}"))?;
            let spool = match &mut spool {
                Some(spool) => spool,
                None => {
                    let lone = || format!("{name} goes on from another file; give --from the archive that holds it");
                    spool.insert(Spool::new(file.after, state.with_context(lone)?)?)
                }
            };
            ensure!(file.after == spool.head(), "{name} does not follow from record {}", spool.head().seq);
            file.scan(|record, _| spool.push(record))?;
        }
        spool.context("there is no export to read")?.finish().map(Self)
    }

    /// Checks one file by itself. Returns the link that it goes on from, and its last.
    pub fn check(name: &str, path: &Path) -> Result<(Link, Link)> {
        let (file, _) = ExportFile::open(name, path).with_context(|| name.to_owned())?;
        Ok((file.after, file.scan(|record, before| Ok(before.then(&encode(record))))?))
    }
}

impl ExportFile {
    fn open(name: &str, path: &Path) -> Result<(Self, Option<State>)> {
        #[derive(Deserialize)]
        struct Version {
            machinist_export: u32,
        }
        let mut lines = lines(path)?;
        let (_, first) = lines.next().context("it is empty")??;
        let version: Version =
            serde_json::from_str(&first).ok().context("it does not start with an export's header")?;
        let format = version.machinist_export;
        ensure!(format <= FORMAT, "it has format {format}, and this machinist reads up to format {FORMAT}");
        let header: Header = serde_json::from_str(&first).context("its header is damaged")?;
        ensure!(header.after.seq < Seq(u64::MAX / 2), "its header is damaged: no journal is that long");
        Ok((Self { name: name.into(), after: header.after, header: header.digest(), lines }, header.state))
    }

    /// `chain` is given each record and the link before it, and returns the record's link.
    fn scan(self, mut chain: impl FnMut(&Record, Link) -> Result<Link>) -> Result<Link> {
        let Self { name, after: mut at, header, lines } = self;
        let jobs = lines.batching(|lines| {
            let mut bytes = 0;
            let some = lines.take_while_inclusive(|line| {
                bytes += line.as_ref().map_or(BYTES_PER_JOB, |(_, text)| text.len());
                bytes < BYTES_PER_JOB
            });
            Some(some.collect_vec()).filter(|some| !some.is_empty()).map(Ok)
        });
        let parse = |(number, text): (usize, String)| match serde_json::from_str(&text) {
            Ok(line) => (number, Parsed::Record(line)),
            Err(error) => (number, Parsed::Other(serde_json::from_str(&text).ok(), error)),
        };
        let mut ended = false;
        let mut take = |parsed| {
            ensure!(!ended, "more follows the export's end");
            match parsed {
                Parsed::Record(line) => at = verified(line, at, &mut chain)?,
                Parsed::Other(trailer, error) => {
                    let trailer: Trailer =
                        trailer.ok_or(error).with_context(|| format!("record {} cannot be read", at.seq.next()))?;
                    ensure!(trailer.end <= at.seq, "records {} to {} are missing", at.seq.next(), trailer.end);
                    ensure!(trailer == Trailer::new(header, at), "the header or the trailer was changed");
                    ended = true;
                }
            }
            Ok(())
        };
        let work = |lines: Vec<Result<_>>| Ok(lines.into_iter().map_ok(parse).collect_vec());
        parallel::map(parallel::cores(), jobs, work, |parsed| {
            parsed.into_iter().try_for_each(|line| {
                let (number, parsed) = line.with_context(|| name.clone())?;
                take(parsed).with_context(|| format!("{name}, line {number}"))
            })
        })?;
        ensure!(ended, "{name} is cut short after record {}", at.seq);
        Ok(at)
    }
}

fn verified(line: Line, before: Link, chain: impl FnOnce(&Record, Link) -> Result<Link>) -> Result<Link> {
    let Line { seq, turn, time, clock, event, decision, hash } = line;
    let expected = before.seq.next();
    ensure!(seq == expected, "expected record {expected} and found {seq}: records were cut or reordered");
    let body = match (event, decision) {
        (Some(event), None) => Body::Event(event),
        (None, Some(decision)) => Body::Decision(decision),
        _ => bail!("record {seq} must be either an event or a decision"),
    };
    let record = Record { seq, stamp: Stamp { turn, time, clock }, body };
    let link = chain(&record, before)?;
    ensure!(link.hash == hash, "record {seq} was changed: it does not match its hash");
    Ok(link)
}

/// The lines that are not blank, with their numbers.
fn lines(path: &Path) -> Result<Lines> {
    let mut file: Box<dyn Read> = if path == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
    // Standard input has no name to tell by.
    let mut first = Vec::new();
    file.by_ref().take(ZSTD_MAGIC.len() as u64).read_to_end(&mut first)?;
    let is_compressed = first == ZSTD_MAGIC;
    let file = std::io::Cursor::new(first).chain(file);
    let bytes: Box<dyn Read> = if is_compressed { Box::new(zstd::Decoder::new(file)?) } else { Box::new(file) };
    let mut reader = BufReader::with_capacity(1 << 16, crate::text::decoded(bytes));
    let all = (1..).map_while(move |number| {
        let mut line = String::new();
        match reader.by_ref().take(LONGEST_LINE).read_line(&mut line) {
            Ok(0) => None,
            read => Some(read.map(|_| (number, line)).with_context(|| format!("line {number} cannot be read"))),
        }
    });
    let filled = all.filter(|line| !line.as_ref().is_ok_and(|(_, text)| text.trim().is_empty()));
    Ok(Box::new(filled.take_while_inclusive(Result::is_ok)))
}
