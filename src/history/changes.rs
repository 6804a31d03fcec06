//! Other settings and health checks to try on history, and the records as they would have been under them.

use anyhow::{Context, Result, anyhow};
use serde_json::Value;

use crate::{
    api::ids::CheckName,
    rules::{
        event::{Event, Object},
        health::CheckSeen,
        policy::Policy,
        record::{Body, Record},
    },
};

#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub settings: Vec<Setting>,
    /// In force throughout, each in place of the recorded check of its name.
    pub checks: Vec<CheckSeen>,
}

/// `KEY=VALUE`, for a key under `[rules]`.
#[derive(Clone, Debug)]
pub struct Setting {
    key: String,
    value: String,
}

impl std::str::FromStr for Setting {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE, such as rules.visibility_grace=10m")?;
        let key = key.trim().trim_start_matches("rules.").into();
        Ok(Self { key, value: value.trim().trim_matches('"').into() })
    }
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.checks.is_empty()
    }

    pub(super) fn policy(&self, recorded: &Policy) -> Result<Policy> {
        let mut policy = serde_json::to_value(recorded)?;
        for Setting { key, value } in &self.settings {
            let slot = policy.pointer_mut(&format!("/{}", key.replace('.', "/"))).with_context(|| {
                format!("decisions depend on no setting {key}; --set takes those under [rules] in machinist.toml")
            })?;
            *slot = value.parse().ok().filter(|_| !slot.is_string()).unwrap_or_else(|| Value::from(value.as_str()));
        }
        let policy: Policy = serde_path_to_error::deserialize(policy).map_err(|error| anyhow!("rules.{error}"))?;
        policy.check().map_err(anyhow::Error::msg)?;
        Ok(policy)
    }

    /// The record as it would have been, if it would have been at all.
    pub(super) fn apply(&self, record: &Record) -> Result<Option<Record>> {
        let (mut record, given) = (record.clone(), |name: &CheckName| self.checks.iter().find(|c| c.name == *name));
        match &mut record.body {
            Body::Event(Event::Started(start)) => start.policy = self.policy(&start.policy)?,
            Body::Event(Event::Check(seen)) if let Some(check) = given(&seen.name) => {
                **seen = CheckSeen { uid: seen.uid.clone(), status: seen.status.take(), ..check.clone() };
            }
            Body::Event(Event::Gone(Object::Check(name))) if given(name).is_some() => return Ok(None),
            _ => {}
        }
        Ok(Some(record))
    }
}
