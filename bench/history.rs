//! Times the query commands and the daemon's start on a long journal: 5,000 machines that churn, in 50 sets under one
//! health check. The first argument is the number of records; further words choose the figures whose names have them.
//!
//! `bench/run --bench history -- 10000000`

#[allow(dead_code, unused_imports, reason = "shared with the tests, which use all of it")]
#[path = "../tests/suite/support/mod.rs"]
mod support;
#[path = "history/world.rs"]
mod world;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use machinist::{
    api::time::{Span, WallTime},
    journal::{Folder, History, Journal, Retention, Sizes},
    rules::record::Seq,
};
use serde_json::Value;
use support::{DAWN, Home, Rig};
use wait4::{ResUse, Wait4};

/// A synced commit for each of ten million records' turns would take a quarter of an hour. Sealed files are the same
/// either way, and the last turns are committed one by one, so sled is as a daemon leaves it.
const TURN_BY_TURN: u64 = 100_000;
const SMALL_JOURNAL: u64 = 500_000;
const HOUR: Duration = Duration::from_secs(3600);

fn main() {
    let mut words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    // Journals are made by another process, because a child's peak memory counts from its parent's.
    if let [make, path, records, turn_by_turn] = &words[..]
        && make == "make"
    {
        return make_journal(&Folder::new(path), records.parse().unwrap(), turn_by_turn.parse().unwrap());
    }
    let records = words.first().map_or(10_000_000, |size| size.parse().expect("the size is a number of records"));
    let bench = Bench { chosen: words.split_off(words.len().min(1)), journal: kept_journal(records) };
    let mut home = Home::new();
    home.env.push(("MACHINIST_DATA_DIR", bench.journal.display().to_string()));
    let subjects = Subjects::of(&bench.journal, &home);
    println!("{} records: {}", subjects.records, disk(&bench.journal, subjects.records));
    if bench.wants("turn by turn") {
        let path = home.path("small");
        make_apart(&path, SMALL_JOURNAL, u64::MAX);
        println!("  {} (goal: 150)", disk(&path, length(&path)));
    }
    bench.queries(&home, &subjects, "stopped", "500 ms");
    bench.long_reads(&home, &subjects);
    if bench.wants("beside the daemon") {
        actix::System::new().block_on(bench.beside_daemon(&subjects));
    }
}

fn kept_journal(records: u64) -> PathBuf {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("history-{records}"));
    if path.exists() {
        println!("Using {}. Remove it after a change to the rules or the format.", path.display());
    } else {
        let draft = path.with_extension("draft");
        let _ = fs::remove_dir_all(&draft);
        make_apart(&draft, records, TURN_BY_TURN);
        fs::rename(draft, &path).unwrap();
    }
    path
}

fn make_apart(path: &Path, records: u64, turn_by_turn: u64) {
    let mut make = Command::new(std::env::current_exe().unwrap());
    let took = run(make.arg("make").arg(path).args([records, turn_by_turn].map(|number| number.to_string())));
    println!("  made in {took}");
}

/// Ends as a daemon does that is killed just before a save, after retention has cut: the slowest journal to open.
fn make_journal(folder: &Folder, records: u64, turn_by_turn: u64) {
    let (mut journal, _) = support::open_journal(folder).unwrap();
    let (mut world, mut waiting, mut commits) = (world::World::new(DAWN), Vec::new(), Vec::new());
    let (mut turns, dropped) = (0, 2 * Sizes::default().file);
    let save_every = Journal::save_every(5000);
    let end = (records + dropped).next_multiple_of(save_every);
    while world.state.seq.0 < end {
        waiting.extend(world.turn());
        turns += 1;
        let (head, began) = (world.state.seq.0, Instant::now());
        let (is_alone, is_due) =
            (end.saturating_sub(head) < turn_by_turn, head / save_every > journal.saved.0 / save_every);
        if is_alone || is_due || journal.head().seq.0 + journal.sizes.batch <= head {
            journal.commit(&waiting).unwrap();
            commits.extend(is_alone.then(|| began.elapsed()));
            waiting.clear();
        }
        if is_due && head < end {
            journal.save(&world.state).unwrap();
        }
    }
    let retention = Retention { max_age: Span::minutes(60), ..Retention::default() };
    retention.trim(&journal.store(), WallTime(i64::MAX), Seq(dropped)).unwrap();
    commits.sort();
    let [median, p99] = [50, 99].map(|share| commits[commits.len() * share / 100]);
    let (days, per_turn) = (world.state.stamp.time.since(DAWN).as_secs_f64() / 86_400.0, end as f64 / f64::from(turns));
    println!(
        "Made {days:.1} days of {per_turn:.1} records a turn, with {} machines at the end.",
        world.state.facts.machines.len()
    );
    println!("  {} turns committed one by one: median {median:.0?}, p99 {p99:.0?}", commits.len());
}

fn length(path: &Path) -> u64 {
    let history = History::open(&Folder::new(path)).unwrap();
    history.end().unwrap().seq.0 - history.start().seq.0
}

