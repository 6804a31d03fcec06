//! `machinist takeover` and `handback`. They ask the running daemon through the cluster, and wait for it.

use std::{io::Write, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio::time::{sleep, timeout};

use crate::{
    api::time::Span,
    cluster::Kube,
    leadership::{Survey, Takeover},
    settings::Settings,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Have the daemon take the fleet over from OpenShift's own controllers
    Takeover(Args),
    /// Have the daemon give the fleet back to them
    Handback(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// How long to wait for it; 0 only asks
    #[arg(long, value_name = "TIME", default_value = "10m")]
    wait: Span,
}

fn say(text: &str) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

impl Command {
    pub fn run(self, settings: &Settings) -> Result<()> {
        actix::System::new().block_on(async {
            let kube = Kube::connect(&settings.namespace).await?.acting_as("machinist-cli");
            let namespace = &settings.namespace;
            let survey = Survey::take(&kube).await.with_context(|| format!("cannot read the Leases in {namespace}"))?;
            ensure!(survey.has_stock, "no stock controller has a Lease in {namespace}");
            match self {
                Self::Takeover(args) => take_over(&kube, &survey, args).await,
                Self::Handback(args) => hand_back(&kube, &survey, args).await,
            }
        })
    }
}

async fn take_over(kube: &Kube, survey: &Survey, args: Args) -> Result<()> {
    // A request left standing would make some later start seize the fleet, with no one watching.
    ensure!(
        survey.leader.is_some(),
        "no daemon is ready to take over in {}; start `machinist run`, without --observe",
        kube.namespace
    );
    if survey.takeover == Some(Takeover::Held) && !survey.stock_active {
        return say("machinist has the fleet already.");
    }
    Takeover::Requested.write(kube).await?;
    say("Asked the daemon to hold the stock controllers' Leases. It acts once they must have stopped, in 135 s.")?;
    args.wait_for(kube, |now| now.takeover == Some(Takeover::Held)).await
}

async fn hand_back(kube: &Kube, survey: &Survey, args: Args) -> Result<()> {
    match survey.takeover {
        state if state != Some(Takeover::Requested) && survey.stock_active && !survey.holding => {
            return say("The stock controllers have the fleet already.");
        }
        Some(Takeover::Held | Takeover::HandingBack) => {
            Takeover::HandingBack.write(kube).await?;
            say("Asked the daemon to finish its launches, write every instance id and Name tag, and let go.")?;
            say("The stock controllers know nothing of machinist's pauses or its brake: both end with the handback.")?;
        }
        // Until a takeover is complete we must not act, not even to settle.
        _ => {
            Takeover::HandedBack.write(kube).await?;
            say("Asked the daemon to let go of the stock controllers' Leases, and not to act.")?;
        }
    }
    let settling = matches!(survey.takeover, Some(Takeover::Held | Takeover::HandingBack));
    if survey.leader.is_none() && (survey.holding || settling) {
        bail!(
            "no daemon is running to do it. The request stands, and the stock controllers resume by themselves \
             within two minutes"
        );
    }
    args.wait_for(kube, |now| now.takeover == Some(Takeover::HandedBack) && !now.holding).await
}

impl Args {
    async fn wait_for(&self, kube: &Kube, is_done: impl Fn(Survey) -> bool) -> Result<()> {
        let done = async {
            while !Survey::take(kube).await.is_ok_and(&is_done) {
                sleep(Duration::from_secs(1)).await;
            }
        };
        match self.wait {
            Span::ZERO => Ok(()),
            wait if timeout(wait.duration(), done).await.is_ok() => say("Done."),
            wait => bail!(
                "not done after {wait}. The request stands; the daemon's log and `machinist status` say what it waits for"
            ),
        }
    }
}
