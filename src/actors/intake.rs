//! Turns inputs into events. Watches, lists and the replies to our own writes overtake each other; old news ends here.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{Input, Sighting};
use crate::{
    api::ids::Uid,
    rules::{
        event::{Event, Kind, Object},
        facts::Facts,
        launcher::Launch,
        seen::InstanceSeen,
        table::Table,
    },
};

/// Longer than any reply or watch event can be late.
const REMEMBER_DELETED: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Intake {
    /// The newest version of each object, and when it came.
    newest: Table<Object, (Option<u64>, Instant)>,
    deleted: Table<Uid, Instant>,
    deleted_at: VecDeque<(Instant, Uid)>,
}

impl Intake {
    /// The events that `input` may amount to, given the facts so far.
    pub fn events(&mut self, input: Input, facts: &Facts) -> Vec<Event> {
        match input {
            Input::Event(event) => vec![event],
            Input::Sighted(sighting) => self.sighted(sighting, None, facts),
            Input::Deleted(object, uid) => self.deleted(object, uid, facts).into_iter().collect(),
            Input::Listed { kind, since, items } => self.listed(kind, since, items, facts),
            Input::Ledger { version, launches } => {
                let kept: BTreeSet<_> = launches.iter().map(|launch| launch.token.clone()).collect();
                let closed = facts.launches.keys().filter(|token| !kept.contains(*token)).cloned().collect();
                let is_news = |launch: &Launch| {
                    facts.launches.get(&launch.token).is_none_or(|held| held.launch.sender != launch.sender)
                };
                let opened = launches.into_iter().filter(is_news).collect();
                vec![Event::Ledger { version, opened, closed }]
            }
            Input::InstancesListed { scope, account, ids } => {
                let tag = scope.cluster.map(|cluster| cluster.tag()).unwrap_or_default();
                let within =
                    |i: &InstanceSeen| i.account == account && i.region == scope.region && i.tags.contains_key(&tag);
                let missing =
                    facts.instances.values().filter(|instance| !ids.contains(&instance.id) && within(instance));
                missing.map(|instance| Event::InstanceUnlisted(instance.id.clone())).collect()
            }
            Input::InstanceBecame(id, state) => {
                let changed = facts.instances.get(&id).map(|held| InstanceSeen { state, ..(**held).clone() });
                changed.map(Arc::new).map(Event::Instance).into_iter().collect()
            }
            Input::Timer(_) | Input::Receipt(_) => Vec::new(),
        }
    }

    fn sighted(
        &mut self,
        Sighting { event, version }: Sighting,
        read_since: Option<Instant>,
        facts: &Facts,
    ) -> Vec<Event> {
        let Some((object, uid)) = event.sighted() else { return Vec::new() };
        // A consistent read beats all that came before it began, even if etcd was restored and versions fell.
        let overruled = |came: Instant| read_since.is_some_and(|since| came < since);
        let outdated =
            |&(newest, came): &(Option<u64>, Instant)| version.is_some() && version < newest && !overruled(came);
        if self.deleted.get(uid).is_some_and(|came| !overruled(*came)) || self.newest.get(&object).is_some_and(outdated)
        {
            return Vec::new();
        }
        self.deleted.remove(uid);
        let predecessor = facts.uid(&object).filter(|held| *held != uid).cloned();
        let gone = predecessor.and_then(|held| self.deleted(object.clone(), held, facts));
        self.newest.insert(object, (version, Instant::now()));
        gone.into_iter().chain([event]).collect()
    }

    fn deleted(&mut self, object: Object, uid: Uid, facts: &Facts) -> Option<Event> {
        while let Some((_, old)) = self.deleted_at.pop_front_if(|(at, _)| at.elapsed() > REMEMBER_DELETED) {
            self.deleted.remove(&old);
        }
        if self.deleted.insert(uid.clone(), Instant::now()).is_none() {
            self.deleted_at.push_back((Instant::now(), uid.clone()));
        }
        (facts.uid(&object) == Some(&uid)).then(|| {
            self.newest.remove(&object);
            Event::Gone(object)
        })
    }

    fn listed(&mut self, kind: Kind, since: Instant, items: Vec<Sighting>, facts: &Facts) -> Vec<Event> {
        let present: BTreeSet<_> = items.iter().filter_map(|item| Some(item.event.sighted()?.0)).collect();
        let missing = |object: &Object| {
            object.kind() == kind
                && !present.contains(object)
                && self.newest.get(object).is_none_or(|(_, came)| *came < since)
        };
        let missing: Vec<_> = facts.objects().filter(missing).collect();
        let mut events = Vec::new();
        for object in missing {
            events.extend(facts.uid(&object).cloned().and_then(|uid| self.deleted(object, uid, facts)));
        }
        for item in items {
            events.extend(self.sighted(item, Some(since), facts));
        }
        events.push(Event::Synced(kind));
        events
    }
}
