//! Random users and faults, from a seed, against two replicas. The promises are checked against the simulated world.
//!
//! `SEEDS=100..200` chooses the seeds.

mod checker;
mod mischief;

use std::panic::{AssertUnwindSafe, catch_unwind};

use machinist::{
    history::replay::replay,
    journal::{Folder, History},
    rules::action::Verb,
    sim::World,
};

use self::{checker::Checker, mischief::Mischief};
use crate::support::*;

const STEPS: usize = 60;

/// Returns the head of each journal's chain.
fn play(seed: u64) -> Vec<String> {
    let temporary = tempfile::tempdir().unwrap();
    let terminated = World::simulate(&Folder::new(temporary.path().join("unused")), DAWN, async |world| {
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
    });

    let mut folders: Vec<_> = std::fs::read_dir(temporary.path()).unwrap().map(|entry| entry.unwrap().path()).collect();
    folders.sort();
    let (mut heads, mut recorded) = (Vec::new(), Vec::new());
    for folder in folders.into_iter().map(Folder::new).filter(Folder::has_journal) {
        let mut history = History::open(&folder).unwrap();
        heads.push(replay(&mut history).unwrap().head.hash.to_string());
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
        let passed = catch_unwind(AssertUnwindSafe(|| play(seed))).is_ok();
        assert!(passed, "seed {seed} failed; repeat it with SEEDS={seed}..{} tests/run the_promises_hold", seed + 1);
    }
}

#[test]
fn a_seed_plays_the_same_each_time() {
    assert_eq!(play(1_000_000), play(1_000_000));
}
