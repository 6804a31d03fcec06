//! A stretch of time as one file: the page, with the answers to its questions inside it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use serde::Serialize;

use super::{Journals, Summary, USUAL_RANGE, document::Document, earlier, make_plain};
use crate::{
    api::{ids::SetName, time::WallTime},
    history::{
        overview::Overview,
        status::state_at,
        timeline::{Excerpt, Position, Timeline},
        why::{NoStory, Story, why_across},
    },
    journal::{History, Period, parallel},
    text::plain,
};

/// A story takes about 4 kB. Every machine has its lane and its decisions, with a story or without.
const MOST_STORIES: usize = 500;

pub struct Report {
    pub html: String,
    pub since: WallTime,
    pub until: WallTime,
    pub machines: usize,
    /// How many of the machines have their `why` in it.
    pub explained: usize,
}

#[derive(Serialize)]
struct Contents<'a> {
    summary: Summary<'a>,
    excerpt: Excerpt<'a>,
    stories: BTreeMap<String, Vec<Story>>,
}

pub fn report(mut journals: Journals, period: Period) -> Result<Report> {
    let begins = journals.all[0].first_time()?.context("the journal holds no records")?;
    let present = journals.last().present()?;
    let then = period.until.map(|until| state_at(&mut journals.all, Some(until))).transpose()?;
    let (state, ends) = (then.as_ref().unwrap_or(&present), journals.ends(present.stamp.time));
    journals.all.iter_mut().for_each(History::freeze);
    let until = period.until.unwrap_or(ends).min(ends);
    let since = period.since.unwrap_or(earlier(until, USUAL_RANGE)).max(begins);
    ensure!(since <= until, "that is after this history ends, at {ends}");

    let period = Period { since: Some(since), until: Some(until) };
    let mut timeline = Timeline::new(Period { since: (since > begins).then_some(since), ..period });
    while timeline.read(&mut journals.all, 100_000)? {}
    let machines = timeline.machines().unique().collect_vec();
    let explained = machines.len().min(MOST_STORIES);
    let names = timeline.sets().map(SetName::as_str).chain(machines[..explained].iter().map(|name| name.as_str()));
    let mut stories = BTreeMap::new();
    // Each story reads a clone of the journals, which would not keep what it loads.
    journals.all[1..].iter_mut().try_for_each(|later| later.present().map(drop))?;
    let tell = |name| match why_across(&mut journals.all.clone(), name, period) {
        // The page then says so, and lists the lane's own decisions.
        Err(error) if error.is::<NoStory>() => Ok(None),
        told => Ok(Some((name, told?))),
    };
    parallel::map(parallel::cores(), names.map(Ok), tell, |told| {
        if let Some((name, mut told)) = told {
            told.iter_mut().for_each(make_plain);
            stories.insert(plain(name), told);
        }
        Ok(())
    })?;

    let summary = Summary { fleet: &Overview::of(state), begins: since, ends: until, live: false };
    let json = serde_json::to_string(&Contents { summary, excerpt: timeline.after(Position::default()), stories })?;
    Ok(Report { html: Document::holding(&json).html, since, until, machines: machines.len(), explained })
}
