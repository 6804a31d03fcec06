//! What goes wrong, and what users do meanwhile.

use std::time::Duration;

use machinist::{
    api::keys,
    cluster::Resource,
    leadership::{LEASES, OUR_LEASE, Standing},
    rules::seen::{InstanceState, MachineSeen},
    sim::{Fault, Replica, World},
};
use serde_json::{Value, json};

use super::checker::Checker;
use crate::support::*;

const STEADY: u32 = 5;

fn zone(set: &str) -> &'static str {
    match set {
        "wild" => "us-east-2b",
        "steady" => "us-east-2c",
        _ => "us-east-2a",
    }
}

pub struct Mischief<'a> {
    world: &'a World,
    checker: &'a Checker,
    dice: fastrand::Rng,
    replicas: Vec<Replica>,
    /// The autoscaler's count.
    scaled: u32,
    lost_disks: u32,
    /// How many of the steady set had been lost when the partition began.
    partition: Option<usize>,
    /// The set whose zone is out.
    outage: Option<&'static str>,
}

impl<'a> Mischief<'a> {
    pub async fn prepare(world: &'a World, checker: &'a Checker, seed: u64) -> Self {
        let replicas = vec![world.replica("a"), world.replica("b")];
        let quick = json!([{"type": "Ready", "status": "Unknown", "timeout": "20s"}]);
        checker.seen.borrow_mut().owed += 3;
        for (set, count) in [("wild", 3), ("scaled", 3), ("steady", STEADY)] {
            world.machine_set(set, count, json!({"placement": {"availabilityZone": zone(set)}}), json!({})).await;
        }
        world
            .machine_set(
                "elastic",
                0,
                json!({}),
                json!({"template": {"spec": {"metadata": {"labels": {"pool": "elastic"}}}}}),
            )
            .await;
        world.machine_autoscaler("elastic", 0, 4).await;
        world.until_running("steady", STEADY).await;
        for set in ["wild", "steady"] {
            world.health_check(set, json!({"unhealthyConditions": quick, "nodeStartupTimeout": "5m"})).await;
        }
        world.budget("db", 0).await;
        Self {
            world,
            checker,
            dice: fastrand::Rng::with_seed(seed),
            replicas,
            scaled: 3,
            lost_disks: 0,
            partition: None,
            outage: None,
        }
    }

    pub async fn step(&mut self) {
        match self.dice.u8(..10) {
            0..4 => self.user().await,
            4..6 => self.process().await,
            6..9 => self.fault().await,
            _ => self.mend().await,
        }
        // From the gap between two calls up to a minute.
        let pause = 1u64 << self.dice.u32(..17);
        tokio::time::sleep(Duration::from_millis(self.dice.u64(..=pause))).await;
        if let Some(before) = self.partition {
            let lost = self.checker.seen.borrow().steady_lost - before;
            assert!(lost <= 3, "a partition cost {lost} of the steady set's {STEADY} machines");
        }
    }

    fn pick<T: Clone>(&mut self, from: &[T]) -> T {
        from[self.dice.usize(..from.len())].clone()
    }

    async fn any(&mut self, set: &str, fit: impl Fn(&MachineSeen) -> bool) -> Option<MachineSeen> {
        self.dice.choice(self.world.machines(set).await.into_iter().filter(fit).collect::<Vec<_>>())
    }

    /// The Machine may be gone by now.
    async fn edit(&self, machine: &MachineSeen, patch: Value) {
        self.world.kube.patch(&Resource::MACHINES, &[machine.name.as_str()], &patch).await.unwrap();
    }

