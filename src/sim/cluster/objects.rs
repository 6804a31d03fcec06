//! The API server's rules: versions, preconditions, subresources, finalizers and evictions. It has no schemas.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use bytes::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use super::{select, status};
use crate::{
    actors::Clock,
    api::{Labels, ids::Digest, selector::Selector},
};

/// JSON, or the Status that refuses the call.
pub type Answer = Result<Bytes, Value>;
pub type Changes = mpsc::UnboundedReceiver<(Instant, Bytes)>;

/// A watch that has fallen further behind than this must list again.
const HISTORY: usize = 500;

pub fn refuse<T>(code: u16, reason: &str, message: &str) -> Result<T, Value> {
    Err(status(code, reason, message))
}

#[derive(Clone)]
pub struct Path {
    pub resource: String,
    namespace: String,
    pub name: Option<String>,
    pub subresource: Option<String>,
}

impl Path {
    pub fn parse(path: &str) -> Self {
        let parts: Vec<_> = path.split('/').skip(if path.starts_with("/apis/") { 4 } else { 3 }).collect();
        let (namespace, rest) = match &parts[..] {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (*namespace, rest),
            rest => ("", rest),
        };
        let part = |index: usize| rest.get(index).map(|part| part.to_string());
        Self { resource: part(0).unwrap_or_default(), namespace: namespace.into(), name: part(1), subresource: part(2) }
    }

    fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.name.clone().unwrap_or_default())
    }
}

/// An object is read far more often than it is written.
struct Item {
    object: Value,
    labels: Labels,
    json: Bytes,
}

#[derive(Default)]
struct Collection {
    items: BTreeMap<(String, String), Arc<Item>>,
    history: VecDeque<(u64, Arc<Item>, Bytes)>,
    forgotten: u64,
    /// Each with its field selector.
    watchers: Vec<(String, mpsc::UnboundedSender<(Instant, Bytes)>)>,
}

pub struct Objects {
    collections: BTreeMap<String, Collection>,
    version: u64,
    clock: Clock,
}

impl Objects {
    pub fn new(clock: Clock) -> Self {
        Self { collections: BTreeMap::new(), version: 1, clock }
    }

    fn collection(&mut self, resource: &str) -> &mut Collection {
        self.collections.entry(resource.into()).or_default()
    }

    fn now(&self) -> Value {
        json!(self.clock.now().whole_seconds())
    }

    fn item(&mut self, path: &Path) -> Result<Arc<Item>, Value> {
        let item = self.collection(&path.resource).items.get(&path.key());
        item.cloned().ok_or_else(|| status(404, "NotFound", "not found"))
    }

    pub fn get(&mut self, path: &Path) -> Answer {
        Ok(self.item(path)?.json.clone())
    }

