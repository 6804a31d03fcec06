//! One actor's state, and the two functions that make it an actor: `evolve` and `decide`.

use serde::{Deserialize, Serialize};

use super::{
    autoscaler::Autoscaler,
    brake,
    errands::Errands,
    event::Event,
    facts::Facts,
    health,
    launcher::Launcher,
    machine::Lifecycle,
    plan::{Plan, Verdict},
    record::{ActorId, Body, Record, Stamp},
    set::Scaler,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Own {
    pub actor: ActorId,
    pub errands: Errands,
    role: Role,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    Set(Scaler),
    Launcher(Launcher),
    Autoscaler(Autoscaler),
    Machine(Lifecycle),
    /// All that it knows is in the facts.
    Stateless,
}

impl Own {
    pub fn new(actor: ActorId) -> Self {
        let role = match actor {
            ActorId::Set(_) => Role::Set(Scaler::default()),
            ActorId::Autoscaler => Role::Autoscaler(Autoscaler::default()),
            ActorId::Launcher => Role::Launcher(Launcher::default()),
            ActorId::Machine(_) => Role::Machine(Lifecycle::default()),
            ActorId::Check(_) | ActorId::Brake => Role::Stateless,
        };
        Self { actor, errands: Errands::default(), role }
    }

    /// Folds in `Started`, or a record addressed to this actor.
    pub fn evolve(&mut self, record: &Record) {
        let now = record.stamp.clock;
        match &record.body {
            Body::Decision(decision) => {
                self.errands.decided(record.seq, decision, record.stamp.time);
                match &mut self.role {
                    Role::Set(set) => set.decided(decision),
                    Role::Launcher(launcher) => launcher.decided(decision, now),
                    Role::Machine(machine) => machine.decided(decision),
                    Role::Autoscaler(_) | Role::Stateless => {}
                }
            }
            Body::Event(Event::Outcome { of, outcome, .. }) => {
                let Some(decision) = self.errands.finished(*of, outcome, now) else { return };
                match &mut self.role {
                    Role::Set(set) => set.finished(&decision, outcome, now),
                    Role::Autoscaler(autoscaler) => autoscaler.finished(&decision, outcome, now),
                    Role::Launcher(launcher) => launcher.finished(&decision, *of, outcome, now),
                    Role::Machine(machine) => machine.finished(&decision, outcome, now),
                    Role::Stateless => {}
                }
            }
            Body::Event(Event::Started(_)) => {
                self.errands.restarted();
                match &mut self.role {
                    Role::Set(set) => *set = Scaler::default(),
                    Role::Autoscaler(autoscaler) => *autoscaler = Autoscaler::default(),
                    Role::Launcher(launcher) => *launcher = Launcher::default(),
                    Role::Machine(machine) => machine.restarted(),
                    Role::Stateless => {}
                }
            }
            Body::Event(Event::Gone(_)) => *self = Self::new(self.actor.clone()),
            Body::Event(_) => {}
        }
    }

    pub fn decide(&self, facts: &Facts, now: Stamp) -> Verdict {
        // An unread list is unknown, not empty.
        if !facts.is_synced() || !facts.has(&self.actor) {
            return Verdict::default();
        }
        let mut plan = Plan::new(&self.actor, &self.errands, now);
        match (&self.role, &self.actor) {
            (Role::Set(set), ActorId::Set(name)) => set.decide(&facts.sets[name], facts, &mut plan),
            (Role::Machine(machine), ActorId::Machine(name)) => machine.decide(&facts.machines[name], facts, &mut plan),
            (Role::Autoscaler(autoscaler), _) => autoscaler.decide(facts, &mut plan),
            (Role::Launcher(launcher), _) => launcher.decide(facts, &mut plan),
            (_, ActorId::Check(name)) => health::decide(&facts.checks[name], facts, &mut plan),
            (_, ActorId::Brake) => brake::decide(facts, &mut plan),
            _ => unreachable!("an actor's role follows from its id"),
        }
        plan.finish()
    }
}
