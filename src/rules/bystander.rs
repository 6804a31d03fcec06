//! What others say and do around a Machine. No rule reads these; they are recorded so that `why` can.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::event::Object;
use crate::api::{
    ids::{NodeName, Uid},
    time::WallTime,
};

/// Another controller's Kubernetes Event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    pub object: Object,
    pub uid: Option<Uid>,
    /// The component that reported it.
    pub by: Option<String>,
    pub reason: String,
    pub message: String,
    pub at: WallTime,
}

/// A kubelet's CertificateSigningRequest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CertificateRequest {
    pub name: String,
    pub node: NodeName,
    /// A node can join without its serving certificate, but not without its client certificate.
    pub serving: bool,
    pub approval: Approval,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Approval {
    #[strum(to_string = "not approved")]
    Pending,
    Approved,
    Denied,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let by = self.by.as_deref().unwrap_or("an unnamed component");
        write!(f, "{by} reported {}: {}", self.reason, self.message.trim_end_matches('.'))
    }
}

impl fmt::Display for CertificateRequest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.serving { "serving" } else { "client" };
        write!(f, "{kind} certificate request {} is {}", self.name, self.approval)
    }
}
