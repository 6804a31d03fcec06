use std::fs;

use super::*;

#[test]
fn a_stretch_of_time_stands_alone() {
    let (home, machine) = morning();
    home.run(&["export", "part.jsonl", "--since", "2026-03-02 09:30", "--until", "2026-03-02 10:30"]);
    let (laptop, file) = (Home::new(), home.path("part.jsonl"));
    let ask = |words: &[&str]| laptop.run(&[words, &["--from", file.to_str().unwrap()]].concat());
    assert_says(&ask(&["replay"]), &["are reproduced"]);
    assert_says(&ask(&["why", &node(&machine)]), &["from 3 to 2", "there when history begins"]);
    assert_eq!(ask(&["audit"]), home.run(&["audit", "--since", "2026-03-02 09:30", "--until", "2026-03-02 10:30"]));
    assert_eq!(ask(&["status"]), home.run(&["status", "--at", "2026-03-02 10:30"]));
    let early = laptop.refuse(&["status", "--at", "2026-03-01", "--from", file.to_str().unwrap()]);
    assert_says(&early, &["History begins at record", "before this history begins"]);
}

#[test]
fn status_shows_the_fleet_as_it_then_was() {
    let (home, machine) = morning();
    let at = |time: &str| home.run(&["status", "--at", time]);
    assert!(at("2026-03-02 09:59").contains(machine.name.as_str()));
    assert_says(&at("2026-03-02 10:00:03"), &["Deleting", "instance is shutting-down"]);
    assert!(!at("2026-03-02 10:30").contains(machine.name.as_str()));
    assert_says(
        &home.refuse(&["status", "--at", "2026-03-02 08:00"]),
        &["before this history begins, at 2026-03-02T09:00:00"],
    );
}

#[test]
fn an_edited_cut_or_reordered_record_is_named() {
    let (home, _) = morning();
    let text = home.run(&["export", "-"]);
    let lines: Vec<String> = text.lines().map(Into::into).collect();
    type Harm = fn(&mut Vec<String>);
    let harms: [(Harm, &str); 7] = [
        (|lines| lines[40] = lines[40].replacen("2026-03-02", "2026-03-01", 1), "record #40 was changed"),
        (|lines| drop(lines.remove(40)), "expected record #40 and found #41"),
        (|lines| lines.swap(40, 41), "expected record #40 and found #41"),
        (|lines| lines.truncate(41), "cut short after record #40"),
        (|lines| drop(lines.drain(41..lines.len() - 1)), "records #41 to"),
        (|lines| lines[40].truncate(30), "record #40 cannot be read"),
        (|lines| lines[0] = lines[0].replace("\"launch_batch\":100", "\"launch_batch\":1"), "header or the trailer"),
    ];
    for (harm, named) in harms {
        let mut lines = lines.clone();
        harm(&mut lines);
        fs::write(home.path("bad.jsonl"), lines.join("\n")).unwrap();
        for command in [&["replay"][..], &["why", "workers"], &["status"]] {
            assert_says(&home.refuse(&[command, &["--from", "bad.jsonl"]].concat()), &[named]);
        }
    }
    fs::write(home.path("windows.jsonl"), format!("\u{feff}{}\r\n\r\n", lines.join("\r\n"))).unwrap();
    assert_eq!(home.run(&["replay", "--from", "windows.jsonl"]), home.run(&["replay"]));
}
