//! A name as someone has it to hand: pasted from kubectl, an alert or the AWS console.

use derive_more::Display;

use crate::{
    api::ids::ProviderId,
    journal::{Key, short_name},
};

#[derive(Clone, Debug, PartialEq, Display)]
pub struct Name(String);

impl Name {
    /// Takes a providerID, `node/NAME` and `namespace/NAME` as well as a bare name.
    pub fn new(typed: &str) -> Self {
        let typed = typed.trim().trim_end_matches('.').to_lowercase();
        let instance = ProviderId::parse(&typed).map(|id| id.instance.to_string());
        Self(instance.unwrap_or_else(|| typed.rsplit('/').next().unwrap_or_default().into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn key(&self) -> Key {
        Key::of(&self.0)
    }

    /// Whether this is `name`, with or without its domain.
    pub fn is(&self, name: &str) -> bool {
        self.0 == name || self.0 == short_name(name)
    }
}
