//! Checks that a daemon started here, as this user, could do its work. It changes nothing in the cluster or EC2.

mod aws;
mod cluster;
mod disk;
mod fleet;
mod stock;

use std::fmt::Display;

use itertools::Itertools;

use crate::{cluster::Kube, install::rights::Needs, settings::Settings};

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Grade {
    Ok,
    /// It could not be checked.
    Skip,
    Warn,
    Fail,
}

pub struct Finding {
    pub grade: Grade,
    pub topic: &'static str,
    pub text: String,
    pub remedy: Option<String>,
}

/// Passes on the findings about one topic.
#[derive(Clone, Copy)]
struct Report<'a> {
    topic: &'static str,
    out: &'a dyn Fn(Finding),
}

impl Report<'_> {
    fn on(self, topic: &'static str) -> Self {
        Self { topic, ..self }
    }

    fn note(self, grade: Grade, text: impl Display) {
        (self.out)(Finding { grade, topic: self.topic, text: text.to_string(), remedy: None });
    }

    fn fault(self, grade: Grade, text: impl Display, remedy: impl Display) {
        (self.out)(Finding { grade, topic: self.topic, text: text.to_string(), remedy: Some(remedy.to_string()) });
    }
}

/// "a, b, c and 4 more"
fn some_of(names: &[impl Display]) -> String {
    const SHOWN: usize = 3;
    let shown = names.iter().take(SHOWN).join(", ");
    if names.len() > SHOWN { format!("{shown} and {} more", names.len() - SHOWN) } else { shown }
}

pub async fn examine(settings: &Settings, observing: bool, out: &dyn Fn(Finding)) {
    let report = Report { topic: "disk", out };
    disk::check(settings, report);
    let Some((kube, platform)) = cluster::connect(settings, observing, report.on("cluster")).await else { return };
    let kube: &Kube = &kube;
    let openshift = platform.as_ref().is_some_and(|platform| platform.is_openshift);
    cluster::check_kinds(kube, settings.rules.autoscale, openshift, report.on("CRDs")).await;

    let region = platform.as_ref().and_then(|platform| platform.seen.region.clone());
    let fleet = fleet::Fleet::read(kube, settings, region).await;
    let secrets = fleet.iter().flat_map(|fleet| fleet.secrets(settings)).collect();
    let needs =
        Needs { managing: !observing, openshift, autoscaling: settings.rules.autoscale, secrets: Some(secrets) };
    cluster::check_rights(kube, &needs, report.on("rights")).await;
    stock::check(kube, report.on("stock")).await;

    match (fleet, platform) {
        (Ok(fleet), Some(platform)) => {
            fleet.check(settings, observing, report.on("fleet"));
            if !observing && !openshift {
                fleet.check_join_tokens(kube, report.on("join")).await;
            }
            aws::check(kube, settings, &fleet, &platform.seen.tags, report.on("EC2")).await;
        }
        _ => {
            report.on("EC2").note(Grade::Skip, "the fleet cannot be read, so its regions and credentials are not known")
        }
    }
}
