//! The real thing: EC2 through the AWS SDK.

mod balancers;
mod config;
mod dry_run;
mod identity;
mod instance;
mod instance_types;
mod request;

use std::rc::Rc;

use async_trait::async_trait;
use aws_sdk_ec2::{
    error::{ProvideErrorMetadata, SdkError},
    types,
};

use self::{
    balancers::Elb,
    config::{NotExchanged, client},
};
pub use self::{
    config::{Aws, AwsSettings, CaBundle},
    dry_run::DryRuns,
};
use super::{Balancers, Cloud, Ec2, Host, HostQuery, Image, Login, Query, Reply, classify};
use crate::{
    api::{
        Labels,
        ids::{AccountId, InstanceId, Region, Zone},
        provider::{Filter, HostId},
    },
    rules::{
        failure::{Class, Failure},
        launcher::Launch,
        machine::host::HostClaim,
        seen::{InstanceSeen, InstanceState},
    },
};

/// Instances in a page of a listing. A page is held whole, as text and decoded.
const PAGE: i32 = 500;

#[async_trait(?Send)]
impl Cloud for Aws {
    async fn has_own_credentials(&self, region: &Region) -> bool {
        use aws_credential_types::provider::{ProvideCredentials, error::CredentialsError};
        let Some(chain) = self.config(&Login::own(region.clone())).await.credentials_provider() else { return false };
        !matches!(chain.provide_credentials().await, Err(CredentialsError::CredentialsNotLoaded(_)))
    }

    async fn connect(&self, login: &Login) -> Reply<(AccountId, Rc<dyn Ec2>)> {
        let config = &self.config(login).await;
        let account = identity::account(&client!(aws_sdk_sts, "sts", config, login)).await?;
        let client = client!(aws_sdk_ec2, "ec2", config, login);
        let elb = Elb {
            classic: client!(aws_sdk_elasticloadbalancing, "elasticloadbalancing", config, login),
            network: client!(aws_sdk_elasticloadbalancingv2, "elasticloadbalancing", config, login),
        };
        Ok((account.clone(), Rc::new(Sdk { client, elb, account, region: login.region.clone() })))
    }

