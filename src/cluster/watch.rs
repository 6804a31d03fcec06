//! Keeps the turn loop told of the cluster. A read that fails is tried again and is never taken for an empty one.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::runtime::watcher;
use tokio::time::{Instant, sleep};

use super::{
    Kube, book, ledger,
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
    for watched in [&sight::SETS, &sight::NODES, &sight::CHECKS, &sight::CONTROLS] {
        actix::spawn(watch(watched, kube.clone(), inbox.clone()));
    }
    super::bystander::watch(kube, inbox);
    actix::spawn(poll_infrastructure(kube.clone(), inbox.clone()));
    actix::spawn(ledger_then_machines(kube.clone(), inbox.clone()));
    actix::spawn(read_once(Kind::Book, book::read, kube.clone(), inbox.clone()));
}

/// A launch that is no longer in the ledger is known only by its Machines' claims, so they must not be older than it.
async fn ledger_then_machines(kube: Kube, inbox: Inbox) {
    let first = ledger::read(&kube).await;
    actix::spawn(watch(&sight::MACHINES, kube.clone(), inbox.clone()));
    match first {
        Ok(ledger) => inbox.send([ledger, Input::Event(Event::Synced(Kind::Ledger))]),
        Err(_) => read_once(Kind::Ledger, async |kube| ledger::read_after(kube, None).await, kube, inbox).await,
    }
}

async fn watch(watched: &'static Watched, kube: Kube, inbox: Inbox) {
    let (plural, mut backoff) = (&watched.resource.plural, watcher::DefaultBackoff::default());
    loop {
        match follow(watched, &kube, &inbox).await {
            watcher::Error::InitialListFailed(kube::Error::Api(status)) if status.code == 404 => tracing::warn!(
                "the cluster does not serve {plural}; install the CRDs with `machinist manifests | kubectl apply -f -`"
            ),
            watcher::Error::WatchError(status) if status.code == 410 => tracing::debug!("listing {plural} again"),
            error => tracing::warn!("cannot watch {plural}: {}", plain(error)),
        }
        inbox.send([Input::Event(Event::Unsynced(watched.kind))]);
        sleep(backoff.next().unwrap_or(RETRY)).await;
    }
}

/// Lists, and then watches until something fails.
async fn follow(watched: &Watched, kube: &Kube, inbox: &Inbox) -> watcher::Error {
    let mut config = watcher::Config::default().page_size(super::client::PAGE);
    config.field_selector = watched.only.map(|name| format!("metadata.name={name}"));
    let mut events = pin!(watcher(kube.api(&watched.resource), config));
    let (mut since, mut items) = (Instant::now(), Vec::new());
    loop {
        match events.next().await.expect("a watcher never ends") {
            Ok(watcher::Event::Init) => (since, items) = (Instant::now(), Vec::new()),
            Ok(watcher::Event::InitApply(raw)) => items.push(watched.sighting(&raw)),
            Ok(watcher::Event::InitDone) => {
                inbox.send([Input::Listed { kind: watched.kind, since, items: std::mem::take(&mut items) }]);
            }
            Ok(watcher::Event::Apply(raw)) => inbox.send([Input::Sighted(watched.sighting(&raw))]),
            Ok(watcher::Event::Delete(raw)) => inbox.send([watched.deleted(raw.name(), raw.uid())]),
            Err(error) => return error,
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
async fn read_once(kind: Kind, read: impl AsyncFn(&Kube) -> Result<Vec<Input>, Failure>, kube: Kube, inbox: Inbox) {
    loop {
        match read(&kube).await {
            Ok(seen) => return inbox.send(seen.into_iter().chain([Input::Event(Event::Synced(kind))])),
            Err(failure) => tracing::warn!("cannot read machinist's own ConfigMap: {}", plain(failure)),
        }
        sleep(RETRY).await;
    }
}
