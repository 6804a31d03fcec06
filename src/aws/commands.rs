//! Carries out the commands that go to EC2, terminations aside.

use futures::future::try_join_all;
use itertools::Itertools;

use super::{Change, Query, Reply, Sessions, balancers, errors::unsent, hosts, pacing::paced, session::Session};
use crate::{
    actors::{Input, Order},
    api::{
        ids::{Digest, Zone},
        provider::{Filter, ProviderSpec},
    },
    rules::{
        action::Action,
        autoscaler::seen::Observed,
        event::{Event, Outcome},
        failure::{Class, Failure},
        launcher::{Launch, Resolved},
        reason::Reason,
        seen::InstanceSeen,
    },
};

pub async fn carry_out(order: &Order, sessions: &Sessions, seen: &mut Vec<Input>) -> Reply<Outcome> {
    match &order.decision.action {
        Action::Resolve { scope, spec, .. } => {
            let resolved = Box::pin(resolve(spec, &*sessions.get(scope).await?, sessions)).await?;
            return Ok(Outcome::Resolved(Box::new(resolved)));
        }
        Action::LookUpType { scope, name } => {
            let session = sessions.get(scope).await?;
            let size = session.read(session.ec2.instance_type(name)).await?;
            seen.push(Input::Event(Event::Autoscaling(Box::new(Observed::InstanceType(size)))));
        }
        Action::Launch(launch) => {
            let session = sessions.of_account(&launch.scope, &launch.resolved.account).await?;
            let launched = Box::pin(run(launch, &session, sessions)).await;
            // EC2 turns down a repeat whose instances have ended or whose request differs. They may exist all the same.
            let turned_down = |failure: &&Failure| failure.is_verdict() || failure.class == Class::Denied;
            if let Some(failure) = launched.as_ref().err().filter(turned_down)
                && order.decision.reason == Reason::LaunchInDoubt
            {
                let query = Query::Matching(Filter::new("client-token", &launch.token));
                let search = session.describe(&query, |found| seen.extend(found.into_iter().map(Input::from)));
                Box::pin(search).await.map_err(unsent)?;
                // Being denied says nothing of the first attempt, but the search does.
                let class = if failure.is_verdict() { failure.class } else { Class::Refused };
                return Err(Failure { class, ..failure.clone() });
            }
            seen.extend(launched?.into_iter().map(Input::from));
            Box::pin(hosts::share(launch, &session)).await;
        }
        Action::Tag { at, tags } => {
            let session = sessions.of_account(&at.scope, &at.account).await?;
            let id = order.decision.subject.instance.as_ref().expect("a tag is for an instance");
            // A thousand can wait here, and the SDK's future is large, so it is made only when its turn comes.
            let call = async { session.ec2.tag(id.as_str(), tags).await };
            paced(&session.pacer.tag_calls, call).await.inspect_err(|failure| {
                if failure.code == "UnauthorizedOperation" {
                    seen.push(Input::Event(Event::TaggingDenied(at.scope.clone())));
                }
            })?;
        }
        action @ (Action::Register(membership) | Action::Deregister(membership)) => {
            let session = sessions.of_account(&membership.at.scope, &membership.at.account).await?;
            let id = order.decision.subject.instance.as_ref().expect("a membership is an instance's");
            let change = if matches!(action, Action::Register(_)) { Change::Register } else { Change::Deregister };
            Box::pin(balancers::apply(change, membership, id, &session)).await?;
        }
        Action::AllocateHost(claim) => {
            let session = sessions.of_account(&claim.at.scope, &claim.at.account).await?;
            return Box::pin(hosts::allocate(claim, &session)).await.map(Outcome::Host);
        }
        Action::ReleaseHost(release) => {
            let session = sessions.of_account(&release.at.scope, &release.at.account).await?;
            Box::pin(hosts::release(release, &session)).await?;
        }
        other => unreachable!("{} is not the EC2 actor's to carry out", other.verb()),
    }
    Ok(Outcome::Done)
}

async fn run(launch: &Launch, session: &Session, sessions: &Sessions) -> Reply<Vec<InstanceSeen>> {
    let user_data = user_data(&launch.spec, sessions).await?;
    if user_data.as_deref().map(Digest::of_bytes) != launch.resolved.user_data {
        return Err(Failure::new(
            Class::Refused,
            "UserDataChanged",
            "the user data changed after this launch was opened",
        ));
    }
    let (pacer, wanted) = (&session.pacer, launch.machines.len());
    pacer.launched.take(wanted).await;
    let reply = paced(&pacer.launch_calls, session.ec2.run(launch, user_data.as_deref())).await;
    pacer.launched.give_back(wanted.saturating_sub(reply.as_ref().map_or(0, Vec::len)));
    Ok(session.with_domains(reply?).await)
}

