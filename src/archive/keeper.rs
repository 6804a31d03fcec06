//! Looks after the journal from a thread of its own: logs the chain's head, archives, and applies retention.
//!
//! Trouble here is logged and tried again. The fleet never waits for it.

use std::{sync::mpsc, thread, time::Duration};

use anyhow::Result;
use tokio::{sync::oneshot, time::Instant};

use super::{ArchiveSettings, Uploader};
use crate::{
    actors::Clock,
    journal::{Link, Retention, Store, Trimmed},
    rules::record::Seq,
    text::plain,
};

/// Half of the minute within which a record should be in the archive.
const ROUND: Duration = Duration::from_secs(30);
/// How long a stopping daemon waits for its last records to be archived.
const LAST_ROUND: Duration = Duration::from_secs(5);

/// Dropping this makes one last round.
pub struct Keeper {
    stop: Option<oneshot::Sender<()>>,
    ended: mpsc::Receiver<()>,
}

struct Chores {
    store: Store,
    uploader: Option<Uploader>,
    retention: Retention,
    logged: Link,
    failing: bool,
    caught_up: Box<dyn Fn(Instant)>,
}

impl Keeper {
    /// `caught_up` is told each time that the archive has every record from before an instant.
    pub fn start(
        store: Store,
        retention: Retention,
        archive: ArchiveSettings,
        caught_up: impl Fn(Instant) + Send + 'static,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let ((stop, mut stopped), (end, ended)) = (oneshot::channel(), mpsc::channel());
        let work = async move || {
            let uploader = archive.is_on().then(|| Uploader::new(store.clone(), archive));
            let mut chores = Chores {
                store,
                uploader,
                retention,
                logged: Link::default(),
                failing: false,
                caught_up: Box::new(caught_up),
            };
            let (mut rounds, mut last) = (tokio::time::interval(ROUND), false);
            rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            while !last {
                last = tokio::select! { _ = rounds.tick() => false, _ = &mut stopped => true };
                if let Err(error) = chores.round().await {
                    tracing::warn!("cannot tend the journal: {}", plain(format!("{error:#}")));
                }
            }
            let _ = end.send(());
        };
        thread::Builder::new().name("keeper".into()).spawn(move || runtime.block_on(work()))?;
        Ok(Self { stop: Some(stop), ended })
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.stop.take();
        let _ = self.ended.recv_timeout(LAST_ROUND);
    }
}

impl Chores {
    async fn round(&mut self) -> Result<()> {
        let head = self.store.head()?;
        if std::mem::replace(&mut self.logged, head) != head {
            tracing::info!("the chain's head is {} at record {}", head.hash, head.seq);
        }
        let mut archived = Seq::LAST;
        if let Some(uploader) = &mut self.uploader {
            let began = Instant::now();
            let result = uploader.catch_up().await.inspect(|()| (self.caught_up)(began));
            archived = uploader.archived()?;
            match &result {
                Err(error) => tracing::warn!("cannot archive what follows record {archived}: {}", plain(error)),
                Ok(()) if self.failing => tracing::info!("the archive has caught up"),
                Ok(()) => {}
            }
            self.failing = result.is_err();
        }
        let Trimmed { dropped, held } = self.retention.trim(&self.store, Clock::System.now(), archived)?;
        if dropped > 0 {
            tracing::info!("retention dropped {dropped} records, up to {}", self.store.start()?.seq);
        }
        if held > 0 {
            tracing::warn!("{held} records are past retention, and stay on disk until the archive has them");
        }
        Ok(())
    }
}
