//! Carries out the commands that go to Kubernetes.
//!
//! Each is safe to repeat, names its object by UID, and reports the object as the write left it, so that no actor
//! decides on a view older than its own last command.

use std::{collections::BTreeMap, rc::Rc};

use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::{
    Kube, Raw, drain, ledger, repair,
    sight::{self, CHECKS, CONTROLS, MACHINES, NODES, SETS, Watched},
};
use crate::{
    actors::{Input, Order},
    api::{
        condition::stamped,
        health_check::MachineHealthCheckStatus,
        ids::Uid,
        keys::{self, API_VERSION, FINALIZER},
        machine_set::MachineSetStatus,
        time::WallTime,
    },
    rules::{
        action::{Action, MachinePatch},
        event::{Event, Outcome},
        failure::{Class, Failure},
        health::Remedy,
        record::ActorId,
        seen::{NodeTrim, Status},
    },
};

pub struct Commands {
    kube: Kube,
    /// Templates are copied whole, unknown fields and all, so they come from the cluster and not from the journal.
    sets: Mutex<BTreeMap<String, Rc<Raw>>>,
    attachments: super::volumes::Attachments,
    nodes: super::nodes::Search,
}

/// One incarnation of a watched object.
pub(super) struct Target<'a> {
    pub kube: &'a Kube,
    watched: &'static Watched,
    pub name: &'a str,
    pub uid: &'a Uid,
}

type Done = Result<(), Failure>;

impl Commands {
    pub fn new(kube: Kube) -> Self {
        Self { kube, sets: Mutex::default(), attachments: Default::default(), nodes: Default::default() }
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
                swapped(ledger::write(kube, version.as_deref(), open, close).await, ledger::read(kube), seen).await?
            }
            Action::Book { version, book } => {
                swapped(repair::write_book(kube, version.as_deref(), book).await, repair::read_book(kube), seen).await?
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
                repair::request_remediation(kube, template, machine().name, machine().uid).await?;
                machine().annotate(keys::REMEDIATED_FOR, Some(check.as_str()), seen).await?;
            }
            Action::Remediate { .. } => machine().annotate(keys::BARE_METAL_REMEDIATION, Some(""), seen).await?,
            Action::EndRemediation(template) => {
                repair::withdraw_remediation(kube, template, machine().name).await?;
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

impl<'a> Target<'a> {
    pub fn new(kube: &'a Kube, watched: &'static Watched, name: Option<&'a str>, uid: &'a Option<Uid>) -> Self {
        let (name, uid) = name.zip(uid.as_ref()).expect("a command's subject is in the facts that it was decided on");
        Self { kube, watched, name, uid }
    }

    /// Reports what a call returned, and passes it on if it is still this object.
    fn report(&self, raw: Option<Raw>, seen: &mut Vec<Input>) -> Option<Raw> {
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

    async fn patch(&self, subresource: &[&str], mut patch: Value, seen: &mut Vec<Input>) -> Done {
        patch["metadata"]["uid"] = json!(self.uid);
        self.report(
            self.kube.patch(&self.watched.resource, &[&[self.name], subresource].concat(), &patch).await?,
            seen,
        );
        Ok(())
    }

    async fn annotate(&self, key: &str, value: Option<&str>, seen: &mut Vec<Input>) -> Done {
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

    async fn delete(&self, seen: &mut Vec<Input>) -> Done {
        let reply =
            self.kube.delete(&self.watched.resource, self.name, &json!({"preconditions": {"uid": self.uid}})).await?;
        // An object that went at once comes back as it last was, or as a Status.
        self.report(reply.filter(|raw| raw.metadata.deletion_timestamp.is_some()), seen);
        Ok(())
    }
}

/// Reports one of our ConfigMaps as it was written, or else as it is: the write may have lost to another.
async fn swapped(
    written: Result<Input, Failure>,
    reread: impl Future<Output = Result<Input, Failure>>,
    seen: &mut Vec<Input>,
) -> Done {
    if written.is_err() {
        seen.extend(reread.await.ok());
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
    let (_, controls) = futures::try_join!(set.get(seen), set.kube.get(&CONTROLS.resource, keys::CONTROLS))?;
    seen.extend(controls.map(|controls| Input::Sighted(CONTROLS.sighting(&controls))));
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

fn owner_reference(set: &Target) -> Value {
    json!({"apiVersion": API_VERSION, "kind": "MachineSet", "name": set.name, "uid": set.uid,
           "controller": true, "blockOwnerDeletion": true})
}

fn adopt(machine: &Raw, set: &Target) -> Option<Value> {
    let owners = || machine.metadata.owner_references.iter().flatten();
    let free = machine.metadata.deletion_timestamp.is_none() && owners().all(|owner| owner.controller != Some(true));
    let others = owners().filter(|owner| owner.uid != set.uid.as_str()).map(|owner| json!(owner));
    free.then(|| json!({"metadata": {"ownerReferences": others.chain([owner_reference(set)]).collect::<Value>()}}))
}

fn with_finalizer(machine: &Raw, wanted: bool) -> Option<Value> {
    let present = machine.metadata.finalizers.clone().unwrap_or_default();
    let others = present.iter().map(String::as_str).filter(|finalizer| *finalizer != FINALIZER);
    let finalizers: Vec<_> = others.chain(wanted.then_some(FINALIZER)).collect();
    (finalizers.len() != present.len()).then(|| json!({"metadata": {"finalizers": finalizers}}))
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

fn machine_patch(change: &MachinePatch) -> Value {
    let mut patch = json!({"metadata": {"labels": change.labels, "annotations": change.annotations}});
    if let Some(id) = &change.provider_id {
        patch["spec"]["providerID"] = id.to_string().into();
    }
    if !change.node_labels.is_empty() {
        patch["spec"]["metadata"]["labels"] = json!(change.node_labels);
    }
    patch
}

fn status_patch(status: &Status, now: WallTime) -> Value {
    let mut patch = json!({"status": {
        "phase": status.phase,
        "lastUpdated": now.whole_seconds(),
        "addresses": (!status.addresses.is_empty()).then_some(&status.addresses),
        "errorReason": status.error_reason,
        "errorMessage": status.error_message,
        "conditions": stamped(&status.conditions, now),
        "providerStatus": {
            "apiVersion": keys::API_VERSION, "kind": "AWSMachineProviderStatus",
            "dedicatedHost": status.host.as_ref().map(|id| json!({"id": id})),
            "conditions": stamped(&status.provider_conditions, now).iter().map(without_nulls).collect::<Value>(),
        },
    }});
    // These are never cleared, so a write decided before we knew them must not name them.
    if let Some(node) = &status.node {
        patch["status"]["nodeRef"] = json!({"kind": "Node", "name": node.name, "uid": node.uid});
    }
    if let Some(instance) = &status.instance {
        patch["status"]["providerStatus"]["instanceId"] = json!(instance);
        patch["status"]["providerStatus"]["instanceState"] = json!(status.instance_state);
    }
    patch
}

/// The API server prunes nulls only where it has a schema, and providerStatus has none.
pub(super) fn without_nulls(value: &impl serde::Serialize) -> Value {
    let mut pruned = json!({});
    json_patch::merge(&mut pruned, &json!(value));
    pruned
}
