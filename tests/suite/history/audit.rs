use std::process::Stdio;

use machinist::{
    journal::{Key, Sieve, names},
    sim::until,
};

use super::*;

#[test]
fn each_filter_narrows_the_list() {
    let (home, machine) = morning();
    let list = |words: &[&str]| json_lines(&home.run(&[&["audit", "-o", "json"], words].concat()));
    let (node, id) = (node(&machine), instance(&machine));
    for filter in [
        &["--machine", machine.name.as_str()][..],
        &["--node", node.split('.').next().unwrap()],
        &["--instance", machine.provider_id.as_ref().unwrap()],
        &["--set", "workers"],
        &["--reason", "deletedanddrained"],
        &["--reason", "no hook holds"],
        &["--since", "2026-03-02T11:00:00+01:00", "--until", "2026-03-02 10:30"],
        &["--since", "2026-03-02", "--until", "2026-03-02"],
    ] {
        let found = list(&[filter, &["--action", "terminate"]].concat());
        assert_eq!(found.iter().map(|entry| entry["instance"].as_str()).collect::<Vec<_>>(), [Some(id.as_str())]);
    }
    for filter in [["--set", "other"], ["--node", "ip-1"], ["--reason", "Unowned"], ["--until", "2026-03-01"]] {
        assert_eq!(list(&filter).len(), 0, "{filter:?}");
    }
    assert_eq!(list(&["--action", "create", "--since", "2026-03-02 10:30"]).len(), 1);
    let counts = list(&["--count", "--action", "create,remove"]);
    assert_eq!((&counts[0]["count"], &counts[1]["code"]), (&4.into(), &"ScaledDown".into()));
    assert_says(&home.refuse(&["audit", "--since", "1h", "--until", "2h"]), &["later than"]);
}

#[test]
fn csv_has_the_fields_and_rows_of_json() {
    let (home, _) = morning();
    let (json, csv) = (json_lines(&home.run(&["audit", "-o", "json"])), home.run(&["audit", "-o", "csv"]));
    let rows: Vec<std::collections::BTreeMap<String, String>> =
        csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), json.len());
    for (row, entry) in rows.iter().zip(&json) {
        assert_eq!(
            (row.len(), row["reason"].as_str()),
            (entry.as_object().unwrap().len(), entry["reason"].as_str().unwrap())
        );
    }
}

#[test]
fn a_closed_pipe_ends_the_list_quietly() {
    let (home, _) = morning();
    for format in ["table", "json", "csv"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = home.command(&["audit", "--all", "-o", format]).stdout(Stdio::from(writer)).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn follow_lists_each_decision_once_across_a_restart() {
    let (source, _) = morning();
    let (all, home) = (all_records(&source), Home::new());
    let turns: Vec<_> = all.chunk_by(|a, b| a.stamp.turn == b.stamp.turn).collect();
    let mut follower = None;
    for part in turns.chunks(turns.len() / 3 + 1) {
        let mut journal = open(&home);
        journal.serve().unwrap();
        part.iter().for_each(|turn| journal.commit(turn).unwrap());
        let follower = follower.get_or_insert_with(|| home.spawn(&["audit", "--follow", "-o", "json"]));
        let so_far = home.run(&["audit", "-o", "json"]);
        actix::System::new().block_on(until("the follower catches up", 60, async || follower.log() == so_far));
    }
    assert_eq!(follower.unwrap().log(), source.run(&["audit", "-o", "json"]));
}

#[test]
fn the_index_skips_most_blocks_and_misses_nothing_even_after_a_crash() {
    let (home, machine) = played(async |world| {
        world.start().await;
        let machine = world.fleet("first", 2).await.remove(0);
        restart(world, false).await;
        world.fleet("second", 150).await;
        world.delete(&machinist::cluster::Resource::MACHINES, &machine.name).await;
        until_gone(world, &machine, 300).await;
        machine
    });
    let (mut read, sieve) = (Vec::new(), Sieve { keys: vec![Key::of(machine.name.as_str())], ..Sieve::default() });
    let keep = |record, _| {
        read.push(record);
        Ok(())
    };
    History::open(&folder(&home)).unwrap().sift(&sieve, keep).unwrap();
    let all = all_records(&home);
    assert!(read.len() < all.len() / 3, "{} of {}", read.len(), all.len());
    assert!(
        all.iter().filter(|record| names(record).contains(&machine.name.as_str())).all(|record| read.contains(record))
    );
}

#[test]
fn a_name_that_matches_nothing_points_to_why() {
    let (home, _) = morning();
    for more in [&[][..], &["--count"], &["-o", "json"]] {
        let said = complaints(&home, &[&["audit", "--node", "ip-1"], more].concat());
        assert_says(&said, &["No decision matches", "machinist why ip-1"]);
    }
    assert_eq!(complaints(&home, &["audit", "--set", "workers"]), "");
}

#[test]
fn short_hours_zones_and_weekdays_are_read_as_meant() {
    let wednesday = "2026-11-04T10:30[Europe/Berlin]".parse().unwrap();
    for (text, meant) in [
        ("9:05", "2026-11-04T08:05:00Z"),
        ("9:05 utc", "2026-11-04T09:05:00Z"),
        ("2026-03-02 9:05", "2026-03-02T08:05:00Z"),
        ("2026-03-02 09:05 UTC", "2026-03-02T09:05:00Z"),
        ("2026-03-02 09:05 +0100", "2026-03-02T08:05:00Z"),
        ("2026-03-02 09:05 -05:00", "2026-03-02T14:05:00Z"),
        ("2026-03-02 09:05:00 +0000 UTC", "2026-03-02T09:05:00Z"),
        ("monday", "2026-11-01T23:00:00Z"),
        ("Fri 2pm", "2026-10-30T13:00:00Z"),
        ("wednesday", "2026-11-03T23:00:00Z"),
        ("wednesday 9:05", "2026-11-04T08:05:00Z"),
        ("wednesday 14:05", "2026-10-28T13:05:00Z"),
        ("90 minutes ago", "2026-11-04T08:00:00Z"),
    ] {
        let read = machinist::history::moment::Moment::parse(text, &wednesday).map(|moment| moment.first.to_string());
        assert_eq!(read.as_deref(), Ok(meant), "{text}");
    }
}
