//! Runs on a spot instance, and sets its Node's Terminating condition when the metadata service announces the end.

use std::time::Duration;

use anyhow::{Result, anyhow};
use aws_config::{
    imds::{Client, client::error::ImdsError},
    provider_config::ProviderConfig,
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    actors::Clock,
    api::keys::TERMINATING,
    cluster::{Kube, Resource},
    rules::failure::{Class, Failure},
    text::plain,
};

const NOTICE: &str = "/latest/meta-data/spot/instance-action";

/// Never returns but for a wrong endpoint: no error is a reason to stop listening, and none is taken for a notice.
pub async fn watch_metadata(kube: &Kube, node: &str, endpoint: &str, every: Duration) -> Result<()> {
    let config = ProviderConfig::without_region().with_http_client(aws_smithy_http_client::Builder::new().build_http());
    let connect = || {
        let client = Client::builder().configure(&config).max_attempts(1).endpoint(endpoint);
        client.map(|client| client.build()).map_err(|error| anyhow!("{endpoint:?} is not a metadata endpoint: {error}"))
    };
    let (mut metadata, mut renewed) = (connect()?, false);
    loop {
        let answer = metadata.get(NOTICE).await;
        let status =
            if let Err(ImdsError::ErrorResponse(error)) = &answer { error.response().status().as_u16() } else { 0 };
        match answer {
            // The client renews its token only when it is due, so one that is refused early takes a new client.
            Err(_) if status == 401 && !renewed => {
                (metadata, renewed) = (connect()?, true);
                continue;
            }
            Err(_) if status == 404 => {}
            Err(error) => {
                tracing::warn!("cannot read the instance's metadata: {}", plain(format!("{:#}", anyhow!(error))))
            }
            Ok(body) => {
                match serde_json::from_str::<Value>(body.as_ref()).ok().filter(|notice| notice["action"].is_string()) {
                    Some(notice) => report(kube, node, &notice).await,
                    None => tracing::warn!("the metadata service's answer is not a notice"),
                }
            }
        }
        renewed = false;
        sleep(every).await;
    }
}

async fn report(kube: &Kube, node: &str, notice: &Value) {
    // The kubelet writes the same status, so a conflict is ordinary.
    for _ in 0..5 {
        match set_terminating(kube, node, notice).await {
            Ok(()) => return,
            Err(failure) => tracing::warn!("cannot mark node {}: {}", plain(node), plain(failure)),
        }
    }
}

async fn set_terminating(kube: &Kube, name: &str, notice: &Value) -> Result<(), Failure> {
    let node = kube
        .get(&Resource::NODES, name)
        .await?
        .ok_or_else(|| Failure::new(Class::Refused, "NotFound", "no such Node"))?;
    let mut conditions = node.status["conditions"].as_array().cloned().unwrap_or_default();
    if conditions.iter().any(|condition| condition["type"] == TERMINATING && condition["status"] == "True") {
        return Ok(());
    }
    let [action, time] = ["action", "time"].map(|key| notice[key].as_str().unwrap_or("an unstated time"));
    let (message, now) = (format!("EC2 will {action} this instance at {time}"), Clock::System.now().whole_seconds());
    conditions.retain(|condition| condition["type"] != TERMINATING);
    conditions
        .push(json!({"type": TERMINATING, "status": "True", "reason": "TerminationRequested", "message": message,
        "lastHeartbeatTime": now, "lastTransitionTime": now}));
    let patch =
        json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "status": {"conditions": conditions}});
    kube.patch(&Resource::NODES, &[name, "status"], &patch).await?;
    tracing::info!("{}", plain(message));
    Ok(())
}
