//! The names of an archive's files. They carry enough of the hash chain to put the files in order.

use jiff::{civil::Date, tz::TimeZone};

use crate::{api::time::WallTime, journal::Link};

const SUFFIX: &str = ".jsonl.zst";

pub fn day(time: WallTime) -> Date {
    time.timestamp().to_zoned(TimeZone::UTC).date()
}

pub fn mark(link: Link) -> String {
    link.hash.to_string()[..16].into()
}

/// Other content has another name, so no file is ever replaced by a different one.
pub fn records(cluster: &str, began: WallTime, after: Link, last: Link) -> String {
    let (time, first) = (began.timestamp().strftime("%H%M%S"), after.seq.next().0);
    format!("cluster={cluster}/day={}/records-{time}-{first:012}-{}-{}{SUFFIX}", day(began), mark(after), mark(last))
}

/// A file of records, as its name describes it.
pub struct Part<'a> {
    pub name: &'a str,
    pub day: Date,
    /// The hash that it goes on from, and the one that it ends with.
    pub after: &'a str,
    pub last: &'a str,
    folder: &'a str,
}

impl<'a> Part<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        let (folder, file) = name.rsplit_once('/')?;
        let mut fields = file.strip_prefix("records-")?.strip_suffix(SUFFIX)?.rsplit('-');
        let (last, after) = (fields.next()?, fields.next()?);
        Some(Self { name, day: folder.rsplit_once("day=")?.1.parse().ok()?, after, last, folder })
    }

    pub fn cluster(&self) -> Option<&'a str> {
        self.folder.rsplit('/').find(|step| step.starts_with("cluster="))
    }

    /// The file with the state before this one's first record. Athena passes over names that start with `_`.
    pub fn state(&self) -> String {
        format!("{}/_state-{}{SUFFIX}", self.folder, self.after)
    }
}
