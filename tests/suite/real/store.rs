use std::fs;

use machinist::{
    journal::{Folder, History},
    rules::own::Own,
    sim::World,
};

use crate::{history::contents, support::*};

/// A data folder as a daemon that was killed leaves it.
fn used(home: &Home, machines: u32) -> Folder {
    let folder = Folder::new(home.path("data"));
    World::simulate(&folder, DAWN, async |world| {
        world.start().await;
        world.fleet("workers", machines).await;
        world.crash().await;
    });
    folder
}

fn assert_refused_untouched(home: &Home, folder: &Folder, why: &str) {
    let before = contents(folder.path());
    let error = open_journal(folder).err().expect("the store is refused").to_string();
    assert!(error.contains(why), "{error}");
    assert!(home.refuse(&["audit"]).contains(why));
    assert!(before == contents(folder.path()), "the store was changed");
}

#[test]
fn a_newer_store_is_refused_and_left_as_it_is() {
    let home = Home::new();
    let folder = used(&home, 2);
    fs::write(home.path("data/FORMAT"), "99\n").unwrap();
    assert_refused_untouched(&home, &folder, "has format 99");
}

#[test]
fn a_store_that_claims_no_format_is_not_taken_for_a_new_one() {
    let home = Home::new();
    let folder = used(&home, 2);
    fs::write(home.path("data/FORMAT"), "0\n").unwrap();
    assert_refused_untouched(&home, &folder, "is damaged");
}

#[test]
fn a_damaged_store_is_refused_and_left_as_it_is() {
    let damages: [fn(&mut Vec<u8>); 3] = [|db| db[9000..9064].fill(0x55), |db| db.truncate(9000), Vec::clear];
    for damage in damages {
        let home = Home::new();
        let (folder, path) = (used(&home, 3), home.path("data/sled/db"));
        let mut db = fs::read(&path).unwrap();
        damage(&mut db);
        fs::write(path, db).unwrap();
        assert_refused_untouched(&home, &folder, "is damaged");
    }
}

#[test]
fn a_saved_state_is_what_folding_the_whole_log_gives() {
    let home = Home::new();
    let folder = used(&home, 500);
    let mut history = History::open(&folder).unwrap();
    let (_, mut folded) = history.beginning().unwrap();
    records(&mut history).iter().for_each(|record| folded.fold(record, &mut Default::default()));
    let (journal, mut loaded) = open_journal(&folder).unwrap();
    assert!(journal.saved.0 > 0);
    drop(journal);
    // The daemon also saves the actors that have had nothing to remember.
    for state in [&mut loaded, &mut folded] {
        let actors = std::mem::take(&mut state.actors).into_values().filter(|own| *own != Own::new(own.actor.clone()));
        state.actors = actors.map(|own| (own.actor.clone(), own)).collect();
    }
    assert_eq!(serde_json::json!(loaded), serde_json::json!(folded));

    World::simulate(&folder, DAWN, async |world| {
        world.start().await;
        world.stop().await;
    });
    let (journal, saved) = open_journal(&folder).unwrap();
    assert_eq!(journal.saved, saved.seq);
    assert_eq!(serde_json::json!(saved.facts.machines), serde_json::json!(folded.facts.machines));
}
