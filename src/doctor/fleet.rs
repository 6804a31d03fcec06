//! What the sets and Machines ask for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use itertools::Itertools;

use super::{Grade, Report, some_of};
use crate::{
    api::{
        ids::{ClusterId, InstanceId, Region},
        keys,
        provider::{self, ProviderSpec, SpecError},
    },
    cluster::{Kube, Raw, Resource, sight},
    rules::{
        failure::Failure,
        seen::{MachineSeen, Scope},
    },
    settings::Settings,
};

/// What a set, or a Machine outside any set, would launch.
pub struct Template {
    pub owner: String,
    pub cluster: Option<ClusterId>,
    pub spec: Result<Arc<ProviderSpec>, SpecError>,
}

pub struct Fleet {
    templates: Vec<Template>,
    machines: Vec<MachineSeen>,
    /// The cluster's own.
    region: Option<Region>,
}

/// The part of the fleet that one set of credentials reaches in one region.
#[derive(Default)]
pub struct Part<'a> {
    pub launches: Vec<(&'a str, &'a Arc<ProviderSpec>)>,
    pub instances: Vec<(InstanceId, &'a MachineSeen)>,
}

impl Fleet {
    pub async fn read(kube: &Kube, settings: &Settings, region: Option<Region>) -> Result<Self, Failure> {
        let of_set = |set: Raw| {
            let template = &set.spec["template"];
            let label = template["metadata"]["labels"][keys::CLUSTER].as_str().filter(|id| !id.is_empty());
            sight::set(&set).hands_off.is_none().then(|| Template {
                owner: format!("set {}", set.name()),
                cluster: label.map(Into::into).or_else(|| settings.cluster()),
                spec: provider::decode(Some(&template["spec"]["providerSpec"]["value"])).map(Arc::new),
            })
        };
        let mut templates = kube.list(&Resource::SETS, &[], of_set).await?;
        let ours = |raw: Raw| Some(sight::machine(&raw)).filter(|machine| machine.hands_off.is_none());
        let machines = kube.list(&Resource::MACHINES, &[], ours).await?;
        templates.extend(machines.iter().filter(|machine| machine.set().is_none()).map(|machine| Template {
            owner: format!("machine {}", machine.name),
            cluster: machine.cluster(),
            spec: machine.provider.clone(),
        }));
        Ok(Self { templates, machines, region })
    }

    fn specs(&self) -> impl Iterator<Item = &Arc<ProviderSpec>> {
        self.templates.iter().filter_map(|template| template.spec.as_ref().ok())
    }

    /// Those that a manager would read.
    pub fn secrets(&self, settings: &Settings) -> BTreeSet<String> {
        let credentials = self.specs().filter(|_| !settings.aws.own_credentials).map(|spec| &spec.credentials_secret);
        let all = self.specs().map(|spec| &spec.user_data_secret).chain(credentials);
        all.filter_map(|secret| secret.name.as_ref()).map(ToString::to_string).collect()
    }

    pub fn parts(&self) -> BTreeMap<Scope, Part<'_>> {
        let region = |spec: &ProviderSpec| {
            let of_zone = || spec.placement.availability_zone.as_ref()?.region();
            spec.placement.region.clone().or_else(|| self.region.clone()).or_else(of_zone)
        };
        let mut parts = BTreeMap::<_, Part>::new();
        for Template { owner, cluster, spec } in &self.templates {
            if let Some((spec, region)) = spec.as_ref().ok().and_then(|spec| Some((spec, region(spec)?))) {
                let scope = Scope { region, secret: spec.credentials_secret.name.clone(), cluster: cluster.clone() };
                parts.entry(scope).or_default().launches.push((owner, spec));
            }
        }
        for machine in self.machines.iter().filter(|machine| machine.deleted.is_none() && !machine.has_failed()) {
            if let Some((region, id)) = machine.provider_id().and_then(|id| Some((id.zone.region()?, id.instance))) {
                let scope = Scope { region, secret: machine.credentials.clone(), cluster: machine.cluster() };
                parts.entry(scope).or_default().instances.push((id, machine));
            }
        }
        parts
    }

    pub fn check(&self, settings: &Settings, observing: bool, report: Report) {
        let (grade, mut sound) = (if observing { Grade::Warn } else { Grade::Fail }, true);
        let mut fault = |grade, text: String, remedy: &str| {
            sound = false;
            report.fault(grade, text, remedy);
        };
        for Template { owner, spec, .. } in &self.templates {
            if let Err(error) = spec {
                fault(
                    grade,
                    format!("{owner} cannot launch: {error}"),
                    "edit it; `machinist validate` lists every error",
                );
            }
        }
        let sets = self.templates.iter().map(|template| (template.owner.clone(), template.cluster.clone()));
        let members = self.machines.iter().map(|machine| (format!("machine {}", machine.name), machine.cluster()));
        let by_cluster = sets.chain(members).unique().map(|(owner, cluster)| (cluster, owner)).into_group_map();
        for (cluster, owners) in BTreeMap::from_iter(by_cluster) {
            let (owners, label) = (some_of(&owners), keys::CLUSTER);
            match (cluster, settings.cluster()) {
                (None, _) => fault(
                    grade,
                    format!("no cluster id is known for {owners}"),
                    &format!("add the label {label}; the setting cluster_id supplies it for a set's new Machines"),
                ),
                (Some(theirs), Some(ours)) if theirs != ours => fault(
                    Grade::Warn,
                    format!("cluster_id is {ours}, but {theirs} is the id of {owners}"),
                    "print the manifests again with the right --cluster-id, since the IAM policy covers only that one",
                ),
                _ => {}
            }
        }
        if sound {
            let (specs, machines) = (self.templates.len(), self.machines.len());
            report.note(Grade::Ok, format_args!("Machines: {machines}; providerSpecs to launch from: {specs}"));
        }
    }

    /// The cluster signs `cluster-info` with each token that is valid, which shows without reading the token's Secret.
    pub async fn check_join_tokens(&self, kube: &Kube, report: Report<'_>) {
        for name in self.specs().filter_map(|spec| spec.user_data_secret.name.as_ref()).sorted().dedup() {
            // A Secret that cannot be read is reported with the launch that needs it.
            let user_data = kube.secret(name).await.ok().and_then(|mut data| data.remove("userData"));
            let user_data = String::from_utf8_lossy(user_data.as_deref().unwrap_or_default()).into_owned();
            let Some(id) = join_token_id(&user_data) else { continue };
            let token = format!("the kubeadm token in Secret {name}");
            match kube.get(&Resource::CONFIG_MAPS.within("kube-public"), "cluster-info").await {
                Ok(Some(info)) if info.data.contains_key(&format!("jws-kubeconfig-{id}")) => {
                    report.note(Grade::Ok, format_args!("{token} is valid"));
                }
                Ok(Some(_)) => report.fault(
                    Grade::Fail,
                    format_args!("{token} has expired or was deleted, so no new machine can join"),
                    "run machinist-join-token on a control-plane node, and see that its timer is on",
                ),
                _ => report.note(Grade::Skip, format_args!("{token}: kube-public/cluster-info cannot be read")),
            }
        }
    }
}

/// The public first part of a token such as `abcdef.0123456789abcdef`.
fn join_token_id(user_data: &str) -> Option<&str> {
    let words = user_data.split(|c: char| !matches!(c, 'a'..='z' | '0'..='9' | '.'));
    let mut tokens = words.filter_map(|word| word.split_once('.'));
    let (id, _) = tokens.find(|(id, secret)| id.len() == 6 && secret.len() == 16 && !secret.contains('.'))?;
    user_data.contains("kubeadm").then_some(id)
}
