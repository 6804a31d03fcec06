//! Takes EventBridge events from an SQS queue. A message is deleted only once what it says is in the journal.

use std::time::Duration;

use aws_sdk_sqs::{
    Client,
    config::timeout::TimeoutConfig,
    types::{DeleteMessageBatchRequestEntry, Message},
};
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};

use crate::{
    actors::{Inbox, Input, Vitals},
    api::ids::Region,
    rules::{event::Event, failure::Failure},
    text::plain,
};

/// The longest poll that SQS allows.
const POLL_SECONDS: u16 = 20;
const RETRY: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSettings {
    /// Empty is off.
    pub url: String,
    /// Empty means the one in the URL.
    pub region: String,
}

impl QueueSettings {
    pub fn region(&self) -> anyhow::Result<Region> {
        let in_url = self.url.split_once("sqs.").and_then(|(_, rest)| rest.split('.').next());
        let region = (!self.region.is_empty()).then_some(self.region.as_str()).or(in_url);
        region.map(Region::new).ok_or_else(|| anyhow::anyhow!("queue.url names no region, so set queue.region"))
    }
}

pub async fn consume(
    config: impl AsyncFn() -> aws_config::SdkConfig,
    url: String,
    inbox: Inbox,
    mut vitals: watch::Receiver<Vitals>,
) {
    let connect = async || {
        let patience =
            TimeoutConfig::builder().operation_timeout(Duration::from_secs((POLL_SECONDS + 10).into())).build();
        Client::from_conf(aws_sdk_sqs::config::Builder::from(&config().await).timeout_config(patience).build())
    };
    let mut sqs = connect().await;
    // Until the Machines are known, a notice about one of them would pass for another cluster's.
    while vitals.wait_for(|vitals| vitals.synced).await.is_ok() {
        if let Err(failure) = take_some(&sqs, &url, &inbox).await {
            tracing::warn!("cannot read the queue: {}", plain(failure));
            tokio::time::sleep(RETRY).await;
            // The keys in a mounted file may have been rotated.
            sqs = connect().await;
        }
    }
}

async fn take_some(sqs: &Client, url: &str, inbox: &Inbox) -> Result<(), Failure> {
    let request =
        sqs.receive_message().queue_url(url).max_number_of_messages(10).wait_time_seconds(POLL_SECONDS.into());
    let messages = request.send().await?.messages.unwrap_or_default();
    let notices = messages.iter().flat_map(|message| {
        super::parse(message.body().unwrap_or_default()).unwrap_or_else(|fault| {
            tracing::warn!(
                "dropping message {} from the queue: {fault}",
                plain(message.message_id().unwrap_or_default())
            );
            Vec::new()
        })
    });
    let (receipt, committed) = oneshot::channel();
    inbox.send(
        notices
            .map(|(instance, notice)| Input::Event(Event::Notice { instance, notice }))
            .chain([Input::Receipt(receipt)]),
    );
    if committed.await.is_err() || messages.is_empty() {
        return Ok(());
    }
    let entry = |(index, message): (usize, &Message)| {
        DeleteMessageBatchRequestEntry::builder()
            .id(index.to_string())
            .receipt_handle(message.receipt_handle()?)
            .build()
            .ok()
    };
    // One that is not deleted comes again, and is then no news.
    let entries = messages.iter().enumerate().filter_map(entry).collect();
    sqs.delete_message_batch().queue_url(url).set_entries(Some(entries)).send().await?;
    Ok(())
}
