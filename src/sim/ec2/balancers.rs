//! Simulated load balancers. Each network one has two target groups: `<name>/by-address` and `<name>/by-instance`.

use async_trait::async_trait;

use super::{SimCloud, SimEc2, exists, model::error};
use crate::{
    api::ids::InstanceId,
    aws::{Balancers, Change, Reply, Target, TargetGroup, TargetKind},
    rules::seen::InstanceState,
};

impl SimEc2 {
    async fn change(&self, action: &str, group: &str, id: &str, change: Change) -> Reply<()> {
        let work = |cloud: &SimCloud| {
            exists("LoadBalancerNotFound", group)?;
            let (mut model, target) = (cloud.model(), (group.to_owned(), id.to_owned()));
            let idle = model.instances.get(id).is_some_and(|known| known.seen.state != InstanceState::Running);
            match change {
                Change::Register if idle => return Err(error("InvalidTarget", format!("{id} is not running"))),
                Change::Register => model.targets.insert(target),
                Change::Deregister => model.targets.remove(&target),
            };
            Ok(())
        };
        self.call(action, work).await
    }
}

#[async_trait(?Send)]
impl Balancers for SimEc2 {
    async fn set_classic(&self, name: &str, instance: &InstanceId, change: Change) -> Reply<()> {
        let action = match change {
            Change::Register => "RegisterInstancesWithLoadBalancer",
            Change::Deregister => "DeregisterInstancesFromLoadBalancer",
        };
        self.change(action, name, instance.as_str(), change).await
    }

    async fn target_groups(&self, name: &str) -> Reply<Vec<TargetGroup>> {
        self.call("DescribeTargetGroups", |_| exists("LoadBalancerNotFound", name)).await?;
        let groups = [("by-address", TargetKind::Ipv4), ("by-instance", TargetKind::Instance)];
        Ok(groups.map(|(suffix, by)| TargetGroup { arn: format!("{name}/{suffix}"), by }).into())
    }

    async fn targets(&self, group: &str) -> Reply<Vec<Target>> {
        let list = |cloud: &SimCloud| {
            let model = cloud.model();
            let members = model.targets.iter().filter(|(of, _)| of == group);
            Ok(members.map(|(_, id)| Target { id: id.clone(), port: Some(6443) }).collect())
        };
        self.call("DescribeTargetHealth", list).await
    }

    async fn set_target(&self, group: &str, target: &Target, change: Change) -> Reply<()> {
        self.change(&format!("{change:?}Targets"), group, &target.id, change).await
    }
}
