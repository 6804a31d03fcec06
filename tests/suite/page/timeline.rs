//! What is sent to be drawn.

use itertools::Itertools;
use machinist::{
    cluster::Resource,
    history::{
        overview::Overview,
        status::state_at,
        timeline::{Position, Timeline},
    },
    journal::Period,
    sim::World,
};
use serde_json::{Value, json};

use super::*;

const CONDITION: i64 = 1;
const WITHHELD: i64 = 4;

/// Each stroke's lane, kind, word and text.
fn strokes(journals: &mut [History], period: Period, step: u64) -> Vec<(i64, i64, String, String)> {
    let mut timeline = Timeline::new(period);
    while timeline.read(journals, step).unwrap() {}
    let sent = json!(timeline.after(Position::default()));
    let text = |number: i64| sent["texts"][number as usize].as_str().unwrap().to_owned();
    let numbers = sent["strokes"].as_array().unwrap().iter().filter_map(Value::as_i64);
    numbers.tuples().map(|(_, _, lane, kind, word, said)| (lane, kind, text(word), text(said))).collect()
}

fn opened(home: &Home) -> History {
    History::open(&Folder::new(home.path("data"))).unwrap()
}

#[actix::test]
async fn lanes_agree_with_the_state_wherever_a_range_begins_and_ends_and_however_it_is_read() {
    for scene in ["partition", "stopped-instance", "wrong-node"] {
        let records = records(&mut History::from_export(PARTITION.replace("partition", scene).as_ref()).unwrap());
        let home = home_with(&records).await;
        let journals = &mut [opened(&home)];
        let times = records.iter().map(|record| record.stamp.time).dedup().collect_vec();
        for (since, until) in times.iter().step_by(times.len() / 5).copied().tuple_windows() {
            let period = Period { since: Some(since), until: Some(until) };
            let drawn = strokes(journals, period, 100_000);
            assert_eq!(drawn, strokes(journals, period, 97));
            let last = drawn.iter().rev().filter(|stroke| stroke.1 == CONDITION).unique_by(|stroke| stroke.0);
            let counts = last.map(|stroke| &stroke.2).filter(|word| !word.is_empty()).counts();
            let overview = Overview::of(&state_at(journals, Some(until)).unwrap());
            assert_eq!(json!(counts), json!(overview)["conditions"], "{scene} at {until}");
        }
    }
}

#[test]
fn a_lane_goes_on_in_the_next_journal_and_an_observers_decisions_are_withheld() {
    let (first, second) = (Home::new(), Home::new());
    World::simulate(&Folder::new(first.path("data")), DAWN, async |world| {
        world.start().await;
        world.fleet("workers", 1).await;
        world.stop().await;
        world.pass(600).await;
        (world.folder, world.observing) = (Folder::new(second.path("data")), true);
        world.start().await;
        world.pass(10).await;
        world.scale("workers", 0).await;
        world.pass(10).await;
        world.stop().await;
    });
    let journals = &mut [opened(&first), opened(&second)];
    let drawn = strokes(journals, Period::default(), 100_000);
    let conditions = drawn.iter().filter(|stroke| stroke.1 == CONDITION).collect_vec();
    assert!(conditions.iter().map(|stroke| stroke.0).all_equal());
    let said = conditions.iter().map(|(_, _, word, text)| format!("{word}{text}")).join(", ");
    assert!(said.ends_with("Provisioned, Running, the journal ends, Running"), "{said}");
    assert!(drawn.iter().any(|stroke| stroke.1 == WITHHELD && stroke.2 == "remove"), "{drawn:?}");

    let later = Period { since: Some(DAWN + std::time::Duration::from_secs(300)), until: None };
    assert!(strokes(journals, later, 100_000).iter().all(|stroke| stroke.2 != "launch"));
}

#[test]
fn a_node_that_went_before_the_range_and_a_long_wait_are_trouble() {
    let home = Home::new();
    let (stuck, since) = World::simulate(&Folder::new(home.path("data")), DAWN, async |world| {
        world.start().await;
        let machines = world.fleet("workers", 5).await;
        let hook = json!({"spec": {"lifecycleHooks": {"preDrain": [{"name": "backup", "owner": "dba"}]}}});
        world.patch(&Resource::MACHINES, &machines[0].name, hook).await;
        world.delete(&Resource::MACHINES, &machines[0].name).await;
        world.delete(&Resource::NODES, node(&machines[1])).await;
        world.pass(60).await;
        let since = world.clock.now();
        world.pass(3600).await;
        world.delete(&Resource::MACHINES, &machines[2].name).await;
        world.pass(60).await;
        world.stop().await;
        ([0, 1].map(|at| machines[at].name.clone()), since)
    });
    let (mut timeline, journals) = (Timeline::new(Period { since: Some(since), until: None }), &mut [opened(&home)]);
    while timeline.read(journals, 100_000).unwrap() {}
    assert_eq!(timeline.machines().take(2).cloned().sorted().collect_vec(), stuck.into_iter().sorted().collect_vec());
}
