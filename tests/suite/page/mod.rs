//! The page, in a real browser, as the real binary serves it and writes it.

mod browser;
mod safety;
mod sources;
mod timeline;
mod using;

use machinist::{
    journal::{Folder, History, Journal},
    rules::record::Record,
    sim::until,
};

use self::browser::*;
use crate::support::*;

/// Ten machines of set `shop` lose touch at 09:00 UTC. Two are replaced, and eight are held until 09:30.
const PARTITION: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/journals/partition.jsonl.zst");
/// One of the eight.
const SPARED: &str = include_str!("../../journals/partition.name").trim_ascii();

const MACHINES: &str = ".row.machine";

fn partition() -> Vec<Record> {
    records(&mut History::from_export(PARTITION.as_ref()).unwrap())
}

/// How many machines the partition's journal has in all.
fn created() -> usize {
    Told(partition()).decisions(machinist::rules::action::Verb::Create).len()
}

/// A home whose stopped folder holds these records.
async fn home_with(records: &[Record]) -> Home {
    let home = Home::new();
    Journal::open(&Folder::new(home.path("data"))).await.unwrap().0.commit(records).unwrap();
    home
}

/// What `machinist why` says: its answer, and each line's text.
fn told(home: &Home, words: &[&str]) -> (String, Vec<String>) {
    let story: serde_json::Value = serde_json::from_str(&home.run(&[&["why", "-o", "json"], words].concat())).unwrap();
    let text = |value: &serde_json::Value| value.as_str().unwrap().replace('`', "");
    (text(&story["answer"]), story["lines"].as_array().unwrap().iter().map(|line| text(&line["text"])).collect())
}

async fn sees_story(browser: &Browser, (answer, lines): &(String, Vec<String>)) {
    browser.sees("#why .answer", answer).await;
    let shown = browser.texts("#why .chain li").await;
    assert_eq!(shown.len(), lines.len());
    shown.iter().zip(lines).for_each(|(shown, line)| assert!(shown.contains(line), "{line} is not in {shown}"));
}

/// A colour of the style sheet.
async fn named_colour(browser: &Browser, name: &str) -> String {
    let colour = browser.value(&format!("getComputedStyle(document.body).getPropertyValue('--{name}')")).await;
    colour.as_str().unwrap().into()
}
