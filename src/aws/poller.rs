//! Watches one scope's instances: a listing now and then, and a look by id at those that are changing.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use itertools::Itertools;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until, timeout_at},
};

use super::{Query, Reply, Sessions, errors::blame, session::Session};
use crate::{
    actors::{Inbox, Input},
    api::{
        ids::{AccountId, InstanceId},
        provider::Filter,
    },
    rules::{
        event::Event,
        failure::{Class, INSTANCE_NOT_FOUND},
        plan::{Interest, Watched},
        record::ActorId,
        seen::{InstanceSeen, Scope},
    },
};

const LIST_EVERY: Duration = Duration::from_secs(15);
const ASK_EVERY: Duration = Duration::from_secs(1);
/// An instance can be `shutting-down` for hours. After this the listing's pace is enough.
const HURRY_FOR: Duration = Duration::from_secs(300);
/// A new instance is routinely unknown for a moment, and a call routinely fails once. Neither is worth a record.
const WORTH_TELLING: Duration = Duration::from_secs(10);
/// In a zone outage listings can fail while other zones still answer by id. After this, that is good enough.
const DO_WITHOUT_LISTING: Duration = Duration::from_secs(60);
/// Half of what EC2 takes, since a reply is held whole.
const IDS_PER_CALL: usize = 500;

pub struct Poller {
    scope: Scope,
    /// Each with the time since when it has been the same.
    interests: RefCell<BTreeMap<ActorId, (Option<Watched>, Instant)>>,
    news: Notify,
    sessions: Rc<Sessions>,
    inbox: Inbox,
}

#[derive(Default)]
struct Memory {
    listed: Option<Instant>,
    first_try: Option<Instant>,
    failing_since: Option<Instant>,
    missing_since: BTreeMap<InstanceId, Instant>,
}

impl Poller {
    pub fn start(scope: Scope, sessions: Rc<Sessions>, inbox: Inbox) -> Rc<Self> {
        let poller = Rc::new(Self { scope, interests: RefCell::default(), news: Notify::new(), sessions, inbox });
        actix::spawn(poller.clone().run());
        poller
    }

    pub fn update(&self, actor: &ActorId, interest: Option<&Interest>) {
        let mut interests = self.interests.borrow_mut();
        match interest {
            Some(interest) => {
                if interests.is_empty() || interest.instance.as_ref().is_some_and(|watched| watched.changing) {
                    self.news.notify_one();
                }
                interests.insert(actor.clone(), (interest.instance.clone(), Instant::now()));
            }
            None => drop(interests.remove(actor)),
        }
    }

    async fn run(self: Rc<Self>) {
        let (mut memory, mut list_at) = (Memory::default(), Instant::now());
        loop {
            while self.interests.borrow().is_empty() {
                self.news.notified().await;
            }
            let began = Instant::now();
            let full = began >= list_at;
            if !full && self.watched(true).is_empty() {
                let _ = timeout_at(list_at, self.news.notified()).await;
                continue;
            }
            let result = self.round(full, &mut memory).await;
            memory.failing_since = result.is_err().then(|| memory.failing_since.unwrap_or(began));
            // Pausing for as long as it has been failing doubles the pause each time.
            let failing_for = memory.failing_since.map(|since| since.elapsed());
            let pause = failing_for.map_or(ASK_EVERY, |failing| failing.clamp(ASK_EVERY, LIST_EVERY));
            if full {
                list_at = began + if result.is_ok() { LIST_EVERY } else { pause };
            }
            let passing = |class| class != Class::Denied && failing_for < Some(WORTH_TELLING);
            if !result.as_ref().is_err_and(|failure| passing(failure.class)) {
                self.inbox.send([Input::Event(Event::Access { scope: self.scope.clone(), account: result })]);
            }
            sleep_until(began + pause).await;
        }
    }

    fn watched(&self, only_changing: bool) -> Vec<Watched> {
        let wanted = |(watched, since): &(Option<Watched>, Instant)| {
            watched
                .as_ref()
                .filter(|watched| !only_changing || (watched.changing && since.elapsed() < HURRY_FOR))
                .cloned()
        };
        self.interests.borrow().values().filter_map(wanted).collect()
    }

    async fn round(&self, full: bool, memory: &mut Memory) -> Reply<AccountId> {
        let session = self.sessions.get(&self.scope).await?;
        let first_try = *memory.first_try.get_or_insert_with(Instant::now);
        let mut found = BTreeSet::new();
        let mut answers = Vec::new();
        if let Some(cluster) = self.scope.cluster.as_ref().filter(|_| full) {
            let query = Query::Matching(Filter::new("tag-key", cluster.tag()));
            let listing = session.describe(&query, |page| self.report(page, &mut found)).await;
            if listing.is_ok() {
                memory.listed = Some(Instant::now());
                let (scope, account) = (self.scope.clone(), session.account.clone());
                self.inbox.send([Input::InstancesListed { scope, account, ids: found.clone() }]);
            }
            answers.push(listing);
        }

        let here = |watched: &Watched| watched.account.as_ref().is_none_or(|account| *account == session.account);
        let unseen = self.watched(!full).into_iter().filter(|watched| here(watched) && !found.contains(&watched.id));
        let by_zone = unseen.map(|watched| (watched.zone, watched.id)).sorted().dedup().collect_vec();
        let mut missing = Vec::new();
        for ids in by_zone.chunk_by(|a, b| a.0 == b.0).flat_map(|zone| zone.chunks(IDS_PER_CALL)) {
            let ids = ids.iter().map(|(_, id)| id.clone()).collect();
            answers.push(self.ask(&session, ids, &mut found, &mut missing).await);
        }
        self.report_missing(missing, &found, &session.account, full, memory);

        let unlisted =
            self.scope.cluster.is_some() && memory.listed.is_none() && first_try.elapsed() < DO_WITHOUT_LISTING;
        let failed = answers.iter().all(Result::is_err) || unlisted;
        match answers.into_iter().find_map(Result::err) {
            Some(failure) if failed => Err(failure),
            _ => Ok(session.account.clone()),
        }
    }

    async fn ask(
        &self,
        session: &Session,
        ids: Vec<InstanceId>,
        found: &mut BTreeSet<InstanceId>,
        missing: &mut Vec<InstanceId>,
    ) -> Reply<()> {
        let mut calls = vec![ids];
        while let Some(ids) = calls.pop() {
            match session.describe(&Query::Ids(ids.clone()), |page| self.report(page, found)).await {
                Ok(()) => missing.extend(ids.into_iter().filter(|id| !found.contains(id))),
                Err(failure) if failure.code == INSTANCE_NOT_FOUND || failure.code == "InvalidInstanceID.Malformed" => {
                    missing.extend(blame(&failure, ids, &mut calls));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(())
    }

    fn report(&self, page: Vec<InstanceSeen>, found: &mut BTreeSet<InstanceId>) {
        found.extend(page.iter().map(|instance| instance.id.clone()));
        self.inbox.send(page);
    }

    fn report_missing(
        &self,
        missing: Vec<InstanceId>,
        found: &BTreeSet<InstanceId>,
        account: &AccountId,
        full: bool,
        memory: &mut Memory,
    ) {
        let missing = BTreeSet::from_iter(missing);
        memory.missing_since.retain(|id, _| if full { missing.contains(id) } else { !found.contains(id) });
        let told = missing.into_iter().filter(|id| {
            memory.missing_since.entry(id.clone()).or_insert_with(Instant::now).elapsed() >= WORTH_TELLING
        });
        self.inbox.send(told.map(|id| Input::Event(Event::InstanceAbsent { id, account: account.clone() })));
    }
}