    fn ignores_secrets(&self) -> bool {
        self.settings.own_credentials
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static> From<SdkError<E>> for Failure {
    fn from(error: SdkError<E>) -> Self {
        if let SdkError::ServiceError(service) = &error {
            let status = service.raw().status().as_u16();
            return classify(error.code().unwrap_or_default(), status, error.message().unwrap_or_default());
        }
        let error = anyhow::Error::from(error);
        if let Some(cause) = error.chain().find(|cause| cause.is::<NotExchanged>()) {
            return Self::new(Class::Denied, "NoCredentials", cause);
        }
        // A parser's complaint can quote the credentials file, so none of it is passed on.
        if error.chain().any(|cause| cause.is::<aws_credential_types::provider::error::CredentialsError>()) {
            return Self::new(Class::Denied, "NoCredentials", "the credentials cannot be loaded or exchanged with STS");
        }
        Self::new(Class::Unknown, "AwsUnreachable", format!("{error:#}"))
    }
}

struct Sdk {
    client: aws_sdk_ec2::Client,
    elb: Elb,
    account: AccountId,
    region: Region,
}

fn filters(filters: &[Filter]) -> Option<Vec<types::Filter>> {
    let one =
        |filter: &Filter| types::Filter::builder().name(&filter.name).set_values(Some(filter.values.clone())).build();
    (!filters.is_empty()).then(|| filters.iter().map(one).collect())
}

fn tags(tags: &Labels) -> Option<Vec<types::Tag>> {
    Some(tags.iter().map(|(key, value)| types::Tag::builder().key(key).value(value).build()).collect())
}

fn ids(ids: &[InstanceId]) -> Option<Vec<String>> {
    assert!(!ids.is_empty(), "to EC2, no ids can mean every instance");
    Some(ids.iter().map(InstanceId::to_string).collect())
}

#[async_trait(?Send)]
impl Ec2 for Sdk {
    async fn describe(&self, query: &Query, page: Option<String>) -> Reply<(Vec<InstanceSeen>, Option<String>)> {
        let request = self.client.describe_instances().set_next_token(page);
        let reply = match query {
            Query::Ids(list) => request.set_instance_ids(ids(list)),
            Query::Matching(filter) => request.set_filters(filters(std::slice::from_ref(filter))).max_results(PAGE),
        }
        .send()
        .await?;
        let all = reply.reservations().iter().flat_map(|reservation| reservation.instances());
        Ok((all.map(|instance| self.sight(instance, true)).collect::<Reply<_>>()?, reply.next_token))
    }

    async fn run(&self, launch: &Launch, user_data: Option<&[u8]>) -> Reply<Vec<InstanceSeen>> {
        let reply = request::run_instances(&self.client, launch, user_data).send().await?;
        reply
            .instances()
            .iter()
            .map(|instance| self.sight(instance, false).map(|seen| instance::of_launch(seen, instance, launch)))
            .collect()
    }

    async fn terminate(&self, list: &[InstanceId]) -> Reply<Vec<(InstanceId, InstanceState)>> {
        let reply = self.client.terminate_instances().set_instance_ids(ids(list)).send().await?;
        let changes = reply.terminating_instances().iter();
        Ok(changes
            .filter_map(|change| Some((change.instance_id()?.into(), instance::state(change.current_state())?)))
            .collect())
    }

    async fn tag(&self, resource: &str, new: &Labels) -> Reply<()> {
        self.client.create_tags().resources(resource).set_tags(tags(new)).send().await?;
        Ok(())
    }

    async fn instance_type(&self, name: &str) -> Reply<crate::rules::autoscaler::seen::InstanceType> {
        instance_types::describe(&self.client, name).await
    }

    async fn images(&self, id: Option<&str>, by: &[Filter]) -> Reply<Vec<Image>> {
        let request =
            self.client.describe_images().set_image_ids(id.map(|id| vec![id.into()])).set_filters(filters(by));
        let image = |image: types::Image| {
            Some(Image {
                id: image.image_id?,
                created: image.creation_date.unwrap_or_default(),
                root_device: image.root_device_name,
            })
        };
        Ok(request.send().await?.images.into_iter().flatten().filter_map(image).collect())
    }

    async fn subnets(&self, by: &[Filter]) -> Reply<Vec<(String, Zone)>> {
        let reply = self.client.describe_subnets().set_filters(filters(by)).send().await?;
        let subnet =
            |one: &types::Subnet| Some((one.subnet_id()?.into(), one.availability_zone().unwrap_or_default().into()));
        Ok(reply.subnets().iter().filter_map(subnet).collect())
    }

    async fn is_wavelength(&self, zone: &Zone) -> Reply<bool> {
        let reply = self.client.describe_availability_zones().zone_names(zone.as_str()).send().await?;
        Ok(reply.availability_zones().iter().any(|zone| zone.zone_type() == Some("wavelength-zone")))
    }

    async fn hosts(&self, query: &HostQuery) -> Reply<Vec<Host>> {
        let request = match query {
            HostQuery::Id(id) => self.client.describe_hosts().host_ids(&id.0),
            HostQuery::Matching(filter) => {
                self.client.describe_hosts().set_filter(filters(std::slice::from_ref(filter)))
            }
        };
        let host = |host: types::Host| {
            let released = host.state().is_some_and(|state| state.as_str().starts_with("released"));
            Some(Host { id: HostId(host.host_id?), released })
        };
        Ok(request.into_paginator().items().send().try_collect().await?.into_iter().filter_map(host).collect())
    }

    async fn allocate_host(&self, claim: &HostClaim) -> Reply<HostId> {
        let reply = request::allocate_hosts(&self.client, claim).send().await?;
        let id = reply.host_ids().first().cloned().map(HostId);
        id.ok_or_else(|| Failure::new(Class::Unknown, "UnreadableReply", "EC2 named no host"))
    }

    async fn release_host(&self, id: &HostId) -> Reply<()> {
        // A host that cannot be released is reported in a successful reply.
        let reply = self.client.release_hosts().host_ids(&id.0).send().await?;
        let Some(refusal) = reply.unsuccessful().first() else { return Ok(()) };
        let (code, message) = refusal.error().map(|error| (error.code(), error.message())).unwrap_or_default();
        Err(Failure::new(Class::Refused, code.unwrap_or("HostNotReleased"), message.unwrap_or_default()))
    }

    fn balancers(&self) -> &dyn Balancers {
        &self.elb
    }

    async fn security_groups(&self, by: &[Filter]) -> Reply<Vec<String>> {
        let reply = self.client.describe_security_groups().set_filters(filters(by)).send().await?;
        Ok(reply.security_groups.into_iter().flatten().filter_map(|group| group.group_id).collect())
    }

    async fn dhcp_domains(&self, vpc: &str) -> Reply<Option<Vec<String>>> {
        let vpcs = self.client.describe_vpcs().vpc_ids(vpc).send().await?;
        // EC2 calls having no option set "default".
        let Some(id) = vpcs.vpcs().first().and_then(|vpc| vpc.dhcp_options_id()).filter(|id| *id != "default") else {
            return Ok(None);
        };
        let reply = self.client.describe_dhcp_options().dhcp_options_ids(id).send().await?;
        let options = reply.dhcp_options().iter().flat_map(|set| set.dhcp_configurations());
        let values = options.filter(|option| option.key() == Some("domain-name")).flat_map(|option| option.values());
        Ok(Some(values.filter_map(|value| value.value().map(Into::into)).collect()))
    }
}