    async fn user(&mut self) {
        let world = self.world;
        match self.dice.u8(..13) {
            10.. => {
                let pod = format!("job-{}", self.dice.u8(..3));
                match world.kube.get(&Resource::PODS.within(&world.kube.namespace), &pod).await.unwrap() {
                    Some(_) => world.end_pod(&pod).await,
                    None => world.pending_pod(&pod, "1500m", json!({"nodeSelector": {"pool": "elastic"}})).await,
                }
            }
            0..3 => world.scale("wild", self.dice.u32(..8)).await,
            3..5 => self.autoscale().await,
            deed => {
                let Some(machine) = self.any("wild", |_| true).await else { return };
                let alive = machine.claim().filter(|id| !world.ec2.state(id).is_ending());
                match (deed, alive) {
                    (5, _) => world.delete(&Resource::MACHINES, &machine.name).await,
                    (6, Some(_)) => {
                        let broken = json!({"placement": 7, "credentialsSecret": null});
                        self.edit(&machine, json!({"spec": {"providerSpec": {"value": broken}}})).await;
                    }
                    (7, Some(id)) => {
                        world.ec2.shift(&id, self.pick(&[InstanceState::Stopping, InstanceState::ShuttingDown]), None)
                    }
                    (8, Some(id)) if machine.deleted.is_none() && machine.status.node.is_some() => {
                        let name = format!("db-{}", self.dice.u32(..));
                        world.pod(&name, node(&machine), json!({"metadata": {"labels": {"app": "db"}}})).await;
                        if world.machine(&machine.name).await.is_some_and(|now| now.deleted.is_none()) {
                            self.checker.seen.borrow_mut().guarded.insert(id);
                        }
                    }
                    _ => self.edit(&machine, json!({"metadata": {"annotations": {keys::DELETE_MARKS[1]: "x"}}})).await,
                }
            }
        }
    }

    /// As the cluster autoscaler does: it names each Machine before it lowers the count.
    async fn autoscale(&mut self) {
        let members = self.world.machines("scaled").await;
        let unmarked = members.iter().filter(|machine| machine.mark.is_none()).count() as u32;
        let leaving = members.iter().any(|machine| machine.mark.is_some() && machine.deleted.is_none());
        if self.dice.bool() && !leaving {
            let more = self.dice.u32(1..3);
            self.scaled += more;
            self.checker.seen.borrow_mut().owed += more;
        } else if unmarked == self.scaled
            && let Some(machine) = self.any("scaled", |machine| machine.mark.is_none()).await
        {
            self.world.mark(&machine).await;
            self.scaled -= 1;
        }
        self.world.scale("scaled", self.scaled).await;
    }

    async fn process(&mut self) {
        let evicted = if self.dice.u8(..5) == 0 { self.drain_the_leader().await } else { None };
        let replica = self.replicas.remove(evicted.unwrap_or_else(|| self.dice.usize(..2)));
        let (name, folder) = (replica.name, replica.folder.clone());
        if evicted.is_some() {
            replica.stop().await
        } else {
            replica.crash().await
        }
        if (evicted.is_some() || self.dice.u8(..3) == 0) && folder.path().exists() {
            self.lost_disks += 1;
            std::fs::rename(folder.path(), folder.path().with_extension(self.lost_disks.to_string())).unwrap();
        }
        self.replicas.push(self.world.replica(name));
    }

    /// Deletes the Machine under the leader's own pod. Returns which replica that is, once it has evicted itself.
    async fn drain_the_leader(&mut self) -> Option<usize> {
        let world = self.world;
        let leader = self.replicas.iter().position(|replica| replica.standing() == Standing::Leading)?;
        let machine = self.any("wild", |machine| machine.deleted.is_none() && machine.status.node.is_some()).await?;
        let (pods, pod) = (Resource::PODS.within(&world.kube.namespace), format!("machinist-{}", self.dice.u32(..)));
        world.pod(&pod, node(&machine), json!({})).await;
        world.delete(&Resource::MACHINES, &machine.name).await;
        for wait in (0..12).map(|doublings| Duration::from_millis(1 << doublings)) {
            if world.kube.get(&pods, &pod).await.unwrap().is_none_or(|pod| pod.metadata.deletion_timestamp.is_some()) {
                return Some(leader);
            }
            tokio::time::sleep(wait).await;
        }
        None
    }

