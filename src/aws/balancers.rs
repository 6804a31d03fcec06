//! Registers and deregisters an instance with classic and network load balancers.

use std::net::IpAddr;

use async_trait::async_trait;
use futures::future::join_all;

use super::{Reply, pacing::paced, session::Session};
use crate::{
    api::{ids::InstanceId, provider::LoadBalancer},
    rules::{
        failure::{Class, Failure},
        machine::balancers::Membership,
    },
};

/// Elastic Load Balancing in one account and region. Nothing here retries or waits its turn.
#[async_trait(?Send)]
pub trait Balancers {
    async fn set_classic(&self, name: &str, instance: &InstanceId, change: Change) -> Reply<()>;
    async fn target_groups(&self, balancer: &str) -> Reply<Vec<TargetGroup>>;
    /// Those that are not on their way out.
    async fn targets(&self, group: &str) -> Reply<Vec<Target>>;
    async fn set_target(&self, group: &str, target: &Target, change: Change) -> Reply<()>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Register,
    Deregister,
}

#[derive(Clone, Debug)]
pub struct TargetGroup {
    pub arn: String,
    pub by: TargetKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TargetKind {
    Instance,
    Ipv4,
    Ipv6,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    /// An instance's id or an address.
    pub id: String,
    /// Unset means the group's port.
    pub port: Option<i32>,
}

struct Job<'a> {
    session: &'a Session,
    instance: &'a InstanceId,
    addresses: &'a [String],
    change: Change,
}

/// One load balancer's failure keeps the instance out of no other.
pub async fn apply(change: Change, membership: &Membership, instance: &InstanceId, session: &Session) -> Reply<()> {
    let job = Job { session, instance, addresses: &membership.addresses, change };
    join_all(membership.balancers.iter().map(|balancer| job.balancer(balancer))).await.into_iter().collect()
}

impl Job<'_> {
    async fn call<T>(&self, call: impl Future<Output = Reply<T>>) -> Reply<T> {
        paced(&self.session.pacer.balancer_calls, call).await
    }

    /// What is not there needs no deregistering.
    fn forgive(&self, reply: Reply<()>) -> Reply<()> {
        // A name that no balancer can have is a ValidationError.
        let absent =
            ["LoadBalancerNotFound", "ValidationError", "TargetGroupNotFound", "InvalidTarget", "InvalidInstance"];
        reply.or_else(|failure| {
            if self.change == Change::Deregister && absent.contains(&&*failure.code) { Ok(()) } else { Err(failure) }
        })
    }

    async fn balancer(&self, balancer: &LoadBalancer) -> Reply<()> {
        let (elb, name) = (self.session.ec2.balancers(), &balancer.name);
        let reply = if balancer.is_classic() {
            match self.call(elb.set_classic(name, self.instance, self.change)).await {
                // The stock controller's role lacks this right, and a classic balancer drops an instance that has ended.
                Err(failure) if self.change == Change::Deregister && failure.code == "AccessDenied" => Ok(()),
                reply => reply,
            }
        } else {
            match self.call(elb.target_groups(name)).await {
                Ok(groups) => {
                    let replies = join_all(groups.iter().map(|group| self.group(group))).await;
                    replies.into_iter().try_for_each(|reply| self.forgive(reply))
                }
                Err(failure) => Err(failure),
            }
        };
        let named =
            |failure: Failure| Failure::new(failure.class, failure.code, format!("{name}: {}", failure.message));
        self.forgive(reply).map_err(named)
    }

    async fn group(&self, group: &TargetGroup) -> Reply<()> {
        let fits =
            |address: &&String| address.parse().is_ok_and(|ip: IpAddr| ip.is_ipv6() == (group.by == TargetKind::Ipv6));
        let id = match (group.by, self.addresses.iter().find(fits)) {
            (TargetKind::Instance, _) => self.instance.to_string(),
            (_, Some(address)) => address.clone(),
            (_, None) if self.change == Change::Deregister => return Ok(()),
            (_, None) => {
                let message = format!("the instance has no address of the family that {} takes", group.arn);
                return Err(Failure::new(Class::Refused, "NoAddress", message));
            }
        };
        let elb = self.session.ec2.balancers();
        let mut targets = self.call(elb.targets(&group.arn)).await?;
        targets.retain(|target| target.id == id);
        match (self.change, targets.is_empty()) {
            (Change::Register, false) => return Ok(()),
            // A target that was registered a moment ago may not be listed yet.
            (_, true) => targets.push(Target { id, port: None }),
            (Change::Deregister, false) => {}
        }
        for target in &targets {
            self.forgive(self.call(elb.set_target(&group.arn, target, self.change)).await)?;
        }
        Ok(())
    }
}
