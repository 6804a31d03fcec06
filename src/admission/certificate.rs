//! The webhook's certificate, read for each new connection so that a renewed one needs no restart.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

#[derive(Debug)]
struct Reloading {
    folder: PathBuf,
    provider: Arc<CryptoProvider>,
    last_good: Mutex<Arc<CertifiedKey>>,
}

pub fn server_config(folder: &Path) -> Result<ServerConfig> {
    #[expect(deprecated, reason = "rustls discourages ring, which is the one provider that we build")]
    let config = ServerConfig::builder().with_no_client_auth();
    let provider = config.crypto_provider().clone();
    let last_good = Mutex::new(read(folder, &provider)?);
    Ok(config.with_cert_resolver(Arc::new(Reloading { folder: folder.into(), provider, last_good })))
}

fn read(folder: &Path, provider: &CryptoProvider) -> Result<Arc<CertifiedKey>> {
    let read = || {
        let chain =
            CertificateDer::pem_file_iter(folder.join("tls.crt")).and_then(Iterator::collect).context("tls.crt")?;
        // The parser's complaint can quote the key.
        let key =
            PrivateKeyDer::from_pem_file(folder.join("tls.key")).ok().context("tls.key holds no readable PEM key")?;
        anyhow::Ok(Arc::new(CertifiedKey::from_der(chain, key, provider)?))
    };
    read().with_context(|| format!("cannot use the webhook's certificate in {}", folder.display()))
}

impl ResolvesServerCert for Reloading {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let mut last_good = self.last_good.lock().ok()?;
        // Halfway through a renewal, the two files do not match.
        match read(&self.folder, &self.provider) {
            Ok(current) => *last_good = current,
            Err(error) => tracing::warn!("keeping the last certificate: {error:#}"),
        }
        Some(last_good.clone())
    }
}
