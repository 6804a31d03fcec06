//! The fleet as the record has it, and what each waiting thing waits for.

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::Serialize;

use crate::{
    api::{ids::*, machine::Phase, time::WallTime},
    journal::History,
    rules::{
        record::{ActorId, Seq},
        seen::InstanceState,
        state::State,
    },
};

#[derive(Debug, Serialize)]
pub struct Fleet {
    pub seq: Seq,
    pub time: WallTime,
    pub observing: bool,
    /// Why automatic removals have stopped throughout the fleet.
    pub paused: Option<String>,
    /// Whether the cluster has been read in full.
    pub synced: bool,
    /// Each region that cannot be read, and why.
    pub ec2_trouble: Vec<String>,
    /// Instances with the cluster's tag and no Machine.
    pub unclaimed: Vec<InstanceId>,
    pub sets: Vec<SetRow>,
    pub machines: Vec<MachineRow>,
}

impl Fleet {
    /// What a reader must know before the tables, a sentence each, naming at most `most` instances.
    pub fn warnings(&self, most: usize) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.observing.then(|| "machinist is only observing.".to_owned()));
        warnings.extend(self.paused.iter().map(|hold| format!("The fleet's {hold}.")));
        warnings.extend(self.ec2_trouble.iter().map(|trouble| format!("EC2 cannot be read in {trouble}")));
        if !self.synced {
            warnings.push("The cluster has not been read in full, so nothing is being decided.".into());
        }
        if !self.unclaimed.is_empty() {
            let more = if self.unclaimed.len() > most { "; `machinist status` lists the rest" } else { "" };
            let ids = self.unclaimed.iter().take(most).join(", ");
            warnings.push(format!("Left alone, with the cluster's tag and no Machine: {ids}{more}."));
        }
        warnings.iter().map(crate::text::plain).collect()
    }
}

#[derive(Debug, Serialize)]
pub struct SetRow {
    pub name: SetName,
    pub desired: u32,
    pub current: i32,
    pub ready: i32,
    pub waiting: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct MachineRow {
    pub name: MachineName,
    pub phase: Option<Phase>,
    pub node: Option<NodeName>,
    pub instance: Option<InstanceId>,
    pub state: Option<InstanceState>,
    pub waiting: Option<String>,
}

/// The fleet at `time`, or at the end of the record. `journals` are successive daemons'.
pub fn fleet_at(journals: &mut [History], time: Option<WallTime>) -> Result<Fleet> {
    Ok(fleet(&state_at(journals, time)?))
}

pub fn state_at(journals: &mut [History], time: Option<WallTime>) -> Result<State> {
    let mut begins = None;
    for history in journals.iter_mut().rev() {
        let seq = time.map_or(Ok(Seq::LAST), |time| history.seq_at(time))?;
        let (link, state) = history.state_at(seq)?;
        if time.is_none_or(|time| link.seq > Seq(0) && state.stamp.time <= time) {
            return Ok(state);
        }
        begins = history.first_time()?;
    }
    bail!("that is before this history begins{}", begins.map(|time| format!(", at {time}")).unwrap_or_default())
}

pub fn fleet(state: &State) -> Fleet {
    let facts = &state.facts;
    let waiting = |actor| Some(state.actors.get(&actor)?.errands.waiting.as_ref()?.reason.to_string());
    let sets = facts.sets.values().map(|set| SetRow {
        name: set.seen.name.clone(),
        desired: set.seen.replicas,
        current: set.seen.status.replicas,
        ready: set.seen.status.ready_replicas,
        waiting: waiting(ActorId::Set(set.seen.name.clone())),
    });
    let machines = facts.machines.values().map(|machine| {
        let (seen, subject) = (&machine.seen, facts.subject(&machine.seen));
        MachineRow {
            name: seen.name.clone(),
            phase: seen.phase(),
            node: subject.node,
            state: subject.instance.as_ref().and_then(|id| facts.instances.get(id)).map(|instance| instance.state),
            instance: subject.instance,
            waiting: waiting(ActorId::Machine(seen.name.clone())).or(seen.status.error_message.clone()),
        }
    });
    let unreadable = facts.access.iter().filter_map(|(scope, access)| Some((&scope.region, access.as_ref().err()?)));
    let ec2_trouble = unreadable.map(|(region, failure)| format!("{region}: {failure}")).collect();
    Fleet {
        seq: state.seq,
        time: state.stamp.time,
        observing: facts.start.observing,
        paused: facts.pause(None).map(|hold| hold.to_string()),
        synced: facts.is_synced(),
        ec2_trouble,
        unclaimed: facts.unclaimed().map(|instance| instance.id.clone()).collect(),
        sets: sets.collect(),
        machines: machines.collect(),
    }
}
