//! Copies new records to the archive. A step that fails, or that a crash interrupts, is repeated exactly.

use std::{io::Write as _, sync::Arc};

use anyhow::{Context, Result};
use jiff::civil::Date;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use serde::{Deserialize, Serialize};

use super::{
    ArchiveSettings,
    layout::{self, Part},
    place::{Place, discreet},
};
use crate::{
    api::time::WallTime,
    journal::{Exporter, History, Link, Store},
    rules::record::Seq,
};

/// A file ends with the turn that takes it past this many records, which bounds the memory that it needs.
const RECORDS_PER_FILE: u64 = 20_000;

#[derive(Default, Serialize, Deserialize)]
struct Bookmark {
    /// Another archive starts again from the beginning.
    of: ArchiveSettings,
    archived: Link,
    /// The last record of a file that may or may not have arrived.
    sending: Option<Seq>,
}

pub struct Uploader {
    settings: ArchiveSettings,
    journal: Store,
    connection: Option<Arc<dyn ObjectStore>>,
    /// Each day's first file and each start's comes with the state before it, so that reading can begin there.
    day_with_state: Option<Date>,
}

impl Uploader {
    pub fn new(journal: Store, settings: ArchiveSettings) -> Self {
        Self { settings, journal, connection: None, day_with_state: None }
    }

    /// The last record that the archive has, or that was dropped before there was one.
    pub fn archived(&self) -> Result<Seq> {
        Ok(self.bookmark()?.archived.seq)
    }

    fn bookmark(&self) -> Result<Bookmark> {
        let start = self.journal.start()?;
        let kept = self.journal.bookmark::<Bookmark>()?;
        let kept = kept.filter(|kept| kept.of == self.settings && kept.archived.seq >= start.seq);
        Ok(kept.unwrap_or(Bookmark { of: self.settings.clone(), archived: start, sending: None }))
    }

    fn keep(&self, archived: Link, sending: Option<Seq>) -> Result<()> {
        self.journal.set_bookmark(&Bookmark { of: self.settings.clone(), archived, sending })
    }

    /// Sends all that has been committed.
    pub async fn catch_up(&mut self) -> Result<()> {
        let (head, mut history) = (self.journal.head()?.seq, History::of(self.journal.clone())?);
        while self.archived()? < head {
            let sent = self.send_one(&mut history).await.map_err(discreet);
            // The next attempt then picks up credentials that have been rotated.
            sent.inspect_err(|_| self.connection = None)?;
        }
        Ok(())
    }

    async fn send_one(&mut self, history: &mut History) -> Result<()> {
        let Bookmark { archived: after, sending, .. } = self.bookmark()?;
        let (began, last) = next_file(history, after, sending.unwrap_or(Seq::LAST))?;
        if sending.is_none() {
            self.keep(after, Some(last.seq))?;
        }
        let name = layout::records(&self.settings.cluster, began, after, last);
        let part = Part::parse(&name).expect("our own names parse");
        if self.day_with_state != Some(part.day) {
            let (_, state) = history.state_at(after.seq)?;
            self.put(&part.state(), |out| Exporter::begin(out, after, Some(state))?.end()).await?;
        }
        self.put(&name, |out| {
            let mut file = Exporter::begin(out, after, None)?;
            file.records(history, last.seq)?;
            file.end()
        })
        .await?;
        self.day_with_state = Some(part.day);
        self.keep(last, None)
    }

    async fn put(&mut self, name: &str, fill: impl FnOnce(&mut dyn std::io::Write) -> Result<Link>) -> Result<()> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let place = Place::parse(&self.settings.to)?;
                if let Place::Folder(folder) = &place {
                    crate::journal::private::claim(folder)?;
                }
                place.open().await?
            }
        };
        let mut file = zstd::Encoder::new(Vec::new(), 3)?;
        fill(&mut file)?;
        file.flush()?;
        self.connection.insert(connection).put(&Path::parse(name)?, file.finish()?.into()).await?;
        Ok(())
    }
}

/// Whole turns of one day: when the first was made, and the last record.
fn next_file(history: &mut History, after: Link, through: Seq) -> Result<(WallTime, Link)> {
    let (mut began, mut at, mut more) = (None, after, true);
    while std::mem::take(&mut more) {
        let mut full = false;
        history.scan_through(at, through.min(Seq(at.seq.0 + 1024)), |record, link| {
            if let Some(began) = began.filter(|_| record.seq == record.stamp.turn) {
                full |= at.seq.0 - after.seq.0 >= RECORDS_PER_FILE;
                full |= layout::day(began) != layout::day(record.stamp.time);
            }
            more = !full;
            if more {
                (began, at) = (began.or(Some(record.stamp.time)), link);
            }
            Ok(())
        })?;
    }
    Ok((began.context("the journal ends too soon")?, at))
}
