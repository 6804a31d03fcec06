//! The size of an instance type.

use aws_sdk_ec2::types::{self, ArchitectureType};

use crate::{
    aws::Reply,
    rules::{
        autoscaler::seen::InstanceType,
        failure::{Class, Failure},
    },
};

pub async fn describe(client: &aws_sdk_ec2::Client, name: &str) -> Reply<InstanceType> {
    const UNKNOWN: &str = "InvalidInstanceType";
    let unknown = || Failure::new(Class::Config, UNKNOWN, "EC2 does not offer it in this region");
    let reply = client.describe_instance_types().instance_types(name.into()).send().await.map_err(Failure::from);
    let reply = reply.map_err(|failure| if failure.code.starts_with(UNKNOWN) { unknown() } else { failure })?;
    reply.instance_types().first().and_then(|info| size(name, info)).ok_or_else(unknown)
}

fn size(name: &str, info: &types::InstanceTypeInfo) -> Option<InstanceType> {
    let gpus = info.gpu_info().into_iter().flat_map(|all| all.gpus()).filter_map(|kind| kind.count());
    let mut architectures = info.processor_info().into_iter().flat_map(|cpu| cpu.supported_architectures());
    Some(InstanceType {
        name: name.into(),
        vcpus: info.v_cpu_info()?.default_v_cpus()?.try_into().ok()?,
        memory_mib: info.memory_info()?.size_in_mib()?.try_into().ok()?,
        gpus: gpus.sum::<i32>().try_into().ok()?,
        is_arm: architectures.any(|architecture| *architecture == ArchitectureType::Arm64),
    })
}
