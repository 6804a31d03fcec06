//! The real thing: EC2 through the AWS SDK.

mod identity;
mod instance;
mod request;

use std::{rc::Rc, time::Duration};

use async_trait::async_trait;
use aws_config::{
    BehaviorVersion, SdkConfig, profile::ProfileFileCredentialsProvider, provider_config::ProviderConfig,
};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_sdk_ec2::{
    config::{SharedHttpClient, retry::RetryConfig, timeout::TimeoutConfig},
    error::{ProvideErrorMetadata, SdkError},
    types,
};
use aws_smithy_http_client::tls;

use super::{Cloud, Credentials, Ec2, Image, Login, Query, Reply, classify};
use crate::{
    api::{
        Labels,
        ids::{AccountId, InstanceId, Region},
        provider::Filter,
    },
    rules::{
        failure::{Class, Failure},
        launcher::Launch,
        seen::{InstanceSeen, InstanceState},
    },
};

/// Generous, because a large launch is slow to answer. A timeout means that the outcome is unknown.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Aws {
    http: SharedHttpClient,
}

impl Default for Aws {
    fn default() -> Self {
        let tls = tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring);
        Self { http: aws_smithy_http_client::Builder::new().tls_provider(tls).build_https() }
    }
}

impl Aws {
    async fn config(&self, login: &Login) -> SdkConfig {
        let region = aws_config::Region::new(login.region.to_string());
        let loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(self.http.clone())
            .region(region.clone())
            // The SDK would retry capacity errors, and spend the five launch calls that EC2 allows.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_TIMEOUT).build());
        match &login.credentials {
            Credentials::DefaultChain => loader,
            Credentials::Keys { id, secret } => {
                loader.credentials_provider(aws_sdk_ec2::config::Credentials::new(id, secret, None, None, "Secret"))
            }
            Credentials::File(text) => {
                let files = EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Credentials, text).build();
                let config =
                    ProviderConfig::without_region().with_region(Some(region)).with_http_client(self.http.clone());
                let profile = ProfileFileCredentialsProvider::builder().configure(&config).profile_files(files);
                loader.credentials_provider(profile.profile_name("default").build())
            }
        }
        .load()
        .await
    }
}

#[async_trait(?Send)]
impl Cloud for Aws {
    async fn has_own_credentials(&self, region: &Region) -> bool {
        use aws_credential_types::provider::{ProvideCredentials, error::CredentialsError};
        let login = Login { region: region.clone(), credentials: Credentials::DefaultChain, endpoints: Labels::new() };
        let Some(chain) = self.config(&login).await.credentials_provider() else { return false };
        !matches!(chain.provide_credentials().await, Err(CredentialsError::CredentialsNotLoaded(_)))
    }

    async fn connect(&self, login: &Login) -> Reply<(AccountId, Rc<dyn Ec2>)> {
        let config = self.config(login).await;
        let (mut sts, mut ec2) =
            (aws_sdk_sts::config::Builder::from(&config), aws_sdk_ec2::config::Builder::from(&config));
        if let Some(url) = login.endpoints.get("sts") {
            sts = sts.endpoint_url(url);
        }
        if let Some(url) = login.endpoints.get("ec2") {
            ec2 = ec2.endpoint_url(url);
        }
        let account = identity::account(&aws_sdk_sts::Client::from_conf(sts.build())).await?;
        let client = aws_sdk_ec2::Client::from_conf(ec2.build());
        Ok((account.clone(), Rc::new(Sdk { client, account, region: login.region.clone() })))
    }
}

impl<E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static> From<SdkError<E>> for Failure {
    fn from(error: SdkError<E>) -> Self {
        if let SdkError::ServiceError(service) = &error {
            let status = service.raw().status().as_u16();
            return classify(error.code().unwrap_or_default(), status, error.message().unwrap_or_default());
        }
        let error = anyhow::Error::from(error);
        // A parser's complaint can quote the credentials file, so none of it is passed on.
        if error.chain().any(|cause| cause.is::<aws_credential_types::provider::error::CredentialsError>()) {
            return Self::new(Class::Denied, "NoCredentials", "the credentials cannot be loaded or exchanged with STS");
        }
        Self::new(Class::Unknown, "AwsUnreachable", format!("{error:#}"))
    }
}

struct Sdk {
    client: aws_sdk_ec2::Client,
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
            Query::Matching(filter) => request.set_filters(filters(std::slice::from_ref(filter))).max_results(500),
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

    async fn tag(&self, id: &InstanceId, new: &Labels) -> Reply<()> {
        self.client.create_tags().resources(id.as_str()).set_tags(tags(new)).send().await?;
        Ok(())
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

    async fn subnets(&self, by: &[Filter]) -> Reply<Vec<String>> {
        let reply = self.client.describe_subnets().set_filters(filters(by)).send().await?;
        Ok(reply.subnets.into_iter().flatten().filter_map(|subnet| subnet.subnet_id).collect())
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
