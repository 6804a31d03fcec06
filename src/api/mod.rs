//! The Machine API as users write it. Knows nothing of the journal, EC2 or a live cluster.

pub mod autoscaling;
pub mod condition;
pub mod health_check;
pub mod ids;
pub mod keys;
pub mod machine;
pub mod machine_set;
pub mod provider;
pub mod selector;
pub mod time;
pub mod validate;

use std::collections::BTreeMap;

/// Labels, annotations or tags.
pub type Labels = BTreeMap<String, String>;

/// The entries of `wanted` that `present` lacks or holds with another value.
pub fn lacking(wanted: &Labels, present: &Labels) -> Labels {
    let differs = |(key, value): &(&String, &String)| present.get(*key) != Some(value);
    wanted.iter().filter(differs).map(|(key, value)| (key.clone(), value.clone())).collect()
}
