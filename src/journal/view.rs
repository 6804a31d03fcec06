//! Finds and reads the records of a snapshot, sealed or not.

use std::{
    fs::File,
    ops::Range,
    sync::{Arc, OnceLock},
};

use anyhow::{Result, bail, ensure};

use super::{
    Key, Link, Period, Sieve,
    block::Stretch,
    catalog::{Catalog, Snapshot},
    checkpoint::Checkpoint,
    index::Labeller,
    shelf::Shelf,
    volume::{Row, Volume},
};
use crate::rules::record::{Record, Seq};

/// Enough work to be worth handing to a thread.
const BLOCKS_PER_JOB: usize = 4;

/// The records after `start`, up to and including `end`.
pub type Span = Range<Seq>;

pub fn only(seq: Seq) -> Span {
    Seq(seq.0 - 1)..seq
}

pub struct View {
    shelf: Shelf,
    snapshot: Snapshot,
    /// Asks whoever has sled open. By then it may be a newer one than the snapshot names.
    live_state: Box<dyn Fn() -> Result<Option<Checkpoint>> + Send + Sync>,
    tail_keys: OnceLock<Vec<(Key, Seq)>>,
}

/// A volume, opened, or else the tail.
struct Part<'a> {
    sealed: Option<(&'a Volume, File)>,
    stretch: Stretch,
    rows: Vec<Row>,
}

/// Some blocks, by their rows, and what is wanted of each.
#[derive(Default)]
pub struct Job<'a>(Vec<(Arc<Part<'a>>, usize, Vec<Span>)>);

pub struct Read {
    pub records: Vec<(Record, Link)>,
    /// The link before each span, and its last.
    pub ends: Vec<(Link, Link)>,
}

impl View {
    pub fn new(
        shelf: Shelf,
        snapshot: Snapshot,
        live_state: impl Fn() -> Result<Option<Checkpoint>> + Send + Sync + 'static,
    ) -> Self {
        Self { shelf, snapshot, live_state: Box::new(live_state), tail_keys: OnceLock::new() }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.snapshot.catalog
    }

    pub fn head(&self) -> Link {
        self.snapshot.head()
    }

    /// The opening's records, as a journal of their own.
    pub fn opening(&self) -> Option<Self> {
        let catalog = Catalog { volumes: vec![self.catalog().opening.clone()?], ..Catalog::default() };
        Some(Self::new(self.shelf.clone(), Snapshot { catalog, tail: Vec::new() }, || Ok(None)))
    }

    /// `seq` is one that the catalog lists.
    pub fn checkpoint(&self, seq: Seq) -> Result<Checkpoint> {
        let is_live = self.catalog().live_state.is_some_and(|(live, _)| live == seq);
        match is_live.then(&self.live_state).transpose()?.flatten() {
            Some(live) if live.link.seq == seq => Ok(live),
            _ => self.shelf.checkpoint(seq),
        }
    }

    /// The volumes and the tail that hold records from `period`. The tail comes last, as None.
    fn parts(&self, period: Period) -> impl Iterator<Item = Option<&Volume>> {
        let volumes = self.catalog().volumes.iter();
        volumes
            .filter(move |volume| period.overlaps(volume.stretch.earliest, volume.stretch.latest))
            .map(Some)
            .chain([None])
    }

