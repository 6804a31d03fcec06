//! AWSMachineProviderConfig: what a Machine asks of EC2.

mod check;
mod decode;
mod defaults;
mod placement;

use serde::{Deserialize, Serialize};

pub use self::{
    decode::{SpecError, credentials_secret, decode, examine},
    defaults::missing_defaults,
    placement::*,
};
use super::{
    Labels,
    ids::{ClusterId, SecretName},
    keys,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderSpec {
    pub ami: Reference,
    pub instance_type: String,
    pub key_name: Option<String>,
    pub device_index: i32,
    pub iam_instance_profile: Reference,
    pub security_groups: Vec<Reference>,
    pub subnet: Reference,
    pub public_ip: Option<bool>,
    pub network_interface_type: Option<InterfaceType>,
    pub placement: Placement,
    pub placement_group_name: Option<String>,
    pub placement_group_partition: Option<i32>,
    pub capacity_reservation_id: Option<String>,
    pub cpu_options: Option<CpuOptions>,
    pub load_balancers: Vec<LoadBalancer>,
    pub block_devices: Vec<BlockDevice>,
    pub market_type: Option<Market>,
    pub spot_market_options: Option<SpotOptions>,
    pub metadata_service_options: MetadataOptions,
    pub user_data_secret: SecretReference,
    pub credentials_secret: SecretReference,
    pub tags: Vec<Tag>,
}

/// Names an AWS resource. `id` wins over `filters`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub id: Option<String>,
    pub arn: Option<String>,
    pub filters: Vec<Filter>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    pub name: String,
    pub values: Vec<String>,
}

impl Filter {
    pub fn new(name: impl Into<String>, value: impl ToString) -> Self {
        Self { name: name.into(), values: vec![value.to_string()] }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum InterfaceType {
    Ena,
    Efa,
}

/// Which addresses a cluster's instances get. OpenShift's Infrastructure object says; a providerSpec cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum IpFamily {
    #[default]
    IPv4,
    DualStackIPv4Primary,
    DualStackIPv6Primary,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CpuOptions {
    pub confidential_compute: Option<ConfidentialCompute>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ConfidentialCompute {
    Disabled,
    #[serde(rename = "AMDEncryptedVirtualizationNestedPaging")]
    AmdSevSnp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    pub name: String,
    /// Text, because the stock controller passes over a type that it does not know.
    #[serde(rename = "type")]
    pub kind: String,
}

impl LoadBalancer {
    pub fn is_classic(&self) -> bool {
        self.kind == "classic"
    }

    pub fn is_usable(&self) -> bool {
        !self.name.is_empty() && (self.is_classic() || self.kind == "network")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BlockDevice {
    /// Unset means the image's root device.
    pub device_name: Option<String>,
    pub ebs: Option<Ebs>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ebs {
    pub volume_size: Option<i32>,
    pub volume_type: Option<String>,
    pub encrypted: Option<bool>,
    pub iops: Option<i32>,
    pub throughput_mib: Option<i32>,
    pub kms_key: Reference,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Market {
    OnDemand,
    Spot,
    CapacityBlock,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SpotOptions {
    pub max_price: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MetadataOptions {
    pub authentication: Option<MetadataAuthentication>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum MetadataAuthentication {
    Required,
    Optional,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SecretReference {
    pub name: Option<SecretName>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tag {
    pub name: String,
    pub value: String,
}

impl ProviderSpec {
    pub fn market(&self) -> Market {
        let implied = if self.spot_market_options.is_some() { Market::Spot } else { Market::OnDemand };
        self.market_type.unwrap_or(implied)
    }

    pub fn instance_tags(&self, cluster: &ClusterId, cluster_tags: &Labels) -> Labels {
        owned_tags(&self.tags, cluster, cluster_tags)
    }
}

/// Every tag but `Name`. The first of two like tags wins, and the spec beats the cluster's own tags.
pub fn owned_tags(asked: &[Tag], cluster: &ClusterId, cluster_tags: &Labels) -> Labels {
    let mut tags = cluster_tags.clone();
    tags.extend(asked.iter().rev().map(|tag| (tag.name.clone(), tag.value.clone())));
    tags.retain(|key, _| !key.is_empty() && key != keys::NAME_TAG && !key.starts_with(keys::CLUSTER_TAG_PREFIX));
    tags.insert(cluster.tag(), "owned".into());
    tags
}
