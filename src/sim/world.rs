//! The real daemon between a simulated cluster and a simulated EC2, on one thread, in simulated time.

use std::{rc::Rc, time::Duration};

use tokio::{
    sync::{oneshot, watch},
    task::{JoinHandle, LocalSet},
    time::Instant,
};

use super::{Kubelets, SimCloud, SimCluster, Timing, User, play_kubelets, term::Wiring};
use crate::{
    actors::{Clock, Vitals},
    api::{ids::Digest, time::WallTime},
    journal::{Folder, Journal},
    leadership::Term,
    metrics::Metrics,
    rules::seen::MachineSeen,
    settings::Settings,
};

pub struct World {
    pub user: User,
    pub cluster: SimCluster,
    pub ec2: SimCloud,
    pub kubelets: Rc<Kubelets>,
    pub clock: Clock,
    pub folder: Folder,
    /// Read at each start.
    pub settings: Settings,
    pub observing: bool,
    /// Shared by all starts.
    pub metrics: Metrics,
    daemon: Option<Daemon>,
    starts: u32,
}

struct Daemon {
    task: JoinHandle<anyhow::Result<()>>,
    stop: oneshot::Sender<()>,
    vitals: watch::Receiver<Vitals>,
}

impl std::ops::Deref for World {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl World {
    /// Plays `script` in a new world whose clock starts at `from`. Time jumps ahead whenever everything waits.
    pub fn simulate<T>(folder: &Folder, from: WallTime, script: impl AsyncFnOnce(&mut World) -> T) -> T {
        // The Kubernetes client draws its jitter from this thread's generator. So do temporary files their names, which
        // must not repeat afterwards.
        let before = fastrand::get_seed();
        fastrand::seed(0);
        Clock::jump(0);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let played = LocalSet::new().block_on(&runtime.expect("a runtime without I/O can be built"), async {
            let (settings, clock) = (Settings::default(), Clock::Simulated { from, at: Instant::now(), skewed: false });
            let (cluster, ec2) = (SimCluster::new(clock), SimCloud::new(clock, Timing::default()));
            let user = User::new(cluster.connect(&settings.namespace, None).acting_as("kubectl"));
            user.install(&[]).await.expect("the simulated cluster is empty");
            let kubelets = play_kubelets(&user.kube, &ec2, clock);
            script(&mut Self {
                user,
                cluster,
                ec2,
                kubelets,
                clock,
                folder: folder.clone(),
                settings,
                observing: false,
                metrics: Metrics::default(),
                daemon: None,
                starts: 0,
            })
            .await
        });
        fastrand::seed(before);
        played
    }

    pub async fn start(&mut self) {
        assert!(self.daemon.is_none(), "the daemon is running already");
        self.starts += 1;
        let (wiring, seed) = (Wiring::new(self, "daemon"), Digest::of(&self.starts));
        let opened = Journal::open_simulated(&self.folder).expect("the journal opens");
        let ((stop, stopped), vitals) = (oneshot::channel(), wiring.vitals.subscribe());
        let term = Term { over: Box::pin(async { drop(stopped.await) }), fence: None };
        let task = tokio::task::spawn_local(async move { wiring.act(opened, seed, term).await });
        self.daemon = Some(Daemon { task, stop, vitals });
    }

    pub fn is_running(&self) -> bool {
        self.daemon.is_some()
    }

    pub fn is_ready(&self) -> bool {
        self.daemon.as_ref().is_some_and(|daemon| daemon.vitals.borrow().synced)
    }

    /// As SIGTERM does.
    pub async fn stop(&mut self) {
        let Daemon { task, stop, .. } = self.daemon.take().expect("the daemon is running");
        drop(stop);
        task.await.expect("the daemon does not panic").expect("the daemon stops cleanly");
    }

    /// As SIGKILL does.
    pub async fn crash(&mut self) {
        let daemon = self.daemon.take().expect("the daemon is running");
        daemon.task.abort();
        assert!(daemon.task.await.is_err_and(|error| error.is_cancelled()), "the daemon had already ended");
    }

    /// Sets the Ready condition of these Machines' Nodes.
    pub async fn set_ready(&self, machines: &[MachineSeen], status: &str) {
        for node in machines.iter().filter_map(|machine| machine.status.node.as_ref()) {
            self.set_condition(node.name.as_str(), "Ready", status, self.clock.now())
                .await
                .expect("the Node is written");
        }
    }

    /// Sets the daemon's wall clock that many milliseconds off everyone else's.
    pub fn jump_clock(&self, milliseconds: i64) {
        Clock::jump(milliseconds);
    }

    pub async fn pass(&self, seconds: u64) {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
    }
}
