//! Questions about the past, asked of journals that the simulated world leaves.

mod archive;
mod audit;
mod export;
mod observe;
mod replay;
mod retention;
mod scenes;
mod stored;
mod why;

use std::{collections::BTreeMap, fs, path::Path};

use machinist::{
    actors::Clock,
    journal::{Folder, History, Journal},
    rules::{
        record::{Record, Seq, Stamp},
        seen::MachineSeen,
    },
    sim::World,
};

use crate::support::*;

fn folder(home: &Home) -> Folder {
    Folder::new(home.path("data"))
}

/// Plays `script`, which starts the daemon itself, and leaves the journal where the home's commands look.
fn played<T>(script: impl AsyncFnOnce(&mut World) -> T) -> (Home, T) {
    let home = Home::new();
    let result = World::simulate(&folder(&home), DAWN, async |world| {
        let result = script(world).await;
        if world.is_running() {
            world.stop().await;
        }
        result
    });
    (home, result)
}

/// Three workers from 09:00. At 10:00 the autoscaler removes the one returned, and at 11:00 it adds one.
fn morning() -> (Home, MachineSeen) {
    played(async |world| {
        world.start().await;
        let removed = world.fleet("workers", 3).await.remove(0);
        let autoscaler = world.named("cluster-autoscaler");
        until_hour(world.clock, 1).await;
        autoscaler.mark(&removed).await;
        autoscaler.scale("workers", 2).await;
        until_hour(world.clock, 2).await;
        autoscaler.scale("workers", 3).await;
        world.until_running("workers", 3).await;
        removed
    })
}

async fn until_hour(clock: Clock, hours_after_dawn: u64) {
    let time = DAWN + std::time::Duration::from_secs(hours_after_dawn * 3600 + 1);
    tokio::time::sleep(time.since(clock.now())).await;
}

fn open(home: &Home) -> Journal {
    open_journal(&folder(home)).unwrap().0
}

/// Every file under `path`.
pub fn contents(path: &Path) -> BTreeMap<std::path::PathBuf, Vec<u8>> {
    let entries = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    entries
        .flat_map(|path| if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

fn all_records(home: &Home) -> Vec<Record> {
    records(&mut History::open(&folder(home)).unwrap())
}

/// A new journal, with a sound hash chain, of the records that `edit` makes of each old one.
fn rewritten(home: &Home, mut edit: impl FnMut(Record) -> Vec<Record>) -> Home {
    let (copy, old) = (Home::new(), all_records(home));
    let mut journal = open(&copy);
    for turn in old.chunk_by(|a, b| a.stamp.turn == b.stamp.turn) {
        let first = journal.head().seq.next();
        let numbered = turn.iter().cloned().flat_map(&mut edit).zip(first.0..).map(|(record, seq)| Record {
            seq: Seq(seq),
            stamp: Stamp { turn: first, ..record.stamp },
            ..record
        });
        journal.commit(&numbered.collect::<Vec<_>>()).unwrap();
    }
    copy
}

/// What a command that must succeed says on standard error.
fn complaints(home: &Home, words: &[&str]) -> String {
    let output = home.command(words).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn json_lines(text: &str) -> Vec<serde_json::Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}
