//! `machinist sandbox`: a simulated EC2 over HTTP, and its kubelets in a real cluster.

use std::{io::Write, net::SocketAddr, time::Duration};

use actix::System;
use anyhow::{Context, Result, ensure};

use crate::{
    actors::Clock,
    api::{keys, time::Span},
    cluster::{Kube, Namespace, Raw, Resource},
    settings::Settings,
    sim::{self, SimCloud, Timing, User},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve EC2. It checks no signatures, so only loopback is allowed
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:4599")]
    ec2_listen: SocketAddr,
    /// How long an instance takes to start, to join the cluster, and to shut down
    #[arg(long, value_name = "TIME", default_value = "5s")]
    step: Span,
}

pub fn run(args: Args, settings: &Settings) -> Result<()> {
    ensure!(args.ec2_listen.ip().is_loopback(), "the sandbox serves only on loopback, and {} is not", args.ec2_listen);
    super::start_logging(settings)?;
    System::new().block_on(async {
        let stop = super::stop_signal()?;
        let kube = Kube::connect(&settings.namespace).await?.acting_as("machinist-sandbox");
        refuse_real_machines(&kube).await?;
        User::new(kube.clone()).install(&crate::install::crds()).await.context("cannot prepare the cluster")?;

        let step: Duration = args.step.duration();
        let cloud = SimCloud::new(
            Clock::System,
            Timing { pending: step, join: step, shutting_down: step, ..Timing::default() },
        );
        sim::play_kubelets(&kube, &cloud, Clock::System);
        let address = sim::serve_ec2(cloud, args.ec2_listen)?;
        writeln!(
            std::io::stdout(),
            "A simulated EC2 is serving on http://{address}. Its instances last until this command ends.\n\
             In another shell, start the daemon and give it a set:\n\n  \
             AWS_ENDPOINT_URL=http://{address} AWS_EC2_METADATA_DISABLED=true machinist run -n {namespace}\n  \
             kubectl apply -n {namespace} -f config/examples/workers.yaml",
            namespace = settings.namespace
        )?;
        stop.await;
        Ok(())
    })
}

async fn refuse_real_machines(kube: &Kube) -> Result<()> {
    let real = |machine: Raw| {
        let account = machine.metadata.annotations.as_ref().and_then(|notes| notes.get(keys::HOME_ACCOUNT));
        let launched =
            machine.spec["providerID"].is_string() || machine.status["providerStatus"]["instanceId"].is_string();
        (launched && account.is_none_or(|account| account != sim::ACCOUNT)).then(|| machine.name().to_owned())
    };
    let real = match kube.list(&Resource { namespace: Namespace::None, ..Resource::MACHINES }, &[], real).await {
        Err(failure) if failure.code == "NotFound" => Vec::new(),
        listed => listed.context("cannot list the cluster's Machines")?,
    };
    ensure!(
        real.is_empty(),
        "this cluster has real Machines, such as {}; the sandbox is for a throw-away cluster",
        real[0]
    );
    Ok(())
}
