//! The credentials, and dry runs of what the IAM policy must allow.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use itertools::Itertools;

use super::{
    Grade, Report,
    fleet::{Fleet, Part},
    some_of,
};
use crate::{
    api::{
        Labels,
        ids::{Digest, InstanceId, Token},
        provider::{Filter, ProviderSpec},
    },
    aws::{Aws, Credentials, DryRuns, Query, Reply, Session, Sessions, resolve},
    cluster::Kube,
    install::iam,
    rules::{
        failure::{Class, Failure},
        launcher::Launch,
        seen::{InstanceSeen, Scope},
    },
    settings::Settings,
};

const DENIED: &str = "UnauthorizedOperation";
/// A dry run of a launch covers these.
const WITH_A_LAUNCH: [&str; 2] = ["ec2:RunInstances", "iam:PassRole"];

pub async fn check(kube: &Kube, settings: &Settings, fleet: &Fleet, tags: &Labels, report: Report<'_>) {
    let aws = match Aws::new(settings.aws) {
        Ok(aws) => aws,
        Err(error) => return report.fault(Grade::Fail, format_args!("{error:#}"), "name a PEM file, or unset it"),
    };
    let (sessions, parts) = (Sessions::new(kube.clone(), Rc::new(aws.clone()), settings.ec2), fleet.parts());
    if parts.is_empty() {
        report.note(Grade::Skip, "no set or Machine names a region yet; run this again when one does");
    }
    for (scope, part) in &parts {
        let Some((session, dry_runs)) = connect(&aws, &sessions, scope, report).await else { continue };
        let trial = Trial { settings, sessions: &sessions, session, dry_runs, scope, part, report };
        trial.run(tags).await;
    }
}

/// An observer goes on without EC2.
fn gravity(sessions: &Sessions) -> Grade {
    if sessions.kube.observing { Grade::Warn } else { Grade::Fail }
}

fn grant_it(sessions: &Sessions) -> String {
    let mode = if sessions.kube.observing { "observe" } else { "manage" };
    format!("attach the policy that your `machinist manifests {mode}` command prints with --iam-policy")
}

async fn connect(aws: &Aws, sessions: &Sessions, scope: &Scope, report: Report<'_>) -> Option<(Rc<Session>, DryRuns)> {
    let (region, grade) = (&scope.region, gravity(sessions));
    let (session, login) = match futures::try_join!(sessions.get(scope), sessions.login(scope)) {
        Ok((session, (login, _))) => (session, login),
        Err(failure) => {
            let remedy = match failure.code.as_str() {
                "AwsUnreachable" => "let this process reach STS and EC2; check HTTPS_PROXY and AWS_CA_BUNDLE",
                _ => "supply credentials: in a pod, the Secret machinist-aws or a role that trusts its ServiceAccount",
            };
            report.on("AWS").fault(grade, format_args!("{region}: {failure}"), remedy);
            return None;
        }
    };
    let secret = scope.secret.as_ref().filter(|_| login.credentials != Credentials::DefaultChain);
    let whose = secret.map_or("this process's credentials".into(), |name| format!("the credentials in Secret {name}"));
    report.on("AWS").note(Grade::Ok, format_args!("{region}: {whose} reach account {}", session.account));
    match DryRuns::new(aws, &login).await {
        Ok(dry_runs) => return Some((session, dry_runs)),
        Err(failure) if failure.code == DENIED => {
            report.fault(grade, format_args!("{region}: ec2:DescribeInstances is denied"), grant_it(sessions));
        }
        Err(failure) if failure.class == Class::Refused => {
            report.note(Grade::Skip, format_args!("{region}: {failure}"))
        }
        Err(failure) => report.fault(grade, format_args!("{region}: {failure}"), "let this process reach EC2"),
    }
    None
}

struct Trial<'a> {
    settings: &'a Settings,
    sessions: &'a Sessions,
    session: Rc<Session>,
    dry_runs: DryRuns,
    scope: &'a Scope,
    part: &'a Part<'a>,
    report: Report<'a>,
}

