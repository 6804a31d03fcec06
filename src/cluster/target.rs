//! Reads and writes one object by its UID, and reports it as each call left it.

use serde_json::{Value, json};

use super::{Kube, Raw, sight::Watched};
use crate::{actors::Input, api::ids::Uid, rules::failure::Failure};

pub type Done = Result<(), Failure>;

/// One incarnation of a watched object.
pub struct Target<'a> {
    pub kube: &'a Kube,
    watched: &'static Watched,
    pub name: &'a str,
    pub uid: &'a Uid,
}

impl<'a> Target<'a> {
    pub fn new(kube: &'a Kube, watched: &'static Watched, name: Option<&'a str>, uid: &'a Option<Uid>) -> Self {
        let (name, uid) = name.zip(uid.as_ref()).expect("a command's subject is in the facts that it was decided on");
        Self { kube, watched, name, uid }
    }

    /// Reports what a call returned, and passes it on if it is still this object.
    pub fn report(&self, raw: Option<Raw>, seen: &mut Vec<Input>) -> Option<Raw> {
        let lives = |raw: &Raw| {
            let held = raw.metadata.finalizers.as_ref().is_some_and(|finalizers| !finalizers.is_empty());
            raw.uid() == *self.uid && (raw.metadata.deletion_timestamp.is_none() || held)
        };
        let raw = raw.filter(lives);
        seen.push(match &raw {
            Some(raw) => Input::Sighted(self.watched.sighting(raw)),
            None => self.watched.deleted(self.name, self.uid.clone()),
        });
        raw
    }

    pub async fn get(&self, seen: &mut Vec<Input>) -> Result<Option<Raw>, Failure> {
        Ok(self.report(self.kube.get(&self.watched.resource, self.name).await?, seen))
    }

    pub async fn patch(&self, subresource: &[&str], mut patch: Value, seen: &mut Vec<Input>) -> Done {
        patch["metadata"]["uid"] = json!(self.uid);
        self.report(
            self.kube.patch(&self.watched.resource, &[&[self.name], subresource].concat(), &patch).await?,
            seen,
        );
        Ok(())
    }

    pub async fn annotate(&self, key: &str, value: Option<&str>, seen: &mut Vec<Input>) -> Done {
        self.patch(&[], json!({"metadata": {"annotations": {key: value}}}), seen).await
    }

    /// For a change to a list, which a merge patch replaces whole. `change` returns None if nothing is left to do.
    pub async fn edit(&self, seen: &mut Vec<Input>, change: impl Fn(&Raw) -> Option<Value>) -> Done {
        let mut tries = 0;
        loop {
            let Some(raw) = self.get(seen).await? else { return Ok(()) };
            let Some(mut patch) = change(&raw) else { return Ok(()) };
            patch["metadata"]["resourceVersion"] = json!(raw.metadata.resource_version);
            match self.patch(&[], patch, seen).await {
                Err(failure) if failure.code == "Conflict" && tries < 3 => tries += 1,
                result => return result,
            }
        }
    }

    pub async fn delete(&self, seen: &mut Vec<Input>) -> Done {
        let reply =
            self.kube.delete(&self.watched.resource, self.name, &json!({"preconditions": {"uid": self.uid}})).await?;
        // An object that went at once comes back as it last was, or as a Status.
        self.report(reply.filter(|raw| raw.metadata.deletion_timestamp.is_some()), seen);
        Ok(())
    }
}
