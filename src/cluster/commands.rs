//! Carries out the commands that go to Kubernetes.
//!
//! Each is safe to repeat, names its object by UID, and reports the object as the write left it, so that no actor
//! decides on a view older than its own last command.

use std::{collections::BTreeMap, rc::Rc};

use serde_json::json;
use tokio::sync::Mutex;

use super::{
    Kube, Ledger, Raw, book, drain,
    patches::{adopt, machine_patch, owner_reference, status_patch, with_finalizer},
    remediation, repair,
    sight::{self, CHECKS, MACHINES, NODES, SETS},
    target::{Done, Target},
};
use crate::{
    actors::{Input, Order},
    api::{
        condition::stamped,
        health_check::MachineHealthCheckStatus,
        keys::{self, API_VERSION, FINALIZER},
        machine_set::MachineSetStatus,
    },
    rules::{
        action::Action,
        event::{Event, Outcome},
        failure::{Class, Failure},
        health::Remedy,
        record::ActorId,
        seen::NodeTrim,
    },
};

pub struct Commands {
    kube: Kube,
    /// Templates are copied whole, unknown fields and all, so they come from the cluster and not from the journal.
    sets: Mutex<BTreeMap<String, Rc<Raw>>>,
    ledger: Rc<Ledger>,
    attachments: super::volumes::Attachments,
    nodes: super::nodes::Search,
}

impl Commands {
    pub fn new(kube: Kube, ledger: Rc<Ledger>) -> Self {
        Self { kube, ledger, sets: Mutex::default(), attachments: Default::default(), nodes: Default::default() }
    }

    pub async fn carry_out(&self, order: &Order, seen: &mut Vec<Input>) -> Result<Outcome, Failure> {
        let (kube, subject, uids) = (&self.kube, &order.decision.subject, &order.uids);
        let machine_name = subject.machine.as_ref().map(|name| name.as_str());
        let set = || Target::new(kube, &SETS, subject.set.as_ref().map(|name| name.as_str()), &uids.set);
        let node = || Target::new(kube, &NODES, subject.node.as_ref().map(|name| name.as_str()), &uids.node);
        let machine = || Target::new(kube, &MACHINES, machine_name, &uids.machine);
        match &order.decision.action {
            Action::Create { generation } => {
                self.create(&set(), *generation, machine_name.unwrap_or_default(), seen).await?
            }
            Action::Adopt => {
                // A set that is being deleted may have just let go of this Machine so that it survives.
                if set().get(seen).await?.is_some_and(|set| set.metadata.deletion_timestamp.is_none()) {
                    machine().edit(seen, |raw| adopt(raw, &set())).await?;
                }
            }
            Action::Review { selector, .. } => return review(&set(), selector, seen).await,
            Action::Remove => machine().delete(seen).await?,
            Action::SetStatus(status) => {
                let status =
                    MachineSetStatus { conditions: stamped(&status.conditions, order.time), ..(**status).clone() };
                set().patch(&["status"], json!({"status": status}), seen).await?;
            }
            Action::Ledger { version, open, close } => {
                let written = self.ledger.write(kube, version.as_deref(), open, close).await;
                swapped(written, self.ledger.reread(kube), seen).await?
            }
            Action::Book { version, book } => {
                swapped(book::write(kube, version.as_deref(), book).await, book::read(kube), seen).await?
            }
            Action::CheckStatus(status) => {
                let ActorId::Check(name) = &order.decision.actor else {
                    unreachable!("only a check writes its status")
                };
                let status = MachineHealthCheckStatus {
                    conditions: stamped(&status.conditions, order.time),
                    ..(**status).clone()
                };
                Target::new(kube, &CHECKS, Some(name.as_str()), &uids.actor)
                    .patch(&["status"], json!({"status": status}), seen)
                    .await?;
            }
            Action::Remediate { check, remedy: Remedy::Template(template) } => {
                remediation::request(kube, template, machine().name, machine().uid).await?;
                machine().annotate(keys::REMEDIATED_FOR, Some(check.as_str()), seen).await?;
            }
            Action::Remediate { .. } => machine().annotate(keys::BARE_METAL_REMEDIATION, Some(""), seen).await?,
            Action::EndRemediation(template) => {
                remediation::withdraw(kube, template, machine().name).await?;
                machine().annotate(keys::REMEDIATED_FOR, None, seen).await?;
            }
            Action::AddFinalizer => machine().edit(seen, |raw| with_finalizer(raw, true)).await?,
            Action::Release => release(&machine(), seen).await?,
            Action::Claim(patch) | Action::Annotate(patch) | Action::NoteHost(patch) => {
                machine().patch(&[], machine_patch(patch), seen).await?
            }
            Action::Status(status) => machine().patch(&["status"], status_patch(status, order.time), seen).await?,
            Action::Link(trim) => link(&node(), trim, seen).await?,
            Action::Cordon => node().patch(&[], json!({"spec": {"unschedulable": true}}), seen).await?,
            Action::ListPods => return drain::pods(kube, node().name).await.map(Outcome::Pods),
            Action::Evict { pods, grace_seconds } => {
                return Ok(Outcome::Evicted { refused: drain::evict(kube, pods, *grace_seconds).await? });
            }
            Action::ListVolumes => return self.attachments.leaving(kube, node().name).await.map(Outcome::Volumes),
            Action::FindNode => {
                let instance = subject.instance.as_ref().expect("a Node is looked for by its instance");
                seen.extend(self.nodes.find(kube, instance).await?)
            }
            Action::DeleteNode => node().delete(seen).await?,
            _ => Box::pin(super::autoscaling::commands::carry_out(kube, order, seen)).await?,
        }
        Ok(Outcome::Done)
    }

