//! `machinist termination-handler`

use anyhow::{Result, ensure};

use crate::{api::time::Span, cluster::Kube, notices::watch_metadata, settings::Settings};

const EC2_METADATA: &str = "http://169.254.169.254";

#[derive(clap::Args)]
pub struct Args {
    /// The Node that this instance is
    #[arg(long, env = "NODE_NAME")]
    node_name: String,
    /// The instance metadata service
    #[arg(long, value_name = "URL", env = "AWS_EC2_METADATA_SERVICE_ENDPOINT", default_value = EC2_METADATA)]
    metadata_endpoint: String,
    /// How often to ask it
    #[arg(long, value_name = "TIME", default_value = "2s")]
    poll_interval: Span,
}

pub fn run(args: Args, settings: &Settings) -> Result<()> {
    let disabled = std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    ensure!(
        !disabled || args.metadata_endpoint != EC2_METADATA,
        "AWS_EC2_METADATA_DISABLED is set; unset it, or name a stand-in with --metadata-endpoint"
    );
    ensure!(args.poll_interval > Span::ZERO, "--poll-interval must be above 0");
    super::start_logging(settings)?;
    actix::System::new().block_on(async {
        let stop = super::stop_signal()?;
        let kube = Kube::connect(&settings.namespace).await?.acting_as("machinist-termination-handler");
        tracing::info!("listening for a spot notice");
        tokio::select! {
            result = watch_metadata(&kube, &args.node_name, &args.metadata_endpoint, args.poll_interval.duration()) => result,
            () = stop => Ok(()),
        }
    })
}
