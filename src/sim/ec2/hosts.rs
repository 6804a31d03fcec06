//! Simulated dedicated hosts. Like instances, they show up late.

use tokio::time::Instant;

use super::model::{Model, error};
use crate::{
    api::{
        Labels,
        ids::{Digest, Token},
        provider::HostId,
    },
    aws::{Host, HostQuery, Reply},
};

pub struct SimHost {
    pub token: Token,
    pub tags: Labels,
    pub released: bool,
    visible_from: Instant,
}

impl Model {
    /// The hosts that are being paid for.
    pub fn held_hosts(&self) -> Vec<HostId> {
        self.hosts.iter().filter(|(_, host)| !host.released).map(|(id, _)| id.clone()).collect()
    }

    pub(super) fn allocate_host(&mut self, token: Token, tags: Labels) -> HostId {
        let (id, visible_from) = (HostId(format!("h-0{}", Digest::of(&token))), Instant::now() + self.timing.invisible);
        self.hosts.entry(id.clone()).or_insert(SimHost { token, tags, released: false, visible_from });
        id
    }

    pub(super) fn find_hosts(&self, query: &HostQuery) -> Reply<Vec<Host>> {
        let wanted = |(id, host): &(&HostId, &SimHost)| match query {
            _ if Instant::now() < host.visible_from => false,
            HostQuery::Id(wanted) => wanted == *id,
            HostQuery::Matching(filter) => {
                let tag = filter.name.strip_prefix("tag:").and_then(|key| host.tags.get(key));
                tag.is_some_and(|value| filter.values.contains(value))
            }
        };
        let found = self.hosts.iter().filter(wanted).map(|(id, host)| Host { id: id.clone(), released: host.released });
        match (found.collect::<Vec<_>>(), query) {
            (none, HostQuery::Id(id)) if none.is_empty() => Err(error("InvalidHostID.NotFound", id)),
            (found, _) => Ok(found),
        }
    }

    pub(super) fn release_host(&mut self, id: &HostId) -> Reply<()> {
        let mut on_it = self.instances.values().filter(|instance| instance.host.as_ref() == Some(id));
        if on_it.any(|instance| instance.seen.state != crate::rules::seen::InstanceState::Terminated) {
            return Err(error("Client.InvalidHost.Occupied", format!("Dedicated host '{id}' is occupied")));
        }
        self.hosts.get_mut(id).ok_or_else(|| error("Client.InvalidHostID.NotFound", id))?.released = true;
        Ok(())
    }
}