    async fn create(&self, set: &Target<'_>, generation: i64, name: &str, seen: &mut Vec<Input>) -> Done {
        let mut sets = self.sets.lock().await;
        let current = |raw: &Raw| raw.uid() == *set.uid && raw.metadata.generation >= Some(generation);
        if !sets.get(set.name).is_some_and(|raw| current(raw)) {
            let raw =
                set.get(seen).await?.ok_or_else(|| Failure::new(Class::Refused, "NotFound", "the set is gone"))?;
            if sets.len() >= 1000 {
                sets.clear();
            }
            sets.insert(set.name.into(), Rc::new(raw));
        }
        let raw = sets[set.name].clone();
        drop(sets);

        let template = &raw.spec["template"];
        let mut machine = json!({
            "apiVersion": API_VERSION, "kind": "Machine",
            "metadata": {
                "name": name, "generateName": format!("{}-", set.name),
                "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
                "ownerReferences": [owner_reference(set)], "finalizers": [FINALIZER],
            },
            "spec": template["spec"],
        });
        self.kube.label(&mut machine);
        let created = match self.kube.create(&MACHINES.resource, &machine).await {
            Err(failure) if failure.code == "AlreadyExists" => {
                self.kube.get(&MACHINES.resource, name).await?.ok_or(failure)?
            }
            created => created?,
        };
        seen.push(Input::Sighted(MACHINES.sighting(&created)));
        Ok(())
    }
}

/// Reports one of our ConfigMaps as it was written, or else as it is: the write may have lost to another.
async fn swapped(
    written: Result<Input, Failure>,
    reread: impl Future<Output = Result<Vec<Input>, Failure>>,
    seen: &mut Vec<Input>,
) -> Done {
    if written.is_err() {
        seen.extend(reread.await.unwrap_or_default());
    }
    written.map(|contents| seen.push(contents))
}

/// Ours is nearly always the first finalizer, and then it can be taken off without a read.
async fn release(machine: &Target<'_>, seen: &mut Vec<Input>) -> Done {
    let patch = json!([
        {"op": "test", "path": "/metadata/uid", "value": machine.uid},
        {"op": "test", "path": "/metadata/finalizers/0", "value": FINALIZER},
        {"op": "remove", "path": "/metadata/finalizers/0"},
    ]);
    match machine.kube.patch(&MACHINES.resource, &[machine.name], &patch).await {
        Err(failure) if failure.class == Class::Refused => machine.edit(seen, |raw| with_finalizer(raw, false)).await,
        reply => reply.map(|raw| drop(machine.report(raw, seen))),
    }
}

async fn review(set: &Target<'_>, selector: &str, seen: &mut Vec<Input>) -> Result<Outcome, Failure> {
    // The set first: marks written before this `replicas` are then certain to be in the list. So is a pause.
    let (_, controls) = futures::try_join!(set.get(seen), repair::read_controls(set.kube))?;
    seen.extend(controls);
    let mut marked = Vec::new();
    let sight = |raw: Raw| {
        let sighting = MACHINES.sighting(&raw);
        if let Event::Machine(machine) = &sighting.event
            && machine.mark.is_some()
            && machine.deleted.is_none()
        {
            marked.extend(machine.status.node.clone());
        }
        Some(Input::Sighted(sighting))
    };
    let machines = set.kube.list(&MACHINES.resource, &[("labelSelector", selector)], sight).await?;
    for some in marked.chunks(16) {
        let nodes = some.iter().map(|node| set.kube.get(&NODES.resource, node.name.as_str()));
        let nodes = futures::future::try_join_all(nodes).await?;
        seen.extend(nodes.iter().flatten().map(|node| Input::Sighted(NODES.sighting(node))));
    }
    let matching = machines.len() as u32;
    seen.extend(machines);
    Ok(Outcome::Reviewed { matching })
}

async fn link(node: &Target<'_>, trim: &NodeTrim, seen: &mut Vec<Input>) -> Done {
    let metadata = json!({"labels": trim.labels, "annotations": trim.annotations});
    if trim.taints.is_empty() {
        return node.patch(&[], json!({"metadata": metadata}), seen).await;
    }
    let with_taints = |raw: &Raw| {
        let mut taints = sight::node(raw).taints;
        let missing: Vec<_> = trim.taints.iter().filter(|taint| !taint.is_among(&taints)).cloned().collect();
        taints.extend(missing);
        Some(json!({"metadata": metadata, "spec": {"taints": taints}}))
    };
    node.edit(seen, with_taints).await
}
