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
pub fn lacking(wanted: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>, present: &Labels) -> Labels {
    let differs = |key: &str, value: &str| present.get(key).is_none_or(|held| held != value);
    let lacked = wanted.into_iter().filter(|(key, value)| differs(key.as_ref(), value.as_ref()));
    lacked.map(|(key, value)| (key.as_ref().into(), value.as_ref().into())).collect()
}
