//! Where an archive is, and how it is reached.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use aws_smithy_http_client::tls;
use object_store::{
    CredentialProvider, ObjectStore, RetryConfig,
    aws::{AmazonS3Builder, AwsCredential},
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use tokio::sync::Mutex;

const RENEW_BEFORE_EXPIRY: Duration = Duration::from_secs(300);

pub enum Place {
    Folder(PathBuf),
    S3 { bucket: String, prefix: Path },
}

/// Whether `--from` names an archive and not one export.
pub fn is_archive(from: &std::path::Path) -> bool {
    from.is_dir() || from.to_string_lossy().contains("://")
}

impl Place {
    pub fn parse(text: &str) -> Result<Self> {
        let Some((scheme, rest)) = text.split_once("://") else {
            let under_home = text.strip_prefix("~/").zip(std::env::home_dir());
            return Ok(Self::Folder(under_home.map_or(text.into(), |(rest, home)| home.join(rest))));
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        ensure!(scheme == "s3" && !bucket.is_empty(), "an archive is s3://bucket/prefix or a folder, not {text:?}");
        let prefix = Path::parse(prefix).with_context(|| format!("{text:?} is not a place in a bucket"))?;
        Ok(Self::S3 { bucket: bucket.into(), prefix })
    }

    pub async fn open(&self) -> Result<Arc<dyn ObjectStore>> {
        let (bucket, prefix) = match self {
            Self::Folder(folder) => return Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))),
            Self::S3 { bucket, prefix } => (bucket, prefix),
        };
        // An error means that a provider is installed already.
        #[expect(deprecated, reason = "ring is the provider that the rest of the program uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let tls = tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring);
        let http = aws_smithy_http_client::Builder::new().tls_provider(tls).build_https();
        let config = aws_config::defaults(aws_config::BehaviorVersion::latest()).http_client(http).load().await;
        let region = config.region().context("the bucket's region is not known; set AWS_REGION")?;
        let chain = config.credentials_provider().context("there are no AWS credentials")?;
        let s3 = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_region(region.as_ref())
            .with_credentials(Arc::new(SdkChain { chain, held: Mutex::default() }))
            // Only an endpoint that the user has set can be plain HTTP.
            .with_allow_http(true)
            .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() });
        Ok(Arc::new(PrefixStore::new(s3.build()?, prefix.clone())))
    }
}

/// The SDK's credential chain, which unlike object_store's own reads profiles, as users' other tools do.
#[derive(Debug)]
struct SdkChain {
    chain: SharedCredentialsProvider,
    held: Mutex<Option<Credentials>>,
}

#[async_trait]
impl CredentialProvider for SdkChain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        let soon = std::time::SystemTime::now() + RENEW_BEFORE_EXPIRY;
        let keys = match held.take().filter(|keys| keys.expiry().is_none_or(|expiry| expiry > soon)) {
            Some(keys) => keys,
            None => (self.chain.provide_credentials().await)
                .map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?,
        };
        let keys = held.insert(keys);
        Ok(Arc::new(AwsCredential {
            key_id: keys.access_key_id().into(),
            secret_key: keys.secret_access_key().into(),
            token: keys.session_token().map(Into::into),
        }))
    }
}

/// S3's reply to a bad signature quotes the request, session token and all, after its `<Message>`.
pub fn discreet(error: anyhow::Error) -> anyhow::Error {
    let text = format!("{error:#}");
    anyhow::Error::msg(text.split("</Message>").next().unwrap_or_default().replace('\n', " "))
}
