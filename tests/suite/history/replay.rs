use machinist::{
    api::time::Span,
    history::replay::{Difference, replay_with},
    rules::{action::Verb, reason::Reason, record::Body, state::State},
};

use super::*;

#[test]
fn a_changed_decision_fails_replay_even_under_a_sound_chain() {
    let (home, machine) = morning();
    let forged = rewritten(&home, |mut record| {
        match &mut record.body {
            Body::Decision(decision) if decision.action.verb() == Verb::Terminate => {
                decision.reason = Reason::NoInstance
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
