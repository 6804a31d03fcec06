//! Reads an archive back: one history for each journal that wrote to it.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use object_store::{ObjectStoreExt, path::Path};

use super::{
    layout::{Part, day},
    place::{Place, discreet},
};
use crate::journal::{Exports, History, Period};

const DOWNLOADS_AT_ONCE: usize = 16;

pub struct Fetched {
    /// Oldest first.
    pub journals: Vec<History>,
    /// Files that cannot be read, because the one before each is missing.
    pub gaps: Vec<String>,
}

/// Fetches the days that `period` touches. `progress` is told how many files have come, and of how many.
pub async fn fetch(from: &str, period: Period, progress: impl Fn(u64, u64)) -> Result<Fetched> {
    download(from, period, progress).await.map_err(discreet).with_context(|| format!("cannot read the archive {from}"))
}

async fn download(from: &str, period: Period, progress: impl Fn(u64, u64)) -> Result<Fetched> {
    let store = Place::parse(from)?.open().await?;
    let names: BTreeSet<String> = store.list(None).map_ok(|file| file.location.into()).try_collect().await?;
    let mut parts: Vec<_> = names.iter().filter_map(|name| Part::parse(name)).collect();
    ensure!(!parts.is_empty(), "it holds no archived records. A daemon's own folder is named with --data-dir");
    let clusters: Vec<_> = parts.iter().filter_map(Part::cluster).dedup().collect();
    ensure!(clusters.len() < 2, "it holds several clusters; add one of these to the path: {}", clusters.join(", "));

    // A day with no records has no files, and then the day before it says how things stood.
    let first_day = period.since.and_then(|since| parts.iter().map(|part| part.day).filter(|d| *d <= day(since)).max());
    let last_day = period.until.map(day);
    parts
        .retain(|part| first_day.is_none_or(|first| part.day >= first) && last_day.is_none_or(|last| part.day <= last));
    ensure!(!parts.is_empty(), "it holds nothing from that time");
    let (chains, gaps) = chains(&parts, &names);

    let scratch = Rc::new(tempfile::tempdir()?);
    let copy = |name: &str| scratch.path().join(blake3::hash(name.as_bytes()).to_hex().as_str());
    let wanted: BTreeSet<_> = chains.iter().flatten().collect();
    let get = async |name: &&String| {
        let bytes = store.get(&Path::parse(name)?).await?.bytes().await?;
        anyhow::Ok(std::fs::write(copy(name), bytes)?)
    };
    let mut downloads = stream::iter(&wanted).map(|name| get(name)).buffer_unordered(DOWNLOADS_AT_ONCE).enumerate();
    while let Some((done, result)) = downloads.next().await {
        result?;
        progress(done as u64 + 1, wanted.len() as u64);
    }
    let journals = chains.iter().map(|chain| {
        let files = chain.iter().map(|name| (name.clone(), copy(name))).collect();
        Exports::chain(files, Some(scratch.clone())).map(History::from)
    });
    Ok(Fetched { journals: journals.try_collect()?, gaps })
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
