//! A type for each kind of name, so that a node's is never passed for a machine's.

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(derive_more::Display)]
        #[serde(transparent)]
        pub struct $name(SmolStr);

        impl $name {
            pub fn new(text: impl AsRef<str>) -> Self {
                Self(SmolStr::new(text))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&$name> for SmolStr {
            fn from(id: &$name) -> Self {
                id.0.clone()
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self::new(text)
            }
        }
    )*};
}

ids! {
    MachineName,
    SetName,
    CheckName,
    NodeName,
    SecretName,
    /// Tells apart Kubernetes objects that had the same name at different times.
    Uid,
    InstanceId,
    AccountId,
    Region,
    Zone,
    /// The `<id>` of the `kubernetes.io/cluster/<id>` tag.
    ClusterId,
    /// An EC2 client token: repeating a launch with it launches nothing more.
    Token,
    /// A short hash that stands in for content too large or too secret to record.
    Digest,
}

impl Digest {
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::new(&blake3::hash(bytes).to_hex()[..16])
    }

    pub fn of(value: &impl Serialize) -> Self {
        let bytes = bincode::serde::encode_to_vec(value, bincode::config::standard());
        Self::of_bytes(&bytes.expect("our types encode"))
    }
}

impl ClusterId {
    pub fn tag(&self) -> String {
        format!("{}{self}", super::keys::CLUSTER_TAG_PREFIX)
    }
}

impl Zone {
    /// A zone's name starts with its region's, which ends at the first number: `us-east-1-nyc-1a`.
    pub fn region(&self) -> Option<Region> {
        let name = self.as_str();
        let number = name.find(|c: char| c.is_ascii_digit())?;
        let digits = name[number..].chars().take_while(char::is_ascii_digit).count();
        Some(Region::new(&name[..number + digits]))
    }
}

/// `aws:///<zone>/<instance id>`, which ties a Machine and a Node to an instance.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[display("aws:///{zone}/{instance}")]
pub struct ProviderId {
    pub zone: Zone,
    pub instance: InstanceId,
}

impl ProviderId {
    /// Also reads the older forms that have no zone, or have it in the host's place.
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.strip_prefix("aws://")?.rsplit('/');
        let instance = parts.next().filter(|id| id.starts_with("i-"))?;
        Some(Self { instance: instance.into(), zone: parts.next().unwrap_or_default().into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_provider_id_names_its_region_in_every_kind_of_zone() {
        for (text, region) in [
            ("aws:///us-east-2a/i-01", Some("us-east-2")),
            ("aws:///us-east-1-nyc-1a/i-01", Some("us-east-1")),
            ("aws://us-gov-west-1b/i-01", Some("us-gov-west-1")),
            ("aws:////i-01", None),
        ] {
            let id = ProviderId::parse(text).unwrap();
            assert_eq!((id.instance.as_str(), id.zone.region()), ("i-01", region.map(Region::new)));
        }
        assert_eq!(ProviderId::parse("gce://project/zone/i-01"), None);
    }
}
