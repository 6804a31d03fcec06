//! Stories in the simulated world. Each ends by replaying its journal.

use std::collections::BTreeMap;

use machinist::{
    api::{ids::InstanceId, keys, time::WallTime},
    cluster::Resource,
    history::replay::replay,
    journal::{Folder, History, Journal},
    rules::{
        action::Verb,
        record::{Decision, Record},
        seen::MachineSeen,
        state::State,
    },
    sim::{World, until},
};

/// 2026-03-02T09:00:00Z.
pub const DAWN: WallTime = WallTime(1_772_442_000_000);

/// Everything that a story left on the record.
pub struct Told(pub Vec<Record>);

impl Told {
    pub fn decisions(&self, verb: Verb) -> Vec<&Decision> {
        self.0.iter().filter_map(Record::decision).filter(|decision| decision.action.verb() == verb).collect()
    }

    /// Whether some such decision gave a reason that contains `text`.
    pub fn says(&self, verb: Verb, text: &str) -> bool {
        self.decisions(verb).iter().any(|decision| decision.reason.to_string().contains(text))
    }
}

/// Plays `script` with the daemon running.
pub fn story(script: impl AsyncFnOnce(&mut World)) -> Told {
    let temporary = tempfile::tempdir().unwrap().keep();
    let folder = Folder::new(temporary.join("data"));
    // Tests show their output only when they fail, and only then is the folder still there.
    println!("the story's journal: machinist audit --data-dir {folder}");
    World::simulate(&folder, DAWN, async |world| {
        world.start().await;
        script(world).await;
        if world.is_running() {
            world.stop().await;
        }
    });
    let mut history = History::open(&folder).unwrap();
    replay(&mut history).unwrap();
    compare_counts(&mut history, 8);
    let told = Told(records(&mut history));
    std::fs::remove_dir_all(temporary).unwrap();
    told
}

/// As the daemon does, which may have to wait for the folder.
pub fn open_journal(folder: &Folder) -> anyhow::Result<(Journal, State)> {
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(Journal::open(folder))
}

pub fn records(history: &mut History) -> Vec<Record> {
    let (mut records, (beginning, _)) = (Vec::new(), history.beginning().unwrap());
    let keep = |record, _| {
        records.push(record);
        Ok(())
    };
    history.scan(beginning, keep).unwrap();
    records
}

pub async fn restart(world: &mut World, lose_disk: bool) {
    world.crash().await;
    if lose_disk {
        std::fs::remove_dir_all(world.folder.path()).unwrap();
    }
    world.start().await;
}

pub fn instance(machine: &MachineSeen) -> InstanceId {
    machine.claim().expect("the Machine has an instance")
}

pub fn node(machine: &MachineSeen) -> String {
    machine.status.node.as_ref().expect("the Machine has a Node").name.to_string()
}

/// The message of the Machine's Waiting condition.
pub async fn waiting(world: &World, machine: &MachineSeen) -> String {
    let conditions = world.machine(&machine.name).await.expect("the Machine exists").status.conditions;
    conditions.into_iter().find(|condition| condition.kind == "Waiting").and_then(|c| c.message).unwrap_or_default()
}

pub async fn until_gone(world: &World, machine: &MachineSeen, seconds: u64) {
    until(&format!("{} is gone", machine.name), seconds, async || world.machine(&machine.name).await.is_none()).await;
}

/// The set has `count` Running Machines, and EC2 has their instances and no others.
pub async fn one_instance_each(world: &World, set: &str, count: u32) -> Vec<MachineSeen> {
    let machines = world.until_running(set, count).await;
    let mut claimed: Vec<_> = machines.iter().map(instance).collect();
    claimed.sort();
    assert_eq!(claimed, world.ec2.model().live());
    machines
}

/// The ledger, by token.
pub async fn open_launches(world: &World) -> BTreeMap<String, String> {
    world.kube.get(&Resource::CONFIG_MAPS, keys::LEDGER).await.unwrap().unwrap_or_default().data
}

/// How many of these Machines have been deleted.
pub async fn removed(user: &machinist::sim::User, machines: &[MachineSeen]) -> usize {
    let mut count = 0;
    for machine in machines {
        count += usize::from(user.machine(&machine.name).await.is_none_or(|now| now.deleted.is_some()));
    }
    count
}

/// The rules read running counts. A start rebuilds them from the facts, and must come to the same. Compares the two at
/// about this many points of a history, and returns how many there were.
pub fn compare_counts(history: &mut History, points: usize) -> usize {
    let (mut state, records) = (history.beginning().unwrap().1, records(history));
    let compare = |stretch: &[Record]| {
        stretch.iter().for_each(|record| state.fold(record, &mut Default::default()));
        let (kept, config) = (&state.facts, bincode::config::standard());
        let saved = bincode::serde::encode_to_vec(kept, config).unwrap();
        let afresh: machinist::rules::facts::Facts = bincode::serde::decode_from_slice(&saved, config).unwrap().0;
        let same = (&kept.index, &kept.roll, &kept.loose) == (&afresh.index, &afresh.roll, &afresh.loose);
        assert!(same, "the counts differ by record {}", state.seq);
    };
    records.chunks(records.len() / points + 1).map(compare).count()
}
