//! What to answer to one AdmissionReview. Objects stay untyped, so that a broken one can be judged and none loses a field.

use base64::{Engine, prelude::BASE64_STANDARD};
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    api::{
        ids::SecretName,
        provider,
        validate::{self, Finding, Kind},
    },
    rules::event::{self, Event, Object},
    text::plain,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Request {
    uid: String,
    pub namespace: String,
    operation: String,
    resource: Value,
    sub_resource: String,
    user_info: Value,
    object: Value,
    old_object: Value,
    dry_run: bool,
}

#[derive(Default)]
pub struct Verdict {
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
    pub patch: Option<json_patch::Patch>,
}

impl Request {
    /// The kind of the object that is being written. None for a deletion or a subresource, which are never refused.
    fn written(&self) -> Option<Kind> {
        Kind::of(self.object["apiVersion"].as_str(), self.object["kind"].as_str())
            .filter(|_| self.sub_resource.is_empty())
    }

    /// Made by a set or restored from a backup: its spec was settled earlier.
    fn is_copy(&self) -> bool {
        let owners = self.object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        self.object["spec"]["providerID"].as_str().is_some_and(|id| !id.is_empty())
            || owners.into_iter().any(|owner| owner["kind"] == "MachineSet")
    }

    pub fn judge(&self) -> Verdict {
        let Some(kind) = self.written() else { return Verdict::default() };
        let mut findings: Vec<_> = validate::object(kind, &self.object).into_iter().collect();
        if self.operation == "UPDATE" {
            // A broken object can be scaled, mended bit by bit and rid of its finalizers: only new faults count.
            let before = validate::object(kind, &self.old_object);
            findings.retain(|finding| !before.contains(finding));
            if !self.old_object["metadata"]["deletionTimestamp"].is_null() {
                findings.clear();
            }
            findings.extend(validate::change(kind, &self.old_object, &self.object));
        } else if self.is_copy() {
            // A set that is in the cluster must be able to grow, if its spec can run at all.
            findings.retain(|finding| finding.severity != validate::Severity::Error);
        }
        let (errors, warnings): (Vec<_>, Vec<_>) = findings.into_iter().partition(Finding::refuses);
        let [errors, warnings] = [errors, warnings].map(|findings| findings.iter().map(Finding::to_string).collect());
        Verdict { errors, warnings, patch: None }
    }

    pub fn with_defaults(&self, kube: &crate::cluster::Kube) -> Verdict {
        let Some(kind) = self.written().filter(|_| self.operation == "CREATE" && !self.is_copy()) else {
            return Verdict::default();
        };
        let mut filled = self.object.clone();
        if kind == Kind::Machine {
            kube.label(&mut filled);
        }
        let warnings = validate::fill_defaults(kind, &mut filled).iter().map(Finding::to_string).collect();
        let patch = (filled != self.object).then(|| json_patch::diff(&self.object, &filled));
        Verdict { errors: Vec::new(), warnings, patch }
    }

    /// The credentials Secret, if this request is the first to name it.
    pub fn new_credentials(&self) -> Option<SecretName> {
        let pointer = self.written().filter(|_| !self.is_copy())?.provider_spec()?;
        let named = |object: &Value| provider::credentials_secret(object.pointer(&pointer)?);
        named(&self.object).filter(|name| Some(name) != named(&self.old_object).as_ref())
    }

    /// Who asks for a deletion or a scale. The API server may yet refuse it.
    pub fn asked(&self) -> Option<Event> {
        let old = &self.old_object["metadata"];
        let name = old["name"].as_str().filter(|_| !self.dry_run)?;
        let object = match self.resource["resource"].as_str()? {
            "machines" => Object::Machine(name.into()),
            "machinesets" => Object::Set(name.into()),
            _ => return None,
        };
        // A Scale leaves out a zero.
        let [from, to] = [&self.old_object, &self.object].map(|set| set["spec"]["replicas"].as_u64().unwrap_or(0));
        let request = match self.operation.as_str() {
            "DELETE" if old["deletionTimestamp"].is_null() => event::Request::Delete,
            "UPDATE" if from != to => event::Request::Scale { replicas: to.try_into().ok()? },
            _ => return None,
        };
        let user = self.user_info["username"].as_str()?.chars().take(256).collect();
        Some(Event::Asked { object, uid: old["uid"].as_str()?.into(), request, user })
    }

    pub fn answer(&self, Verdict { errors, warnings, patch }: Verdict) -> Value {
        let warnings = warnings.iter().map(plain).collect_vec();
        let mut response = json!({"uid": self.uid, "allowed": errors.is_empty(), "warnings": warnings});
        if !errors.is_empty() {
            response["status"] = json!({"code": 400, "message": errors.iter().map(plain).join("\n")});
        }
        if let Some(patch) = patch {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(json!(patch).to_string()).into();
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
