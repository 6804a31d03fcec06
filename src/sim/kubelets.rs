//! Plays the kubelets of the simulated instances, and the little of the control plane that they depend on.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    pin::pin,
    rc::Rc,
    time::Duration,
};

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tokio::time::sleep;

use super::{SimCloud, User};
use crate::{
    actors::Clock,
    api::{ids::ProviderId, time::WallTime},
    cluster::{Kube, Raw, Resource},
    rules::{
        failure::Failure,
        seen::{InstanceSeen, InstanceState},
    },
};

const APPROVAL_WINDOW: Duration = Duration::from_secs(2 * 3600);
const ASK_AGAIN: Duration = Duration::from_secs(1);
/// Kubernetes takes 40 to 50 seconds to notice a silent node.
const FALLS_SILENT: Duration = Duration::from_secs(2);
const POD_STOPS: Duration = Duration::from_millis(500);

pub struct Kubelets {
    /// While this is set, no new node can join.
    pub cut_off: Cell<bool>,
    user: User,
    cloud: SimCloud,
    clock: Clock,
    /// By InternalDNS name, the creation time of each Machine that has no Node yet.
    expected: RefCell<BTreeMap<String, WallTime>>,
}

/// Runs for as long as the calling thread's tasks do.
pub fn play_kubelets(kube: &Kube, cloud: &SimCloud, clock: Clock) -> Rc<Kubelets> {
    let user = User::new(kube.acting_as("kubelet"));
    let kubelets = Rc::new(Kubelets {
        cut_off: Cell::new(false),
        user,
        cloud: cloud.clone(),
        clock,
        expected: RefCell::default(),
    });
    let (mut changes, all) = (cloud.changes(), kubelets.clone());
    actix::spawn(async move {
        while let Some(instance) = changes.recv().await {
            attempt(all.clone().follow(instance));
        }
    });
    let all = kubelets.clone();
    on_each(kube, Resource::MACHINES, move |machine| all.expect(&machine));
    let all = kubelets.clone();
    on_each(kube, Resource::PODS, move |pod| attempt(all.clone().stop_pod(pod)));
    kubelets
}

fn on_each(kube: &Kube, resource: Resource, react: impl Fn(Raw) + 'static) {
    let objects = watcher(kube.api(&resource), watcher::Config::default()).default_backoff().applied_objects();
    actix::spawn(async move {
        let mut objects = pin!(objects);
        while let Some(object) = objects.next().await {
            object.into_iter().for_each(&react);
        }
    });
}

fn attempt(work: impl Future<Output = Result<(), Failure>> + 'static) {
    actix::spawn(async { work.await.inspect_err(|failure| tracing::warn!("a stand-in kubelet failed: {failure}")) });
}

impl Kubelets {
    fn expect(&self, machine: &Raw) {
        let created = machine.metadata.creation_timestamp.as_ref().map(|time| time.0.into());
        let addresses = machine.status["addresses"].as_array().into_iter().flatten();
        for name in addresses.filter(|address| address["type"] == "InternalDNS").filter_map(|a| a["address"].as_str()) {
            match created.filter(|_| machine.status["nodeRef"].is_null()) {
                Some(created) => self.expected.borrow_mut().insert(name.into(), created),
                None => self.expected.borrow_mut().remove(name),
            };
        }
    }

    /// OpenShift's approver signs a new node's certificate only for a young Machine that lists its name and has no Node.
    fn approves(&self, name: &str) -> bool {
        self.expected.borrow().get(name).is_some_and(|created| self.clock.now().since(*created) < APPROVAL_WINDOW)
    }

    async fn follow(self: Rc<Self>, instance: InstanceSeen) -> Result<(), Failure> {
        let join = self.cloud.model().timing.join;
        let (wait, ready) = match instance.state {
            InstanceState::Running => (join, "True"),
            InstanceState::Stopped | InstanceState::Terminated => (FALLS_SILENT, "Unknown"),
            _ => return Ok(()),
        };
        sleep(wait).await;
        let name = instance.network.private_dns.clone().unwrap_or_default();
        let provider_id = ProviderId { zone: instance.zone.clone(), instance: instance.id.clone() }.to_string();
        while self.cloud.state(&instance.id) == instance.state {
            if ready == "True" && (self.cut_off.get() || self.cloud.model().dark.as_ref() == Some(&instance.zone)) {
                sleep(ASK_AGAIN).await;
                continue;
            }
            if ready == "True" && self.approves(&name) && self.register(&instance, &name, &provider_id).await? {
                break;
            }
            match self.user.kube.get(&Resource::NODES, &name).await? {
                Some(node) if node.spec["providerID"] == provider_id => {
                    return self.user.set_condition(&name, "Ready", ready, self.clock.now()).await;
                }
                _ if ready == "True" => sleep(ASK_AGAIN).await,
                _ => break,
            }
        }
        Ok(())
    }

    /// False if the name is taken.
    async fn register(&self, instance: &InstanceSeen, name: &str, provider_id: &str) -> Result<bool, Failure> {
        let (now, room) =
            (self.clock.now().whole_seconds(), super::instance_types::node_capacity(&instance.instance_type));
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": instance.zone}},
            "spec": {"providerID": provider_id},
            "status": {
                "capacity": room, "allocatable": room,
                "addresses": [{"type": "InternalIP", "address": instance.network.internal_ips[0]}, {"type": "InternalDNS", "address": name}],
                "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": now, "lastHeartbeatTime": now}],
            },
        });
        match self.user.kube.create(&Resource::NODES, &node).await {
            Err(failure) if failure.code == "AlreadyExists" => Ok(false),
            created => created.map(|_| true),
        }
    }

    /// A pod takes a moment to stop, or its whole grace period if its spec sets one over the usual 30 seconds.
    async fn stop_pod(self: Rc<Self>, pod: Raw) -> Result<(), Failure> {
        let (Some(grace @ 1..), Some(node)) =
            (pod.metadata.deletion_grace_period_seconds, pod.spec["nodeName"].as_str())
        else {
            return Ok(());
        };
        sleep(if grace > 30 { Duration::from_secs(grace as u64) } else { POD_STOPS }).await;
        let kube = &self.user.kube;
        let lives = |node: &Raw| {
            let id = node.spec["providerID"].as_str().and_then(ProviderId::parse);
            id.is_some_and(|id| {
                self.cloud.model().instances.get(&id.instance).is_some_and(|i| !i.seen.state.is_ending())
            })
        };
        // A kubelet that is out of touch finishes the job when it is back.
        while let Some(node) = kube.get(&Resource::NODES, node).await?.filter(lives) {
            let conditions = node.status["conditions"].as_array().into_iter().flatten();
            if conditions.filter(|condition| condition["type"] == "Ready").all(|ready| ready["status"] == "True") {
                let pods = Resource::PODS.within(pod.metadata.namespace.as_deref().unwrap_or_default());
                return kube.delete(&pods, pod.name(), &json!({"gracePeriodSeconds": 0})).await.map(drop);
            }
            sleep(ASK_AGAIN).await;
        }
        Ok(())
    }
}
