//! Elastic Load Balancing through the AWS SDK.

use async_trait::async_trait;
use aws_sdk_elasticloadbalancing::types::Instance;
use aws_sdk_elasticloadbalancingv2::types::{
    self, TargetDescription, TargetGroupIpAddressTypeEnum, TargetHealthStateEnum, TargetTypeEnum,
};

use crate::{
    api::ids::InstanceId,
    aws::{Balancers, Change, Reply, Target, TargetGroup, TargetKind, classify},
};

pub struct Elb {
    pub classic: aws_sdk_elasticloadbalancing::Client,
    pub network: aws_sdk_elasticloadbalancingv2::Client,
}

/// None for a group of Lambda functions or of other load balancers.
fn target_group(group: types::TargetGroup) -> Option<TargetGroup> {
    let by = match (group.target_type()?, group.ip_address_type()) {
        (TargetTypeEnum::Instance, _) => TargetKind::Instance,
        (TargetTypeEnum::Ip, Some(TargetGroupIpAddressTypeEnum::Ipv6)) => TargetKind::Ipv6,
        (TargetTypeEnum::Ip, _) => TargetKind::Ipv4,
        _ => return None,
    };
    Some(TargetGroup { arn: group.target_group_arn?, by })
}

#[async_trait(?Send)]
impl Balancers for Elb {
    async fn set_classic(&self, name: &str, instance: &InstanceId, change: Change) -> Reply<()> {
        let (elb, instance) = (&self.classic, Instance::builder().instance_id(instance.as_str()).build());
        if change == Change::Register {
            elb.register_instances_with_load_balancer().load_balancer_name(name).instances(instance).send().await?;
        } else {
            elb.deregister_instances_from_load_balancer().load_balancer_name(name).instances(instance).send().await?;
        }
        Ok(())
    }

    async fn target_groups(&self, name: &str) -> Reply<Vec<TargetGroup>> {
        let found = self.network.describe_load_balancers().names(name).send().await?;
        let arn = found.load_balancers().first().and_then(|balancer| balancer.load_balancer_arn());
        let arn = arn.ok_or_else(|| classify("LoadBalancerNotFound", 400, "there is no such load balancer"))?;
        let pages = self.network.describe_target_groups().load_balancer_arn(arn).into_paginator();
        Ok(pages.items().send().try_collect().await?.into_iter().filter_map(target_group).collect())
    }

    async fn targets(&self, group: &str) -> Reply<Vec<Target>> {
        let reply = self.network.describe_target_health().target_group_arn(group).send().await?;
        let staying = reply.target_health_descriptions.into_iter().flatten().filter(|target| {
            target.target_health().and_then(|health| health.state()) != Some(&TargetHealthStateEnum::Draining)
        });
        Ok(staying
            .filter_map(|one| one.target)
            .filter_map(|one| Some(Target { id: one.id?, port: one.port }))
            .collect())
    }

    async fn set_target(&self, group: &str, target: &Target, change: Change) -> Reply<()> {
        let target = TargetDescription::builder().id(&target.id).set_port(target.port).build();
        if change == Change::Register {
            self.network.register_targets().target_group_arn(group).targets(target).send().await?;
        } else {
            self.network.deregister_targets().target_group_arn(group).targets(target).send().await?;
        }
        Ok(())
    }
}
