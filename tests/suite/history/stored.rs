//! What is stored comes back as it was, or not at all.

use std::{path::PathBuf, sync::LazyLock};

use anyhow::Result;
use machinist::{
    api::time::{Span, WallTime},
    journal::{Key, Period, Retention, Salvage, Sieve, Sizes, export, names},
    rules::state::State,
};
use proptest::{collection::vec, prelude::*, sample::Index};

use super::*;

const DAY: i64 = 86_400_000;

/// Real turns, since a state is folded from them.
static TURNS: LazyLock<Vec<Vec<Record>>> = LazyLock::new(|| {
    let (home, ()) = played(async |world| {
        world.start().await;
        world.fleet("workers", 12).await;
        restart(world, false).await;
        world.scale("workers", 2).await;
        world.until_running("workers", 2).await;
    });
    all_records(&home).chunk_by(|a, b| a.stamp.turn == b.stamp.turn).map(Into::into).collect()
});

#[derive(Clone, Debug)]
enum Step {
    /// Commits this many, one by one.
    Turns(usize),
    /// Sets the wall clock on or back.
    Jump(i64),
    Save,
    Reopen,
    /// Up to this far from the end.
    Trim(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        5 => (1..12usize).prop_map(Step::Turns),
        1 => (-DAY..3 * DAY).prop_map(Step::Jump),
        1 => Just(Step::Save),
        1 => Just(Step::Reopen),
        1 => (0..200u64).prop_map(Step::Trim),
    ]
}

/// A journal, and all that was ever put in it.
struct Subject {
    home: Home,
    journal: Option<Journal>,
    sizes: Sizes,
    written: Vec<Record>,
    state: State,
    turns: usize,
    skew: i64,
}

impl Subject {
    fn new(sizes: Sizes) -> Self {
        let (written, state) = Default::default();
        let mut subject = Self { home: Home::new(), journal: None, sizes, written, state, turns: 0, skew: 0 };
        subject.take(&Step::Reopen);
        subject
    }

    fn journal(&mut self) -> &mut Journal {
        self.journal.as_mut().unwrap()
    }

    fn take(&mut self, step: &Step) {
        match *step {
            Step::Turns(count) => {
                for mut turn in TURNS.iter().skip(self.turns).take(count).cloned() {
                    for record in &mut turn {
                        record.stamp.time.0 += self.skew;
                        self.state.fold(record, &mut Default::default());
                    }
                    self.journal().commit(&turn).unwrap();
                    self.written.extend(turn);
                    self.turns += 1;
                }
            }
            Step::Jump(by) => self.skew += by,
            Step::Save => self.journal.as_mut().unwrap().save(&self.state).unwrap(),
            Step::Reopen => {
                self.journal = None;
                let (journal, state) = open_journal(&folder(&self.home)).unwrap();
                assert_eq!(serde_json::json!(state), serde_json::json!(self.state));
                self.journal.insert(journal).sizes = self.sizes;
            }
            Step::Trim(spared) => {
                let retention = Retention { max_age: Span::minutes(60), ..Retention::default() };
                let (store, at_most) = (self.journal().store(), Seq(self.state.seq.0.saturating_sub(spared)));
                let before = store.start().unwrap().seq;
                retention.trim(&store, WallTime(i64::MAX), at_most).unwrap();
                assert!(store.start().unwrap().seq <= at_most.max(before));
            }
        }
    }
}

