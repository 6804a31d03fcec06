//! Repair's objects in the cluster: health checks and the operator's controls.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde_json::{Value, json};

use super::{
    Kube, Raw, Resource,
    sight::{CONTROLS, read, writer},
};
use crate::{
    actors::Input,
    api::{
        health_check::{MachineHealthCheckSpec, MaxUnhealthy},
        keys,
        time::{Span, WallTime},
    },
    leadership::Takeover,
    rules::{failure::Failure, health::*, seen::HandsOff},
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
        kube.create(&Resource::CONFIG_MAPS, &super::patches::without_nulls(&change)).await?;
    }
    Ok(())
}

/// A consistent read, since the watch may lack a pause that has just been made.
pub(super) async fn read_controls(kube: &Kube) -> Result<Option<Input>, Failure> {
    Ok(kube.get(&CONTROLS.resource, keys::CONTROLS).await?.map(|raw| Input::Sighted(CONTROLS.sighting(&raw))))
}
