//! History as queries read it: from a running daemon, a stopped one's folder or an export, all alike.
//!
//! Every record is checked against the hash chain as it is read.

use std::{iter::once, path::Path, sync::Arc, thread, time::Duration};

use anyhow::{Result, bail, ensure};
use itertools::Itertools;

use super::{
    Exports, Folder, Key, Link, Opening, Period, Sieve, Store, parallel, socket,
    view::{Span, View, only},
};
use crate::{
    api::time::WallTime,
    rules::{
        facts::Woken,
        record::{Record, Seq},
        state::State,
    },
};

/// It ends where the journal did when it was opened, so that several passes see the same records.
#[derive(Clone)]
pub struct History {
    view: Arc<View>,
    is_live: bool,
    present: Option<Arc<State>>,
    threads: usize,
    progress: Option<Arc<dyn Fn(u64) + Send + Sync>>,
}

impl History {
    pub fn open(folder: &Folder) -> Result<Self> {
        folder.require_journal()?;
        // A daemon that is starting has the lock a little before it has the socket.
        for _ in 0..300 {
            let format = folder.format()?;
            if let Some(_lock) = folder.lock_shared()? {
                return folder.inspect(&std::env::temp_dir(), format).map(Self::new);
            }
            if let Some((view, is_live)) = socket::ask(folder)? {
                return Ok(Self { is_live, ..Self::new(view) });
            }
            thread::sleep(Duration::from_millis(100));
        }
        bail!("another process has {folder} open and does not answer on its socket")
    }

    /// `-` is standard input.
    pub fn from_export(path: &Path) -> Result<Self> {
        Exports::single(path).map(Self::from)
    }

    pub fn of(store: Store) -> Result<Self> {
        store.view().map(Self::in_daemon)
    }

    pub(super) fn new(view: View) -> Self {
        Self { view: view.into(), is_live: false, present: None, threads: parallel::cores(), progress: None }
    }

    /// On one thread, which leaves the other cores and the memory to the fleet.
    pub(super) fn in_daemon(view: View) -> Self {
        Self { is_live: true, threads: 1, ..Self::new(view) }
    }

    /// Whether a daemon is recording it, so that its end is the present.
    pub fn is_live(&self) -> bool {
        self.is_live
    }

    /// For answers that will be read later, and so must say when they held.
    pub fn freeze(&mut self) {
        self.is_live = false;
    }

    /// `report` is told how many more records have been read.
    pub fn on_progress(&mut self, report: impl Fn(u64) + Send + Sync + 'static) {
        self.progress = Some(Arc::new(report));
    }

    /// The last record that is not here: record 0 unless retention or an export has cut.
    pub fn start(&self) -> Link {
        self.view.catalog().start
    }

    /// The last record, unless there has never been one.
    pub fn end(&self) -> Option<Link> {
        Some(self.view.head()).filter(|head| head.seq > Seq(0))
    }

    /// Where history begins, and the state there.
    pub fn beginning(&mut self) -> Result<(Link, State)> {
        self.saved_state(self.start().seq)
    }

    /// What there was where history begins. Unlike `beginning`, this costs the same at any size of fleet.
    pub fn opening(&mut self) -> Opening {
        Opening::new(self.start().seq, self.view.opening().map(Self::new))
    }

    /// When the first record here was made, if there is one.
    pub fn first_time(&mut self) -> Result<Option<WallTime>> {
        self.time_of(self.start().seq.next())
    }

    /// When the last record was made, even if it has been dropped.
    pub fn last_time(&mut self) -> Result<WallTime> {
        self.time_of(self.view.head().seq)?.map_or_else(|| Ok(self.present()?.stamp.time), Ok)
    }

    fn time_of(&mut self, seq: Seq) -> Result<Option<WallTime>> {
        Ok(self.fetch((seq > self.start().seq).then_some(seq))?.first().map(|record| record.stamp.time))
    }

    /// Visits every record after `after`, in order.
    pub fn scan(&mut self, after: Link, visit: impl FnMut(Record, Link) -> Result<()>) -> Result<()> {
        self.scan_through(after, Seq::LAST, visit)
    }

    pub fn scan_through(
        &mut self,
        after: Link,
        through: Seq,
        visit: impl FnMut(Record, Link) -> Result<()>,
    ) -> Result<()> {
        self.scan_with(after, through, Ok, each(visit))
    }

    /// For a long read. `digest` runs on several threads, on some records at a time; `take` gets its results in order.
    pub fn scan_with<T: Send>(
        &mut self,
        after: Link,
        through: Seq,
        digest: impl Fn(Vec<(Record, Link)>) -> Result<T> + Sync,
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        self.read(Some(after), once(Ok(after.seq..through)), digest, take)
    }

    /// Visits, in order, at least the records that `sieve` asks for. Each comes after the latest start before it, which
    /// says how to read it, and the latest start of all is visited too.
    pub fn sift(&mut self, sieve: &Sieve, visit: impl FnMut(Record, Link) -> Result<()>) -> Result<()> {
        self.read(None, self.with_starts(self.view.find(sieve))?, Ok, each(visit))
    }

    /// As `sift`, for records that `find` gave, in order.
    pub fn pick(
        &mut self,
        seqs: impl IntoIterator<Item = Seq>,
        visit: impl FnMut(Record, Link) -> Result<()>,
    ) -> Result<()> {
        self.read(None, self.with_starts(seqs.into_iter().map(only).map(Ok))?, Ok, each(visit))
    }

