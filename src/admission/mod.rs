//! The admission webhook: the validator's door for the API server, and the only witness to who asked for a change.

mod certificate;
mod review;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use actix_web::{App, HttpServer, web};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{sync::watch, time::timeout};

pub use self::review::{Request, Verdict};
use crate::{
    actors::{Inbox, Input},
    aws::AwsSettings,
    cluster::Kube,
    settings::Settings,
};

/// A review holds the old object and the new, and the API server takes 3 MiB of each.
const LARGEST_REVIEW: usize = 8 << 20;
/// The API server is waiting, so a slow read is done without.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebhookSettings {
    pub listen: SocketAddr,
    /// Holds `tls.crt` and `tls.key`. Empty turns the webhook off.
    pub cert_dir: PathBuf,
}

impl Default for WebhookSettings {
    fn default() -> Self {
        Self { listen: ([127, 0, 0, 1], 8443).into(), cert_dir: PathBuf::new() }
    }
}

pub struct Webhook {
    kube: Kube,
    aws: AwsSettings,
    /// Of the latest term. A standby answers reviews all the same, and records nothing.
    inbox: watch::Sender<Option<Inbox>>,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

impl Webhook {
    /// Serves until the runtime ends, if the settings name a certificate.
    pub fn start(settings: &Settings, kube: Kube) -> Result<Arc<Self>> {
        let webhook = Arc::new(Self { kube, aws: settings.aws, inbox: watch::Sender::default() });
        let WebhookSettings { listen, cert_dir } = &settings.webhook;
        if cert_dir.as_os_str().is_empty() {
            return Ok(webhook);
        }
        let shared = web::Data::from(webhook.clone());
        let app = move || {
            let app = App::new().app_data(shared.clone()).app_data(web::JsonConfig::default().limit(LARGEST_REVIEW));
            app.route("/validate", web::post().to(validate)).route("/default", web::post().to(default))
        };
        let server = HttpServer::new(app).workers(1).disable_signals();
        let server = server.bind_rustls_0_23(listen, certificate::server_config(cert_dir)?);
        let server = server.with_context(|| format!("the webhook cannot listen on {listen}"))?;
        tracing::info!("serving the webhook on https://{}", server.addrs()[0]);
        actix::spawn(server.run());
        Ok(webhook)
    }

    pub fn record_in(&self, inbox: &Inbox) {
        self.inbox.send_replace(Some(inbox.clone()));
    }
}

async fn validate(webhook: web::Data<Webhook>, review: web::Json<Review>) -> web::Json<Value> {
    let request = &review.request;
    let mut verdict = request.judge();
    if verdict.errors.is_empty() && request.namespace == webhook.kube.namespace {
        if let Some((inbox, asked)) = webhook.inbox.borrow().as_ref().zip(request.asked()) {
            inbox.send([Input::Event(asked)]);
        }
        if let Some(name) = request.new_credentials().filter(|_| !webhook.aws.own_credentials)
            && let Ok(Err(failure)) = timeout(READ_TIMEOUT, webhook.kube.secret(&name)).await
            && failure.code == "SecretNotFound"
        {
            verdict.warnings.push(format!("credentialsSecret: {}; nothing is launched without it", failure.message));
        }
    }
    web::Json(request.answer(verdict))
}

async fn default(webhook: web::Data<Webhook>, review: web::Json<Review>) -> web::Json<Value> {
    let verdict = review.request.with_defaults(&webhook.kube);
    // OpenShift replaces control-plane Machines that differ from its own defaults, so in doubt nothing is changed.
    let plain_kubernetes = verdict.patch.is_some()
        && matches!(timeout(READ_TIMEOUT, webhook.kube.platform()).await, Ok(Ok(platform)) if !platform.is_openshift);
    web::Json(review.request.answer(if plain_kubernetes { verdict } else { Verdict::default() }))
}
