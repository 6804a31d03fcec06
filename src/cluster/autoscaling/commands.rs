//! Carries out the autoscaler's commands. A change of `replicas` applies only to the number that it was decided on.

use std::cell::Cell;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{CLUSTER_AUTOSCALERS, MACHINE_AUTOSCALERS, sight::is_workload};
use crate::{
    actors::{Input, Order},
    api::{
        autoscaling::{NOT_HONOURED, RETIRED, TAINT_VALUE},
        keys,
        machine::Taint,
    },
    cluster::{
        Announcement, Kube, Raw, Resource, repair,
        sight::{self, MACHINES, NODES, SETS},
        target::Target,
    },
    rules::{
        action::Action,
        autoscaler::{Reported, is_our_taint},
        failure::{Class, Failure},
        set::{missing_annotations, retired},
    },
};

type Done = Result<(), Failure>;

pub async fn carry_out(kube: &Kube, order: &Order, seen: &mut Vec<Input>) -> Done {
    let (subject, uids) = (&order.decision.subject, &order.uids);
    let set = || Target::new(kube, &SETS, subject.set.as_ref().map(|name| name.as_str()), &uids.set);
    let node = || Target::new(kube, &NODES, subject.node.as_ref().map(|name| name.as_str()), &uids.node);
    let machine = || Target::new(kube, &MACHINES, subject.machine.as_ref().map(|name| name.as_str()), &uids.machine);
    match &order.decision.action {
        Action::Scale { from, to, .. } => {
            let is_done = |raw: &Raw| sight::set(raw).replicas == *to;
            resize(&set(), *from, is_done, |_| json!({"spec": {"replicas": to}}), seen).await
        }
        Action::Retire { from } => retire(&set(), &machine(), *from, seen).await,
        Action::Taint => node().edit(seen, |raw| with_taint(raw, true)).await,
        Action::Untaint => node().edit(seen, |raw| with_taint(raw, false)).await,
        Action::Recheck => recheck(&node(), seen).await,
        Action::Decline { pods, .. } => {
            futures::future::try_join_all(pods.iter().map(|pod| Announcement::no_scale_up(pod, order).post(kube)))
                .await
                .map(drop)
        }
        Action::Report { on, text } => {
            let (resource, name) = match on {
                Reported::Cluster(name) => (CLUSTER_AUTOSCALERS, name),
                Reported::Machine(name) => (MACHINE_AUTOSCALERS, name),
            };
            kube.patch(&resource, &[name], &json!({"metadata": {"annotations": {NOT_HONOURED: text}}})).await.map(drop)
        }
        Action::AnnotateSet(size) => {
            let annotate = |raw: &Raw| {
                let missing = missing_annotations(size, &sight::set(raw).annotations);
                (!missing.is_empty()).then(|| json!({"metadata": {"annotations": missing}}))
            };
            set().edit(seen, annotate).await
        }
        other => unreachable!("{} is not the cluster actor's to carry out", other.verb()),
    }
}

async fn resize(
    set: &Target<'_>,
    from: u32,
    is_done: impl Fn(&Raw) -> bool,
    patch: impl Fn(&Raw) -> Value,
    seen: &mut Vec<Input>,
) -> Done {
    let overtaken = Cell::new(false);
    let change = |raw: &Raw| {
        overtaken.set(!is_done(raw) && sight::set(raw).replicas != from);
        (!is_done(raw) && !overtaken.get()).then(|| patch(raw))
    };
    set.edit(seen, change).await?;
    if overtaken.get() {
        return Err(Failure::new(Class::Refused, "ReplicasChanged", format!("replicas is no longer {from}")));
    }
    Ok(())
}

async fn retire(set: &Target<'_>, machine: &Target<'_>, from: u32, seen: &mut Vec<Input>) -> Done {
    let list = |raw: &Raw| raw.metadata.annotations.as_ref().and_then(|notes| notes.get(RETIRED)).cloned();
    let Some(earlier) = set.get(seen).await?.map(|raw| list(&raw)) else { return Ok(()) };
    // An entry is dropped only once its Machine is being deleted, so a repeat can always tell that it is one.
    let mut spent = Vec::new();
    for (name, uid) in retired::entries(earlier.as_ref()) {
        let raw = set.kube.get(&MACHINES.resource, name).await?;
        if raw.is_none_or(|raw| raw.uid().as_str() != uid || raw.metadata.deletion_timestamp.is_some()) {
            spent.push(uid);
        }
    }
    // If it has gone some other way, lowering `replicas` would cost its replacement.
    if machine.get(seen).await?.is_none_or(|raw| raw.metadata.deletion_timestamp.is_some()) {
        return Ok(());
    }
    let is_done = |raw: &Raw| retired::entries(list(raw).as_ref()).any(|(_, uid)| uid == machine.uid.as_str());
    let patch = |raw: &Raw| {
        let list = list(raw);
        let others = retired::entries(list.as_ref()).filter(|(_, uid)| !spent.contains(uid));
        let all = others.chain([(machine.name, machine.uid.as_str())]).map(|(name, uid)| format!("{name}/{uid}"));
        json!({"metadata": {"annotations": {RETIRED: all.format(",").to_string()}}, "spec": {"replicas": from - 1}})
    };
    resize(set, from, is_done, patch, seen).await
}

fn with_taint(node: &Raw, wanted: bool) -> Option<Value> {
    let mut taints = sight::node(node).taints;
    let (key, value) = (keys::AUTOSCALER_TAINT.into(), Some(TAINT_VALUE.into()));
    let (ours, before) = (Taint { key, value, effect: "NoSchedule".into(), time_added: None }, taints.len());
    if !wanted {
        taints.retain(|taint| !is_our_taint(taint));
    } else if !ours.is_among(&taints) {
        taints.push(ours);
    }
    (taints.len() != before).then(|| json!({"spec": {"taints": taints}}))
}

/// Reads afresh all that could keep the node: its pods, its annotations and the fleet's pause.
async fn recheck(node: &Target<'_>, seen: &mut Vec<Input>) -> Done {
    let on_node = [("fieldSelector", &*format!("spec.nodeName={}", node.name))];
    let workload = |pod: Raw| {
        is_workload(&pod).then(|| format!("{}/{}", pod.metadata.namespace.as_deref().unwrap_or_default(), pod.name()))
    };
    let all_pods = Resource::PODS;
    let (pods, controls, _) = futures::try_join!(
        node.kube.list(&all_pods, &on_node, workload),
        repair::read_controls(node.kube),
        node.get(seen)
    )?;
    seen.extend(controls);
    pods.first()
        .map_or(Ok(()), |pod| Err(Failure::new(Class::Refused, "NodeInUse", format!("the node runs pod {pod}"))))
}
