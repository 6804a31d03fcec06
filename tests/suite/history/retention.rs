use std::time::Duration;

use bytesize::ByteSize;
use machinist::{api::time::Span, history::replay::replay, journal::Retention};

use super::*;

const DAY: Duration = Duration::from_secs(86_400);

/// Sixty machines at dawn, and sixty more two days later.
fn busy_days() -> (Home, MachineSeen) {
    played(async |world| {
        world.start().await;
        let machine = world.fleet("early", 60).await.remove(0);
        world.stop().await;
        until_hour(world.clock, 48).await;
        world.start().await;
        world.fleet("late", 60).await;
        machine
    })
}

#[test]
fn old_records_go_and_what_remains_replays_and_explains() {
    let (home, machine) = busy_days();
    let (late, status) = (["audit", "--all", "--since", "2026-03-03"], home.run(&["status"]));
    let before = home.run(&late);
    let retention = Retention { max_age: Span::from(DAY), ..Retention::default() };
    let journal = open(&home);
    assert_eq!(retention.trim(&journal.store(), DAWN + DAY, Seq::LAST).unwrap().dropped, 0);
    assert!(retention.trim(&journal.store(), DAWN + 2 * DAY, Seq::LAST).unwrap().dropped > 1000);
    drop(journal);

    assert_says(&home.run(&["replay"]), &["are reproduced"]);
    assert_eq!((home.run(&late), home.run(&["status"])), (before, status));
    assert_says(&home.run(&["why", &node(&machine)]), &["is running", "there when history begins"]);
    assert_says(&home.refuse(&["why", "no-such-name"]), &["History begins at record"]);
}

#[test]
fn a_daemon_goes_on_from_a_journal_that_has_aged_out_entirely() {
    let (home, machine) = played(async |world| {
        world.start().await;
        let machine = world.fleet("workers", 20).await.remove(0);
        world.stop().await;
        let (journal, _) = Journal::open(&world.folder).await.unwrap();
        let trimmed = Retention::default().trim(&journal.store(), DAWN + 91 * DAY, Seq::LAST).unwrap();
        assert_eq!(trimmed.dropped, journal.head().seq.0);
        drop(journal);
        world.start().await;
        world.scale("workers", 0).await;
        world.until_running("workers", 0).await;
        restart(world, false).await;
        machine
    });
    assert!(replay(&mut History::open(&folder(&home)).unwrap()).unwrap().decisions > 20);
    assert_says(&home.run(&["why", &node(&machine)]), &["was terminated", "replicas 20 → 0"]);
}

#[test]
fn size_is_kept_within_its_limit_but_never_at_the_cost_of_what_the_archive_lacks() {
    let (home, _) = busy_days();
    let journal = open(&home);
    let (store, full) = (journal.store(), journal.store().bytes().unwrap());
    let retention = Retention { max_size: ByteSize(full * 3 / 4), ..Retention::default() };
    let held = retention.trim(&store, DAWN, Seq(1)).unwrap();
    assert!(held.dropped == 0 && held.held > 1000, "{held:?}");
    assert!(retention.trim(&store, DAWN, Seq::LAST).unwrap().dropped > held.held);
    let on_disk: usize = contents(&home.path("data/sealed")).values().map(Vec::len).sum();
    assert!(on_disk as u64 <= store.bytes().unwrap() && store.bytes().unwrap() <= retention.max_size.0);
    assert!(replay(&mut History::of(store).unwrap()).unwrap().records > 500);
}
