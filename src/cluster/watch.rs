//! Keeps the turn loop told of the cluster. A read that fails is tried again and is never taken for an empty one.

use std::{pin::pin, rc::Rc, time::Duration};

use futures::StreamExt;
use kube::runtime::watcher;
use tokio::time::{Instant, sleep};

use super::{
    Kube, Ledger, book,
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
/// For what others hardly ever change.
const POLL: Duration = Duration::from_secs(30);

pub fn watch_all(kube: &Kube, ledger: &Rc<Ledger>, inbox: &Inbox) {
    for watched in [&sight::SETS, &sight::NODES, &sight::CHECKS, &sight::CONTROLS] {
        actix::spawn(watch(watched, kube.clone(), inbox.clone()));
    }
    super::bystander::watch(kube, inbox);
    // Plain Kubernetes has no such kind to watch.
    let infrastructure = async |kube: &Kube| Ok(vec![Input::Event(Event::Infrastructure(kube.platform().await?.seen))]);
    actix::spawn(poll(Kind::Infrastructure, infrastructure, Some(POLL), kube.clone(), inbox.clone()));
    actix::spawn(follow_ledger(ledger.clone(), kube.clone(), inbox.clone()));
    // No repair begins without a write, and a write that finds it changed reads it again.
    actix::spawn(poll(Kind::Book, book::read, None, kube.clone(), inbox.clone()));
}

async fn follow_ledger(ledger: Rc<Ledger>, kube: Kube, inbox: Inbox) {
    // A launch that has left the ledger is known only by its Machines' claims, so they must not be older than it.
    inbox.send(ledger.read(&kube).await);
    actix::spawn(watch(&sight::MACHINES, kube.clone(), inbox.clone()));
    // A leader that overlapped with us may have died with a launch open.
    let every = (!kube.observing).then_some(POLL);
    poll(Kind::Ledger, async |kube| ledger.reread(kube).await, every, kube, inbox).await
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

/// With no `every`, it ends at the first answer.
async fn poll(
    kind: Kind,
    read: impl AsyncFn(&Kube) -> Result<Vec<Input>, Failure>,
    every: Option<Duration>,
    kube: Kube,
    inbox: Inbox,
) {
    loop {
        match read(&kube).await {
            Ok(seen) => {
                inbox.send(seen.into_iter().chain([Input::Event(Event::Synced(kind))]));
                let Some(every) = every else { return };
                sleep(every).await;
            }
            Err(failure) => {
                tracing::warn!("cannot read the {}: {}", format!("{kind:?}").to_lowercase(), plain(failure));
                sleep(RETRY).await;
            }
        }
    }
}