/// Fails if `history` gives an error, and panics if it gives anything but `written` from its start to its end.
fn compare(history: &mut History, written: &[Record]) -> Result<()> {
    let (start, end) = (history.start(), history.end().unwrap_or_default().seq);
    let (written, mut read) = (&written[..end.0 as usize], Vec::new());
    let (dropped, kept) = written.split_at(start.seq.0 as usize);
    history.scan(start, |record, _| {
        assert_eq!(record, kept[read.len()]);
        read.push(record);
        Ok(())
    })?;
    assert_eq!(read.len(), kept.len());
    assert!(kept.first().is_none_or(|first| first.seq == first.stamp.turn), "history begins within a turn");

    let mut folded = State::default();
    dropped.iter().for_each(|record| folded.fold(record, &mut Default::default()));
    assert_eq!(serde_json::json!(history.beginning()?.1), serde_json::json!(folded));
    for (name, machine) in &folded.facts.machines {
        let sighting = machinist::rules::event::Event::Machine(machine.seen.clone());
        assert!(
            history.opening().named([Key::of(name.as_str())])?.iter().any(|found| found.event() == Some(&sighting))
        );
    }
    kept.iter().for_each(|record| folded.fold(record, &mut Default::default()));
    assert_eq!(serde_json::json!(history.latest()?), serde_json::json!(folded));

    for probe in kept.iter().step_by(37) {
        let time = probe.stamp.time;
        let later = kept.iter().find(|record| record.stamp.time > time);
        assert_eq!(history.seq_at(time)?, later.map_or(Seq::LAST, |record| Seq(record.seq.0 - 1)));
        let name = names(probe).pop();
        for period in [Period::default(), Period { since: Some(time), until: Some(WallTime(time.0 + 5000)) }] {
            let found = history.find(&Sieve { period, keys: name.map(Key::of).into_iter().collect() })?;
            let named = kept.iter().filter(|record| name.is_none_or(|name| names(record).contains(&name)));
            let mut wanted = named.filter(|record| period.contains(record.stamp.time));
            assert!(found.is_sorted() && wanted.all(|record| found.binary_search(&record.seq).is_ok()));
        }
    }
    Ok(())
}

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn files(home: &Home) -> Files {
    let relative = |(path, bytes): (PathBuf, _)| (path.strip_prefix(home.path("")).unwrap().into(), bytes);
    contents(&home.path("data")).into_iter().map(relative).collect()
}

fn home_with(files: &Files) -> Home {
    let home = Home::new();
    for (path, bytes) in files {
        fs::create_dir_all(home.path(path).parent().unwrap()).and_then(|()| fs::write(home.path(path), bytes)).unwrap();
    }
    home
}

fn is_sealed(path: &Path) -> bool {
    path.starts_with("data/sealed")
}

/// With a cut, closed files, an open one, saved states and turns in sled.
static AGED: LazyLock<(Files, Vec<Record>)> = LazyLock::new(|| {
    let mut subject = Subject::new(Sizes { batch: 40, file: 120 });
    let fifth = || Step::Turns(TURNS.len() / 5);
    for step in [fifth(), Step::Save, Step::Trim(0), fifth(), fifth(), Step::Save, fifth(), Step::Save] {
        subject.take(&step);
    }
    subject.journal().sizes = Sizes::default();
    subject.take(&fifth());
    assert!(subject.journal().store().start().unwrap().seq > Seq(0));
    (files(&subject.home), subject.written)
});

/// Where to harm some bytes, and the bits to flip there. With none, the rest is cut off.
fn harm() -> impl Strategy<Value = (Index, Option<u8>)> {
    (any::<Index>(), proptest::option::weighted(0.7, 1..=255u8))
}

fn inflict((place, flip): (Index, Option<u8>), bytes: &mut Vec<u8>) {
    let place = place.index(bytes.len());
    match flip {
        Some(bits) => bytes[place] ^= bits,
        None => bytes.truncate(place),
    }
}

