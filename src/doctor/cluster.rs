//! The API server, the kinds that it serves, and this user's rights.

use itertools::Itertools;
use serde_json::json;

use super::{Grade, Report};
use crate::{
    api::keys::API_VERSION,
    cluster::{
        Kube, Platform, Resource,
        autoscaling::{CLUSTER_AUTOSCALERS, MACHINE_AUTOSCALERS},
    },
    install::rights::{Needs, Right, rights},
    rules::failure::{Class, Failure},
    settings::Settings,
};

const WHO_AM_I: Resource = Resource::global("authentication.k8s.io/v1", "selfsubjectreviews");
const MAY_I: Resource = Resource::global("authorization.k8s.io/v1", "selfsubjectaccessreviews");

/// The platform is None if this user may not ask.
pub async fn connect(settings: &Settings, observing: bool, report: Report<'_>) -> Option<(Kube, Option<Platform>)> {
    let reach = async {
        let mut kube = Kube::connect(&settings.namespace).await?;
        kube.observing = observing;
        let review = kube.create(&WHO_AM_I, &json!({})).await?;
        anyhow::Ok((kube, review.status["userInfo"]["username"].as_str().unwrap_or_default().to_owned()))
    };
    let remedy = "set KUBECONFIG or log in, until `kubectl auth whoami` works here";
    let (kube, user) =
        reach.await.map_err(|error| report.fault(Grade::Fail, format_args!("{error:#}"), remedy)).ok()?;
    let platform = kube.platform().await.ok();
    let kind = match &platform {
        Some(platform) if platform.is_openshift => "OpenShift",
        Some(_) => "plain Kubernetes",
        None => "the cluster",
    };
    report.note(Grade::Ok, format_args!("{kind} answers, and knows this user as {user}"));
    Some((kube, platform))
}

pub async fn check_kinds(kube: &Kube, autoscaling: bool, openshift: bool, report: Report<'_>) {
    let (cluster, machine) = (CLUSTER_AUTOSCALERS.api_version, MACHINE_AUTOSCALERS.api_version);
    let mut kinds = ["Machine", "MachineSet", "MachineHealthCheck"].map(|kind| (API_VERSION, kind)).to_vec();
    if autoscaling {
        kinds.extend([(&*cluster, "ClusterAutoscaler"), (&*machine, "MachineAutoscaler")]);
    }
    let mut missing = Vec::new();
    for (version, kind) in &kinds {
        match kube.discover(version, kind).await {
            Ok(_) => {}
            Err(failure) if failure.class == Class::Refused => missing.push(kind),
            Err(failure) => return report.fault(Grade::Fail, failure, "try again when the API server is well"),
        }
    }
    if missing.is_empty() {
        return report.note(Grade::Ok, format_args!("{} are served", kinds.iter().map(|(_, kind)| kind).join(", ")));
    }
    let remedy = if openshift {
        "enable the cluster's MachineAPI capability"
    } else {
        "machinist manifests | kubectl apply -f -"
    };
    report.fault(Grade::Fail, format_args!("the cluster does not serve {}", missing.iter().join(", ")), remedy);
}

pub async fn check_rights(kube: &Kube, needs: &Needs, report: Report<'_>) {
    if let Err(failure) = compare_rights(kube, needs, report).await {
        report.fault(
            Grade::Fail,
            format_args!("they cannot be asked about: {failure}"),
            "try again when the API server is well",
        );
    }
}

async fn compare_rights(kube: &Kube, needs: &Needs, report: Report<'_>) -> Result<(), Failure> {
    let mode = if needs.managing { "manage" } else { "observe" };
    let flag = if needs.autoscaling { " --autoscale" } else { "" };
    let remedy = format!("apply what `machinist manifests {mode}{flag}` prints, and run as its ServiceAccount");
    let (mut lacking, mut grade) = (Vec::new(), Grade::Warn);
    for right in rights(needs) {
        let verbs = verbs_where(kube, &right, false).await?;
        if !verbs.is_empty() {
            grade = if right.optional { grade } else { Grade::Fail };
            let place = right.namespace(&kube.namespace).map(|name| format!(" in {name}")).unwrap_or_default();
            let names = if right.names.is_empty() { String::new() } else { format!(" {}", right.names.join(", ")) };
            lacking.push(format!("may not {} {}{names}{place}, to {}", verbs.join(", "), right.path(), right.purpose));
        }
    }
    // One remedy serves them all.
    if let Some(last) = lacking.pop() {
        lacking.iter().for_each(|line| report.note(grade, line));
        report.fault(grade, last, &remedy);
    } else {
        report.note(Grade::Ok, format_args!("this user has every right needed to {mode}"));
    }
    if !needs.managing {
        let mut writable = Vec::new();
        for right in rights(&Needs { managing: true, ..needs.clone() }).iter().filter(|right| right.writes()) {
            if verbs_where(kube, right, true).await?.iter().any(|verb| *verb != "list") {
                writable.push(right.plural().to_owned());
            }
        }
        match writable.into_iter().unique().join(", ") {
            none if none.is_empty() => report.note(Grade::Ok, "this user has none of a manager's rights to write"),
            some => {
                report.fault(Grade::Warn, format_args!("this user could change {some}; an observer does not"), remedy)
            }
        }
    }
    Ok(())
}

/// The verbs of `right` for which the API server's answer is `allowed`, for any of its names.
async fn verbs_where(kube: &Kube, right: &Right, allowed: bool) -> Result<Vec<&'static str>, Failure> {
    let names = if right.names.is_empty() { &[String::new()][..] } else { &right.names };
    let mut verbs = Vec::new();
    for (verb, name) in right.verbs.iter().cartesian_product(names) {
        let review = json!({"spec": {"resourceAttributes": {
            "verb": verb, "group": right.group(), "resource": right.plural(), "subresource": right.subresource,
            "namespace": right.namespace(&kube.namespace), "name": name,
        }}});
        if !verbs.contains(verb) && (kube.create(&MAY_I, &review).await?.status["allowed"] == true) == allowed {
            verbs.push(*verb);
        }
    }
    Ok(verbs)
}
