//! The read-only page: served on loopback, or written as one file. It asks what the command line asks, of `history`.

mod desk;
mod document;
mod journals;
mod report;
mod server;

use std::time::Duration;

use serde::Serialize;

pub use self::{
    document::DOCTYPE,
    journals::Journals,
    report::{Report, report},
    server::serve,
};
use crate::{
    api::time::WallTime,
    history::{overview::Overview, why::Story},
    text::plain,
};

/// What is shown when no time is named. `src/web/page/view.js` asks for the same.
const USUAL_RANGE: Duration = Duration::from_secs(24 * 3600);

/// The fleet, and the time that the record covers.
#[derive(Serialize)]
struct Summary<'a> {
    fleet: &'a Overview,
    begins: WallTime,
    /// The present, beside a running daemon.
    ends: WallTime,
    live: bool,
}

fn earlier(time: WallTime, by: Duration) -> WallTime {
    WallTime(time.0 - by.as_millis() as i64)
}

/// A browser, like a terminal, would obey the characters that reorder text.
fn make_plain(story: &mut Story) {
    let lines = story.lines.iter_mut().map(|line| &mut line.text);
    lines.chain(&mut story.notes).chain([&mut story.answer]).for_each(|text| *text = plain(&text));
}
