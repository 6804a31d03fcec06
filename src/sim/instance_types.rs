//! The simulated EC2's instance types. Their sizes follow from their names, as most real ones' do.

use serde_json::{Value, json};

use crate::{
    api::autoscaling::NVIDIA_GPU,
    rules::{
        autoscaler::seen::InstanceType,
        failure::{Class, Failure},
    },
};

pub fn size(name: &str) -> Result<InstanceType, Failure> {
    let read = || {
        let (family, size) = name.split_once('.').filter(|_| !name.contains("missing"))?;
        let vcpus = match size.strip_suffix("xlarge") {
            None => 2,
            Some("") => 4,
            Some(times) => 4 * u32::from(times.parse::<u8>().ok()?),
        };
        let (series, traits) = family.split_once(|c: char| c.is_ascii_digit())?;
        let gib_each = match series {
            "c" => 2,
            "r" => 8,
            _ => 4,
        };
        let (memory_mib, gpus) = (u64::from(vcpus) * gib_each * 1024, matches!(series, "g" | "p").into());
        Some(InstanceType { name: name.into(), vcpus, memory_mib, gpus, is_arm: traits.starts_with('g') })
    };
    read().ok_or_else(|| Failure::new(Class::Config, "InvalidInstanceType", format!("{name} does not exist")))
}

/// An item of DescribeInstanceTypes' reply.
pub fn described(size: InstanceType) -> Value {
    json!({"instanceType": size.name, "vCpuInfo": {"defaultVCpus": size.vcpus}, "memoryInfo": {"sizeInMiB": size.memory_mib},
        "gpuInfo": {"gpus": [{"count": size.gpus}]},
        "processorInfo": {"supportedArchitectures": [if size.is_arm { "arm64" } else { "x86_64" }]}})
}

/// What such an instance's kubelet reports.
pub fn node_capacity(name: &str) -> Value {
    let (vcpus, mib, gpus) = size(name).map_or((2, 8192, 0), |size| (size.vcpus, size.memory_mib, size.gpus));
    json!({"cpu": vcpus.to_string(), "memory": format!("{mib}Mi"), "pods": "250", NVIDIA_GPU: gpus.to_string()})
}
