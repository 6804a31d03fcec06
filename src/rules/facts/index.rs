//! Look-ups derived from the facts. They are rebuilt on load, never stored.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::{MachineFacts, NodeFacts};
use crate::{
    api::{ids::*, keys},
    rules::{
        launcher::Launch,
        seen::{InstanceSeen, Slot},
    },
};

/// A map from a key to any number of values.
#[derive(Clone, Debug, Default)]
pub struct Multi<K, V>(BTreeSet<(K, V)>);

impl<K: Ord + Clone, V: Ord + Clone + Default> Multi<K, V> {
    pub fn get<'a>(&'a self, key: &K) -> impl Iterator<Item = &'a V> + use<'a, K, V> {
        let key = key.clone();
        self.0.range((key.clone(), V::default())..).take_while(move |(k, _)| *k == key).map(|(_, value)| value)
    }

    fn put(&mut self, keys: impl IntoIterator<Item = K>, value: &V, present: bool) {
        keys.into_iter().for_each(|key| put(&mut self.0, (key, value.clone()), present));
    }
}

fn put<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Index {
    pub claimants: Multi<InstanceId, MachineName>,
    /// Machines with no controlling owner are under `None`.
    pub owned: Multi<Option<Uid>, MachineName>,
    pub machines_by_ip: Multi<SmolStr, MachineName>,
    pub unlaunched: BTreeSet<MachineName>,
    pub deleting: BTreeSet<MachineName>,
    pub ailing: BTreeSet<MachineName>,
    /// Nodes that were Ready and are not.
    pub down: BTreeSet<NodeName>,
    pub nodes_by_instance: Multi<InstanceId, NodeName>,
    /// Only Nodes with no providerID.
    pub nodes_by_ip: Multi<SmolStr, NodeName>,
    pub instances_by_name: Multi<MachineName, InstanceId>,
    pub instances_by_slot: Multi<Slot, InstanceId>,
    /// By the Machine's uid.
    pub slots: BTreeMap<Uid, Slot>,
}

impl Index {
    pub(super) fn machine(&mut self, machine: &MachineFacts, present: bool) {
        let seen = &machine.seen;
        self.claimants.put(seen.claim(), &seen.name, present);
        self.owned.put([seen.owner.as_ref().map(|owner| owner.uid.clone())], &seen.name, present);
        self.machines_by_ip.put(seen.internal_ips().map(SmolStr::new), &seen.name, present);
        put(&mut self.unlaunched, seen.name.clone(), present && machine.needs_instance());
        put(&mut self.deleting, seen.name.clone(), present && seen.deleted.is_some());
        let ailing = !machine.condemned.is_empty() || machine.hold.is_some() || machine.notice.is_some();
        put(&mut self.ailing, seen.name.clone(), present && ailing && seen.deleted.is_none());
    }

    pub(super) fn node(&mut self, facts: &NodeFacts, present: bool) {
        let node = &facts.seen;
        put(&mut self.down, node.name.clone(), present && facts.down_since.is_some());
        self.nodes_by_instance.put(node.instance(), &node.name, present);
        let ip = node.internal_ip.as_ref().filter(|_| node.provider_id.is_none());
        self.nodes_by_ip.put(ip.map(SmolStr::new), &node.name, present);
    }

    pub(super) fn instance(&mut self, instance: &InstanceSeen, present: bool) {
        self.instances_by_name.put(instance.tags.get(keys::NAME_TAG).map(MachineName::new), &instance.id, present);
        self.instances_by_slot.put(instance.slot.clone(), &instance.id, present);
    }

    pub(super) fn launch(&mut self, launch: &Launch, present: bool) {
        for (slot, (_, uid)) in launch.slots() {
            if present {
                self.slots.insert(uid.clone(), slot);
            } else if self.slots.get(uid) == Some(&slot) {
                self.slots.remove(uid);
            }
        }
    }
}
