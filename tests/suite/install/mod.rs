//! What `manifests` prints, on a real API server; the IAM policies; `doctor`; and joining with kubeadm.

mod doctor;
mod gate;
mod iam;
mod kubeadm;
mod objects;

use std::process::Output;

use serde_json::Value;

use crate::support::*;

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config");

fn policy(home: &Home, words: &str) -> Value {
    serde_json::from_str(&home.manifests(&format!("{words} --platform kubernetes --iam-policy"))).unwrap()
}

fn said(output: &Output) -> String {
    [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes)).concat()
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in:\n{text}"));
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    let home = Home::new();
    std::fs::write(home.path("completions"), home.run(&["completions", "bash"])).unwrap();
    let script = r#". "$0"; COMP_WORDS=(machinist doctor --obs) COMP_CWORD=2; _machinist machinist --obs doctor; echo "$COMPREPLY""#;
    let output = std::process::Command::new("bash").args(["-c", script]).arg(home.path("completions")).output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), "--observe\n");
    assert_has(&home.run(&["completions", "zsh"]), &["#compdef machinist", "takeover"]);
}
