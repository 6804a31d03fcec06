//! The Machines that the autoscaler lowered `replicas` for.
//!
//! One write does both, so the set can never see the lower number without the name, and has nothing to choose.

use crate::{
    api::autoscaling::RETIRED,
    rules::seen::{MachineSeen, SetSeen},
};

/// Each name and uid in the annotation's value.
pub fn entries(list: Option<&String>) -> impl Iterator<Item = (&str, &str)> {
    list.into_iter().flat_map(|list| list.split(',')).filter_map(|entry| entry.split_once('/'))
}

pub fn is_listed(set: &SetSeen, machine: &MachineSeen) -> bool {
    entries(set.annotations.get(RETIRED)).any(|(_, uid)| uid == machine.uid.as_str())
}
