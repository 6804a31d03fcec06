//! The turn loop: take what is waiting, let each actor it concerns decide, commit, and only then act.

use std::{cell::RefCell, collections::BTreeMap, future::Future, rc::Rc, time::Duration};

use actix::{Actor, Addr};
use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::{
    sync::{mpsc::UnboundedReceiver, oneshot, watch},
    time::Instant,
};

use super::{
    Clock, Executors, Inbox, Input,
    decider::{Committed, Decide, Decider, Save, Surroundings},
    inbox::Sending,
    intake::Intake,
};
use crate::{
    journal::Journal,
    metrics::{Meter, Metrics},
    rules::{
        event::{Event, Start},
        facts::Woken,
        own::Own,
        record::{ActorId, Body, LogTime, Record, Seq, Stamp},
        state::State,
        table::Table,
    },
};

/// Bounds a turn, and with it the time from an event to its command.
const SENDINGS_PER_TURN: usize = 512;
/// A sync costs far more than a record, so under load a turn lets inputs gather for this long after the last.
const BETWEEN_COMMITS: Duration = Duration::from_millis(5);

/// What the rest of the process may know of the facts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Vitals {
    pub synced: bool,
    pub fit_to_hand_back: bool,
}

pub struct Turns {
    journal: Journal,
    clock: Clock,
    /// The log clock goes on from where the journal left it.
    epoch: (LogTime, Instant),
    last: Stamp,
    inputs: UnboundedReceiver<Sending>,
    intake: Intake,
    around: Rc<Surroundings>,
    actors: Table<ActorId, Addr<Decider>>,
    /// Whom the last turn's decisions concern.
    woken: Woken,
    receipts: Vec<oneshot::Sender<()>>,
    meter: Meter,
}

impl Turns {
    /// Records the start, and then calls `connect` to start the executors.
    pub async fn start<F: Future<Output = Result<Executors>>>(
        (mut journal, mut state): (Journal, State),
        start: Start,
        clock: Clock,
        metrics: &Metrics,
        connect: impl FnOnce(Inbox) -> F,
    ) -> Result<Self> {
        let (mut meter, _busy) = (Meter::new(metrics, &state), metrics.busy());
        let seq = state.seq.next();
        let stamp = Stamp { turn: seq, time: clock.now(), clock: state.stamp.clock };
        let started = Record { seq, stamp, body: Body::Event(Event::Started(Box::new(start))) };
        state.fold(&started, &mut Woken::new());
        meter.time_commit(|| journal.commit(std::slice::from_ref(&started))).context("cannot write to the journal")?;
        meter.count(&[started], &state.facts);

        let (inbox, inputs) = Inbox::new();
        let executors = connect(inbox.clone()).await?;
        if state.facts.policy().autoscale {
            executors.cluster.do_send(super::cluster::WatchPods);
        }
        let around = Rc::new(Surroundings { facts: RefCell::new(state.facts), executors, inbox });
        let actors =
            state.actors.into_iter().map(|(id, own)| (id, Decider::new(own, around.clone()).start())).collect();
        let (epoch, intake, woken) = ((stamp.clock, Instant::now()), Intake::default(), Woken::new());
        Ok(Self {
            journal,
            clock,
            epoch,
            last: stamp,
            inputs,
            intake,
            around,
            actors,
            woken,
            receipts: Vec::new(),
            meter,
        })
    }

    /// Runs until `stop`, and then saves the state. After an error the only way on is to start again.
    pub async fn run(mut self, stop: impl Future<Output = ()>, vitals: &watch::Sender<Vitals>) -> Result<()> {
        tokio::pin!(stop);
        loop {
            let mut inputs = Vec::new();
            tokio::select! {
                biased;
                () = &mut stop => {
                    vitals.send_replace(Vitals::default());
                    return self.save().await;
                }
                Some(scrape) = self.meter.asked() => {
                    let (facts, head) = (self.around.facts.borrow(), self.journal.head().seq);
                    let _ = scrape.send(self.meter.survey(&facts, head, self.clock.now()));
                    continue;
                }
                _ = self.inputs.recv_many(&mut inputs, SENDINGS_PER_TURN) => {}
                () = std::future::ready(()), if !self.woken.is_empty() => {}
            }
            let rested = self.epoch.1 + self.last.clock.since(self.epoch.0).duration() + BETWEEN_COMMITS;
            if inputs.len() < SENDINGS_PER_TURN && Instant::now() < rested {
                tokio::time::sleep_until(rested).await;
                let room = SENDINGS_PER_TURN - inputs.len();
                inputs.extend(std::iter::from_fn(|| self.inputs.try_recv().ok()).take(room));
            }
            let _busy = self.meter.begin_turn(inputs.first().map(|(sent, _)| *sent));
            self.turn(inputs.into_iter().flat_map(|(_, inputs)| inputs)).await?;
            for receipt in self.receipts.drain(..) {
                let _ = receipt.send(());
            }
            vitals.send_modify(|vitals| {
                let facts = self.around.facts.borrow();
                (vitals.synced, vitals.fit_to_hand_back) = (facts.is_synced(), facts.is_fit_to_hand_back());
            });
            if self.journal.head().seq.0 - self.journal.saved.0 >= Journal::save_every(self.actors.len()) {
                self.save().await?;
            }
        }
    }