    async fn fault(&mut self) {
        let world = self.world;
        let action =
            self.pick(&["RunInstances", "RunInstances", "TerminateInstances", "DescribeInstances", "CreateTags", "*"]);
        let call = self.pick(&[
            "POST machines",
            "PATCH machines",
            "DELETE machines",
            "PATCH configmaps",
            "PATCH nodes",
            "PATCH machinesets",
            "GET machines",
        ]);
        let seconds = Duration::from_secs(self.dice.u64(1..90));
        match self.dice.u8(..15) {
            0 => drop(world.ec2.model().faults.insert(action, Fault::LoseReplies(self.dice.u32(1..4)))),
            1 => {
                let code = self.pick(&["RequestLimitExceeded", "Unavailable", "AuthFailure", "VcpuLimitExceeded"]);
                world.ec2.model().faults.insert(action, Fault::Refuse(code));
            }
            2 => world.ec2.model().timing.invisible = seconds,
            3 => {
                let mut model = world.ec2.model();
                model.capacity = Some(model.live().len() + self.dice.usize(..3));
            }
            4 => drop(world.cluster.server().refusals.insert(call, self.pick(&[409, 429, 500]))),
            5 => drop(world.cluster.server().lost_replies.insert(call)),
            6 => drop(
                world
                    .cluster
                    .server()
                    .watch_lag
                    .insert(self.pick(&["machines", "machines", "machinesets", "nodes", "pods"]), seconds),
            ),
            7 => world.cluster.server().break_watches(),
            8 => drop(world.cluster.server().severed.insert(self.pick(&["a", "b"]))),
            9 => world.jump_clock(self.dice.i64(-1_800_000..1_800_000)),
            10 if self.dice.bool() => drop(world.ec2.model().faults.insert(action, Fault::DelayReplies(seconds))),
            10 => drop(world.cluster.server().late_replies.insert(call, seconds / 2)),
            11 => world.cluster.server().echoes = true,
            // The standby takes the Lease at once, and until the leader next looks there are two.
            12 => {
                self.checker.seen.borrow_mut().had_two_leaders = true;
                world.delete(&LEASES, OUR_LEASE).await;
            }
            13 if self.outage.is_none() => {
                let set = self.pick(&["wild", "steady"]);
                (self.outage, world.ec2.model().dark) = (Some(set), Some(zone(set).into()));
                self.silence(set).await;
            }
            _ => {
                world.kubelets.cut_off.set(true);
                self.silence("steady").await;
            }
        }
    }

    async fn silence(&mut self, set: &str) {
        if set == "steady" {
            self.partition.get_or_insert(self.checker.seen.borrow().steady_lost);
        }
        self.world.set_ready(&self.world.machines(set).await, "Unknown").await;
    }

    async fn mend(&mut self) {
        let world = self.world;
        {
            let (mut model, mut server) = (world.ec2.model(), world.cluster.server());
            (model.faults, model.capacity, model.timing) = Default::default();
            (server.refusals, server.lost_replies, server.watch_lag, server.severed) = Default::default();
            (server.late_replies, server.echoes) = Default::default();
        }
        if self.dice.bool() {
            self.end_partition().await;
        }
    }

    async fn end_partition(&mut self) {
        let world = self.world;
        world.kubelets.cut_off.set(false);
        world.ec2.model().dark = None;
        for set in self.partition.take().map(|_| "steady").into_iter().chain(self.outage.take()) {
            let mut machines = world.machines(set).await;
            machines.retain(|machine| machine.claim().is_some_and(|id| world.ec2.state(&id) == InstanceState::Running));
            world.set_ready(&machines, "True").await;
        }
    }

    pub async fn heal(&mut self) {
        self.mend().await;
        self.end_partition().await;
        self.checker.seen.borrow_mut().guarded.clear();
        self.world.budget("db", 100).await;
    }

    pub async fn end(self) {
        for replica in self.replicas {
            replica.crash().await;
        }
    }
}
