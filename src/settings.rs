//! Settings: flags over `MACHINIST_*` variables over the file over the defaults.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use figment::{
    Figment,
    providers::{Env, Format, Serialized, Toml},
};
use serde::{Deserialize, Serialize};

use crate::{
    admission::WebhookSettings,
    api::ids::ClusterId,
    archive::ArchiveSettings,
    aws::{AwsSettings, Limits},
    journal::{Folder, Retention},
    notices::QueueSettings,
    rules::policy::Policy,
};

const LARGEST_FILE: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub namespace: String,
    pub cluster_id: ClusterId,
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub log_format: LogFormat,
    pub rules: Policy,
    pub ec2: Limits,
    pub queue: QueueSettings,
    pub retention: Retention,
    pub archive: ArchiveSettings,
    pub aws: AwsSettings,
    pub webhook: WebhookSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            namespace: "openshift-machine-api".into(),
            cluster_id: ClusterId::default(),
            data_dir: "~/.local/state/machinist".into(),
            listen: ([127, 0, 0, 1], 9440).into(),
            log_format: LogFormat::Text,
            rules: Policy::default(),
            ec2: Limits::default(),
            queue: QueueSettings::default(),
            retention: Retention::default(),
            archive: ArchiveSettings::default(),
            aws: AwsSettings::default(),
            webhook: WebhookSettings::default(),
        }
    }
}

impl Settings {
    /// `flags` holds only what was given on the command line.
    pub fn load(file: Option<&Path>, flags: &impl Serialize) -> Result<Self> {
        let mut layers = Figment::from(Serialized::defaults(Self::default()));
        if let Some(file) = file {
            layers = layers.merge(Toml::string(&crate::text::read_file(file, LARGEST_FILE)?));
            layers.extract::<Self>().map_err(explain).with_context(|| format!("in {}", file.display()))?;
        }
        // A Service named machinist gives each pod variables such as MACHINIST_PORT, which are not settings.
        let known = serde_json::to_value(Self::default())?;
        let variables = Env::prefixed("MACHINIST_").split("__");
        let variables = variables
            .filter(move |key| known.get(key.as_str().split('.').next().unwrap_or_default().to_lowercase()).is_some());
        let layers = layers.merge(variables).merge(Serialized::defaults(flags));
        let settings: Self = layers.extract().map_err(explain).context("in a MACHINIST_* variable")?;
        settings.check()?;
        Ok(settings)
    }

    pub fn check(&self) -> Result<()> {
        let label = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        ensure!(
            !self.namespace.is_empty() && self.namespace.chars().all(label),
            "{:?} is not a namespace's name",
            self.namespace
        );
        let id = self.cluster_id.as_str();
        ensure!(
            id.len() <= 63
                && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
                && id.trim_matches(['-', '_', '.']) == id,
            "cluster_id must be a label's value: up to 63 letters, digits and inner dashes, dots or underscores"
        );
        let positive = self.ec2.all().iter().all(|limit| limit.burst > 0 && limit.per_second >= 0.001);
        ensure!(positive, "each limit under [ec2] needs a burst and a per_second above 0");
        self.archive.check()?;
        self.retention.check().map_err(anyhow::Error::msg)?;
        self.rules.check().map_err(anyhow::Error::msg)
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        Some(self.cluster_id.clone()).filter(|id| !id.as_str().is_empty())
    }

    pub fn folder(&self) -> Folder {
        let under_home = self.data_dir.strip_prefix("~").ok().zip(std::env::home_dir());
        Folder::new(under_home.map_or_else(|| self.data_dir.clone(), |(rest, home)| home.join(rest)))
    }
}

fn explain(error: figment::Error) -> anyhow::Error {
    match &error.path[..] {
        [] => anyhow::anyhow!("{}", error.kind),
        path => anyhow::anyhow!("{}: {}", path.join("."), error.kind),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shipped_file_lists_every_setting_with_its_default() {
        let listed: toml::Value = toml::from_str(include_str!("../config/machinist.toml")).unwrap();
        assert_eq!(listed, toml::Value::try_from(Settings::default()).unwrap());
    }
}