    async fn turn(&mut self, inputs: impl Iterator<Item = Input>) -> Result<()> {
        let clock = self.epoch.0 + self.epoch.1.elapsed().into();
        let now = Stamp { turn: self.journal.head().seq.next(), time: self.clock.now(), clock };
        let mut woken = std::mem::take(&mut self.woken);
        let mut records = self.take_in(inputs, now, &mut woken);
        let events = records.len();

        let mut mail = by_addressee(&records);
        let asked = woken.into_iter().filter_map(|id| {
            let events = mail.remove(&id).unwrap_or_default();
            Some(self.actor(id)?.send(Decide { events, now }))
        });
        let asked: Vec<_> = asked.collect();
        for decision in try_join_all(asked).await.context("an actor has stopped")?.into_iter().flatten() {
            push(&mut records, now, Body::Decision(decision.into()));
        }
        if records.is_empty() {
            return Ok(());
        }

        self.meter.time_commit(|| self.journal.commit(&records)).context("cannot write to the journal")?;
        self.last = now;

        let told = by_addressee(&records[events..]).into_iter().map(|(id, own)| self.actors[&id].send(Committed(own)));
        try_join_all(told).await.context("an actor has stopped")?;
        let mut facts = self.around.facts.borrow_mut();
        self.meter.count(&records, &facts);
        for record in &records {
            if record.decision().is_some() {
                super::log::decision(record, facts.start.observing);
                facts.fold(record, &mut self.woken);
            } else if let Some(id) = record.addressee().filter(|id| !facts.has(id)) {
                // An actor with no address left stops.
                self.actors.remove(&id);
            }
        }
        Ok(())
    }

    /// Numbers the inputs that are news and folds them into the facts.
    fn take_in(&mut self, inputs: impl Iterator<Item = Input>, now: Stamp, woken: &mut Woken) -> Vec<Record> {
        let (mut facts, mut records) = (self.around.facts.borrow_mut(), Vec::new());
        for input in inputs {
            match input {
                Input::Timer(actor) => drop(woken.insert(actor)),
                Input::Receipt(receipt) => self.receipts.push(receipt),
                input => {
                    for event in self.intake.events(input, &facts) {
                        if facts.is_news(&event, now.clock) {
                            facts.fold(push(&mut records, now, Body::Event(event)), woken);
                        }
                    }
                }
            }
        }
        records
    }

    /// Starts the actor if it is new and has something to look after.
    fn actor(&mut self, id: ActorId) -> Option<&Addr<Decider>> {
        if !self.actors.contains_key(&id) && self.around.facts.borrow().has(&id) {
            self.actors.insert(id.clone(), Decider::new(Own::new(id.clone()), self.around.clone()).start());
        }
        self.actors.get(&id)
    }

    async fn save(&mut self) -> Result<()> {
        let owns =
            try_join_all(self.actors.values().map(|actor| actor.send(Save))).await.context("an actor has stopped")?;
        let actors = owns.into_iter().map(|own| (own.actor.clone(), own)).collect();
        let state = State { seq: self.journal.head().seq, stamp: self.last, facts: self.around.facts.take(), actors };
        let saved = self.journal.save(&state).context("cannot save the state");
        self.around.facts.replace(state.facts);
        saved
    }
}

fn push(turn: &mut Vec<Record>, stamp: Stamp, body: Body) -> &Record {
    turn.push(Record { seq: Seq(stamp.turn.0 + turn.len() as u64), stamp, body });
    &turn[turn.len() - 1]
}

fn by_addressee(records: &[Record]) -> BTreeMap<ActorId, Vec<Record>> {
    let mut mail: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for record in records {
        if let Some(actor) = record.addressee() {
            mail.entry(actor).or_default().push(record.clone());
        }
    }
    mail
}
