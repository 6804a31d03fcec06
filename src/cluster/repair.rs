//! Repair's objects in the cluster: health checks, the operator's controls, the brake's book and remediation requests.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::{
    Kube, Raw, Resource,
    sight::{read, writer},
};
use crate::{
    actors::Input,
    api::{
        health_check::{MachineHealthCheckSpec, MaxUnhealthy},
        ids::Uid,
        keys::{self, API_VERSION, BOOK},
        time::{Span, WallTime},
    },
    leadership::Takeover,
    rules::{
        brake::Book,
        event::Event,
        failure::{Class, Failure},
        health::*,
        seen::HandsOff,
    },
};

pub fn check(raw: &Raw) -> CheckSeen {
    let annotation = |key: &str| raw.metadata.annotations.as_ref().and_then(|notes| notes.get(key));
    let bare_metal = annotation(keys::REMEDIATION_STRATEGY).is_some_and(|strategy| strategy == "external-baremetal");
    let mut seen = CheckSeen {
        name: raw.name().into(),
        uid: raw.uid(),
        hands_off: None,
        paused: annotation(keys::CHECK_PAUSED).is_some(),
        selector: Default::default(),
        conditions: Vec::new(),
        max_unhealthy: MaxUnhealthy::Machines(0),
        startup_timeout: Span::ZERO,
        remedy: if bare_metal { Remedy::Annotation } else { Remedy::Delete },
        status: read("status", &raw.status).ok().filter(|_| !raw.status.is_null()),
    };
    seen.hands_off = read("spec", &raw.spec).and_then(|spec| fill(&mut seen, spec).map_err(HandsOff::Unreadable)).err();
    seen
}

fn fill(seen: &mut CheckSeen, spec: MachineHealthCheckSpec) -> Result<(), String> {
    let span = |field: &str, text: &str| text.parse::<Span>().map_err(|error| format!("spec.{field}: {error}"));
    spec.selector.fault().map_or(Ok(()), Err)?;
    seen.selector = spec.selector;
    seen.startup_timeout = span("nodeStartupTimeout", &spec.node_startup_timeout)?;
    for condition in spec.unhealthy_conditions.into_iter().flatten() {
        let timeout = span("unhealthyConditions.timeout", condition.timeout.as_deref().unwrap_or("0"))?;
        seen.conditions.push(Unhealthy {
            kind: condition.kind.unwrap_or_default(),
            status: condition.status.unwrap_or_default(),
            timeout,
        });
    }
    let limit = match spec.max_unhealthy {
        IntOrString::Int(count) => count.to_string(),
        IntOrString::String(text) => text,
    };
    seen.max_unhealthy = limit.parse().map_err(|fault| format!("spec.maxUnhealthy: {fault}, found {limit:?}"))?;
    if let Some(template) = spec.remediation_template {
        let [api_version, kind, name] =
            [template.api_version, template.kind, template.name].map(Option::unwrap_or_default);
        seen.remedy = Remedy::Template(TemplateRef { api_version, kind, name });
    }
    Ok(())
}

pub fn controls(raw: &Raw) -> ControlsSeen {
    let by = writer(&raw.metadata, &["data", keys::PAUSE_KEY]).and_then(|writer| writer.manager.clone());
    let lift = |until: &String| {
        let fault = |_| format!("{} must be a time such as 2026-03-02T09:00:00Z, not {until:?}", keys::LIFT_UNTIL_KEY);
        let until: WallTime = until.trim().parse::<jiff::Timestamp>().map_err(fault)?.into();
        Ok(Lift { until, reason: raw.data.get(keys::LIFT_REASON_KEY).cloned().unwrap_or_default() })
    };
    ControlsSeen {
        uid: raw.uid(),
        pause: raw.data.get(keys::PAUSE_KEY).map(|reason| Pause { reason: reason.clone(), by }),
        lift: raw.data.get(keys::LIFT_UNTIL_KEY).map(lift),
        handing_back: raw.data.get(keys::TAKEOVER_KEY).is_some_and(|state| state.parse() == Ok(Takeover::HandingBack)),
    }
}

/// Merges `data` into the controls, creating them if need be.
pub async fn set_controls(kube: &Kube, data: Value) -> Result<(), Failure> {
    let change = json!({"metadata": {"name": keys::CONTROLS}, "data": data});
    if kube.patch(&Resource::CONFIG_MAPS, &[keys::CONTROLS], &change).await?.is_none() {
        kube.create(&Resource::CONFIG_MAPS, &super::commands::without_nulls(&change)).await?;
    }
    Ok(())
}

pub async fn read_book(kube: &Kube) -> Result<Input, Failure> {
    book(kube.get(&Resource::CONFIG_MAPS, BOOK).await?.unwrap_or_default())
}

pub async fn write_book(kube: &Kube, version: Option<&str>, new: &Book) -> Result<Input, Failure> {
    book(kube.swap(&Resource::CONFIG_MAPS, BOOK, version, json!({"data": {"book": json!(new).to_string()}})).await?)
}

fn book(map: Raw) -> Result<Input, Failure> {
    let unreadable =
        |error| Failure::new(Class::Refused, "BookUnreadable", format!("ConfigMap {BOOK} cannot be read: {error}"));
    let book = map.data.get("book").map(|text| serde_json::from_str(text)).transpose().map_err(unreadable)?;
    Ok(Input::Event(Event::Book { version: map.metadata.resource_version, book: book.unwrap_or_default() }))
}

fn request_kind(template: &TemplateRef) -> &str {
    template.kind.strip_suffix("Template").unwrap_or(&template.kind)
}

/// Makes the object that asks another controller to mend a Machine. It is named after the Machine and goes with it.
pub async fn request_remediation(kube: &Kube, template: &TemplateRef, machine: &str, uid: &Uid) -> Result<(), Failure> {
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

pub async fn withdraw_remediation(kube: &Kube, template: &TemplateRef, machine: &str) -> Result<(), Failure> {
    let requests = kube.discover(&template.api_version, request_kind(template)).await?;
    kube.delete(&requests, machine, &json!({})).await.map(drop)
}
