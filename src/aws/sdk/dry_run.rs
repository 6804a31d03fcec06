//! Asks EC2 whether a call would be allowed. Every request here has `DryRun` set, so none has an effect.

use aws_sdk_ec2::Client;

use super::{Aws, config::client, request, tags};
use crate::{
    api::keys::NAME_TAG,
    aws::{Login, Reply},
    rules::{
        failure::{Class, Failure},
        launcher::Launch,
        seen::InstanceSeen,
    },
};

pub struct DryRuns(Client);

macro_rules! ask {
    ($request:expr) => {
        verdict(Box::pin($request.dry_run(true).send()).await.map(drop).map_err(Failure::from))
    };
}

fn verdict(reply: Reply<()>) -> Reply<()> {
    match reply {
        Err(failure) if failure.code == "DryRunOperation" => Ok(()),
        Err(failure) => Err(failure),
        Ok(()) => Err(Failure::new(Class::Refused, "DryRunIgnored", "this endpoint carries out dry runs for real")),
    }
}

impl DryRuns {
    /// Fails unless a harmless call shows that the endpoint knows what a dry run is.
    pub async fn new(aws: &Aws, login: &Login) -> Reply<Self> {
        let config = &aws.config(login).await;
        let ec2 = client!(aws_sdk_ec2, "ec2", config, login);
        ask!(ec2.describe_instances().max_results(5))?;
        Ok(Self(ec2))
    }

    /// None if the action has no dry run, or needs an instance and there is none.
    pub async fn action(&self, action: &str, instance: Option<&InstanceSeen>) -> Option<Reply<()>> {
        let ec2 = &self.0;
        Some(match action {
            "ec2:DescribeInstances" => ask!(ec2.describe_instances()),
            "ec2:DescribeVpcs" => ask!(ec2.describe_vpcs()),
            "ec2:DescribeDhcpOptions" => ask!(ec2.describe_dhcp_options()),
            "ec2:DescribeImages" => ask!(ec2.describe_images()),
            "ec2:DescribeSubnets" => ask!(ec2.describe_subnets()),
            "ec2:DescribeSecurityGroups" => ask!(ec2.describe_security_groups()),
            "ec2:DescribeAvailabilityZones" => ask!(ec2.describe_availability_zones()),
            "ec2:DescribeInstanceTypes" => ask!(ec2.describe_instance_types()),
            "ec2:TerminateInstances" => ask!(ec2.terminate_instances().instance_ids(instance?.id.as_str())),
            "ec2:CreateTags" => {
                let name = [(NAME_TAG.into(), instance?.tags.get(NAME_TAG).cloned().unwrap_or_default())].into();
                ask!(ec2.create_tags().resources(instance?.id.as_str()).set_tags(tags(&name)))
            }
            _ => return None,
        })
    }

    pub async fn launch(&self, launch: &Launch) -> Reply<()> {
        ask!(request::run_instances(&self.0, launch, None))
    }
}
