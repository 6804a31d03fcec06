//! `machinist manifests`

use std::io::{IsTerminal, Write};

use anyhow::{Result, ensure};

use crate::{
    install::{Install, Managing, Options, crds, iam},
    settings::Settings,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    mode: Option<Mode>,
}

#[derive(clap::Subcommand)]
enum Mode {
    /// A daemon that records, with no right to change anything
    Observe(Common),
    /// A daemon that runs the fleet
    Manage {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        managing: Managing,
    },
}

#[derive(clap::Args)]
struct Common {
    #[command(flatten)]
    options: Options,
    /// Print the IAM policy for this install, and not its objects
    #[arg(long)]
    iam_policy: bool,
}

pub fn run(args: Args, settings: Settings) -> Result<()> {
    let print = |text: String| anyhow::Ok(std::io::stdout().write_all(text.as_bytes())?);
    let (common, managing) = match args.mode {
        Some(Mode::Observe(common)) => (common, None),
        Some(Mode::Manage { common, managing }) => (common, Some(managing)),
        None => {
            print(serde_saphyr::to_string_multiple(&crds())?)?;
            if std::io::stderr().is_terminal() {
                eprintln!(
                    "These are the CRDs, for plain Kubernetes only. `manifests observe` and `manage` print a whole install."
                );
            }
            return Ok(());
        }
    };
    let install = Install::new(settings, common.options, managing)?;
    if common.iam_policy {
        let grants = install.grants()?;
        ensure!(!grants.is_empty(), "with --credentials machines, no queue and no archive, machinist needs no policy");
        return print(format!("{:#}\n", iam::policy(&grants)));
    }
    print(serde_saphyr::to_string_multiple(&install.objects()?)?)?;
    install.notes()?.iter().for_each(|note| eprintln!("{note}"));
    Ok(())
}
