//! Boils EC2's description of an instance down to a sighting.

use aws_sdk_ec2::types::{self, Instance, InstanceLifecycleType, NetworkInterfaceStatus};
use itertools::Itertools;

use super::Sdk;
use crate::{
    api::time::WallTime,
    aws::Reply,
    rules::{
        failure::{Class, Failure},
        launcher::Launch,
        seen::{InstanceSeen, InstanceState, Network, Slot},
    },
};

pub fn state(state: Option<&types::InstanceState>) -> Option<InstanceState> {
    state?.name()?.as_str().parse().ok()
}

fn filled(text: Option<&str>) -> Option<String> {
    text.filter(|text| !text.is_empty()).map(Into::into)
}

impl Sdk {
    /// An instance that cannot be read fails the whole reply: left out, it would pass for absent.
    pub(super) fn sight(&self, instance: &Instance, visible: bool) -> Reply<InstanceSeen> {
        let unreadable =
            || Failure::new(Class::Unknown, "UnreadableReply", "EC2 described an instance with no id or state");
        let (id, state) = instance.instance_id().zip(state(instance.state())).ok_or_else(unreadable)?;
        let slot = filled(instance.client_token()).zip(instance.ami_launch_index());
        let tag = |tag: &types::Tag| Some((tag.key()?.into(), tag.value().unwrap_or_default().into()));
        Ok(InstanceSeen {
            id: id.into(),
            account: self.account.clone(),
            region: self.region.clone(),
            zone: instance.placement().and_then(|placement| placement.availability_zone()).unwrap_or_default().into(),
            state,
            state_reason: filled(instance.state_reason().and_then(|reason| reason.code())),
            visible,
            launched: WallTime(instance.launch_time().map_or(0, |time| time.secs() * 1000)),
            slot: slot.map(|(token, index)| Slot { token: token.as_str().into(), index: index as u32 }),
            image: instance.image_id().unwrap_or_default().into(),
            instance_type: instance.instance_type().map_or("", |kind| kind.as_str()).into(),
            spot: instance.instance_lifecycle() == Some(&InstanceLifecycleType::Spot),
            tags: instance.tags().iter().filter_map(tag).collect(),
            network: network(instance),
        })
    }
}

/// A launch's reply need not repeat what the request said.
pub fn of_launch(mut seen: InstanceSeen, instance: &Instance, launch: &Launch) -> InstanceSeen {
    seen.slot =
        Some(Slot { token: launch.token.clone(), index: instance.ami_launch_index().unwrap_or_default() as u32 });
    seen.tags.extend(launch.tags.clone());
    seen
}

fn network(instance: &Instance) -> Network {
    let in_use = instance
        .network_interfaces()
        .iter()
        .filter(|interface| interface.status() == Some(&NetworkInterfaceStatus::InUse));
    // EC2's order varies, and a reordered list would be written to the Machine again.
    let in_use =
        in_use.sorted_by_key(|interface| interface.attachment().and_then(|attachment| attachment.device_index()));
    let ips = in_use.flat_map(|interface| {
        let v6 = interface.ipv6_addresses().iter().filter_map(|address| address.ipv6_address());
        let v4 = interface
            .private_ip_addresses()
            .iter()
            .sorted_by_key(|a| (a.primary() != Some(true), a.private_ip_address()));
        v6.chain(v4.filter_map(|address| address.private_ip_address()))
    });
    Network {
        vpc: filled(instance.vpc_id()),
        internal_ips: ips.chain(instance.private_ip_address()).unique().filter_map(|ip| filled(Some(ip))).collect(),
        public_ip: filled(instance.public_ip_address()),
        private_dns: filled(instance.private_dns_name()),
        public_dns: filled(instance.public_dns_name()),
        domains: None,
    }
}