proptest! {
    // PROPTEST_CASES asks for more.
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 8, ..ProptestConfig::default() })]

    #[test]
    fn any_series_of_steps_reads_back_the_same(batch in 1..150u64, file in 1..400u64, steps in vec(step(), 0..30)) {
        let mut subject = Subject::new(Sizes { batch, file });
        steps.iter().for_each(|step| subject.take(step));
        subject.journal().serve().unwrap();
        let mut beside = History::open(&folder(&subject.home)).unwrap();
        prop_assert_eq!(beside.end().unwrap_or_default().seq, subject.state.seq);
        compare(&mut beside, &subject.written).unwrap();

        subject.journal = None;
        let (mut stopped, path) = (History::open(&folder(&subject.home)).unwrap(), subject.home.path("all.jsonl"));
        export(&mut stopped, Period::default(), &mut fs::File::create(&path).unwrap()).unwrap();
        let mut exported = History::from_export(&path).unwrap();
        prop_assert_eq!((exported.start(), exported.end()), (beside.start(), beside.end()));
        compare(&mut exported, &subject.written).unwrap();
    }

    #[test]
    fn a_harmed_folder_gives_an_error_or_the_right_records(file: Index, harm in harm()) {
        let (mut harmed, written) = (AGED.0.clone(), &AGED.1);
        let file = file.index(harmed.len());
        inflict(harm, harmed.values_mut().nth(file).unwrap());
        let home = home_with(&harmed);
        if let Ok(mut history) = History::open(&folder(&home)) {
            prop_assert_eq!(history.end().unwrap().seq.0, written.len() as u64);
            let _ = compare(&mut history, written);
        }
        if let Ok(Salvage { mut history, damage }) = Salvage::of(&folder(&home)) {
            let end = history.end().unwrap().seq.0 as usize;
            prop_assert!(written.get(end).is_none_or(|next| damage.is_some() && next.seq == next.stamp.turn));
            compare(&mut history, written).unwrap();
        }
        match open_journal(&folder(&home)) {
            Ok((journal, _)) => prop_assert_eq!(journal.head().seq.0, written.len() as u64),
            Err(_) => prop_assert!(files(&home) == harmed, "a refused folder was changed"),
        }
    }

    #[test]
    fn a_harmed_export_gives_an_error_or_the_right_records(harm in harm(), compressed: bool) {
        static WHOLE: LazyLock<Vec<u8>> = LazyLock::new(|| home_with(&AGED.0).run(&["export", "-"]).into());
        let mut bytes = if compressed { zstd::encode_all(&WHOLE[..], 1).unwrap() } else { WHOLE.clone() };
        inflict(harm, &mut bytes);
        let home = Home::new();
        fs::write(home.path("harmed"), bytes).unwrap();
        if let Ok(mut history) = History::from_export(&home.path("harmed")) {
            prop_assert_eq!(history.end().unwrap().seq.0, AGED.1.len() as u64);
            compare(&mut history, &AGED.1).unwrap();
        }
    }
}

/// Each change adds to the shelf, commits in sled, and then removes from the shelf. The folder is put together as a
/// crash would leave it in each of those.
#[test]
fn a_crash_within_any_change_leaves_the_journal_before_it_or_after_it() {
    let mut subject = Subject::new(Sizes { batch: 30, file: 80 });
    let turns = |count| vec![Step::Turns(1); count];
    let steps =
        [turns(14), vec![Step::Save], turns(4), vec![Step::Save, Step::Trim(40), Step::Jump(2 * DAY)], turns(2)];
    let mut crashes = 0;
    for step in steps.concat().into_iter().chain([Step::Save, Step::Trim(0)]) {
        let ends = |subject: &mut Subject| (subject.journal().store().start().unwrap(), subject.journal().head());
        let (before, ends_before) = (files(&subject.home), ends(&mut subject));
        subject.take(&step);
        let (after, ends_after) = (files(&subject.home), ends(&mut subject));
        let grown: Vec<_> =
            after.iter().filter(|(path, new)| is_sealed(path) && before.get(*path) != Some(new)).collect();
        if grown.is_empty() {
            continue;
        }
        let written = |quarters: usize| {
            let part = |(path, new): &(&PathBuf, &Vec<u8>)| {
                let old = before.get(*path).map_or(0, Vec::len);
                ((*path).clone(), new[..old + (new.len() - old) * quarters / 4].to_vec())
            };
            (before.clone().into_iter().chain(grown.iter().map(part)).collect(), ends_before)
        };
        let unswept = before.clone().into_iter().filter(|(path, _)| is_sealed(path)).chain(after.clone()).collect();
        for (crashed, (start, head)) in [written(0), written(1), written(4), (unswept, ends_after)] {
            let home = home_with(&crashed);
            let salvage = Salvage::of(&folder(&home)).unwrap();
            assert!(salvage.damage.is_none() && salvage.history.end().unwrap_or_default() == head, "{step:?}");
            let mut journal = open(&home);
            assert_eq!((journal.store().start().unwrap(), journal.head()), (start, head), "{step:?}");
            let sealed =
                |files: &Files| Files::from_iter(files.clone().into_iter().filter(|(path, _)| is_sealed(path)));
            assert!([&before, &after].into_iter().any(|whole| sealed(whole) == sealed(&files(&home))), "{step:?}");
            journal.sizes = Sizes { batch: 1, file: 1 };
            journal.commit(&subject.written[head.seq.0 as usize..]).unwrap();
            compare(&mut History::of(journal.store()).unwrap(), &subject.written).unwrap();
            crashes += 1;
        }
    }
    assert!(crashes >= 40, "{crashes}");
}

