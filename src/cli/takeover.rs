//! `machinist takeover` and `handback`. They ask the running daemon through the cluster, and wait for it.

use std::{io::Write, time::Duration};

use anyhow::{Result, bail, ensure};
use tokio::time::{sleep, timeout};

use crate::{
    api::time::Span,
    cluster::Kube,
    leadership::{LEASES, OUR_LEASE, STOCK_LEASES, Takeover},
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

impl Command {
    pub fn run(self, settings: &Settings) -> Result<()> {
        actix::System::new().block_on(async {
            let kube = Kube::connect(&settings.namespace).await?.acting_as("machinist-cli");
            let leases = kube.list(&LEASES, &[], |lease| Some(lease.name().to_owned())).await?;
            let namespace = &settings.namespace;
            ensure!(leases.iter().any(|name| STOCK_LEASES.contains(&name.as_str())), "no stock controller has a Lease in {namespace}");
            ensure!(leases.iter().any(|name| name == OUR_LEASE), "no daemon has run in {namespace}; start `machinist run` first");
            let say = |text: &str| writeln!(std::io::stdout(), "{text}");
            let (wanted, args) = match (self, Takeover::read(&kube).await?) {
                (Self::Takeover(_), Some(Takeover::Held)) => return Ok(say("machinist has the fleet already.")?),
                (Self::Takeover(args), _) => {
                    Takeover::Requested.write(&kube).await?;
                    say("Asked the daemon to hold the stock controllers' Leases. It acts once they must have stopped, in 135 s.")?;
                    (Takeover::Held, args)
                }
                (Self::Handback(args), state) => {
                    // Until a takeover is complete we must not act, not even to settle.
                    let acting = matches!(state, Some(Takeover::Held | Takeover::HandingBack));
                    if acting { Takeover::HandingBack } else { Takeover::HandedBack }.write(&kube).await?;
                    say("Asked the daemon to finish its launches, write every instance id and Name tag, and let go.")?;
                    say("The stock controllers know nothing of machinist's pauses or its brake: both end with the handback.")?;
                    (Takeover::HandedBack, args)
                }
            };
            let done = async {
                while Takeover::read(&kube).await.ok().flatten() != Some(wanted) {
                    sleep(Duration::from_secs(1)).await;
                }
            };
            match args.wait {
                Span::ZERO => Ok(()),
                wait if timeout(wait.duration(), done).await.is_ok() => Ok(say("Done.")?),
                wait => bail!("not done after {wait}. The request stands; the daemon's log and `machinist status` say what it waits for"),
            }
        })
    }
}
