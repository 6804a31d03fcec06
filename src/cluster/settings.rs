//! What the cluster says about reaching AWS: Secrets, and OpenShift's Infrastructure object.

use std::collections::BTreeMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{Kube, Resource};
use crate::{
    api::{Labels, ids::SecretName, provider::IpFamily},
    aws::CaBundle,
    rules::{
        failure::{Class, Failure},
        seen::Infrastructure,
    },
};

pub struct Platform {
    pub seen: Infrastructure,
    /// By service name. Not recorded: a URL can hold a password.
    pub endpoints: Labels,
    pub ip_family: IpFamily,
    pub is_openshift: bool,
}

impl Kube {
    pub async fn platform(&self) -> Result<Platform, Failure> {
        let object = self.get(&Resource::INFRASTRUCTURES, "cluster").await?.unwrap_or_default();
        let aws = &object.status["platformStatus"]["aws"];
        let pairs = |list: &Value, key: &str, value: &str| {
            let pair =
                |item: &Value| Some((item[key].as_str()?.into(), item[value].as_str().unwrap_or_default().into()));
            list.as_array().into_iter().flatten().filter_map(pair).collect()
        };
        let region = aws["region"].as_str().filter(|region| !region.is_empty()).map(Into::into);
        let seen = Infrastructure { region, tags: pairs(&aws["resourceTags"], "key", "value") };
        Ok(Platform {
            seen,
            endpoints: pairs(&aws["serviceEndpoints"], "name", "url"),
            ip_family: serde::Deserialize::deserialize(&aws["ipFamily"]).unwrap_or_default(),
            is_openshift: object.metadata.name.is_some(),
        })
    }

    /// The certificates that OpenShift was told to trust when it calls AWS.
    pub async fn ca_bundle(&self) -> Result<Option<CaBundle>, Failure> {
        let (namespace, name, key) = ("openshift-config-managed", "kube-cloud-config", "ca-bundle.pem");
        let mut map = match self.get(&Resource::CONFIG_MAPS.within(namespace), name).await {
            // Most clusters have no bundle. One that needs it fails with a certificate error.
            Err(failure) if failure.code == "Forbidden" => return Ok(None),
            read => read?.unwrap_or_default(),
        };
        let unusable = |error| {
            Failure::new(Class::Denied, "InvalidCaBundle", format!("{key} of ConfigMap {namespace}/{name}: {error:#}"))
        };
        map.data.remove(key).filter(|pem| !pem.trim().is_empty()).map(CaBundle::new).transpose().map_err(unusable)
    }

    pub async fn secret(&self, name: &SecretName) -> Result<BTreeMap<String, Vec<u8>>, Failure> {
        let missing =
            || Failure::new(Class::Denied, "SecretNotFound", format!("there is no Secret {}/{name}", self.namespace));
        let secret = self.get(&Resource::SECRETS, name.as_str()).await?.ok_or_else(missing)?;
        Ok(secret
            .data
            .into_iter()
            .filter_map(|(key, value)| Some((key, BASE64_STANDARD.decode(value).ok()?)))
            .collect())
    }
}
