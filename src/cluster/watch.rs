//! Keeps the turn loop told of the cluster. A read that fails is tried again and is never taken for an empty one.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use tokio::time::{Instant, sleep};

use super::{
    Kube, ledger, repair,
    sight::{self, Watched},
};
use crate::{
    actors::{Inbox, Input},
    rules::{
        event::{Event, Kind},
        failure::Failure,
    },
    text::plain,
};

const RETRY: Duration = Duration::from_secs(2);
/// Plain Kubernetes has no such kind to watch, and on OpenShift it hardly ever changes.
const INFRASTRUCTURE_POLL: Duration = Duration::from_secs(30);

pub fn watch_all(kube: &Kube, inbox: &Inbox) {
    for watched in [&sight::MACHINES, &sight::SETS, &sight::NODES, &sight::CHECKS, &sight::CONTROLS] {
        actix::spawn(watch(watched, kube.clone(), inbox.clone()));
    }
    actix::spawn(poll_infrastructure(kube.clone(), inbox.clone()));
    actix::spawn(read_once(Kind::Ledger, ledger::read, kube.clone(), inbox.clone()));
    actix::spawn(read_once(Kind::Book, repair::read_book, kube.clone(), inbox.clone()));
}

async fn watch(watched: &'static Watched, kube: Kube, inbox: Inbox) {
    let mut config = watcher::Config::default().page_size(250);
    config.field_selector = watched.only.map(|name| format!("metadata.name={name}"));
    let mut events = pin!(watcher(kube.api(&watched.resource), config).default_backoff());
    let (mut since, mut items) = (Instant::now(), Vec::new());
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Init) => (since, items) = (Instant::now(), Vec::new()),
            Ok(watcher::Event::InitApply(raw)) => items.push(watched.sighting(&raw)),
            Ok(watcher::Event::InitDone) => {
                inbox.send([Input::Listed { kind: watched.kind, since, items: std::mem::take(&mut items) }]);
            }
            Ok(watcher::Event::Apply(raw)) => inbox.send([Input::Sighted(watched.sighting(&raw))]),
            Ok(watcher::Event::Delete(raw)) => inbox.send([watched.deleted(raw.name(), raw.uid())]),
            Err(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404 => tracing::warn!(
                "the cluster does not serve {}; install the CRDs with `machinist manifests | kubectl apply -f -`",
                watched.resource.plural
            ),
            Err(error) => tracing::warn!("cannot watch {}: {}", watched.resource.plural, plain(error)),
        }
    }
}

async fn poll_infrastructure(kube: Kube, inbox: Inbox) {
    loop {
        match kube.platform().await {
            Ok(platform) => {
                inbox.send(
                    [Event::Infrastructure(platform.seen), Event::Synced(Kind::Infrastructure)].map(Input::Event),
                );
                sleep(INFRASTRUCTURE_POLL).await;
            }
            Err(failure) => {
                tracing::warn!("cannot read the Infrastructure object: {}", plain(failure));
                sleep(RETRY).await;
            }
        }
    }
}

/// Once is enough: after this only we write it, and a write that finds otherwise reads it again.
async fn read_once(kind: Kind, read: impl AsyncFn(&Kube) -> Result<Input, Failure>, kube: Kube, inbox: Inbox) {
    loop {
        match read(&kube).await {
            Ok(contents) => return inbox.send([contents, Input::Event(Event::Synced(kind))]),
            Err(failure) => tracing::warn!("cannot read machinist's own ConfigMap: {}", plain(failure)),
        }
        sleep(RETRY).await;
    }
}