#[test]
fn a_lost_or_damaged_sealed_file_is_named() {
    let (path, bytes) = AGED.0.iter().find(|(path, _)| path.extension().is_some_and(|kind| kind == "records")).unwrap();
    let (home, name) = (home_with(&AGED.0), path.file_name().unwrap().to_str().unwrap());
    let mut flipped = bytes.clone();
    flipped[200] ^= 1;
    fs::write(home.path(path), flipped).unwrap();
    assert_says(&home.refuse(&["replay"]), &[name, "is damaged"]);
    fs::write(home.path(path), &bytes[..bytes.len() - 1]).unwrap();
    assert_says(&home.refuse(&["status"]), &[name, "is cut short"]);
    fs::remove_file(home.path(path)).unwrap();
    assert_says(&home.refuse(&["status"]), &[name, "is missing", "export --salvage"]);
}

#[test]
fn sealed_records_outlive_the_loss_of_sled() {
    let home = home_with(&AGED.0);
    fs::remove_dir_all(home.path("data/sled")).unwrap();
    let Salvage { mut history, damage } = Salvage::of(&folder(&home)).unwrap();
    assert_says(&damage.unwrap().to_string(), &["sled/db is missing"]);
    assert_eq!(history.end().unwrap().seq.0 as usize, TURNS[..TURNS.len() / 5 * 4].iter().map(Vec::len).sum::<usize>());
    compare(&mut history, &AGED.1).unwrap();

    for name in ["FORMAT", "HEAD"] {
        fs::remove_file(home.path("data").join(name)).unwrap();
    }
    assert!(open_journal(&folder(&home)).is_err(), "it passed for a new folder");
}

#[test]
fn a_reader_is_not_disturbed_by_what_is_sealed_and_saved_meanwhile() {
    let mut subject = Subject::new(Sizes { batch: 30, file: 300 });
    [Step::Turns(10), Step::Save, Step::Turns(3)].iter().for_each(|step| subject.take(step));
    subject.journal().serve().unwrap();
    let (mut history, head) = (History::open(&folder(&subject.home)).unwrap(), subject.journal().head());
    [Step::Turns(50), Step::Save].iter().for_each(|step| subject.take(step));
    assert_eq!(history.end(), Some(head));
    compare(&mut history, &subject.written).unwrap();
}

#[test]
fn a_damaged_index_does_not_stop_the_recording() {
    let mut subject = Subject::new(Sizes { batch: 30, file: 100_000 });
    subject.take(&Step::Turns(TURNS.len() / 2));
    subject.take(&Step::Save);
    let (path, mut bytes) = files(&subject.home).into_iter().find(|(path, _)| is_sealed(path)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(subject.home.path(path), bytes).unwrap();
    [Step::Jump(2 * DAY), Step::Turns(TURNS.len()), Step::Reopen].iter().for_each(|step| subject.take(step));
    assert_eq!(records(&mut History::of(subject.journal().store()).unwrap()), subject.written);
}

#[test]
fn a_garbled_head_file_costs_no_record() {
    let home = home_with(&AGED.0);
    fs::write(home.path("data/HEAD"), b"00\xff1\n").unwrap();
    assert_eq!(open(&home).head().seq.0 as usize, AGED.1.len());
}

#[test]
fn a_short_max_age_reaches_the_records_of_a_quiet_fleet() {
    let (mut subject, retention) =
        (Subject::new(Sizes::default()), Retention { max_age: Span::minutes(60), ..Retention::default() });
    subject.journal().seal_for(&retention);
    [Step::Turns(5), Step::Jump(DAY / 12)].iter().for_each(|step| subject.take(step));
    let old = subject.state.seq;
    subject.take(&Step::Turns(1));
    let (store, now) = (subject.journal().store(), subject.state.stamp.time);
    assert_eq!(retention.trim(&store, now, Seq::LAST).unwrap().dropped, old.0);
}
