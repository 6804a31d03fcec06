//! Counts the calls that go to AWS, under the names that AWS gives them.

use std::rc::Rc;

use async_trait::async_trait;

use super::Metrics;
use crate::{
    api::{
        Labels,
        ids::{AccountId, InstanceId, Region, Zone},
        provider::{Filter, HostId},
    },
    aws::{Balancers, Change, Cloud, Ec2, Host, HostQuery, Image, Login, Query, Reply, Target, TargetGroup},
    rules::{
        autoscaler::seen::InstanceType,
        launcher::Launch,
        machine::host::HostClaim,
        seen::{InstanceSeen, InstanceState},
    },
};

pub struct Counted<T>(pub T, pub Metrics);

impl<T> Counted<T> {
    fn count<R>(&self, call: &str, reply: Reply<R>) -> Reply<R> {
        let result = reply.as_ref().map_or_else(|failure| failure.class.into(), |_| "ok");
        self.1.aws_calls.with_label_values(&[call, result]).inc();
        reply
    }
}

#[async_trait(?Send)]
impl<T: Cloud> Cloud for Counted<T> {
    async fn connect(&self, login: &Login) -> Reply<(AccountId, Rc<dyn Ec2>)> {
        let (account, ec2) = self.count("GetCallerIdentity", self.0.connect(login).await)?;
        Ok((account, Rc::new(Counted(ec2, self.1.clone()))))
    }

    async fn has_own_credentials(&self, region: &Region) -> bool {
        self.0.has_own_credentials(region).await
    }

    fn ignores_secrets(&self) -> bool {
        self.0.ignores_secrets()
    }
}

#[async_trait(?Send)]
impl Ec2 for Counted<Rc<dyn Ec2>> {
    async fn describe(&self, query: &Query, page: Option<String>) -> Reply<(Vec<InstanceSeen>, Option<String>)> {
        self.count("DescribeInstances", self.0.describe(query, page).await)
    }

    async fn run(&self, launch: &Launch, user_data: Option<&[u8]>) -> Reply<Vec<InstanceSeen>> {
        self.count("RunInstances", self.0.run(launch, user_data).await)
    }

    async fn terminate(&self, ids: &[InstanceId]) -> Reply<Vec<(InstanceId, InstanceState)>> {
        self.count("TerminateInstances", self.0.terminate(ids).await)
    }

    async fn tag(&self, resource: &str, tags: &Labels) -> Reply<()> {
        self.count("CreateTags", self.0.tag(resource, tags).await)
    }

    async fn instance_type(&self, name: &str) -> Reply<InstanceType> {
        self.count("DescribeInstanceTypes", self.0.instance_type(name).await)
    }

    async fn images(&self, id: Option<&str>, filters: &[Filter]) -> Reply<Vec<Image>> {
        self.count("DescribeImages", self.0.images(id, filters).await)
    }

    async fn subnets(&self, filters: &[Filter]) -> Reply<Vec<(String, Zone)>> {
        self.count("DescribeSubnets", self.0.subnets(filters).await)
    }

    async fn is_wavelength(&self, zone: &Zone) -> Reply<bool> {
        self.count("DescribeAvailabilityZones", self.0.is_wavelength(zone).await)
    }

    async fn security_groups(&self, filters: &[Filter]) -> Reply<Vec<String>> {
        self.count("DescribeSecurityGroups", self.0.security_groups(filters).await)
    }

    async fn dhcp_domains(&self, vpc: &str) -> Reply<Option<Vec<String>>> {
        self.count("DescribeDhcpOptions", self.0.dhcp_domains(vpc).await)
    }

    async fn hosts(&self, query: &HostQuery) -> Reply<Vec<Host>> {
        self.count("DescribeHosts", self.0.hosts(query).await)
    }

    async fn allocate_host(&self, claim: &HostClaim) -> Reply<HostId> {
        self.count("AllocateHosts", self.0.allocate_host(claim).await)
    }

    async fn release_host(&self, id: &HostId) -> Reply<()> {
        self.count("ReleaseHosts", self.0.release_host(id).await)
    }

    fn balancers(&self) -> &dyn Balancers {
        self
    }
}

#[async_trait(?Send)]
impl Balancers for Counted<Rc<dyn Ec2>> {
    async fn set_classic(&self, name: &str, instance: &InstanceId, change: Change) -> Reply<()> {
        let call = match change {
            Change::Register => "RegisterInstancesWithLoadBalancer",
            Change::Deregister => "DeregisterInstancesFromLoadBalancer",
        };
        self.count(call, self.0.balancers().set_classic(name, instance, change).await)
    }

    async fn target_groups(&self, balancer: &str) -> Reply<Vec<TargetGroup>> {
        self.count("DescribeTargetGroups", self.0.balancers().target_groups(balancer).await)
    }

    async fn targets(&self, group: &str) -> Reply<Vec<Target>> {
        self.count("DescribeTargetHealth", self.0.balancers().targets(group).await)
    }

    async fn set_target(&self, group: &str, target: &Target, change: Change) -> Reply<()> {
        let call = match change {
            Change::Register => "RegisterTargets",
            Change::Deregister => "DeregisterTargets",
        };
        self.count(call, self.0.balancers().set_target(group, target, change).await)
    }
}
