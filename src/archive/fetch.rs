//! Reads an archive back: one history for each journal that wrote to it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::{ObjectStoreExt, path::Path};

use super::{
    layout::{Part, day, mark},
    place::{Place, discreet},
};
use crate::journal::{Exports, History, Period};

const DOWNLOADS_AT_ONCE: usize = 16;

pub struct Fetched {
    /// Oldest first.
    pub journals: Vec<History>,
    pub gaps: Vec<Gap>,
}

/// Reading resumes at the next saved state.
#[derive(derive_more::Display)]
pub enum Gap {
    #[display("The archive lacks the file before {_0}.")]
    Before(String),
    #[display(
        "A file of the archive is damaged, and is left out with what follows it up to the next saved state: {_0:#}."
    )]
    Damaged(anyhow::Error),
}

/// Fetches the days that `period` touches. `progress` is told how many files have come, and of how many.
pub async fn fetch(from: &str, period: Period, progress: impl Fn(u64, u64)) -> Result<Fetched> {
    download(from, period, progress).await.map_err(discreet).with_context(|| format!("cannot read the archive {from}"))
}

async fn download(from: &str, period: Period, progress: impl Fn(u64, u64)) -> Result<Fetched> {
    let store = Place::parse(from)?.open().await?;
    let listed: BTreeSet<String> = store.list(None).map_ok(|file| file.location.into()).try_collect().await?;
    let mut parts: Vec<_> = listed.iter().filter_map(|name| Part::parse(name)).collect();
    ensure!(!parts.is_empty(), "it holds no archived records. A daemon's own folder is named with --data-dir");
    let clusters: Vec<_> = parts.iter().filter_map(Part::cluster).dedup().collect();
    ensure!(clusters.len() < 2, "it holds several clusters; add one of these to the path: {}", clusters.join(", "));

    // A day with no records has no files, and then the day before it says how things stood.
    let first_day = period.since.and_then(|since| parts.iter().map(|part| part.day).filter(|d| *d <= day(since)).max());
    let last_day = period.until.map(day);
    parts
        .retain(|part| first_day.is_none_or(|first| part.day >= first) && last_day.is_none_or(|last| part.day <= last));
    ensure!(!parts.is_empty(), "it holds nothing from that time");

    let scratch = crate::journal::private::scratch().tempdir()?;
    let copy = |name: &str| scratch.path().join(blake3::hash(name.as_bytes()).to_hex().as_str());
    let get = async |name: &String| {
        let bytes = store.get(&Path::parse(name)?).await?.bytes().await?;
        std::fs::write(copy(name), bytes)?;
        anyhow::Ok(name.clone())
    };
    let (mut names, mut fetched) = (listed.clone(), BTreeSet::new());
    let (mut gaps, mut after_damage) = (Vec::new(), BTreeSet::new());
    // Each damaged file splits a chain, whose second half may need a state that has not been fetched.
    let (chains, stranded) = loop {
        let (chains, stranded) = chains(&parts, &names);
        let wanted: BTreeSet<_> = chains.iter().flatten().filter(|name| !fetched.contains(*name)).cloned().collect();
        if wanted.is_empty() {
            break (chains, stranded);
        }
        let total = (fetched.len() + wanted.len()) as u64;
        let mut downloads = stream::iter(&wanted).map(|name| get(name)).buffered(DOWNLOADS_AT_ONCE);
        while let Some(name) = downloads.try_next().await? {
            if let Err(cause) = check(&name, &copy(&name)) {
                let end = Part::parse(&name).map(|part| part.last);
                let next = parts.iter().filter(|part| Some(part.after) == end || part.state() == name);
                after_damage.extend(next.map(|part| part.name));
                parts.retain(|part| part.name != name);
                names.remove(&name);
                gaps.push(Gap::Damaged(cause));
            }
            fetched.insert(name);
            progress(fetched.len() as u64, total);
        }
    };
    gaps.extend(stranded.into_iter().filter(|name| !after_damage.contains(name.as_str())).map(Gap::Before));
    let journals = chains.iter().map(|chain| {
        let files = chain.iter().map(|name| (name.clone(), copy(name))).collect();
        Exports::chain(files).map(History::from)
    });
    Ok(Fetched { journals: journals.try_collect()?, gaps })
}

fn check(name: &str, copy: &std::path::Path) -> Result<()> {
    let (after, last) = Exports::check(name, copy)?;
    ensure!(name.contains(&mark(after)) && name.contains(&mark(last)), "{name} does not hold what its name says");
    Ok(())
}

/// Lines the files up by hash. Returns each journal's, a state first, and those that follow a missing file.
fn chains(parts: &[Part], names: &BTreeSet<String>) -> (Vec<Vec<String>>, Vec<String>) {
    // Where a journal forked, as after a restore from a snapshot, the earlier branch goes on and the later starts anew.
    let following: BTreeMap<_, _> = parts.iter().rev().map(|part| (part.after, part)).collect();
    let ends: BTreeSet<_> = parts.iter().map(|part| part.last).collect();
    let (mut chains, mut gaps, mut used) = (Vec::new(), Vec::new(), BTreeSet::new());
    for first in parts.iter().filter(|part| !ends.contains(part.after) || following[part.after].name != part.name) {
        let run = std::iter::successors(Some(first), |part| following.get(part.last).copied());
        let run: Vec<_> = run.take_while(|part| used.insert(part.name)).collect();
        let readable = run.iter().position(|part| names.contains(&part.state()));
        gaps.extend((readable != Some(0)).then(|| first.name.to_owned()));
        chains.extend(readable.map(|at| {
            [run[at].state()].into_iter().chain(run[at..].iter().map(|part| part.name.to_owned())).collect()
        }));
    }
    (chains, gaps)
}
