//! Asks another controller to mend a Machine, as a health check's `remediationTemplate` says.

use serde_json::json;

use super::Kube;
use crate::{
    api::{ids::Uid, keys::API_VERSION},
    rules::{
        failure::{Class, Failure},
        health::TemplateRef,
    },
};

fn request_kind(template: &TemplateRef) -> &str {
    template.kind.strip_suffix("Template").unwrap_or(&template.kind)
}

/// Makes the object that asks another controller to mend a Machine. It is named after the Machine and goes with it.
pub async fn request(kube: &Kube, template: &TemplateRef, machine: &str, uid: &Uid) -> Result<(), Failure> {
    let TemplateRef { api_version, kind, name } = template;
    let missing =
        || Failure::new(Class::Refused, "ExternalRemediationTemplateNotFound", format!("there is no {kind} {name}"));
    let found = kube.get(&kube.discover(api_version, kind).await?, name).await?.ok_or_else(missing)?;
    let mut request = found.spec["template"].clone();
    let group = api_version.rsplit_once('/').unwrap_or_default().0;
    let identity = json!({"apiVersion": api_version, "kind": request_kind(template), "metadata": {
        "name": machine, "namespace": kube.namespace, "uid": null, "resourceVersion": null, "finalizers": null,
        "annotations": {
            "machine.openshift.io/cloned-from-name": name,
            "machine.openshift.io/cloned-from-groupkind": format!("{kind}.{group}"),
        },
        "ownerReferences": [{"apiVersion": API_VERSION, "kind": "Machine", "name": machine, "uid": uid}],
    }});
    json_patch::merge(&mut request, &identity);
    match kube.create(&kube.discover(api_version, request_kind(template)).await?, &request).await {
        Err(failure) if failure.code != "AlreadyExists" => Err(failure),
        _ => Ok(()),
    }
}

pub async fn withdraw(kube: &Kube, template: &TemplateRef, machine: &str) -> Result<(), Failure> {
    let requests = kube.discover(&template.api_version, request_kind(template)).await?;
    kube.delete(&requests, machine, &json!({})).await.map(drop)
}
