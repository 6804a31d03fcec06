//! AWSMachineProviderConfig: what a Machine asks of EC2.

mod decode;

use serde::{Deserialize, Serialize};

pub use self::decode::{SpecError, credentials_secret, decode};
use super::{
    Labels,
    ids::{ClusterId, Region, SecretName, Zone},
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
    pub placement: Placement,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    pub region: Option<Region>,
    pub availability_zone: Option<Zone>,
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

    /// Every tag but `Name`. The first of two like tags wins, and the spec beats the cluster's own tags.
    pub fn instance_tags(&self, cluster: &ClusterId, cluster_tags: &Labels) -> Labels {
        let mut tags = cluster_tags.clone();
        tags.extend(self.tags.iter().rev().map(|tag| (tag.name.clone(), tag.value.clone())));
        tags.retain(|key, _| key != keys::NAME_TAG && !key.starts_with(keys::CLUSTER_TAG_PREFIX));
        tags.insert(cluster.tag(), "owned".into());
        tags
    }
}
