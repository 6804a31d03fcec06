//! Talking to EC2: batching, pacing and polling, over a narrow interface that the simulator also serves.

mod balancers;
mod commands;
mod errors;
mod hosts;
mod pacing;
mod poller;
mod sdk;
mod session;
mod terminate;

use std::rc::Rc;

use async_trait::async_trait;

pub use self::{
    balancers::{Balancers, Change, Target, TargetGroup, TargetKind},
    commands::{carry_out, resolve},
    errors::classify,
    hosts::{Host, HostQuery},
    pacing::{Bucket, Limit, Limits},
    poller::Poller,
    sdk::{Aws, AwsSettings, CaBundle, DryRuns},
    session::{Session, Sessions},
    terminate::Terminator,
};
use crate::{
    api::{
        Labels,
        ids::{AccountId, InstanceId, Region, Zone},
        provider::{Filter, HostId},
    },
    rules::{
        failure::Failure,
        launcher::Launch,
        machine::host::HostClaim,
        seen::{InstanceSeen, InstanceState},
    },
};

pub type Reply<T> = Result<T, Failure>;

#[async_trait(?Send)]
pub trait Cloud {
    /// Finds out whose account the credentials reach.
    async fn connect(&self, login: &Login) -> Reply<(AccountId, Rc<dyn Ec2>)>;

    /// Whether this process was given credentials, good or bad, for the SDK's default chain to find.
    async fn has_own_credentials(&self, _: &Region) -> bool {
        true
    }

    /// Whether the Secrets that Machines name are passed over for the default chain.
    fn ignores_secrets(&self) -> bool {
        false
    }
}

/// Holds secrets, so it has no `Debug` and is never stored.
#[derive(Clone, PartialEq)]
pub struct Login {
    pub region: Region,
    pub credentials: Credentials,
    /// URLs by service name.
    pub endpoints: Labels,
    pub ca_bundle: Option<CaBundle>,
}

impl Login {
    /// machinist's own credentials, and nothing from the cluster.
    pub fn own(region: Region) -> Self {
        Self { region, credentials: Credentials::DefaultChain, endpoints: Labels::new(), ca_bundle: None }
    }
}

#[derive(Clone, PartialEq)]
pub enum Credentials {
    DefaultChain,
    Keys {
        id: String,
        secret: String,
    },
    /// An AWS credentials file with a `[default]` profile.
    File(String),
}

/// One account's EC2 in one region. Nothing here retries or waits its turn.
#[async_trait(?Send)]
pub trait Ec2 {
    /// One page, and the token for the next.
    async fn describe(&self, query: &Query, page: Option<String>) -> Reply<(Vec<InstanceSeen>, Option<String>)>;
    async fn run(&self, launch: &Launch, user_data: Option<&[u8]>) -> Reply<Vec<InstanceSeen>>;
    async fn terminate(&self, ids: &[InstanceId]) -> Reply<Vec<(InstanceId, InstanceState)>>;
    async fn tag(&self, resource: &str, tags: &Labels) -> Reply<()>;
    async fn instance_type(&self, name: &str) -> Reply<crate::rules::autoscaler::seen::InstanceType>;
    async fn images(&self, id: Option<&str>, filters: &[Filter]) -> Reply<Vec<Image>>;
    async fn subnets(&self, filters: &[Filter]) -> Reply<Vec<(String, Zone)>>;
    async fn is_wavelength(&self, zone: &Zone) -> Reply<bool>;
    async fn security_groups(&self, filters: &[Filter]) -> Reply<Vec<String>>;
    /// The DHCP `domain-name` values of a VPC; None if it has no option set.
    async fn dhcp_domains(&self, vpc: &str) -> Reply<Option<Vec<String>>>;
    async fn hosts(&self, query: &HostQuery) -> Reply<Vec<Host>>;
    async fn allocate_host(&self, claim: &HostClaim) -> Reply<HostId>;
    async fn release_host(&self, id: &HostId) -> Reply<()>;
    fn balancers(&self) -> &dyn Balancers;
}

#[derive(Clone, Debug)]
pub enum Query {
    /// Fails as a whole if any id is unknown.
    Ids(Vec<InstanceId>),
    Matching(Filter),
}

#[derive(Clone, Debug)]
pub struct Image {
    pub id: String,
    /// RFC 3339, so it sorts as text.
    pub created: String,
    pub root_device: Option<String>,
}
