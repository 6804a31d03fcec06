//! Keeps count of pods outside the journal, and reports only what the autoscaler could act on.

use std::collections::{BTreeMap, BTreeSet};

use super::sight;
use crate::{
    api::{
        ids::{Digest, NodeName, Uid},
        time::WallTime,
    },
    cluster::{Raw, sight::wall},
    rules::{
        autoscaler::{
            PodShape, Pods,
            seen::{Pending, PodChanges},
        },
        seen::PodSeen,
    },
};

#[derive(Default)]
pub struct Census {
    places: BTreeMap<Uid, Place>,
    workloads: BTreeMap<NodeName, u32>,
    queues: BTreeMap<Digest, Queue>,
    reported_occupied: BTreeSet<NodeName>,
    reported_pending: BTreeMap<Digest, u32>,
}

enum Place {
    On(NodeName),
    Waiting(Digest, WallTime),
}

struct Queue {
    shape: PodShape,
    pods: BTreeMap<(WallTime, Uid), PodSeen>,
}

impl Census {
    /// Before a fresh listing. What was reported is kept, so a listing that shows nothing new reports nothing.
    pub fn clear(&mut self) {
        (self.places, self.workloads, self.queues) = Default::default();
    }

    pub fn put(&mut self, pod: &Raw) {
        self.remove(pod);
        let place = match pod.spec["nodeName"].as_str().filter(|name| !name.is_empty()) {
            _ if !sight::is_workload(pod) => return,
            Some(node) => {
                *self.workloads.entry(node.into()).or_default() += 1;
                Place::On(node.into())
            }
            None if sight::is_unschedulable(pod) => {
                let (shape, created) = (sight::pod_shape(&pod.spec), wall(&pod.metadata.creation_timestamp));
                let (digest, created) = (Digest::of(&shape), created.unwrap_or_default());
                let (namespace, name) = (pod.metadata.namespace.clone().unwrap_or_default(), pod.name().into());
                let seen =
                    PodSeen { namespace, name, uid: pod.uid(), created, terminating: false, tolerates_cordon: false };
                let queue = self.queues.entry(digest.clone()).or_insert(Queue { shape, pods: BTreeMap::new() });
                queue.pods.insert((created, pod.uid()), seen);
                Place::Waiting(digest, created)
            }
            None => return,
        };
        self.places.insert(pod.uid(), place);
    }

    pub fn remove(&mut self, pod: &Raw) {
        match self.places.remove(&pod.uid()) {
            Some(Place::On(node)) => drop(self.workloads.entry(node).and_modify(|count| *count -= 1)),
            Some(Place::Waiting(digest, created)) => {
                self.queues.entry(digest).and_modify(|queue| drop(queue.pods.remove(&(created, pod.uid()))));
            }
            None => {}
        }
    }

    /// What has changed since the last call.
    pub fn changes(&mut self) -> PodChanges {
        self.workloads.retain(|_, count| *count > 0);
        self.queues.retain(|_, queue| !queue.pods.is_empty());
        let mut changes = PodChanges::default();
        changes.vacated.extend(self.reported_occupied.extract_if(.., |node| !self.workloads.contains_key(node)));
        changes
            .occupied
            .extend(self.workloads.keys().filter(|node| self.reported_occupied.insert((*node).clone())).cloned());
        let ended = self.reported_pending.extract_if(.., |digest, _| !self.queues.contains_key(digest));
        changes.pending.extend(ended.map(|(digest, _)| (digest, None)));
        for (digest, queue) in &self.queues {
            let count = queue.pods.len() as u32;
            if self.reported_pending.insert(digest.clone(), count) != Some(count) {
                let examples = queue.pods.values().rev().take(Pods::NAMED).cloned().collect();
                changes.pending.push((digest.clone(), Some(Pending { shape: queue.shape.clone(), count, examples })));
            }
        }
        changes
    }
}
