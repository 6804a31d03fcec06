//! The requests that make instances and hosts. Each depends only on its record, so a repeat is identical.

use aws_sdk_ec2::{
    Client,
    operation::{
        allocate_hosts::builders::AllocateHostsFluentBuilder, run_instances::builders::RunInstancesFluentBuilder,
    },
    types::*,
};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    api::{
        Labels,
        provider::{
            BlockDevice, ConfidentialCompute, HostAffinity, InterfaceType, IpFamily, Market, MetadataAuthentication,
            ProviderSpec,
        },
    },
    rules::{
        launcher::{Launch, Resolved},
        machine::host::HostClaim,
    },
};

pub fn allocate_hosts(client: &Client, claim: &HostClaim) -> AllocateHostsFluentBuilder {
    client
        .allocate_hosts()
        .client_token(claim.token.as_str())
        .quantity(1)
        // Someone else's instance on it would keep it from being released.
        .auto_placement(AutoPlacement::Off)
        .availability_zone(claim.at.zone.as_str())
        .instance_type(&claim.instance_type)
        .tag_specifications(tagged(ResourceType::DedicatedHost, &claim.tags))
}

pub fn run_instances(client: &Client, launch: &Launch, user_data: Option<&[u8]>) -> RunInstancesFluentBuilder {
    let (spec, resolved) = (&*launch.spec, &launch.resolved);
    let profile =
        spec.iam_instance_profile.id.as_ref().map(|name| IamInstanceProfileSpecification::builder().name(name).build());
    let devices = spec.block_devices.iter().filter_map(|device| block_device(device, resolved.root_device.as_ref()));
    let dual_stack = resolved.ip_family != IpFamily::IPv4;
    let host_names = PrivateDnsNameOptionsRequest::builder()
        .hostname_type(HostnameType::ResourceName)
        .enable_resource_name_dns_a_record(true)
        .enable_resource_name_dns_aaaa_record(true);
    client
        .run_instances()
        .client_token(launch.token.as_str())
        // Whatever fits is welcome. The rest get a launch of their own.
        .min_count(1)
        .max_count(launch.machines.len() as i32)
        .image_id(&resolved.image)
        .instance_type(spec.instance_type.as_str().into())
        .set_key_name(spec.key_name.clone())
        .set_iam_instance_profile(profile)
        .network_interfaces(interface(spec, resolved))
        .set_private_dns_name_options(dual_stack.then(|| host_names.build()))
        .set_placement(placement(spec))
        .set_capacity_reservation_specification(spec.capacity_reservation_id.as_deref().map(reservation))
        .set_block_device_mappings(filled(devices.collect()))
        .set_instance_market_options(market(spec))
        .set_metadata_options(metadata(spec, dual_stack))
        .set_cpu_options(cpu(spec))
        .tag_specifications(tagged(ResourceType::Instance, &launch.tags))
        .tag_specifications(tagged(ResourceType::Volume, &launch.tags))
        .set_user_data(user_data.map(|bytes| BASE64_STANDARD.encode(bytes)))
}

fn tagged(kind: ResourceType, tags: &Labels) -> TagSpecification {
    TagSpecification::builder().resource_type(kind).set_tags(super::tags(tags)).build()
}

fn interface(spec: &ProviderSpec, resolved: &Resolved) -> InstanceNetworkInterfaceSpecification {
    let kind = spec.network_interface_type.map(|kind| if kind == InterfaceType::Efa { "efa" } else { "interface" });
    let ipv6_first = resolved.ip_family == IpFamily::DualStackIPv6Primary;
    InstanceNetworkInterfaceSpecification::builder()
        .device_index(spec.device_index)
        .set_subnet_id(resolved.subnet.clone())
        .set_groups(filled(resolved.security_groups.clone()))
        .set_associate_public_ip_address(spec.public_ip.filter(|_| !resolved.carrier))
        .set_associate_carrier_ip_address(spec.public_ip.filter(|_| resolved.carrier))
        .set_interface_type(kind.map(Into::into))
        .set_primary_ipv6(ipv6_first.then_some(true))
        .set_ipv6_address_count(ipv6_first.then_some(1))
        .build()
}

