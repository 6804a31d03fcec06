use std::fs;

use crate::support::*;

#[test]
fn the_demo_can_be_run_again_and_its_last_commands_work_when_pasted() {
    let mut home = Home::new();
    home.env.push(("MACHINIST_DATA_DIR", home.path("it's here").display().to_string()));
    home.run(&["demo"]);
    let printed = home.run(&["demo"]);
    let commands: Vec<_> =
        printed.lines().filter(|line| line.contains("--data-dir")).map(|l| shlex::split(l).unwrap()).collect();
    assert!(commands.len() >= 3);
    // `serve` does not end by itself, so the page's tests run that one.
    for words in commands.iter().filter(|words| words[1] != "serve") {
        assert!(!Home::new().run(&words[1..].iter().map(String::as_str).collect::<Vec<_>>()).is_empty());
    }
}

#[test]
fn the_demo_erases_only_its_own_folder() {
    let home = Home::new();
    fs::create_dir_all(home.path("data/demo")).unwrap();
    fs::write(home.path("data/demo/FORMAT"), "1").unwrap();
    assert!(home.refuse(&["demo"]).contains("left alone"));
    assert!(home.path("data/demo/FORMAT").exists());
}

#[test]
fn a_bad_setting_is_named() {
    let home = Home::new();
    for (text, named) in [
        ("namespce = 'a'", "namespce"),
        ("[rules]\nlaunch_bach = 3", "launch_bach"),
        ("[rules]\nlaunch_window = 'soon'", "rules.launch_window"),
        ("[rules]\nlaunch_batch = 0", "rules.launch_batch"),
        ("namespace = ", "line 1"),
    ] {
        fs::write(home.path("m.toml"), text).unwrap();
        let error = home.refuse(&["status", "--config", "m.toml"]);
        assert!(error.contains(named), "{error}");
    }
    assert!(home.refuse(&["status", "--config", "none.toml"]).contains("none.toml"));
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let home = Home::new();
    fs::write(home.path("m.toml"), "\u{feff}# café\r\ndata_dir = '/from-file'\r\n").unwrap();
    let mut bare = home.command(&["status", "--config", "m.toml"]);
    let error =
        bare.env_remove("MACHINIST_DATA_DIR").env("MACHINIST_PORT", "tcp://10.0.0.1:80").output().unwrap().stderr;
    assert!(String::from_utf8(error).unwrap().contains("no journal in /from-file"));
    assert!(home.refuse(&["status", "--config", "m.toml"]).contains(home.path("data").to_str().unwrap()));
    assert!(home.refuse(&["status", "--config", "m.toml", "--data-dir", "/from-flag"]).contains("/from-flag"));
}