fn files(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn disk(path: &Path, records: u64) -> String {
    let size = |path: &Path| files(path).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    let (all, sled) = (ByteSize(size(path)), ByteSize(size(&path.join("sled"))));
    format!("{all} on disk, {sled} of it in sled: {} bytes a record", all.0 / records)
}

/// What to ask about: things from the middle of the journal.
struct Subjects {
    records: u64,
    middle: WallTime,
    end: WallTime,
    /// As `audit` lists it.
    termination: Value,
}

impl Subjects {
    fn of(journal: &Path, home: &Home) -> Self {
        let mut history = History::open(&Folder::new(journal)).unwrap();
        let (first, end) = (history.first_time().unwrap().unwrap(), history.last_time().unwrap());
        let middle = first + end.since(first) / 2;
        let [since, until] = [middle, middle + HOUR].map(|time| time.to_string());
        let listed = home.run(&["audit", "--action", "terminate", "-o", "json", "--since", &since, "--until", &until]);
        let termination = serde_json::from_str(listed.lines().next().unwrap()).unwrap();
        Self { records: length(journal), middle, end, termination }
    }

    fn name(&self, kind: &str) -> &str {
        self.termination[kind].as_str().unwrap()
    }
}

struct Took {
    wall: Duration,
    used: ResUse,
}

impl std::fmt::Display for Took {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let usage = &self.used.rusage;
        write!(f, "{:.1?} ({:.1?} of CPU, {} at peak)", self.wall, usage.utime + usage.stime, ByteSize(usage.maxrss))
    }
}

fn run(command: &mut Command) -> Took {
    let began = Instant::now();
    let used = command.spawn().and_then(Wait4::wait4).unwrap();
    assert!(used.status.success(), "{:?} failed", command.get_args());
    Took { wall: began.elapsed(), used }
}

struct Bench {
    journal: PathBuf,
    chosen: Vec<String>,
}

impl Bench {
    fn wants(&self, figure: &str) -> bool {
        self.chosen.is_empty() || self.chosen.iter().any(|word| figure.contains(word))
    }

    /// Prints the median of `runs`.
    fn time(&self, home: &Home, figure: &str, runs: usize, words: &[&str]) -> Option<Duration> {
        if !self.wants(figure) {
            return None;
        }
        let once = |_| run(home.command(words).stdout(Stdio::null()).stderr(Stdio::null()));
        let mut all: Vec<_> = (0..runs).map(once).collect();
        all.sort_by_key(|took| took.wall);
        println!("{figure}: {}", all[runs / 2]);
        Some(all[runs / 2].wall)
    }

    fn queries(&self, home: &Home, subjects: &Subjects, place: &str, goal: &str) {
        let [since, until] = [subjects.middle, subjects.middle + HOUR].map(|time| time.to_string());
        let time = |what: &str, words: &[&str]| self.time(home, &format!("{place}, {what}"), 9, words);
        for kind in ["machine", "node", "instance"] {
            time(&format!("why for one {kind} (goal: {goal})"), &["why", subjects.name(kind)]);
        }
        time(&format!("audit for one machine (goal: {goal})"), &["audit", "--machine", subjects.name("machine")]);
        time(&format!("audit for one hour (goal: {goal})"), &["audit", "--since", &since, "--until", &until]);
    }

    fn long_reads(&self, home: &Home, subjects: &Subjects) {
        self.time(home, "why for one set", 3, &["why", subjects.name("set")]);
        self.time(home, "status", 3, &["status"]);
        self.time(home, "status in the middle", 3, &["status", "--at", &subjects.middle.to_string()]);
        self.time(home, "audit --count of every termination", 1, &["audit", "--count", "--action", "terminate"]);
        if let Some(took) = self.time(home, "replay", 1, &["replay"]) {
            println!("  {:.2} million records a second (goal: 1)", subjects.records as f64 / took.as_secs_f64() / 1e6);
        }
        let since = WallTime(subjects.end.0 - 86_400_000).to_string();
        self.time(home, "last day, audit --count --all", 3, &["audit", "--count", "--all", "--since", &since]);
        if self.time(home, "last day, export", 1, &["export", "day.jsonl.zst", "--since", &since]).is_some() {
            self.time(
                home,
                "last day, export, why --from it",
                1,
                &["why", subjects.name("set"), "--from", "day.jsonl.zst"],
            );
        }
    }

    /// On a copy, with a real API server. That has no Machines, so the start is timed without their listing.
    async fn beside_daemon(&self, subjects: &Subjects) {
        let mut rig = Rig::start().await;
        for file in files(&self.journal) {
            let copy = rig.home.path("data").join(file.strip_prefix(&self.journal).unwrap());
            fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(file, &copy)).unwrap();
            fs::File::open(copy).unwrap().sync_all().unwrap();
        }
        rig.home.env.push(("MACHINIST_RETENTION__MAX_AGE", "36500d".into()));
        rig.home.env.push(("MACHINIST_RETENTION__MAX_SIZE", "1 TiB".into()));
        let (began, daemon) = (Instant::now(), rig.home.spawn(&["run"]));
        // A standby is ready too, but has not opened the journal.
        while !(daemon.log().contains("the journal in") && daemon.readiness() == Some(200)) {
            assert!(began.elapsed() < Duration::from_secs(60), "the daemon is not ready");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        println!("the daemon's start to ready (goal: 2 s): {:.1?}", began.elapsed());
        self.queries(&rig.home, subjects, "beside the daemon", "50 ms");
    }
}
