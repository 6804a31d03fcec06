//! The RunInstances request for a launch. It depends on nothing else, so a repeat is identical.

use aws_sdk_ec2::{Client, operation::run_instances::builders::RunInstancesFluentBuilder, types::*};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    api::provider::{BlockDevice, Market, MetadataAuthentication, ProviderSpec},
    rules::launcher::Launch,
};

pub fn run_instances(client: &Client, launch: &Launch, user_data: Option<&[u8]>) -> RunInstancesFluentBuilder {
    let (spec, resolved) = (&*launch.spec, &launch.resolved);
    let interface = InstanceNetworkInterfaceSpecification::builder()
        .device_index(spec.device_index)
        .set_subnet_id(resolved.subnet.clone())
        .set_groups(filled(resolved.security_groups.clone()))
        .set_associate_public_ip_address(spec.public_ip);
    let tagged = |kind| TagSpecification::builder().resource_type(kind).set_tags(super::tags(&launch.tags)).build();
    let profile =
        spec.iam_instance_profile.id.as_ref().map(|name| IamInstanceProfileSpecification::builder().name(name).build());
    let zone = spec.placement.availability_zone.as_ref().filter(|_| spec.subnet.id.is_none());
    let devices = spec.block_devices.iter().filter_map(|device| block_device(device, resolved.root_device.as_ref()));
    let tokens = spec.metadata_service_options.authentication.map(|authentication| match authentication {
        MetadataAuthentication::Required => HttpTokensState::Required,
        MetadataAuthentication::Optional => HttpTokensState::Optional,
    });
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
        .network_interfaces(interface.build())
        .set_placement(zone.map(|zone| Placement::builder().availability_zone(zone.as_str()).build()))
        .set_block_device_mappings(filled(devices.collect()))
        .set_instance_market_options(market(spec))
        .set_metadata_options(
            tokens.map(|tokens| InstanceMetadataOptionsRequest::builder().http_tokens(tokens).build()),
        )
        .tag_specifications(tagged(ResourceType::Instance))
        .tag_specifications(tagged(ResourceType::Volume))
        .set_user_data(user_data.map(|bytes| BASE64_STANDARD.encode(bytes)))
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
    let options = InstanceMarketOptionsRequest::builder().market_type(MarketType::Spot).spot_options(spot.build());
    (spec.market() == Market::Spot).then(|| options.build())
}
