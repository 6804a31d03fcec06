use std::sync::atomic::{AtomicU64, Ordering};

use machinist::{
    api::time::Span,
    history::replay::{Difference, replay_with},
    rules::{action::Verb, reason::Reason, record::Body, state::State},
};
use serde_json::json;

use super::*;

#[test]
fn a_changed_decision_fails_replay_even_under_a_sound_chain() {
    let (home, machine) = morning();
    let forged = rewritten(&home, |mut record| {
        match &mut record.body {
            Body::Decision(decision) if decision.action.verb() == Verb::Terminate => {
                std::sync::Arc::make_mut(decision).reason = Reason::NoInstance
            }
            _ => {}
        }
        vec![record]
    });
    let error = forged.refuse(&["replay"]);
    assert_says(
        &error,
        &["decided differently", "has no instance", "its node is drained", "inputs", instance(&machine).as_str()],
    );
}

#[test]
fn a_changed_rule_fails_replay_at_its_first_difference() {
    let (home, machine) = morning();
    let never_cordon = |state: &State, actor: &_, now| {
        let mut verdict = state.decide(actor, now);
        verdict.decisions.retain(|decision| decision.action.verb() != Verb::Cordon);
        verdict
    };
    let error = replay_with(&mut History::open(&folder(&home)).unwrap(), never_cordon, drop).unwrap_err();
    let Difference { recorded, replayed, inputs, .. } = error.downcast().unwrap();
    let recorded = recorded.unwrap();
    assert_eq!((recorded.action.verb(), recorded.subject.machine, replayed), (Verb::Cordon, Some(machine.name), None));
    assert!(inputs.iter().any(|(label, _)| label == "machine"));
}

#[test]
fn a_journal_rewritten_whole_misses_a_head_that_was_kept_elsewhere() {
    let (home, _) = morning();
    let head = History::open(&folder(&home)).unwrap().end().unwrap().hash.to_string();
    assert_says(&home.run(&["replay", "--expect", &head]), &["passes through the expected hash"]);
    let forged = rewritten(&home, |mut record| {
        if let Body::Event(machinist::rules::event::Event::Started(start)) = &mut record.body {
            start.version = "other".into();
        }
        vec![record]
    });
    forged.run(&["replay"]);
    assert_says(&forged.refuse(&["replay", "--expect", &head]), &["does not pass through"]);
}

#[test]
fn a_what_if_that_changes_nothing_finds_nothing() {
    let (home, _) = morning();
    assert_says(&home.run(&["replay", "--set", "rules.launch_batch=100"]), &["No decision"]);
}

#[test]
fn a_what_if_runs_its_own_timers() {
    let (home, _) = played(async |world| {
        (world.settings.rules.launch_quiet, world.settings.rules.launch_window) = (Span::seconds(9), Span::seconds(9));
        world.start().await;
        world.fleet("workers", 3).await
    });
    let found = json_lines(&home.run(&["replay", "--set", "launch_quiet=2s", "-o", "json"]));
    assert_eq!(found.len(), 3, "{found:?}");
    assert!(
        found.iter().all(|found| found["recorded"].is_null() && found["instead"]["action"] == "launch"),
        "{found:?}"
    );
    assert_says(&home.run(&["replay", "--set", "launch_batch=1"]), &["3 machines", "in a call for 1", "is unknown"]);
}

#[test]
fn a_bad_what_if_is_named() {
    let (home, _) = morning();
    for (setting, named) in [
        ("rules.launch_bach=3", "launch_bach"),
        ("listen=1", "[rules]"),
        ("launch_batch=many", "rules.launch_batch"),
        ("launch_batch=0", "from 1 to 1000"),
        ("visibility_grace=soon", "rules.visibility_grace"),
    ] {
        assert_says(&home.refuse(&["replay", "--set", setting]), &[named]);
    }
}

/// Three machines take 14 minutes to boot, and their check allows `timeout`.
fn slow_boots(timeout: &str) -> Home {
    let (home, ()) = played(async |world| {
        world.ec2.model().timing.join = std::time::Duration::from_secs(14 * 60);
        world.settings.rules.repair_slots_percent = 100;
        world.start().await;
        world.health_check("legacy", json!({"nodeStartupTimeout": timeout})).await;
        world.machine_set("legacy", 3, json!({}), json!({})).await;
        world.pass(40 * 60).await;
    });
    home
}

fn check_file(home: &Home, spec: &str) -> &'static str {
    let head = "apiVersion: machine.openshift.io/v1beta1\nkind: MachineHealthCheck\nmetadata: {name: legacy}";
    std::fs::write(home.path("check.yaml"), format!("{head}\nspec:\n  {spec}\n")).unwrap();
    "check.yaml"
}

