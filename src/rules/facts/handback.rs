//! When the stock controllers can have the fleet back.

use super::Facts;
use crate::api::keys;

impl Facts {
    pub fn is_handing_back(&self) -> bool {
        self.controls.as_ref().is_some_and(|controls| controls.handing_back)
    }

    /// They find an instance by the id in its Machine's status, or failing that by its `Name`, and launch again if neither works.
    pub fn is_fit_to_hand_back(&self) -> bool {
        let findable = |seen: &crate::rules::seen::MachineSeen| {
            let Some(instance) = self.instance_of(seen).and_then(|id| self.instances.get(&id)) else { return true };
            let named = instance.tags.get(keys::NAME_TAG).is_some_and(|name| name == seen.name.as_str());
            let nameable = seen.deleted.is_none()
                && self.scope_of(seen).is_some_and(|scope| !self.tagging_denied.contains(&scope));
            instance.state.is_ending() || seen.has_failed() || (seen.status.instance.is_some() && (named || !nameable))
        };
        self.is_handing_back()
            && self.is_synced()
            && self.launches.is_empty()
            && self.machines.values().all(|machine| machine.seen.hands_off.is_some() || findable(&machine.seen))
    }
}
