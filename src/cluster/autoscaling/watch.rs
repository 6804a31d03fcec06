//! Keeps the turn loop told of pods, DaemonSets, the autoscaling resources and any other autoscaler.

use std::{collections::BTreeMap, pin::pin, time::Duration};

use futures::{Stream, StreamExt};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout_at};

use super::{CLUSTER_AUTOSCALERS, Census, DAEMON_SETS, MACHINE_AUTOSCALERS, sight};
use crate::{
    actors::{Inbox, Input},
    api::autoscaling::LEASE,
    cluster::{Kube, Raw, Resource},
    leadership::LEASES,
    rules::{autoscaler::seen::Observed, event::Event, failure::Class},
    text::plain,
};

/// Pods come in bursts, and a burst should be one record and one launch.
const GATHER: Duration = Duration::from_millis(250);
const LEASE_POLL: Duration = Duration::from_secs(5);

pub fn watch(kube: &Kube, inbox: &Inbox) {
    let daemon = |set: &Raw| sight::pod_shape(&set.spec["template"]["spec"]);
    actix::spawn(mirror(
        changes(kube, CLUSTER_AUTOSCALERS),
        sight::cluster_autoscaler,
        Observed::ClusterAutoscalers,
        inbox.clone(),
    ));
    actix::spawn(mirror(
        changes(kube, MACHINE_AUTOSCALERS),
        sight::machine_autoscaler,
        Observed::MachineAutoscalers,
        inbox.clone(),
    ));
    actix::spawn(mirror(changes(kube, DAEMON_SETS), daemon, Observed::Daemons, inbox.clone()));
    actix::spawn(count_pods(changes(kube, Resource::PODS), inbox.clone()));
    actix::spawn(look_for_rival(kube.clone(), inbox.clone()));
}

fn tell(inbox: &Inbox, observed: Observed) {
    inbox.send([Input::Event(Event::Autoscaling(Box::new(observed)))]);
}

fn changes(kube: &Kube, resource: Resource) -> impl Stream<Item = watcher::Event<Raw>> + use<> {
    let events = watcher(kube.api(&resource), watcher::Config::default().page_size(250)).default_backoff();
    events.filter_map(move |event| {
        let warn = |error| tracing::warn!("the autoscaler cannot watch {}: {}", resource.plural, plain(error));
        std::future::ready(event.map_err(warn).ok())
    })
}

/// For a kind with few objects: reports all of them whenever one changes.
async fn mirror<T: Clone>(
    events: impl Stream<Item = watcher::Event<Raw>>,
    sight: fn(&Raw) -> T,
    observed: fn(Vec<T>) -> Observed,
    inbox: Inbox,
) {
    let key = |raw: &Raw| (raw.metadata.namespace.clone(), raw.name().to_owned());
    let (mut events, mut all) = (pin!(events), BTreeMap::new());
    while let Some(event) = events.next().await {
        match &event {
            watcher::Event::Init => all.clear(),
            watcher::Event::InitApply(raw) | watcher::Event::Apply(raw) => drop(all.insert(key(raw), sight(raw))),
            watcher::Event::Delete(raw) => drop(all.remove(&key(raw))),
            watcher::Event::InitDone => {}
        }
        if !matches!(event, watcher::Event::Init | watcher::Event::InitApply(_)) {
            tell(&inbox, observed(all.values().cloned().collect()));
        }
    }
}

async fn count_pods(events: impl Stream<Item = watcher::Event<Raw>>, inbox: Inbox) {
    let (mut events, mut census, mut due) = (pin!(events), Census::default(), None);
    loop {
        let event = match due {
            Some(at) if Instant::now() >= at => None,
            Some(at) => timeout_at(at, events.next()).await.ok(),
            None => Some(events.next().await),
        };
        let soon = due.or(Some(Instant::now() + GATHER));
        // Half a listing would show busy nodes as empty, so nothing is due until it is done.
        due = match event {
            None => {
                tell(&inbox, Observed::Pods(census.changes()));
                None
            }
            Some(None) => return,
            Some(Some(event)) => {
                match &event {
                    watcher::Event::Init => census.clear(),
                    watcher::Event::InitApply(pod) | watcher::Event::Apply(pod) => census.put(pod),
                    watcher::Event::Delete(pod) => census.remove(pod),
                    watcher::Event::InitDone => {}
                }
                soon.filter(|_| !matches!(event, watcher::Event::Init | watcher::Event::InitApply(_)))
            }
        };
    }
}

/// A Lease is held until we have seen it go unrenewed for its duration, so the holder's clock does not matter.
async fn look_for_rival(kube: Kube, inbox: Inbox) {
    // OpenShift runs its autoscaler beside the Machines, and others run theirs in kube-system.
    let mut leases = [kube.namespace.as_str(), "kube-system"].map(|namespace| (namespace, Value::Null, Instant::now()));
    loop {
        let (mut rival, mut complete) = (None, true);
        for (namespace, last, renewed) in &mut leases {
            match kube.get(&LEASES.within(namespace), LEASE).await {
                Ok(lease) => {
                    let spec = lease.unwrap_or_default().spec;
                    if spec != *last {
                        (*last, *renewed) = (spec, Instant::now());
                    }
                    let lasts = Duration::from_secs(last["leaseDurationSeconds"].as_u64().unwrap_or(15));
                    let holder =
                        last["holderIdentity"].as_str().filter(|id| !id.is_empty() && renewed.elapsed() < lasts);
                    rival = rival.or(holder.map(|holder| format!("{holder} holds Lease {namespace}/{LEASE}")));
                }
                Err(failure) if failure.class == Class::Denied => {
                    rival = rival.or(Some(format!("it may not read Lease {namespace}/{LEASE}")));
                }
                Err(_) => complete = false,
            }
        }
        if complete || rival.is_some() {
            tell(&inbox, Observed::Rival(rival));
        }
        sleep(LEASE_POLL).await;
    }
}
