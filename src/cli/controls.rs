//! `machinist pause`, `resume` and `lift`. They write to the cluster, where the daemon sees and records the change.

use std::io::Write;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};

use crate::{
    actors::Clock,
    api::{keys, time::Span},
    cluster::{Kube, Resource, set_controls},
    settings::Settings,
    text::plain,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop all automatic removal of machines: repairs, notices and scale-downs
    Pause {
        /// Why, for the record
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        reason: String,
        /// Only this MachineSet
        #[arg(long)]
        set: Option<String>,
    },
    /// End a pause
    Resume {
        /// The MachineSet whose own pause ends
        #[arg(long)]
        set: Option<String>,
    },
    /// Let repairs past the brake's slots and waits for a time
    Lift {
        /// How long, such as 30m; 0 puts the brake back now
        #[arg(long = "for", value_name = "TIME")]
        span: Span,
        /// Why, for the record
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        reason: String,
    },
}

impl Command {
    pub fn run(self, settings: &Settings) -> Result<()> {
        let said = actix::System::new().block_on(async {
            let kube = Kube::connect(&settings.namespace).await?.acting_as("machinist-cli");
            self.apply(&kube).await.with_context(|| format!("nothing was changed in namespace {}", kube.namespace))
        })?;
        Ok(writeln!(std::io::stdout(), "{}", plain(said))?)
    }

    async fn apply(self, kube: &Kube) -> Result<String> {
        Ok(match self {
            Self::Pause { reason, set } => {
                let whose = set_pause(kube, set.as_deref(), reason.into()).await?;
                format!("Removals from {whose} are paused. Machines that are already deleted still go.")
            }
            Self::Resume { set } => {
                let whose = set_pause(kube, set.as_deref(), Value::Null).await?;
                let left = still_paused(kube).await.unwrap_or_default().join(", ");
                format!("Resumed {whose}.{}", if left.is_empty() { left } else { format!(" Still paused: {left}.") })
            }
            Self::Lift { span: Span::ZERO, .. } => {
                set_controls(kube, json!({keys::LIFT_UNTIL_KEY: null, keys::LIFT_REASON_KEY: null})).await?;
                "The brake is on.".into()
            }
            Self::Lift { span, reason } => {
                let until = (Clock::System.now() + span.duration()).whole_seconds();
                set_controls(kube, json!({keys::LIFT_UNTIL_KEY: until, keys::LIFT_REASON_KEY: reason})).await?;
                format!("The brake is lifted until {until}.")
            }
        })
    }
}

/// Returns what was paused or resumed, in words.
async fn set_pause(kube: &Kube, set: Option<&str>, reason: Value) -> Result<String> {
    let Some(set) = set else {
        set_controls(kube, json!({keys::PAUSE_KEY: reason})).await?;
        return Ok("the fleet".into());
    };
    let patch = json!({"metadata": {"annotations": {keys::PAUSED: reason}}});
    kube.patch(&Resource::SETS, &[set], &patch).await?.with_context(|| format!("there is no MachineSet {set}"))?;
    Ok(format!("set {set}"))
}

async fn still_paused(kube: &Kube) -> Result<Vec<String>> {
    let controls = kube.get(&Resource::CONFIG_MAPS, keys::CONTROLS).await?.unwrap_or_default();
    let paused = |set: crate::cluster::Raw| {
        set.metadata.annotations.as_ref()?.get(keys::PAUSED).map(|_| format!("set {}", set.name()))
    };
    let fleet = controls.data.contains_key(keys::PAUSE_KEY).then(|| "the fleet".into());
    Ok(fleet.into_iter().chain(kube.list(&Resource::SETS, &[], paused).await?).collect())
}
