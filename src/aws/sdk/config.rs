//! How the SDK reaches AWS: credentials, the proxy and whom to trust.

use std::{path::Path, time::Duration};

use anyhow::{Context, ensure};
use aws_config::{
    BehaviorVersion, SdkConfig, profile::ProfileFileCredentialsProvider, provider_config::ProviderConfig,
};
use aws_credential_types::{
    Credentials as Keys,
    credential_fn::provide_credentials_fn,
    provider::{SharedCredentialsProvider, error::CredentialsError},
};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_sdk_ec2::config::{SharedHttpClient, retry::RetryConfig, timeout::TimeoutConfig};
use aws_smithy_http_client::{Connector, proxy::ProxyConfig, tls};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use crate::aws::{Credentials, Login};

/// Generous, because a large launch is slow to answer. A timeout means that the outcome is unknown.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AwsSettings {
    /// Use the SDK's default chain, and never the Secret that a Machine names.
    pub own_credentials: bool,
}

/// Certificates to trust besides the system's. Checked here, because the SDK panics at a bad one.
#[derive(Clone, PartialEq)]
pub struct CaBundle(String);

impl CaBundle {
    pub fn new(pem: String) -> anyhow::Result<Self> {
        let mut roots = rustls::RootCertStore::empty();
        for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
            roots.add(certificate.ok().context("it is not PEM")?).context("it holds a malformed certificate")?;
        }
        ensure!(!roots.is_empty(), "it holds no certificate");
        Ok(Self(pem))
    }
}

#[derive(Clone, Default)]
pub struct Aws {
    pub(super) settings: AwsSettings,
    ca_bundle: Option<CaBundle>,
}

impl Aws {
    pub fn new(settings: AwsSettings) -> anyhow::Result<Self> {
        let read = |path| CaBundle::new(crate::text::read_file(Path::new(&path), 4 << 20)?);
        let ca_bundle = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()).map(read).transpose();
        Ok(Self { settings, ca_bundle: ca_bundle.context("cannot use AWS_CA_BUNDLE")? })
    }

    fn http(&self, login: &Login) -> SharedHttpClient {
        let bundles = self.ca_bundle.iter().chain(&login.ca_bundle);
        let trust = bundles.fold(tls::TrustStore::default(), |trust, pem| trust.with_pem_certificate(pem.0.as_bytes()));
        let context =
            tls::TlsContext::builder().with_trust_store(trust).build().expect("a trust store is all it needs");
        aws_smithy_http_client::Builder::new().build_with_connector_fn(move |settings, components| {
            let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
            connector.set_connector_settings(settings.cloned());
            connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
            let rustls = tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring);
            connector.tls_provider(rustls).tls_context(context.clone()).build()
        })
    }

    /// For any service's client. Endpoints are for each client to apply.
    pub async fn config(&self, login: &Login) -> SdkConfig {
        let config = aws_config::defaults(BehaviorVersion::latest())
            .http_client(self.http(login))
            .region(aws_config::Region::new(login.region.to_string()))
            // The SDK would retry capacity errors, and spend the five launch calls that EC2 allows.
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_timeout(CALL_TIMEOUT).build())
            .load()
            .await;
        let provider = match &login.credentials {
            Credentials::DefaultChain => return config,
            Credentials::Keys { id, secret } => {
                SharedCredentialsProvider::new(Keys::new(id, secret, None, None, "Secret"))
            }
            Credentials::File(text) => from_file(text, &config, login).await,
        };
        config.into_builder().credentials_provider(provider).build()
    }
}

/// A client of one service, at the endpoint that the cluster names for it, if any.
macro_rules! client {
    ($sdk:ident, $service:literal, $config:expr, $login:expr) => {{
        let mut builder = $sdk::config::Builder::from($config);
        if let Some(url) = $login.endpoints.get($service) {
            builder = builder.endpoint_url(url);
        }
        $sdk::Client::from_conf(builder.build())
    }};
}
pub(super) use client;

async fn from_file(text: &str, config: &SdkConfig, login: &Login) -> SharedCredentialsProvider {
    let files = EnvConfigFiles::builder().with_contents(EnvConfigFileKind::Credentials, text).build();
    let profile =
        aws_config::profile::load(&Default::default(), &Default::default(), &files, Some("default".into())).await;
    let value = |key: &str| Some(profile.as_ref().ok()?.get(key)?.to_owned());
    // The SDK's own exchange cannot be told of the cluster's STS endpoint.
    if let Some((role, token_file)) = value("role_arn").zip(value("web_identity_token_file")) {
        let session = value("role_session_name").unwrap_or_else(|| "machinist".into());
        let sts = client!(aws_sdk_sts, "sts", config, login);
        let request = sts.assume_role_with_web_identity().role_arn(role).role_session_name(session);
        return SharedCredentialsProvider::new(provide_credentials_fn(move || {
            exchange(request.clone(), token_file.clone())
        }));
    }
    let mut reach = ProviderConfig::without_region().with_region(config.region().cloned());
    if let Some(http) = config.http_client() {
        reach = reach.with_http_client(http);
    }
    let provider = ProfileFileCredentialsProvider::builder().configure(&reach).profile_files(files);
    SharedCredentialsProvider::new(provider.profile_name("default").build())
}

type Exchange = aws_sdk_sts::operation::assume_role_with_web_identity::builders::AssumeRoleWithWebIdentityFluentBuilder;

/// Reads the token each time, because the kubelet renews it.
async fn exchange(request: Exchange, token_file: String) -> Result<Keys, CredentialsError> {
    let token = crate::text::read_file(Path::new(&token_file), 64 << 10);
    let token = token.map_err(|error| CredentialsError::provider_error(NotExchanged(format!("{error:#}"))))?;
    let reply = request.web_identity_token(token.trim()).send().await.map_err(|error| {
        CredentialsError::provider_error(NotExchanged(crate::rules::failure::Failure::from(error).to_string()))
    })?;
    let keys = reply.credentials.ok_or_else(|| CredentialsError::provider_error("STS returned no credentials"))?;
    let expiry = keys.expiration.try_into().ok();
    Ok(Keys::new(keys.access_key_id, keys.secret_access_key, Some(keys.session_token), expiry, "WebIdentity"))
}

/// Unlike the SDK's complaints about credentials, this quotes no secret.
#[derive(Debug, thiserror::Error)]
#[error("the web identity token was not exchanged: {0}")]
pub(super) struct NotExchanged(String);
