//! Allocates and releases dedicated hosts.

use super::{Reply, pacing::paced, session::Session};
use crate::{
    api::provider::{Filter, HostId},
    rules::{
        failure::{Class, Failure},
        launcher::Launch,
        machine::host::{HostClaim, HostRelease, TOKEN_TAG},
    },
};

#[derive(Clone, Debug)]
pub enum HostQuery {
    Id(HostId),
    Matching(Filter),
}

#[derive(Clone, Debug)]
pub struct Host {
    pub id: HostId,
    pub released: bool,
}

/// EC2 does not say how long it remembers a client token, so the tag is looked for first.
pub async fn allocate(claim: &HostClaim, session: &Session) -> Reply<HostId> {
    let tagged = HostQuery::Matching(Filter::new(format!("tag:{TOKEN_TAG}"), &claim.token));
    let earlier = match session.read(session.ec2.hosts(&tagged)).await {
        Err(failure) if failure.code == "UnauthorizedOperation" => Vec::new(),
        listed => listed.map_err(super::errors::unsent)?,
    };
    match earlier.into_iter().find(|host| !host.released) {
        Some(host) => Ok(host.id),
        None => paced(&session.pacer.other_calls, session.ec2.allocate_host(claim)).await,
    }
}

pub async fn release(release: &HostRelease, session: &Session) -> Reply<()> {
    let by_token =
        release.token.iter().map(|token| HostQuery::Matching(Filter::new(format!("tag:{TOKEN_TAG}"), token)));
    let mut found = false;
    for query in release.id.iter().cloned().map(HostQuery::Id).chain(by_token) {
        let hosts = match (session.read(session.ec2.hosts(&query)).await, query) {
            (Err(failure), _) if failure.code == "InvalidHostID.NotFound" => Vec::new(),
            (Err(failure), HostQuery::Matching(_)) if release.id.is_some() && failure.class == Class::Denied => {
                Vec::new()
            }
            // The stock controller's role may release a host but not list it.
            (Err(failure), HostQuery::Id(id)) if failure.class == Class::Denied => vec![Host { id, released: false }],
            (hosts, _) => hosts?,
        };
        for host in hosts {
            let released = match host.released {
                true => Ok(()),
                false => paced(&session.pacer.other_calls, session.ec2.release_host(&host.id)).await,
            };
            match released {
                Err(failure) if failure.code.ends_with("InvalidHostID.NotFound") => {}
                other => found = other.map(|()| true)?,
            }
        }
    }
    let unlisted = "EC2 does not list the host, which does not yet prove that there is none";
    if found || release.trust_absence { Ok(()) } else { Err(Failure::new(Class::NotYet, "HostNotVisible", unlisted)) }
}

/// Marks a user's own host as in use by the cluster. It may belong to another account, so a refusal changes nothing.
pub async fn share(launch: &Launch, session: &Session) {
    let placement = &launch.spec.placement;
    let host =
        placement.dedicated_host().filter(|_| placement.dynamic_host().is_none()).and_then(|host| host.id.as_ref());
    let Some((host, cluster)) = host.zip(launch.scope.cluster.as_ref()) else { return };
    let tags = [(cluster.tag(), "shared".into())].into();
    if let Err(failure) = paced(&session.pacer.tag_calls, session.ec2.tag(&host.0, &tags)).await {
        tracing::warn!("cannot tag host {host} as shared: {}", crate::text::plain(failure));
    }
}
