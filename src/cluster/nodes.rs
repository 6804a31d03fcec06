//! Looks for an instance's Node with a consistent read, since the watch may not yet show one that has joined.

use std::{cell::RefCell, collections::BTreeSet};

use tokio::sync::Mutex;

use super::{
    Kube, Raw, Resource,
    sight::{self, NODES},
};
use crate::{actors::Input, api::ids::InstanceId, rules::failure::Failure};

/// Nodes cannot be listed by instance, so one listing serves all who asked before it began.
#[derive(Default)]
pub struct Search {
    wanted: RefCell<BTreeSet<InstanceId>>,
    listing: Mutex<()>,
}

impl Search {
    /// Returns nothing if the listing was another's, which has then reported the Node.
    pub async fn find(&self, kube: &Kube, instance: &InstanceId) -> Result<Vec<Input>, Failure> {
        self.wanted.borrow_mut().insert(instance.clone());
        let _alone = self.listing.lock().await;
        if !self.wanted.borrow().contains(instance) {
            return Ok(Vec::new());
        }
        let wanted = self.wanted.borrow().clone();
        // A Node with no providerID may be a Machine's by its address.
        let sight = |raw: Raw| {
            let bears = sight::node(&raw).instance().is_none_or(|id| wanted.contains(&id));
            bears.then(|| Input::Sighted(NODES.sighting(&raw)))
        };
        let found = kube.list(&Resource::NODES, &[], sight).await?;
        self.wanted.borrow_mut().retain(|id| !wanted.contains(id));
        Ok(found)
    }
}
