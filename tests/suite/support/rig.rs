//! The real binary on a real API server, with the simulated EC2 served over HTTP from this process.

use std::time::Duration;

use machinist::{
    actors::Clock,
    cli::crds,
    sim::{SimCloud, Timing, User, play_kubelets, serve_ec2},
};

use super::{Cluster, Home};

pub struct Rig {
    pub home: Home,
    pub ec2: SimCloud,
    pub cluster: Cluster,
}

impl Rig {
    /// Instances take a second for each step. Needs an actix runtime.
    pub async fn start() -> Self {
        let (cluster, second) = (Cluster::start().await, Duration::from_secs(1));
        cluster.user.install(&crds()).await.unwrap();
        let ec2 = SimCloud::new(
            Clock::System,
            Timing { pending: second, join: second, shutting_down: second, ..Timing::default() },
        );
        play_kubelets(&cluster.user.kube, &ec2, Clock::System);
        let address = serve_ec2(ec2.clone(), ([127, 0, 0, 1], 0).into()).unwrap();
        let mut home = Home::new();
        home.env.push(("KUBECONFIG", cluster.kubeconfig.display().to_string()));
        home.env.push(("AWS_ENDPOINT_URL", format!("http://{address}")));
        Self { home, ec2, cluster }
    }
}

impl std::ops::Deref for Rig {
    type Target = User;

    fn deref(&self) -> &User {
        &self.cluster.user
    }
}
