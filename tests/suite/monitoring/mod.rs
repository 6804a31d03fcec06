//! Watching the daemon: metrics, alerts, logs, and what it keeps from other users and from terminals.

mod alerts;
mod daemon;
mod discretion;
mod metrics;

use std::path::{Path, PathBuf};

use machinist::{leadership::Standing, sim::World};

/// Clears the screen, in 7 and in 8 bits, forges a log line, and reverses what follows.
const HOSTILE: &str = "evil\u{1b}[2J\u{9b}2J\r\nforged\u{202e}\u{7f}\"\\";

#[track_caller]
fn assert_inert(text: &str) {
    assert!(text.contains("evil"), "the text is not shown at all:\n{text}");
    let acts = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(!text.contains(acts) && !text.contains("\nforged"), "{text:?}");
}

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

struct Scrape(String);

impl Scrape {
    async fn of(world: &World) -> Self {
        Self(world.metrics.scrape(&Standing::Leading, &world.folder).await)
    }

    /// The values of the series of that name whose lines have all these parts.
    fn values(&self, name: &str, parts: &[&str]) -> Vec<f64> {
        let named = self.0.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let found = named.filter(|line| parts.iter().all(|part| line.contains(part)));
        found.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    #[track_caller]
    fn one(&self, name: &str, parts: &[&str]) -> f64 {
        let [value] = self.values(name, parts)[..] else { panic!("not one {name} with {parts:?} in:\n{}", self.0) };
        value
    }

    fn families(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    }
}