impl Trial<'_> {
    async fn run(&self, tags: &Labels) {
        let tagged = self.tagged_instances().await.unwrap_or_else(|failure| {
            self.report.note(Grade::Skip, format_args!("the instances cannot be listed: {failure}"));
            None
        });
        // Of the fleet's instances, the one that would be missed least.
        let ours = self.part.instances.iter().sorted_by_key(|(_, machine)| machine.set().is_none());
        let sample = ours.filter_map(|(id, _)| tagged.as_ref()?.get(id)).next();
        self.try_actions(sample).await;
        if self.sessions.kube.observing {
            return self.check_harmless(sample).await;
        }
        if let Some(tagged) = &tagged {
            self.check_tags(tagged);
        }
        self.try_launches(tags).await;
    }

    async fn tagged_instances(&self) -> Reply<Option<BTreeMap<InstanceId, InstanceSeen>>> {
        let Some(cluster) = &self.scope.cluster else { return Ok(None) };
        let (query, mut all) = (Query::Matching(Filter::new("tag-key", cluster.tag())), BTreeMap::new());
        self.session.describe(&query, |page| all.extend(page.into_iter().map(|one| (one.id.clone(), one)))).await?;
        Ok(Some(all))
    }

    async fn try_actions(&self, sample: Option<&InstanceSeen>) {
        let (report, region) = (self.report, &self.scope.region);
        let hosts = self.part.launches.iter().any(|(_, spec)| spec.placement.dedicated_host().is_some());
        let cluster = &self.scope.cluster.clone().unwrap_or_default();
        let fleet = match self.sessions.kube.observing {
            true => iam::Fleet::Observed,
            false => iam::Fleet::Managed { cluster, roles: &[], hosts },
        };
        let grants = match iam::grants(&fleet, self.settings) {
            Ok(grants) => grants,
            Err(error) => return report.fault(Grade::Fail, error, "correct the setting"),
        };
        let (mut allowed, mut denied, mut untried) = (0, Vec::new(), Vec::new());
        for action in grants.iter().flat_map(|grant| &grant.actions).unique() {
            match self.dry_runs.action(action, sample).await {
                Some(Ok(())) => allowed += 1,
                Some(Err(failure)) if failure.code == DENIED => denied.push(*action),
                Some(Err(failure)) => report.note(Grade::Skip, format_args!("{region}: {action}: {failure}")),
                None if WITH_A_LAUNCH.contains(action) && !self.part.launches.is_empty() => {}
                None if action.starts_with("ec2:") || action.starts_with("iam:") => untried.push(*action),
                None => untried.extend(action.split(':').next()),
            }
        }
        if denied.is_empty() {
            report.note(Grade::Ok, format_args!("{region}: dry runs of {allowed} actions are allowed"));
        } else {
            let text = format!("{region}: denied: {}", denied.join(", "));
            report.fault(gravity(self.sessions), text, grant_it(self.sessions));
        }
        if !untried.is_empty() {
            report.note(Grade::Skip, format_args!("{region}: no dry run for {}", untried.iter().unique().join(", ")));
        }
    }

    async fn check_harmless(&self, sample: Option<&InstanceSeen>) {
        let region = &self.scope.region;
        match self.dry_runs.action("ec2:TerminateInstances", sample).await {
            Some(Ok(())) => self.report.fault(
                Grade::Warn,
                format_args!("{region}: these credentials could terminate instances; an observer does not"),
                format_args!("{}, and no other", grant_it(self.sessions)),
            ),
            Some(Err(failure)) if failure.code == DENIED => {
                self.report.note(Grade::Ok, format_args!("{region}: these credentials cannot terminate instances"));
            }
            _ => {}
        }
    }

    fn check_tags(&self, tagged: &BTreeMap<InstanceId, InstanceSeen>) {
        let untagged = self.part.instances.iter().filter(|(id, _)| !tagged.contains_key(id));
        let untagged = untagged.map(|(id, machine)| format!("{id} of {}", machine.name)).collect_vec();
        if let Some(cluster) = self.scope.cluster.as_ref().filter(|_| !untagged.is_empty()) {
            let (tag, account) = (cluster.tag(), &self.session.account);
            self.report.fault(
                Grade::Warn,
                format_args!("account {account} lists no tag {tag} on {}", some_of(&untagged)),
                format_args!(
                    "the policy lets only tagged instances be terminated; if the account is right, \
                     run aws ec2 create-tags --tags Key={tag},Value=owned --resources ID"
                ),
            );
        }
    }

    async fn try_launches(&self, tags: &Labels) {
        let mut allowed = Vec::new();
        // One with no cluster id launches nothing, and has been reported.
        for (owner, spec) in self.part.launches.iter().filter(|_| self.scope.cluster.is_some()) {
            let Err(failure) = Box::pin(self.try_launch(spec, tags)).await else {
                allowed.push(owner);
                continue;
            };
            let remedy = match failure.class {
                _ if failure.code == DENIED => {
                    format!("{}; its --cluster-id and --pass-role must cover this spec", grant_it(self.sessions))
                }
                Class::Denied => "create the Secret, or let this user read it".into(),
                Class::Unknown | Class::Throttled => "try again".into(),
                _ => "correct its providerSpec".into(),
            };
            self.report.fault(Grade::Fail, format_args!("{owner} cannot launch: {failure}"), remedy);
        }
        if !allowed.is_empty() {
            self.report.note(Grade::Ok, format_args!("a dry run of a launch passes for {}", some_of(&allowed)));
        }
    }

    async fn try_launch(&self, spec: &Arc<ProviderSpec>, tags: &Labels) -> Result<(), Failure> {
        let launch = Launch {
            sender: Default::default(),
            token: Token::new(format!("machinist-doctor-{:x}", fastrand::u64(..))),
            group: Digest::default(),
            scope: self.scope.clone(),
            spec: spec.clone(),
            resolved: resolve(spec, &self.session, self.sessions).await?,
            tags: spec.instance_tags(&self.scope.cluster.clone().unwrap_or_default(), tags),
            machines: vec![Default::default()],
        };
        self.session.pacer.launch_calls.take(1).await;
        self.dry_runs.launch(&launch).await
    }
}