fn placement(spec: &ProviderSpec) -> Option<Placement> {
    let asked = &spec.placement;
    let placement = Placement::builder().set_tenancy(asked.tenancy.map(|tenancy| <&str>::from(tenancy).into()));
    let placement = match &asked.host {
        // A host is in one zone already, and in no placement group.
        Some(host) => placement
            .affinity(if host.affinity == Some(HostAffinity::DedicatedHost) { "host" } else { "default" })
            .set_host_id(asked.dedicated_host().and_then(|host| host.id.as_ref()).map(ToString::to_string)),
        None => {
            let zone = asked.availability_zone.as_ref().filter(|_| spec.subnet.id.is_none());
            let partition = spec.placement_group_partition.filter(|&n| n > 0 && spec.placement_group_name.is_some());
            placement
                .set_availability_zone(zone.map(ToString::to_string))
                .set_group_name(spec.placement_group_name.clone())
                .set_partition_number(partition)
        }
    };
    (placement != Placement::builder()).then(|| placement.build())
}

fn reservation(id: &str) -> CapacityReservationSpecification {
    let target = CapacityReservationTarget::builder().capacity_reservation_id(id).build();
    CapacityReservationSpecification::builder().capacity_reservation_target(target).build()
}

fn metadata(spec: &ProviderSpec, dual_stack: bool) -> Option<InstanceMetadataOptionsRequest> {
    let tokens = spec.metadata_service_options.authentication.map(|authentication| match authentication {
        MetadataAuthentication::Required => HttpTokensState::Required,
        MetadataAuthentication::Optional => HttpTokensState::Optional,
    });
    let options = InstanceMetadataOptionsRequest::builder()
        .set_http_tokens(tokens)
        .set_http_protocol_ipv6(dual_stack.then_some(InstanceMetadataProtocolState::Enabled));
    (options != InstanceMetadataOptionsRequest::builder()).then(|| options.build())
}

fn cpu(spec: &ProviderSpec) -> Option<CpuOptionsRequest> {
    let sev_snp = match spec.cpu_options.as_ref()?.confidential_compute? {
        ConfidentialCompute::AmdSevSnp => AmdSevSnpSpecification::Enabled,
        ConfidentialCompute::Disabled => AmdSevSnpSpecification::Disabled,
    };
    Some(CpuOptionsRequest::builder().amd_sev_snp(sev_snp).build())
}

fn filled<T>(list: Vec<T>) -> Option<Vec<T>> {
    (!list.is_empty()).then_some(list)
}

fn block_device(device: &BlockDevice, root: Option<&String>) -> Option<BlockDeviceMapping> {
    let ebs = device.ebs.as_ref()?;
    // EC2 refuses these for other types of volume, and old manifests say `iops: 0` for unset.
    let for_types = |value: Option<i32>, types: &[&str]| {
        value.filter(|&value| value > 0 && ebs.volume_type.as_deref().is_some_and(|kind| types.contains(&kind)))
    };
    let volume = EbsBlockDevice::builder()
        .delete_on_termination(true)
        .set_volume_size(ebs.volume_size)
        .set_volume_type(ebs.volume_type.as_deref().map(Into::into))
        .set_encrypted(ebs.encrypted)
        .set_iops(for_types(ebs.iops, &["io1", "io2", "gp3"]))
        .set_throughput(for_types(ebs.throughput_mib, &["gp3"]))
        .set_kms_key_id(ebs.kms_key.id.clone().or(ebs.kms_key.arn.clone()));
    let name = device.device_name.as_ref().or(root).cloned();
    Some(BlockDeviceMapping::builder().set_device_name(name).ebs(volume.build()).build())
}

fn market(spec: &ProviderSpec) -> Option<InstanceMarketOptionsRequest> {
    // Under a persistent request, EC2 would launch again what we terminate.
    let spot = SpotMarketOptions::builder()
        .spot_instance_type(SpotInstanceType::OneTime)
        .instance_interruption_behavior(InstanceInterruptionBehavior::Terminate)
        .set_max_price(spec.spot_market_options.as_ref().and_then(|options| options.max_price.clone()));
    let options = InstanceMarketOptionsRequest::builder();
    match spec.market() {
        Market::OnDemand => None,
        Market::Spot => Some(options.market_type(MarketType::Spot).spot_options(spot.build()).build()),
        Market::CapacityBlock => Some(options.market_type(MarketType::CapacityBlock).build()),
    }
}