    fn open<'a>(&self, volume: Option<&'a Volume>) -> Result<Part<'a>> {
        let Some(volume) = volume else {
            let rows = self.snapshot.tail.iter().map(|turn| Row::new(turn.stretch, 0..0)).collect();
            let stretch = Stretch { last: self.head(), ..Stretch::after(self.catalog().sealed()) };
            return Ok(Part { sealed: None, stretch, rows });
        };
        let file = self.shelf.open(volume.file)?;
        Ok(Part { rows: volume.rows(&file)?, sealed: Some((volume, file)), stretch: volume.stretch })
    }

    /// In order, at least the records that `sieve` asks for. They are looked up as they are needed.
    pub fn find<'a>(&'a self, sieve: &'a Sieve) -> impl Iterator<Item = Result<Span>> {
        let spans = self.parts(sieve.period).map(|volume| {
            if sieve.period == Period::default() && !sieve.keys.is_empty() {
                return Ok(self.look_up(volume, &sieve.keys)?.into_iter().map(only).collect());
            }
            let timely = self.open(volume)?.spans(sieve.period);
            if sieve.keys.is_empty() || timely.is_empty() {
                return Ok(timely);
            }
            let is_timely = |seq: &Seq| {
                timely.get(timely.partition_point(|span| span.end < *seq)).is_some_and(|span| span.start < *seq)
            };
            Ok(self.look_up(volume, &sieve.keys)?.into_iter().filter(is_timely).map(only).collect())
        });
        itertools::Itertools::flatten_ok(spans)
    }

    fn look_up(&self, volume: Option<&Volume>, keys: &[Key]) -> Result<Vec<Seq>> {
        let mut found = Vec::new();
        match volume {
            Some(volume) => {
                let file = self.shelf.open(volume.file)?;
                keys.iter().try_for_each(|key| volume.find(&file, *key, &mut found))?;
            }
            None => found.extend(self.tail_keys()?.iter().filter(|(key, _)| keys.contains(key)).map(|(_, seq)| seq)),
        }
        found.sort_unstable();
        found.dedup();
        Ok(found)
    }

    fn tail_keys(&self) -> Result<&[(Key, Seq)]> {
        if let Some(keys) = self.tail_keys.get() {
            return Ok(keys);
        }
        let (mut labeller, mut keys) = (Labeller::default(), Vec::new());
        for turn in &self.snapshot.tail {
            for record in turn.records()? {
                keys.extend(labeller.keys(&record).map(|key| (key, record.seq)));
            }
        }
        Ok(self.tail_keys.get_or_init(|| keys))
    }

    /// Shares out `spans`, which are in order and apart.
    pub fn jobs(&self, spans: impl Iterator<Item = Result<Span>>) -> impl Iterator<Item = Result<Job<'_>>> {
        let (mut spans, mut rest, mut part) = (spans.fuse(), None, None);
        let mut next = move || {
            let mut job = Job::default();
            while let Some(span) = rest.take().map(Ok).or_else(|| spans.next()).transpose()? {
                let span: Span = span.start..span.end.min(self.head().seq);
                if span.is_empty() {
                    continue;
                }
                let part = self.part_with(span.start.next(), &mut part)?;
                let row = part.rows.partition_point(|row| row.last <= span.start);
                let Some(end) = part.rows.get(row).map(|row| row.last.min(span.end)) else {
                    bail!("record {} is missing", span.start.next())
                };
                let is_full = job.0.len() == BLOCKS_PER_JOB;
                match job.0.last_mut() {
                    Some((held, at, spans)) if Arc::ptr_eq(held, &part) && *at == row => spans.push(span.start..end),
                    _ if is_full => {
                        rest = Some(span);
                        break;
                    }
                    _ => job.0.push((part, row, vec![span.start..end])),
                }
                rest = Some(end..span.end);
            }
            Ok((!job.0.is_empty()).then_some(job))
        };
        std::iter::from_fn(move || next().transpose())
    }

    /// `held` is the one that was opened last.
    fn part_with<'a>(&'a self, seq: Seq, held: &mut Option<Arc<Part<'a>>>) -> Result<Arc<Part<'a>>> {
        if let Some(part) = held.as_ref().filter(|part| part.stretch.before.seq < seq && seq <= part.stretch.last.seq) {
            return Ok(part.clone());
        }
        ensure!(seq > self.catalog().start.seq, "record {seq} is missing; retention has dropped it");
        let volumes = &self.catalog().volumes;
        let volume = volumes.get(volumes.partition_point(|volume| volume.stretch.last.seq < seq));
        Ok(held.insert(Arc::new(self.open(volume)?)).clone())
    }

    pub fn read(&self, job: Job) -> Result<Read> {
        let mut read = Read { records: Vec::new(), ends: Vec::new() };
        for (part, at, spans) in job.0 {
            let sealed = part.sealed.as_ref().map(|(volume, file)| volume.block(file, &part.rows[at])).transpose()?;
            let block = sealed.as_ref().unwrap_or_else(|| &self.snapshot.tail[at]);
            let (Stretch { before, last, .. }, place) = (block.stretch, part.span(at));
            // The catalog's own links tie a file to this journal.
            let fits = |link: Link, end: Link| link.seq != end.seq || link == end;
            let fits =
                (before.seq..last.seq) == place && fits(before, part.stretch.before) && fits(last, part.stretch.last);
            ensure!(fits, "records {} to {} are not the ones that were committed", place.start.next(), place.end);
            let opened = block.open()?;
            for span in spans {
                read.ends.push((opened.link(span.start), opened.link(span.end)));
                for seq in (span.start.0 + 1..=span.end.0).map(Seq) {
                    read.records.push((opened.record(seq)?, opened.link(seq)));
                }
            }
        }
        Ok(read)
    }
}

impl Part<'_> {
    fn span(&self, row: usize) -> Span {
        row.checked_sub(1).map_or(self.stretch.before.seq, |before| self.rows[before].last)..self.rows[row].last
    }

    /// The blocks that hold records from `period`.
    fn spans(&self, period: Period) -> Vec<Span> {
        let rows = self.rows.iter().enumerate().filter(|(_, row)| period.overlaps(row.earliest, row.latest));
        rows.map(|(at, _)| self.span(at)).collect()
    }
}
