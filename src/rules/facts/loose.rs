//! The instances of open launches that no Machine names yet. Like the index, this is rebuilt on load.

use std::collections::BTreeSet;

use super::{
    Facts, Woken,
    index::{change, put},
};
use crate::{
    api::ids::InstanceId,
    rules::{record::ActorId, seen::Slot},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Loose {
    /// Their Machines are about to name them.
    pub awaited: BTreeSet<InstanceId>,
    /// Alive, and no Machine will.
    pub surplus: BTreeSet<InstanceId>,
}

impl Loose {
    fn is_empty(&self) -> bool {
        self.awaited.is_empty() && self.surplus.is_empty()
    }
}

impl Facts {
    /// Must follow every change to a slot's launch, instances or Machine, or to who names one of those instances.
    pub(super) fn account_for(&mut self, slot: &Slot, woken: &mut Woken) {
        let Some((name, uid)) =
            self.launches.get(&slot.token).and_then(|open| open.launch.machines.get(slot.index as usize))
        else {
            return;
        };
        let machine = self.machines.get(name).filter(|machine| machine.seen.uid == *uid && !machine.seen.is_let_go());
        let meant = machine.and_then(|machine| self.instance_of(&machine.seen));
        for id in self.index.instances_by_slot.get(slot) {
            let unnamed = self.index.claimants.get(id).next().is_none();
            let awaited = unnamed && meant.as_ref() == Some(id);
            let surplus = unnamed && !awaited && !self.instances[id].state.is_ending();
            change(&mut self.loose, slot.token.clone(), Loose::is_empty, |loose| {
                put(&mut loose.awaited, id.clone(), awaited);
                put(&mut loose.surplus, id.clone(), surplus);
            });
        }
        woken.insert(ActorId::Launcher);
    }

    /// For an instance that is no longer seen in this slot.
    pub(super) fn strike_from(&mut self, slot: &Slot, id: &InstanceId) {
        change(&mut self.loose, slot.token.clone(), Loose::is_empty, |loose| {
            loose.awaited.remove(id);
            loose.surplus.remove(id);
        });
    }
}