async fn user_data(spec: &ProviderSpec, sessions: &Sessions) -> Reply<Option<Vec<u8>>> {
    let Some(name) = &spec.user_data_secret.name else { return Ok(None) };
    let missing = || Failure::new(Class::Denied, "InvalidUserDataSecret", format!("Secret {name} has no key userData"));
    sessions.kube.secret(name).await.map_err(unsent)?.remove("userData").ok_or_else(missing).map(Some)
}

pub async fn resolve(spec: &ProviderSpec, session: &Session, sessions: &Sessions) -> Reply<Resolved> {
    let ((image, root_device), subnet, security_groups, user_data) = futures::try_join!(
        image(spec, session),
        subnet(spec, session),
        groups(spec, session),
        user_data(spec, sessions)
    )?;
    let user_data = user_data.as_deref().map(Digest::of_bytes);
    let carrier = spec.public_ip.is_some() && is_wavelength(spec, subnet.as_deref(), session).await?;
    let (account, ip_family) = (session.account.clone(), session.ip_family);
    Ok(Resolved { account, image, root_device, subnet, security_groups, user_data, carrier, ip_family })
}

/// The subnet's zone counts, whatever the placement says.
async fn is_wavelength(spec: &ProviderSpec, subnet: Option<&str>, session: &Session) -> Reply<bool> {
    let mut zone: Option<Zone> = spec.placement.availability_zone.clone();
    if let Some(id) = subnet.filter(|_| spec.subnet.id.is_some() || zone.is_none()) {
        zone = session.read(session.ec2.subnets(&[Filter::new("subnet-id", id)])).await?.pop().map(|(_, zone)| zone);
    }
    let Some(zone) = zone else { return Ok(false) };
    session.read(session.ec2.is_wavelength(&zone)).await
}

fn no_match(class: Class, field: &str, filters: &[Filter]) -> Failure {
    let filters = filters.iter().map(|filter| format!("{}={}", filter.name, filter.values.join(","))).join(" ");
    Failure::new(class, "NoMatch", format!("providerSpec.value.{field} matches nothing in EC2 {filters}").trim_end())
}

async fn image(spec: &ProviderSpec, session: &Session) -> Reply<(String, Option<String>)> {
    let needs_root = spec.block_devices.iter().any(|device| device.ebs.is_some() && device.device_name.is_none());
    let (id, filters) = match &spec.ami.id {
        Some(id) if !needs_root => return Ok((id.clone(), None)),
        Some(id) => (Some(id.as_str()), &[][..]),
        None => (None, &spec.ami.filters[..]),
    };
    let images = session.read(session.ec2.images(id, filters)).await?;
    let newest = images.into_iter().max_by(|a, b| (&a.created, &a.id).cmp(&(&b.created, &b.id)));
    newest.map(|image| (image.id, image.root_device)).ok_or_else(|| no_match(Class::Config, "ami", filters))
}

async fn subnet(spec: &ProviderSpec, session: &Session) -> Reply<Option<String>> {
    let zone = spec.placement.availability_zone.iter().map(|zone| Filter::new("availability-zone", zone));
    let filters: Vec<_> = spec.subnet.filters.iter().cloned().chain(zone).collect();
    if spec.subnet.id.is_some() || filters.is_empty() {
        return Ok(spec.subnet.id.clone());
    }
    // EC2's order varies, and a set's Machines should agree.
    let first = session.read(session.ec2.subnets(&filters)).await?.into_iter().min();
    first.map(|(id, _)| Some(id)).ok_or_else(|| no_match(Class::Config, "subnet", &filters))
}

async fn groups(spec: &ProviderSpec, session: &Session) -> Reply<Vec<String>> {
    let found = spec.security_groups.iter().map(|group| async {
        match &group.id {
            Some(id) => Ok(vec![id.clone()]),
            None if group.filters.is_empty() => Ok(Vec::new()),
            None => session.read(session.ec2.security_groups(&group.filters)).await,
        }
    });
    let groups: Vec<_> = try_join_all(found).await?.into_iter().flatten().sorted().dedup().collect();
    match spec.security_groups.first() {
        Some(first) if groups.is_empty() => Err(no_match(Class::Config, "securityGroups", &first.filters)),
        _ => Ok(groups),
    }
}
