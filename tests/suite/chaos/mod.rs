//! Random users and faults, from a seed, against two replicas. The promises are checked against the simulated world.
//!
//! `SEEDS=100..200` chooses the seeds.

mod checker;
mod mischief;

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use itertools::Itertools;
use machinist::{
    api::ids::InstanceId,
    history::replay::replay,
    journal::{Folder, History},
    rules::action::Verb,
    sim::World,
};

use self::{checker::Checker, mischief::Mischief};
use crate::support::*;

const STEPS: usize = 60;

/// Leaves each disk's journal in `disks`, and returns the instances that EC2 terminated.
fn wreak(seed: u64, disks: &Path) -> Vec<InstanceId> {
    World::simulate(&Folder::new(disks.join("unused")), DAWN, async |world| {
        let prompt = serde_json::json!({"unneededTime": "5s", "delayAfterAdd": "5s", "delayAfterFailure": "5s"});
        world.prepare_autoscaling(serde_json::json!({"scaleDown": prompt})).await;
        let checker = Checker::start(world);
        let mut mischief = Mischief::prepare(world, &checker, seed).await;
        for _ in 0..STEPS {
            mischief.step().await;
            checker.check();
        }
        mischief.heal().await;
        checker.check_settled(world).await;
        mischief.end().await;
        world.ec2.model().terminated.clone()
    })
}

fn journals(disks: &Path) -> impl Iterator<Item = History> {
    let folders = std::fs::read_dir(disks).unwrap().map(|entry| entry.unwrap().path()).sorted();
    folders.map(Folder::new).filter(Folder::has_journal).map(|folder| History::open(&folder).unwrap())
}

/// Returns the head of each journal's chain.
fn play(seed: u64, disks: &Path) -> Vec<String> {
    let terminated = wreak(seed, disks);
    let (mut heads, mut recorded) = (Vec::new(), Vec::new());
    for mut history in journals(disks) {
        heads.push(replay(&mut history).unwrap().head.hash.to_string());
        compare_counts(&mut history, 2);
        let told = Told(records(&mut history));
        recorded
            .extend(told.decisions(Verb::Terminate).iter().filter_map(|decision| decision.subject.instance.clone()));
    }
    assert!(terminated.iter().all(|id| recorded.contains(id)), "an instance was terminated off the record");
    heads
}

#[test]
fn the_promises_hold() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..6".into());
    let (first, end) = seeds.split_once("..").expect("SEEDS is a range such as 0..100");
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    assert!(!seeds.is_empty(), "SEEDS is an empty range");
    for seed in seeds {
        let disks = tempfile::tempdir().unwrap();
        if catch_unwind(AssertUnwindSafe(|| play(seed, disks.path()))).is_err() {
            let (next, kept) = (seed + 1, disks.keep());
            panic!(
                "seed {seed} failed; repeat it with SEEDS={seed}..{next} tests/run the_promises_hold; its journals are in {}",
                kept.display()
            );
        }
    }
}

#[test]
fn a_seed_plays_the_same_each_time() {
    let [first, second] = [(); 2].map(|()| play(1_000_000, tempfile::tempdir().unwrap().path()));
    assert_eq!(first, second);
}

#[test]
fn counts_kept_turn_by_turn_equal_counts_made_afresh() {
    let temporary = tempfile::tempdir().unwrap();
    wreak(100, temporary.path());
    let compared: usize = journals(temporary.path()).map(|mut history| compare_counts(&mut history, usize::MAX)).sum();
    assert!(compared > 500);
}
