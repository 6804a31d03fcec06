//! The Machines that the autoscaler lowered `replicas` for.
//!
//! One write does both, so the set can never see the lower number without the name, and has nothing to choose.

use std::collections::BTreeMap;

use crate::{
    api::{autoscaling::RETIRED, ids::MachineName},
    rules::{
        facts::{Facts, MachineFacts},
        seen::{MachineSeen, SetSeen},
    },
};

/// Each name and uid in the annotation's value.
pub fn entries(list: Option<&String>) -> impl Iterator<Item = (&str, &str)> {
    list.into_iter().flat_map(|list| list.split(',')).filter_map(|entry| entry.split_once('/'))
}

pub fn is_listed(set: &SetSeen, machine: &MachineSeen) -> bool {
    entries(set.annotations.get(RETIRED)).any(|(_, uid)| uid == machine.uid.as_str())
}

/// The listed Machines that are still members.
pub fn members<'a>(set: &SetSeen, facts: &'a Facts) -> BTreeMap<&'a MachineName, &'a MachineFacts> {
    let listed = entries(set.annotations.get(RETIRED))
        .filter_map(|(name, uid)| facts.machines.get(name).filter(|machine| machine.seen.uid.as_str() == uid));
    let members = listed.filter(|machine| facts.roll.is_member(&machine.seen.name, &set.name));
    members.map(|machine| (&machine.seen.name, &**machine)).collect()
}
