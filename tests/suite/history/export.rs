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

#[test]
fn an_export_goes_through_a_link_or_a_pipe_and_leaves_it_in_place() {
    use std::os::unix::fs::{FileTypeExt, symlink};
    let (home, _) = morning();
    let (whole, kind) = (home.run(&["export", "-"]), |name| fs::symlink_metadata(home.path(name)).unwrap().file_type());
    symlink("kept.jsonl", home.path("link")).unwrap();
    fs::write(home.path("cut.jsonl"), &whole[..whole.len() / 2]).unwrap();
    home.run(&["export", "link"]);
    home.run(&["export", "link", "--from", "kept.jsonl"]);
    home.refuse(&["export", "link", "--from", "cut.jsonl"]);
    assert!(kind("link").is_symlink() && fs::read_to_string(home.path("kept.jsonl")).unwrap() == whole);

    let pipe = home.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = std::thread::spawn(|| fs::read_to_string(pipe).unwrap());
    home.run(&["export", "pipe"]);
    assert!(kind("pipe").is_fifo() && reader.join().unwrap() == whole);
}

#[test]
fn a_compressed_export_is_read_from_standard_input() {
    let (home, _) = morning();
    home.run(&["export", "all.jsonl.zst"]);
    let file = fs::File::open(home.path("all.jsonl.zst")).unwrap();
    let output = home.command(&["replay", "--from", "-"]).stdin(file).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), home.run(&["replay"]));
}

#[test]
fn a_damaged_folder_is_salvaged_up_to_the_damage() {
    // As a daemon leaves it that is killed, with its last turns in sled.
    let home = rewritten(&morning().0, |record| vec![record]);
    let whole = home.run(&["export", "-"]);
    fs::write(home.path("data/FORMAT"), "").unwrap();
    assert!(home.run(&["export", "--salvage", "-"]) == whole);
    fs::write(home.path("data/FORMAT"), "1").unwrap();

    let path = home.path("data/sled/db");
    let mut db = fs::read(&path).unwrap();
    let middle = db.iter().rposition(|byte| *byte != 0).unwrap() / 2;
    db[middle..middle + 64].fill(0x55);
    fs::write(&path, &db).unwrap();
    assert_says(&home.refuse(&["audit"]), &["is damaged", "export --salvage FILE"]);
    let said = complaints(&home, &["export", "--salvage", "saved.jsonl"]);
    let saved = fs::read_to_string(home.path("saved.jsonl")).unwrap();
    let records = saved.lines().count() - 2;
    assert!(records > 0 && records < whole.lines().count() - 2, "{records}");
    assert!(saved.lines().take(records + 1).eq(whole.lines().take(records + 1)));
    assert_says(&said, &[&format!("stops after record #{records}, 2026-03-02")]);
    assert_says(&home.run(&["replay", "--from", "saved.jsonl"]), &["are reproduced"]);
    assert!(fs::read(&path).unwrap() == db, "the store was changed");

    fs::write(&path, "").unwrap();
    assert_says(&home.refuse(&["export", "--salvage", "none.jsonl"]), &["no record in"]);
}
