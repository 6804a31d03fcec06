//! Keeps a Machine, its Node and its instance labelled with each other.

use super::locate::{View, Whereabouts};
use crate::{
    api::{
        Labels,
        ids::{Digest, ProviderId},
        keys, lacking,
    },
    rules::{
        action::{Action, MachinePatch},
        plan::Plan,
        reason::Reason,
        seen::NodeTrim,
    },
};

/// Writes the providerID, on which the closing of a launch waits.
pub fn claim(view: &View, plan: &mut Plan) {
    if unwritten_id(view).is_some() {
        let slot = view.facts.index.slots.get(&view.seen.uid);
        plan.send(Action::Claim(Box::new(wanted(view))), slot.cloned().map_or(Reason::Inherited, Reason::Launched));
    }
}

pub fn annotate(view: &View, plan: &mut Plan) {
    let patch = wanted(view);
    if patch.provider_id.is_none() && patch != MachinePatch::default() {
        plan.send(Action::Annotate(Box::new(patch)), Reason::OutOfDate);
    }
}

fn unwritten_id(view: &View) -> Option<ProviderId> {
    let instance = view.instance()?;
    let is_unwritten = view.seen.provider_id().is_none_or(|held| held.instance != instance.id);
    is_unwritten.then(|| ProviderId { zone: instance.zone.clone(), instance: instance.id.clone() })
}

fn wanted(view: &View) -> MachinePatch {
    let (seen, mut patch) = (view.seen, MachinePatch { provider_id: unwritten_id(view), ..MachinePatch::default() });
    if let Whereabouts::Present(instance, place) = &view.whereabouts {
        let spot = instance.spot.then_some((keys::INTERRUPTIBLE, ""));
        let labels = [
            (keys::REGION, instance.region.as_str()),
            (keys::ZONE, instance.zone.as_str()),
            (keys::INSTANCE_TYPE, &instance.instance_type),
        ];
        let home = [
            (keys::HOME_ACCOUNT, place.account.as_str()),
            (keys::HOME_REGION, place.scope.region.as_str()),
            (keys::HOME_SECRET, place.scope.secret.as_ref().map_or("", |name| name.as_str())),
        ];
        patch.labels = lacking(labels.into_iter().chain(spot), &seen.labels);
        patch.annotations = lacking(home, &seen.annotations);
        patch.node_labels = lacking(spot, &seen.for_node.labels);
    }
    let state = super::status::instance_state(view).map(|state| (keys::INSTANCE_STATE, state));
    patch.annotations.extend(lacking(state, &seen.annotations));
    patch.annotations.extend(lacking(super::balancers::note(view), &seen.annotations));
    patch
}

/// Adds to the Node and never takes away, as the stock controller does.
pub fn link(view: &View, plan: &mut Plan) {
    let Some(node) = view.node.filter(|node| !node.deleted) else { return };
    // Two Machines would overwrite each other's name on the Node for ever.
    if let Some(rival) = view.rivals().next() {
        return plan.wait(Reason::SharedInstance(rival.name.clone()));
    }
    if view.instance().is_none() && view.seen.status.instance.is_none() {
        return;
    }
    let wanted = &view.seen.for_node;
    let mut annotations = wanted.annotations.clone();
    annotations.insert(keys::NODE_MACHINE.into(), format!("{}/{}", view.facts.start.namespace, view.seen.name));
    annotations.retain(|key, value| node.annotations.get(key) != Some(&Digest::of_bytes(value.as_bytes())));
    let taints = wanted.taints.iter().filter(|taint| !taint.is_among(&node.taints)).cloned().collect();
    let missing = NodeTrim { labels: lacking(&wanted.labels, &node.labels), annotations, taints };
    if missing != NodeTrim::default() {
        plan.send(Action::Link(Box::new(missing)), Reason::OutOfDate);
    }
}

/// Instances launched together cannot each get a `Name` at launch, and the stock controller finds them by it.
pub fn tag(view: &View, plan: &mut Plan) {
    let Whereabouts::Present(instance, place) = &view.whereabouts else { return };
    let denied = view.facts.tagging_denied.contains(&place.scope);
    if denied || !instance.visible || instance.state.is_ending() || view.rivals().next().is_some() {
        return;
    }
    let mut tags = match (&view.seen.provider, &place.scope.cluster) {
        (Ok(spec), Some(cluster)) => spec.instance_tags(cluster, &view.facts.infrastructure.tags),
        _ => Labels::new(),
    };
    // Cluster tags say whose an instance is, and an edited label must not change that.
    tags.retain(|key, _| !key.starts_with(keys::CLUSTER_TAG_PREFIX));
    tags.insert(keys::NAME_TAG.into(), view.seen.name.to_string());
    let tags = lacking(&tags, &instance.tags);
    if !tags.is_empty() {
        plan.send(Action::Tag { at: place.clone(), tags }, Reason::OutOfDate);
    }
}
