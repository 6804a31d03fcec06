//! Reads exports, and names the first record that was edited, cut or reordered.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use tempfile::TempDir;

use super::{
    Link, encode,
    export::{Header, Line, Trailer},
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

type Visit<'a> = &'a mut dyn FnMut(Record, Link) -> Result<()>;

/// One export, or several of which each goes on from the one before.
pub struct Exports {
    pub(super) start: Link,
    pub(super) state: State,
    files: Vec<ExportFile>,
    _scratch: Option<Rc<TempDir>>,
}

struct ExportFile {
    /// What the user calls it. `path` may be a copy.
    name: String,
    path: PathBuf,
    after: Link,
    header: blake3::Hash,
}

impl Exports {
    pub(super) fn single(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        if name != "-" && path.is_file() {
            return Self::chain(vec![(name, path.into())], None);
        }
        // Queries make several passes, which a pipe does not allow.
        let scratch = super::private::scratch().tempdir()?;
        let copy = scratch.path().join("export");
        let spool = || {
            let mut pipe: Box<dyn Read> =
                if name == "-" { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
            std::io::copy(&mut pipe, &mut File::create(&copy)?)
        };
        spool().with_context(|| format!("cannot read the export {name}"))?;
        Self::chain(vec![(name, copy)], Some(Rc::new(scratch)))
    }

    /// Takes each file's name and where it is. `scratch` is kept for as long as they are read.
    pub fn chain(files: Vec<(String, PathBuf)>, scratch: Option<Rc<TempDir>>) -> Result<Self> {
        let (mut opened, mut beginning) = (Vec::new(), None);
        for (name, path) in files {
            let header = header(&path).with_context(|| format!("cannot read the export {name}"))?;
            let (after, digest) = (header.after, header.digest());
            if beginning.is_none() {
                let lone = || format!("{name} goes on from another file; give --from the archive that holds it");
                beginning = Some((after, header.state.with_context(lone)?));
            }
            opened.push(ExportFile { name, path, after, header: digest });
        }
        let (start, state) = beginning.context("there is no export to read")?;
        Ok(Self { start, state, files: opened, _scratch: scratch })
    }

    /// Checks one file by itself. Returns the link that it goes on from, and its last.
    pub fn check(name: &str, path: &Path) -> Result<(Link, Link)> {
        let header = header(path).with_context(|| name.to_owned())?;
        let file = ExportFile { name: name.into(), path: path.into(), after: header.after, header: header.digest() };
        Ok((file.after, file.scan(&mut |_, _| Ok(()))?))
    }

    /// A file that is read is checked to its end, where its header's seal is.
    pub(super) fn scan(&self, after: Seq, through: Seq, visit: Visit) -> Result<()> {
        let mut at = self.start;
        for file in self.files.iter().take_while(|file| file.after.seq <= through) {
            ensure!(file.after == at, "{} does not follow from record {}", file.name, at.seq);
            at = file.scan(&mut |record, link| match link.seq > after && link.seq <= through {
                true => visit(record, link),
                false => Ok(()),
            })?;
        }
        Ok(())
    }
}

fn header(path: &Path) -> Result<Header> {
    #[derive(Deserialize)]
    struct Version {
        machinist_export: u32,
    }
    let (_, first) = lines(path)?.next().context("it is empty")??;
    let version: Version = serde_json::from_str(&first).ok().context("it does not start with an export's header")?;
    let format = version.machinist_export;
    ensure!(format <= FORMAT, "it has format {format}, and this machinist reads up to format {FORMAT}");
    serde_json::from_str(&first).context("its header is damaged")
}

impl ExportFile {
    fn scan(&self, visit: Visit) -> Result<Link> {
        let (mut at, mut lines) = (self.after, lines(&self.path)?.skip(1));
        while let Some((number, text)) = lines.next().transpose().with_context(|| self.name.clone())? {
            let here = || format!("{}, line {number}", self.name);
            match (serde_json::from_str(&text), || serde_json::from_str::<Trailer>(&text)) {
                (Ok(line), _) => {
                    let record;
                    (record, at) = verified(line, at).with_context(here)?;
                    visit(record, at)?;
                }
                (Err(error), trailer) => {
                    let unreadable = || format!("{}: record {} cannot be read", here(), at.seq.next());
                    self.check_end(trailer().map_err(|_| error).with_context(unreadable)?, at).with_context(here)?;
                    ensure!(lines.next().is_none(), "{}: more follows the export's end", here());
                    return Ok(at);
                }
            }
        }
        bail!("{} is cut short after record {}", self.name, at.seq)
    }

    fn check_end(&self, trailer: Trailer, at: Link) -> Result<()> {
        ensure!(trailer.end <= at.seq, "records {} to {} are missing", at.seq.next(), trailer.end);
        ensure!(trailer == Trailer::new(self.header, at), "the header or the trailer was changed");
        Ok(())
    }
}

fn verified(Line { seq, turn, time, clock, event, decision, hash }: Line, before: Link) -> Result<(Record, Link)> {
    let expected = before.seq.next();
    ensure!(seq == expected, "expected record {expected} and found {seq}: records were cut or reordered");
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
fn lines(path: &Path) -> Result<impl Iterator<Item = Result<(usize, String)>> + use<>> {
    // Standard input has no name to tell by.
    let mut file = BufReader::new(File::open(path)?);
    let bytes: Box<dyn Read> = if file.fill_buf()?.starts_with(&ZSTD_MAGIC) {
        Box::new(zstd::Decoder::with_buffer(file)?)
    } else {
        Box::new(file)
    };
    let mut reader = BufReader::with_capacity(1 << 16, crate::text::decoded(bytes));
    let all = (1..).map_while(move |number| {
        let mut line = String::new();
        match reader.by_ref().take(LONGEST_LINE).read_line(&mut line) {
            Ok(0) => None,
            read => Some(read.map(|_| (number, line)).with_context(|| format!("line {number} cannot be read"))),
        }
    });
    Ok(all.filter(|line| !line.as_ref().is_ok_and(|(_, text)| text.trim().is_empty())))
}