    /// Just these records, which are given in order.
    pub fn fetch(&mut self, seqs: impl IntoIterator<Item = Seq>) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let keep = |read: Vec<(Record, Link)>| {
            records.extend(read.into_iter().map(|(record, _)| record));
            Ok(())
        };
        self.read(None, seqs.into_iter().map(only).map(Ok), Ok, keep)?;
        Ok(records)
    }

    /// The numbers of at least the records that `sieve` asks for, in order, from the index alone.
    pub fn find(&self, sieve: &Sieve) -> Result<Vec<Seq>> {
        self.view.find(sieve).map_ok(|span| (span.start.0 + 1..=span.end.0).map(Seq)).flatten_ok().collect()
    }

    fn with_starts<S: Iterator<Item = Result<Span>>>(
        &self,
        spans: S,
    ) -> Result<impl Iterator<Item = Result<Span>> + use<S>> {
        let mut starts = self.find(&Sieve::of([Key::START]))?.into_iter().peekable();
        let spans = spans.chain([Ok(Seq::LAST..Seq::LAST)]).map_ok(move |span| {
            let before = starts.peeking_take_while(|start| *start <= span.start).last();
            starts.peeking_take_while(|start| *start <= span.end).for_each(drop);
            before.map(only).into_iter().chain([span])
        });
        Ok(spans.flatten_ok())
    }

    /// `known` is the link before the first span, if the caller has it.
    fn read<T: Send>(
        &self,
        mut known: Option<Link>,
        spans: impl Iterator<Item = Result<Span>>,
        digest: impl Fn(Vec<(Record, Link)>) -> Result<T> + Sync,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let work = |job| self.view.read(job).and_then(|read| Ok((read.ends, digest(read.records)?)));
        parallel::map(self.threads, self.view.jobs(spans), work, |(ends, digested)| {
            let mut count = 0;
            for (before, last) in ends {
                let follows = known.replace(last).is_none_or(|known| known.seq != before.seq || known == before);
                ensure!(follows, "record {} does not follow from the one before it", before.seq.next());
                count += last.seq.0 - before.seq.0;
            }
            self.progress.iter().for_each(|report| report(count));
            take(digested)
        })
    }

    /// The last record before the first one made after `time`. It ends a turn, whose records share their time.
    pub fn seq_at(&mut self, time: WallTime) -> Result<Seq> {
        let later = Sieve { period: Period { since: Some(WallTime(time.0 + 1)), until: None }, keys: Vec::new() };
        let block = self.view.find(&later).next().transpose()?;
        let records = self.fetch(block.into_iter().flat_map(|block| block.start.0 + 1..=block.end.0).map(Seq))?;
        Ok(records.iter().find(|record| record.stamp.time > time).map_or(Seq::LAST, |record| Seq(record.seq.0 - 1)))
    }

    /// The last record before `period`, if it has a beginning.
    pub fn seq_before(&mut self, period: Period) -> Result<Option<Seq>> {
        period.since.map(|since| self.seq_at(WallTime(since.0 - 1))).transpose()
    }

    /// The state after the last record.
    pub fn latest(&mut self) -> Result<State> {
        Ok(self.state_at(Seq::LAST)?.1)
    }

    /// As `latest`, but kept, for those who ask again and again.
    pub fn present(&mut self) -> Result<Arc<State>> {
        let present = self.present.take().map_or_else(|| self.latest().map(Arc::new), Ok)?;
        Ok(self.present.insert(present).clone())
    }

    /// For a reader that has followed the journal to its end.
    pub fn know_present(&mut self, state: Arc<State>) {
        self.present = Some(state);
    }

    /// The state after record `seq`, or the nearest to it that history has.
    pub fn state_at(&mut self, seq: Seq) -> Result<(Link, State)> {
        let (mut at, mut state) = self.saved_state(seq)?;
        self.scan_through(at, seq, |record, link| {
            state.fold(&record, &mut Woken::new());
            at = link;
            Ok(())
        })?;
        Ok((at, state))
    }

    /// The latest saved state that reflects no record after `at_most`.
    fn saved_state(&mut self, at_most: Seq) -> Result<(Link, State)> {
        let at_most = at_most.max(self.start().seq);
        match self.view.catalog().saved().rfind(|(seq, _)| *seq <= at_most) {
            Some((seq, _)) => self.view.checkpoint(seq).and_then(|saved| Ok((saved.link, saved.state()?))),
            None if self.start().seq == Seq(0) => Ok(Default::default()),
            None => bail!("the state at {} is missing", self.start().seq),
        }
    }

    /// Cuts history at saved states into a stretch for each core: a reader, the record before its first, and its last.
    pub fn split(&self) -> Vec<(Self, Seq, Seq)> {
        let (start, end) = (self.start().seq, self.view.head().seq);
        let even = (1..self.threads as u64).map(|share| start.0 + (end.0 - start.0) * share / self.threads as u64);
        let inner = || self.view.catalog().saved().map(|(seq, _)| seq).filter(|seq| start < *seq && *seq < end);
        let cuts = even.filter_map(|even| inner().min_by_key(|seq| seq.0.abs_diff(even))).dedup().collect_vec();
        let reader = Self { threads: self.threads / (cuts.len() + 1), ..self.clone() };
        let ends = once(start).chain(cuts).chain([end]).tuple_windows();
        ends.map(|(after, through)| (reader.clone(), after, through)).collect()
    }
}

fn each(mut visit: impl FnMut(Record, Link) -> Result<()>) -> impl FnMut(Vec<(Record, Link)>) -> Result<()> {
    move |records| records.into_iter().try_for_each(|(record, link)| visit(record, link))
}