#[test]
fn a_longer_start_up_timeout_spares_the_machines_of_the_slow_boot() {
    let home = slow_boots("10m");
    let terminated = json_lines(&home.run(&["audit", "--action", "terminate", "-o", "json"]));
    let longer = ["replay", "--with", check_file(&home, "nodeStartupTimeout: 20m")];
    assert_says(
        &home.run(&longer),
        &["3 terminations would not have happened", "no node joined within 10m", "is unknown"],
    );
    let found = json_lines(&home.run(&[&longer[..], &["-o", "json"]].concat()));
    let spared: Vec<_> =
        found.iter().filter(|found| found["terminated"] == true && found["instead"].is_null()).collect();
    assert_eq!(spared.len(), 3);
    assert!(terminated.iter().all(|entry| spared.iter().any(|found| found["instance"] == entry["instance"])));
    assert_says(&home.run(&["replay", "--with", check_file(&home, "nodeStartupTimeout: 10m")]), &["No decision"]);

    let fewer_slots = home.run(&["replay", "--set", "repair_slots_percent=20"]);
    assert_says(&fewer_slots, &["2 terminations would not have happened", "would be hold: every repair slot is taken"]);

    let scene = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/journals/slow-boot.jsonl.zst");
    let longer = ["replay", "--from", scene, "--with", check_file(&home, "nodeStartupTimeout: 20m")];
    assert_says(&home.run(&longer), &["1 termination would not have happened"]);
}

#[test]
fn a_shorter_timeout_runs_out_where_the_record_has_no_turn() {
    let home = slow_boots("20m");
    let found = json_lines(&home.run(&["replay", "--with", check_file(&home, "nodeStartupTimeout: 7m"), "-o", "json"]));
    assert_eq!(found.len(), 3);
    for found in found {
        assert_eq!(found["instead"]["action"], "condemn");
        assert_says(found["time"].as_str().unwrap(), &["T09:07:0"]);
    }
}

#[test]
fn a_bad_health_check_file_is_named() {
    let home = Home::new();
    for (spec, named) in [
        ("nodeStartupTimeOut: 20m", "nodeStartupTimeOut"),
        ("nodeStartupTimeout: soon", "line 5: spec.nodeStartupTimeout: expected a duration"),
        ("a: [", "line"),
    ] {
        assert_says(&home.refuse(&["replay", "--with", check_file(&home, spec)]), &["check.yaml", named]);
    }
    std::fs::write(home.path("set.yaml"), "kind: MachineSet").unwrap();
    assert_says(&home.refuse(&["replay", "--with", "set.yaml"]), &["holds no MachineHealthCheck"]);
}

#[test]
fn an_act_that_only_comes_a_moment_sooner_is_no_difference() {
    let scene = machinist::sim::SCENES.iter().find(|scene| scene.name == "partition").unwrap();
    let (home, _) = played(async |world| {
        world.start().await;
        (scene.play)(world).await
    });
    let removed = json_lines(&home.run(&["audit", "--action", "remove", "--until", "2026-03-02 09:06", "-o", "json"]));
    let found = json_lines(&home.run(&["replay", "--set", "rules.repair_slots_percent=100", "-o", "json"]));
    assert!(
        removed.len() > 1 && found.iter().all(|found| removed.iter().all(|was| was["machine"] != found["machine"])),
        "{found:#?}"
    );
    assert_eq!(found.iter().filter(|found| found["instead"]["action"] == "remove").count(), 10 - removed.len());
}

#[test]
fn replay_shares_out_saved_states_but_does_not_trust_them() {
    let (home, ()) = played(async |world| {
        world.start().await;
        world.fleet("first", 3).await;
        world.stop().await;
        world.start().await;
        world.fleet("second", 3).await;
    });
    let replayed = |home: &Home| {
        let links = AtomicU64::new(0);
        let count = |_| _ = links.fetch_add(1, Ordering::Relaxed);
        let tally = replay_with(&mut History::open(&folder(home)).unwrap(), State::decide, count).unwrap();
        (tally.records, tally.decisions, links.into_inner())
    };
    let (records, decisions, links) = replayed(&home);
    assert!(links <= records + 2, "the daemon's own saved state was not taken up");

    let (forged, mut state) = (Home::new(), State::default());
    let mut journal = open(&forged);
    for turn in all_records(&home).chunk_by(|a, b| a.stamp.turn == b.stamp.turn) {
        journal.commit(turn).unwrap();
        turn.iter().for_each(|record| state.fold(record, &mut Default::default()));
        if journal.saved == Seq(0) && state.seq.0 > records / 2 {
            journal.save(&State { seq: state.seq, ..State::default() }).unwrap();
        }
    }
    drop(journal);
    let again = replayed(&forged);
    assert_eq!((again.0, again.1), (records, decisions));
}