    pub fn list(&mut self, path: &Path, labels: &str, fields: &str) -> Bytes {
        let (version, labels) = (self.version, select::parse_labels(labels));
        let items = self.collection(&path.resource).items.iter();
        let items = items.filter(|((namespace, _), _)| path.namespace.is_empty() || *namespace == path.namespace);
        let items = items.filter(|(_, item)| labels.matches(&item.labels) && select::has_field(&item.object, fields));
        let items = items.map(|(_, item)| &item.json[..]).collect::<Vec<_>>().join(&b',');
        let opening = format!(r#"{{"metadata":{{"resourceVersion":"{version}"}},"items":["#);
        [opening.as_bytes(), &items, b"]}"].concat().into()
    }

    pub fn watch(&mut self, path: &Path, after: u64, fields: &str) -> Changes {
        let (collection, (sender, changes)) = (self.collection(&path.resource), mpsc::unbounded_channel());
        if after < collection.forgotten {
            let expired = status(410, "Expired", "too old resource version").to_string();
            let _ = sender.send((Instant::now(), line("ERROR", expired.as_bytes())));
            return changes;
        }
        for (version, item, line) in &collection.history {
            if *version > after && select::has_field(&item.object, fields) {
                let _ = sender.send((Instant::now(), line.clone()));
            }
        }
        collection.watchers.push((fields.into(), sender));
        changes
    }

    pub fn compact(&mut self) {
        for collection in self.collections.values_mut() {
            (collection.watchers, collection.history, collection.forgotten) =
                (Vec::new(), VecDeque::new(), self.version);
        }
    }

    /// Stores the object, or removes it if it is deleted and nothing holds it.
    fn store(&mut self, path: &Path, mut object: Value, event: &str) -> Answer {
        self.version += 1;
        let (version, meta) = (self.version, &mut object["metadata"]);
        meta["resourceVersion"] = version.to_string().into();
        let held = meta["finalizers"].as_array().is_some_and(|all| !all.is_empty())
            || meta["deletionGracePeriodSeconds"].as_u64() > Some(0);
        let gone = meta["deletionTimestamp"].is_string() && !held;
        let collection = self.collection(&path.resource);
        let labels = Labels::deserialize(&object["metadata"]["labels"]).unwrap_or_default();
        let json = Bytes::from(serde_json::to_vec(&object).expect("JSON can be written as JSON"));
        let (line, item) = (line(if gone { "DELETED" } else { event }, &json), Arc::new(Item { object, labels, json }));
        if gone {
            collection.items.remove(&path.key());
        } else {
            collection.items.insert(path.key(), item.clone());
        }
        collection.watchers.retain(|(fields, watcher)| {
            !select::has_field(&item.object, fields) || watcher.send((Instant::now(), line.clone())).is_ok()
        });
        collection.history.push_back((version, item.clone(), line));
        if collection.history.len() > HISTORY {
            collection.forgotten = collection.history.pop_front().map_or(0, |(version, ..)| version);
        }
        Ok(item.json.clone())
    }

    pub fn create(&mut self, path: &Path, sent: Value, manager: &str) -> Answer {
        let path = Path { name: sent["metadata"]["name"].as_str().map(Into::into), ..path.clone() };
        if self.item(&path).is_ok() {
            return refuse(409, "AlreadyExists", "the name is taken");
        }
        let mut object = json!({"metadata": {
            "uid": Digest::of(&self.version), "creationTimestamp": self.now(), "generation": 1, "namespace": path.namespace,
        }});
        json_patch::merge(&mut object, &sent);
        if path.resource.starts_with("machine") {
            object.as_object_mut().map(|fields| fields.remove("status"));
        }
        self.credit(&mut object, &sent, manager);
        self.store(&path, object, "ADDED")
    }

    pub fn patch(&mut self, path: &Path, mut patch: Value, manager: &str) -> Answer {
        let item = self.item(path)?;
        let old = &item.object;
        if patch.is_array() {
            let (steps, mut object) = (json_patch::Patch::deserialize(patch), old.clone());
            if !steps.is_ok_and(|steps| json_patch::patch(&mut object, &steps).is_ok()) {
                return refuse(422, "Invalid", "the patch does not apply");
            }
            return self.store(path, object, "MODIFIED");
        }
        check_preconditions(old, &patch["metadata"])?;
        if path.subresource.as_deref() == Some("status") {
            patch.as_object_mut().into_iter().for_each(|fields| fields.retain(|key, _| key == "status"));
        }
        if path.subresource.is_none() && path.resource != "infrastructures" {
            patch.as_object_mut().map(|fields| fields.remove("status"));
        }
        let mut object = old.clone();
        json_patch::merge(&mut object, &patch);
        if object == *old {
            return Ok(item.json.clone());
        }
        if object["spec"] != old["spec"] {
            object["metadata"]["generation"] = (old["metadata"]["generation"].as_i64().unwrap_or(0) + 1).into();
        }
        self.credit(&mut object, &patch, manager);
        self.store(path, object, "MODIFIED")
    }

    /// Keeps managedFields for `replicas` and for annotations, which is all that machinist reads of them.
    fn credit(&self, object: &mut Value, change: &Value, manager: &str) {
        let notes =
            change["metadata"]["annotations"].as_object().into_iter().flatten().filter(|_| manager != "machinist");
        let notes = notes.map(|(key, _)| json!({"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}}));
        let replicas = change["spec"]["replicas"].is_number().then(|| json!({"f:spec": {"f:replicas": {}}}));
        for fields in notes.chain(replicas) {
            let mut entries = object["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
            entries.retain(|entry| entry["fieldsV1"] != fields);
            entries.push(json!({"manager": manager, "time": self.now(), "fieldsV1": fields}));
            object["metadata"]["managedFields"] = entries.into();
        }
    }

    pub fn delete(&mut self, path: &Path, options: &Value) -> Answer {
        let mut object = self.item(path)?.object.clone();
        check_preconditions(&object, &options["preconditions"])?;
        if object["metadata"]["deletionTimestamp"].is_null() {
            object["metadata"]["deletionTimestamp"] = self.now();
        }
        if path.resource == "pods" {
            let grace =
                options["gracePeriodSeconds"].as_u64().or(object["spec"]["terminationGracePeriodSeconds"].as_u64());
            object["metadata"]["deletionGracePeriodSeconds"] = grace.unwrap_or(30).into();
        }
        self.store(path, object, "MODIFIED")
    }

    pub fn evict(&mut self, path: &Path, eviction: &Value) -> Answer {
        let pod = self.item(path)?;
        let forbids = |budget: &&Value| {
            let covers =
                Selector::deserialize(&budget["spec"]["selector"]).is_ok_and(|selector| selector.matches(&pod.labels));
            covers
                && budget["metadata"]["namespace"] == path.namespace
                && budget["status"]["disruptionsAllowed"].as_u64() < Some(1)
        };
        if let Some(budget) =
            self.collection("poddisruptionbudgets").items.values().map(|item| &item.object).find(forbids)
        {
            let name = budget["metadata"]["name"].as_str().unwrap_or_default();
            let mut refusal = status(429, "TooManyRequests", "the eviction would violate a disruption budget");
            refusal["details"] =
                json!({"causes": [{"message": format!("The disruption budget {name} allows no disruption")}]});
            return Err(refusal);
        }
        self.delete(path, &eviction["deleteOptions"])
    }
}

fn check_preconditions(object: &Value, wanted: &Value) -> Result<(), Value> {
    let broken = |key: &&str| wanted[key].is_string() && wanted[key] != object["metadata"][key];
    match ["uid", "resourceVersion"].into_iter().find(broken) {
        Some(key) => refuse(409, "Conflict", &format!("the object's {key} has changed")),
        None => Ok(()),
    }
}

fn line(kind: &str, object: &[u8]) -> Bytes {
    [br#"{"type":""#, kind.as_bytes(), br#"","object":"#, object, b"}\n"].concat().into()
}
