//! Follows every change in the simulated cluster and EC2. It never reads the journal.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    rc::Rc,
};

use futures::StreamExt;
use kube::runtime::watcher;
use machinist::{
    api::{ids::InstanceId, keys},
    cluster::{Raw, Resource},
    sim::{SET_LABEL, SimCloud, World, until},
};
use serde_json::Value;

/// Sets that random users, the cluster autoscaler, partitions and our own autoscaler have each to themselves.
pub const SETS: [&str; 4] = ["wild", "scaled", "steady", "elastic"];

#[derive(Default)]
pub struct Seen {
    /// By uid, every instance that each Machine ever named.
    named: BTreeMap<String, BTreeSet<InstanceId>>,
    deleted: BTreeSet<String>,
    /// Instances that a disruption budget protects.
    pub guarded: BTreeSet<InstanceId>,
    /// Machines of the steady set that were deleted while they had a Node.
    pub steady_lost: usize,
    /// Each of two leaders may create the Machines that a set lacks, and the spare ones then go unnamed.
    pub had_two_leaders: bool,
    /// Machines that the scaled set's autoscaler has asked for, and that have yet to be created.
    pub owed: u32,
    /// Those created beyond that, less those that went unnamed. A later request does not use one up, since its delete
    /// may be on its way.
    spare: i64,
    /// The node of each pod.
    pods: BTreeMap<String, Value>,
    broken: Vec<String>,
}

pub struct Checker {
    pub seen: Rc<RefCell<Seen>>,
    ec2: SimCloud,
}

fn instance_of(provider_id: &Value) -> Option<InstanceId> {
    provider_id.as_str()?.rsplit('/').next().map(InstanceId::new)
}

impl Seen {
    fn machine(&mut self, machine: &Raw, gone: bool, ec2: &SimCloud) {
        let (name, uid) = (machine.name(), machine.uid().to_string());
        let set = machine.metadata.labels.as_ref().unwrap()[SET_LABEL].as_str();
        if set == "scaled" && !self.named.contains_key(&uid) {
            self.spare += i64::from(self.owed == 0);
            self.owed = self.owed.saturating_sub(1);
        }
        let named = self.named.entry(uid.clone()).or_default();
        named.extend(instance_of(&machine.spec["providerID"]));
        if named.len() > 1 {
            self.broken.push(format!("{name} has had two instances"));
        }
        if gone && named.iter().any(|id| ec2.state(id).to_string() != "terminated") {
            self.broken.push(format!("{name} went before its instance"));
        }
        if machine.metadata.deletion_timestamp.is_some() && self.deleted.insert(uid) {
            let marked =
                machine.metadata.annotations.as_ref().is_some_and(|notes| notes.contains_key(keys::DELETE_MARKS[0]));
            if set == "scaled" && !marked {
                self.spare -= 1;
                if self.spare < 0 || !self.had_two_leaders {
                    self.broken.push(format!("{name} was removed, and nobody had named it"));
                }
            }
            let node = &machine.status["nodeRef"]["name"];
            if set == "elastic" && node.is_string() && self.pods.values().any(|bound| bound == node) {
                self.broken.push(format!("{name} was retired while it ran a pod"));
            }
            self.steady_lost += usize::from(set == "steady" && machine.status["nodeRef"].is_object());
        }
    }
}

impl Checker {
    pub fn start(world: &World) -> Self {
        let checker = Self { seen: Rc::default(), ec2: world.ec2.clone() };
        let (seen, ec2) = (checker.seen.clone(), world.ec2.clone());
        let machines = watcher(world.kube.api(&Resource::MACHINES), watcher::Config::default());
        tokio::task::spawn_local(async move {
            let mut machines = pin!(machines);
            while let Some(event) = machines.next().await {
                match event {
                    Ok(watcher::Event::Apply(raw) | watcher::Event::InitApply(raw)) => {
                        seen.borrow_mut().machine(&raw, false, &ec2)
                    }
                    Ok(watcher::Event::Delete(raw)) => seen.borrow_mut().machine(&raw, true, &ec2),
                    _ => {}
                }
            }
        });
        let (seen, pods) = (checker.seen.clone(), watcher(world.kube.api(&Resource::PODS), watcher::Config::default()));
        tokio::task::spawn_local(pods.for_each(move |event| {
            let pods = &mut seen.borrow_mut().pods;
            match event {
                Ok(watcher::Event::Init) => pods.clear(),
                Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => {
                    pods.insert(pod.name().into(), pod.spec["nodeName"].clone());
                }
                Ok(watcher::Event::Delete(pod)) => drop(pods.remove(pod.name())),
                _ => {}
            }
            std::future::ready(())
        }));
        let (seen, ec2, mut changes) = (checker.seen.clone(), world.ec2.clone(), world.ec2.changes());
        tokio::task::spawn_local(async move {
            while let Some(instance) = changes.recv().await {
                let (id, mut seen) = (instance.id, seen.borrow_mut());
                if instance.state.to_string() == "shutting-down" && ec2.model().terminated.contains(&id) {
                    let wanted =
                        seen.named.iter().any(|(uid, named)| named.contains(&id) && !seen.deleted.contains(uid));
                    if wanted || seen.guarded.contains(&id) {
                        seen.broken
                            .push(format!("{id} was terminated under a Machine or a pod that was meant to stay"));
                    }
                }
            }
        });
        checker
    }

    pub fn check(&self) {
        let seen = self.seen.borrow();
        assert_eq!(seen.broken, [""; 0]);
        let (launched, machines) = (self.ec2.model().instances.len(), seen.named.len());
        assert!(launched <= machines, "{launched} instances were launched for {machines} Machines");
    }

    /// With the faults over, every set must reach its size, nothing may be left over, and all must go quiet.
    pub async fn check_settled(&self, world: &World) {
        until("the fleet has settled", 4 * 3600, async || {
            let mut claimed = Vec::new();
            for set in SETS {
                let replicas = world.kube.get(&Resource::SETS, set).await.unwrap().unwrap().spec["replicas"].clone();
                let machines = world.machines(set).await;
                let well =
                    machines.iter().filter(|m| m.deleted.is_none() && m.status.node.is_some() && !m.has_failed());
                let well = well.filter(|m| m.status.conditions.iter().all(|condition| condition.kind != "Waiting"));
                if replicas != machines.len() || replicas != well.count() {
                    return false;
                }
                claimed.extend(machines.iter().filter_map(|machine| machine.claim()));
            }
            claimed.sort();
            let nodes =
                world.kube.list(&Resource::NODES, &[], |node| instance_of(&node.spec["providerID"])).await.unwrap();
            claimed == self.ec2.model().live() && nodes.len() == claimed.len()
        })
        .await;
        until("all is quiet", 1800, async || {
            let writes = world.cluster.server().writes;
            world.pass(90).await;
            world.cluster.server().writes == writes
        })
        .await;
        self.check();
    }
}
