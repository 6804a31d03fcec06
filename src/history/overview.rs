//! `status` at a glance: machines counted by how they stand, and those that wait grouped by reason.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use serde::Serialize;

use super::status::{MachineRow, fleet};
use crate::{
    api::{machine::Phase, time::WallTime},
    rules::{
        event::Kind,
        reason::Reason,
        record::{ActorId, Seq},
        seen::InstanceState,
        state::State,
    },
    text::plain,
};

const REASONS_SHOWN: usize = 50;
const NAMES_SHOWN: usize = 12;

/// A Machine's phase. The phase stays Running when its node fails or its instance stops, so those are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::IntoStaticStr)]
pub enum Condition {
    Provisioning,
    Provisioned,
    Running,
    NotReady,
    Stopped,
    Deleting,
    Failed,
}

impl Condition {
    /// A node or instance that has not been seen counts for nothing.
    pub fn of(phase: Phase, node_is_ready: Option<bool>, instance: Option<InstanceState>) -> Self {
        match phase {
            Phase::Deleting => Self::Deleting,
            Phase::Failed => Self::Failed,
            _ if matches!(instance, Some(InstanceState::Stopping | InstanceState::Stopped)) => Self::Stopped,
            Phase::Provisioning => Self::Provisioning,
            Phase::Provisioned => Self::Provisioned,
            Phase::Running if node_is_ready == Some(false) => Self::NotReady,
            Phase::Running => Self::Running,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Overview {
    pub seq: Seq,
    pub time: WallTime,
    namespace: String,
    /// What the reader must know about the whole fleet, a sentence each.
    warnings: Vec<String>,
    conditions: BTreeMap<Condition, usize>,
    sets: usize,
    /// Longest first.
    waits: Vec<Wait>,
    waits_left_out: usize,
}

#[derive(Debug, Serialize)]
struct Wait {
    reason: String,
    /// By the brake, a pause or a health check's limit.
    held: bool,
    since: Option<WallTime>,
    count: usize,
    /// The first few machines and sets.
    names: Vec<String>,
}

impl Overview {
    pub fn of(state: &State) -> Self {
        let (fleet, facts) = (fleet(state), &state.facts);
        let condition = |machine: &MachineRow| {
            let unlisted = facts.synced.contains(&Kind::Nodes).then_some(false);
            let ready = machine.node.as_ref().and_then(|n| facts.nodes.get(n).map(|n| n.seen.is_ready()).or(unlisted));
            Condition::of(machine.phase.unwrap_or(Phase::Provisioning), ready, machine.state)
        };
        let sets = fleet
            .sets
            .iter()
            .filter_map(|s| Some((s.waiting.as_ref()?, s.name.as_str(), ActorId::Set(s.name.clone()))));
        let machines = (fleet.machines.iter())
            .filter_map(|m| Some((m.waiting.as_ref()?, m.name.as_str(), ActorId::Machine(m.name.clone()))));
        let own = |actor| state.actors.get(&actor)?.errands.waiting.as_ref();
        let alike = sets.chain(machines).map(|(reason, name, actor)| (reason, (name, own(actor)))).into_group_map();
        let waits = alike.iter().map(|(reason, waiters)| Wait {
            reason: plain(reason),
            held: waiters.iter().any(|(_, own)| own.is_some_and(|own| matches!(own.reason, Reason::Held(_)))),
            since: waiters.iter().filter_map(|(_, own)| own.map(|own| own.since)).min(),
            count: waiters.len(),
            names: waiters.iter().take(NAMES_SHOWN).map(|(name, _)| plain(name)).collect(),
        });
        let waits = waits.sorted_by_cached_key(|wait| (wait.since, Reverse(wait.count), wait.reason.clone()));

        Self {
            seq: fleet.seq,
            time: fleet.time,
            namespace: plain(&facts.start.namespace),
            warnings: fleet.warnings(NAMES_SHOWN),
            conditions: fleet.machines.iter().map(condition).counts().into_iter().collect(),
            sets: fleet.sets.len(),
            waits: waits.take(REASONS_SHOWN).collect(),
            waits_left_out: alike.len().saturating_sub(REASONS_SHOWN),
        }
    }
}
