//! The turn loop's end of the metrics, for one term. Its work is in proportion to a turn's records.

use std::collections::BTreeMap;

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{Busy, Metrics, Sheet};
use crate::{
    api::{
        ids::{CheckName, Digest, MachineName},
        machine::Phase,
        time::WallTime,
    },
    rules::{
        action::Action,
        brake::Grounds,
        event::{Event, Object, Outcome},
        facts::Facts,
        reason::Reason,
        record::{ActorId, Body, Decision, Record, Seq},
        state::State,
    },
};

/// How the stock controller sorts its work on an instance.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Operation {
    Create,
    Update,
    Delete,
}

/// A command in flight whose outcome counts for something.
enum Awaited {
    Instances(Operation, Vec<MachineName>),
    /// The look-ups for every Machine of a group.
    Resolution(Digest),
    Phase {
        phase: Phase,
        created: WallTime,
    },
    Repair(CheckName),
}

pub struct Meter {
    metrics: Metrics,
    surveys: mpsc::Receiver<oneshot::Sender<Sheet>>,
    /// When the oldest input of the turn under way arrived.
    arrived: Instant,
    awaited: BTreeMap<Seq, Awaited>,
    /// Until the cluster has been read in this term, the facts are an old journal's, or empty.
    pub(super) has_synced: bool,
    /// The code of the reason that each actor waits for, and since when.
    pub(super) waits: BTreeMap<ActorId, (&'static str, WallTime)>,
    /// By error code. These counts go with their Machine, and the next with their check.
    pub(super) failures: BTreeMap<MachineName, BTreeMap<(Operation, String), u32>>,
    pub(super) repairs: BTreeMap<CheckName, u32>,
}

impl Meter {
    pub fn new(metrics: &Metrics, state: &State) -> Self {
        let (ask, surveys) = mpsc::channel(1);
        *metrics.surveys.lock().unwrap() = Some(ask);
        let waits = state.actors.iter().filter_map(|(actor, own)| {
            own.errands.waiting.as_ref().map(|waiting| (actor.clone(), (waiting.reason.code(), waiting.since)))
        });
        Self {
            metrics: metrics.clone(),
            surveys,
            arrived: Instant::now(),
            awaited: BTreeMap::new(),
            has_synced: false,
            waits: waits.collect(),
            failures: BTreeMap::new(),
            repairs: BTreeMap::new(),
        }
    }

    /// The next scrape that wants a `survey`.
    pub async fn asked(&mut self) -> Option<oneshot::Sender<Sheet>> {
        self.surveys.recv().await
    }

    /// A turn with no input follows from the last one's decisions, and is timed from now.
    pub fn begin_turn(&mut self, oldest_input: Option<Instant>) -> Busy {
        self.arrived = oldest_input.unwrap_or_else(Instant::now);
        self.metrics.busy()
    }

    pub fn time_commit<T>(&self, commit: impl FnOnce() -> T) -> T {
        self.metrics.commit.observe_closure_duration(commit)
    }

    /// Takes a turn whose commands have just been sent.
    pub fn count(&mut self, turn: &[Record], facts: &Facts) {
        self.has_synced |= facts.is_synced();
        let mut commanded = false;
        for record in turn {
            match &record.body {
                Body::Event(event) => self.event(event, record.stamp.time, facts),
                Body::Decision(decision) => {
                    commanded |= decision.action.verb().executor().is_some();
                    self.decision(decision, record, facts);
                }
            }
        }
        if commanded {
            self.metrics.event_to_command.observe(self.arrived.elapsed().as_secs_f64());
        }
    }

    fn decision(&mut self, decision: &Decision, record: &Record, facts: &Facts) {
        let code = decision.reason.code();
        self.metrics.decisions.with_label_values(&[decision.action.verb().into(), code]).inc();
        match decision.action {
            Action::Requeue { .. } if self.waits.get(&decision.actor).is_some_and(|(held, _)| *held == code) => {}
            Action::Requeue { .. } => drop(self.waits.insert(decision.actor.clone(), (code, record.stamp.time))),
            Action::Resume => drop(self.waits.remove(&decision.actor)),
            _ => self.awaited.extend(Awaited::of(decision, facts).map(|awaited| (record.seq, awaited))),
        }
    }

    fn event(&mut self, event: &Event, now: WallTime, facts: &Facts) {
        self.metrics.events.inc();
        match event {
            Event::Outcome { of, outcome, .. } => {
                if let Some(awaited) = self.awaited.remove(of) {
                    self.outcome(awaited, outcome, now, facts);
                }
            }
            Event::Gone(object) => {
                object.actor().and_then(|actor| self.waits.remove(&actor));
                match object {
                    Object::Machine(name) => drop(self.failures.remove(name)),
                    Object::Check(name) => drop(self.repairs.remove(name)),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn outcome(&mut self, awaited: Awaited, outcome: &Outcome, now: WallTime, facts: &Facts) {
        match (awaited, outcome) {
            (Awaited::Instances(operation, machines), Outcome::Failed(failure)) => {
                let present = machines.iter().filter(|name| facts.machines.contains_key(*name));
                present.for_each(|name| self.failed(name, operation, &failure.code));
            }
            (Awaited::Resolution(group), Outcome::Failed(failure)) => {
                let waiting = facts.roll.queues.get(&group).into_iter().flat_map(|queue| &queue.waiting);
                waiting.for_each(|(_, name)| self.failed(name, Operation::Create, &failure.code));
            }
            (Awaited::Phase { phase, created }, Outcome::Done) => {
                let age = now.since(created).as_secs_f64();
                self.metrics.phase_transition.with_label_values(&[<&str>::from(phase)]).observe(age);
            }
            (Awaited::Repair(check), Outcome::Done) if facts.checks.contains_key(&check) => {
                *self.repairs.entry(check).or_default() += 1;
            }
            _ => {}
        }
    }

    fn failed(&mut self, machine: &MachineName, operation: Operation, code: &str) {
        *self.failures.entry(machine.clone()).or_default().entry((operation, code.into())).or_default() += 1;
    }
}

impl Awaited {
    fn of(decision: &Decision, facts: &Facts) -> Option<Self> {
        let machine = decision.subject.machine.as_ref();
        let on_instance = |operation| Some(Self::Instances(operation, vec![machine?.clone()]));
        match &decision.action {
            Action::Resolve { group, .. } => Some(Self::Resolution(group.clone())),
            launch @ Action::Launch(_) => {
                Some(Self::Instances(Operation::Create, launch.machines().into_iter().cloned().collect()))
            }
            Action::AllocateHost(_) => on_instance(Operation::Create),
            Action::Tag { .. } | Action::Register(_) => on_instance(Operation::Update),
            Action::Deregister(_) | Action::Terminate { .. } | Action::ReleaseHost(_) => on_instance(Operation::Delete),
            Action::Status(status) => {
                let seen = &facts.machines.get(machine?)?.seen;
                let entered = |phase: &Phase| Some(*phase) != seen.status.phase && *phase != Phase::Deleting;
                Some(Self::Phase { phase: status.phase.filter(entered)?, created: seen.created })
            }
            Action::Remove => match &decision.reason {
                Reason::Repair { grounds: Grounds::Check { check, .. }, .. }
                | Reason::RepairUnderLift { grounds: Grounds::Check { check, .. }, .. }
                | Reason::Interrupted(Grounds::Check { check, .. }) => Some(Self::Repair(check.clone())),
                _ => None,
            },
            _ => None,
        }
    }
}
