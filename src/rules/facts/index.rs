//! Look-ups derived from the facts. They are rebuilt on load, never stored.

use std::{
    collections::{BTreeSet, hash_map::Entry},
    hash::Hash,
};

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{MachineFacts, NodeFacts, roll::step};
use crate::{
    api::{Labels, ids::*, keys},
    rules::{
        launcher::Launch,
        seen::{InstanceSeen, MachineSeen, Slot},
        table::Table,
    },
};

/// A map from a key to its values, in order. There is seldom more than one.
#[derive(Clone, Debug, Default)]
pub struct Multi<K, V>(Table<K, SmallVec<[V; 1]>>);

impl<K: Ord + Hash, V: Ord + Clone> Multi<K, V> {
    pub fn get(&self, key: &K) -> std::slice::Iter<'_, V> {
        self.0.get(key).map_or(&[][..], |values| values).iter()
    }

    fn put(&mut self, keys: impl IntoIterator<Item = K>, value: &V, present: bool) {
        for key in keys {
            change(&mut self.0, key, SmallVec::is_empty, |values| match (values.binary_search(value), present) {
                (Err(at), true) => values.insert(at, value.clone()),
                (Ok(at), false) => drop(values.remove(at)),
                _ => {}
            });
        }
    }
}

impl<K: Ord + Hash, V: PartialEq> PartialEq for Multi<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

/// Keeps an entry only while it holds something.
pub(super) fn change<K: Ord + Hash, V: Default>(
    table: &mut Table<K, V>,
    key: K,
    is_empty: impl FnOnce(&V) -> bool,
    edit: impl FnOnce(&mut V),
) {
    let mut entry = match table.entry(key) {
        Entry::Occupied(entry) => entry,
        vacant => vacant.insert_entry(V::default()),
    };
    edit(entry.get_mut());
    if is_empty(entry.get()) {
        entry.remove();
    }
}

pub(super) fn put<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub claimants: Multi<InstanceId, MachineName>,
    /// Machines with no controlling owner are under `None`.
    pub(super) owned: Table<Option<Uid>, BTreeSet<MachineName>>,
    /// How many Machines have just these labels. A set's Machines share theirs, so a selector is tried on few.
    pub labelled: Table<Labels, u32>,
    pub machines_by_ip: Multi<SmolStr, MachineName>,
    pub machines_by_node: Multi<NodeName, MachineName>,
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
    pub slots: Table<Uid, Slot>,
}

/// Moves an object's entries under one index, if their keys have changed. Either side is None where it does not exist.
fn moved<'a, T, K: PartialEq>(
    old: Option<&'a T>,
    new: Option<&'a T>,
    keys: impl Fn(&'a T) -> K,
    mut put: impl FnMut(K, bool),
) {
    let (old, new) = (old.map(&keys), new.map(&keys));
    if old != new {
        old.into_iter().for_each(|keys| put(keys, false));
        new.into_iter().for_each(|keys| put(keys, true));
    }
}

impl Index {
    pub(super) fn machine(&mut self, name: &MachineName, old: Option<&MachineSeen>, new: Option<&MachineSeen>) {
        moved(old, new, MachineSeen::claim, |id, present| self.claimants.put(id, name, present));
        moved(
            old,
            new,
            |seen| &seen.labels,
            |labels, present| {
                change(&mut self.labelled, labels.clone(), |count| *count == 0, |count| step(count, present));
            },
        );
        moved(
            old,
            new,
            |seen| &seen.owner,
            |owner, present| {
                let owner = owner.as_ref().map(|owner| owner.uid.clone());
                change(&mut self.owned, owner, BTreeSet::is_empty, |owned| put(owned, name.clone(), present));
            },
        );
        moved(
            old,
            new,
            |seen| seen.internal_ips().collect::<SmallVec<[_; 2]>>(),
            |ips, present| {
                self.machines_by_ip.put(ips.into_iter().map(SmolStr::new), name, present);
            },
        );
        moved(
            old,
            new,
            |seen| &seen.status.node,
            |node, present| {
                self.machines_by_node.put(node.as_ref().map(|node| node.name.clone()), name, present);
            },
        );
        moved(
            old,
            new,
            |seen| seen.deleted.is_some(),
            |deleted, present| {
                put(&mut self.deleting, name.clone(), deleted && present);
            },
        );
    }

    pub(super) fn ailment(&mut self, name: &MachineName, machine: Option<&MachineFacts>) {
        let ailing = |machine: &MachineFacts| {
            machine.seen.deleted.is_none()
                && (!machine.condemned.is_empty() || machine.hold.is_some() || machine.notice.is_some())
        };
        put(&mut self.ailing, name.clone(), machine.is_some_and(ailing));
    }

    pub(super) fn node(&mut self, name: &NodeName, old: Option<&NodeFacts>, new: Option<&NodeFacts>) {
        put(&mut self.down, name.clone(), new.is_some_and(|node| node.down_since.is_some()));
        moved(old, new, |node| node.seen.instance(), |id, present| self.nodes_by_instance.put(id, name, present));
        moved(
            old,
            new,
            |node| node.seen.internal_ip.as_ref().filter(|_| node.seen.provider_id.is_none()),
            |ip, present| {
                self.nodes_by_ip.put(ip.map(SmolStr::new), name, present);
            },
        );
    }

    pub(super) fn instance(&mut self, id: &InstanceId, old: Option<&InstanceSeen>, new: Option<&InstanceSeen>) {
        moved(
            old,
            new,
            |seen| seen.tags.get(keys::NAME_TAG),
            |name, present| {
                self.instances_by_name.put(name.map(MachineName::new), id, present);
            },
        );
        moved(old, new, |seen| &seen.slot, |slot, present| self.instances_by_slot.put(slot.clone(), id, present));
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
