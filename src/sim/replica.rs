//! A daemon in the simulated world that competes for the Lease, as each real one does.

use std::rc::Rc;

use tokio::{
    sync::{oneshot, watch},
    task::{JoinHandle, LocalSet},
    time::Instant,
};

use super::World;
use crate::{
    actors::{Clock, Executors, Turns},
    api::ids::Digest,
    journal::{Folder, Journal},
    leadership::{Election, Standing, Term},
    rules::event::Start,
};

pub struct Replica {
    pub name: &'static str,
    pub folder: Folder,
    standing: watch::Receiver<Standing>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl World {
    /// `name` is its seat, its folder beside the world's own, and its connection to the cluster.
    pub fn replica(&self, name: &'static str) -> Replica {
        let folder = Folder::new(self.folder.path().with_file_name(name));
        let clock = Clock::Simulated { from: self.clock.now(), at: Instant::now(), skewed: true };
        let (settings, cloud) = (self.settings.clone(), self.ec2.clone());
        let kube = self.cluster.connect(&settings.namespace, Some(name));
        let (announce, standing) = watch::channel(Standing::default());
        let vitals = watch::Sender::default();
        let election =
            Election::new(kube.clone(), clock, name, &fastrand::u32(..).to_string(), announce, vitals.subscribe());
        let act = async move |journal, term: Term<'_>| {
            let start = Start::new(&settings.namespace, settings.rules.clone(), Digest::of(&fastrand::u64(..)));
            let connect = async |inbox| {
                Ok(Executors::start(kube.fenced(term.fence), Rc::new(cloud.clone()), settings.ec2, inbox))
            };
            let turns = async {
                Turns::start(journal, start, clock, &Default::default(), connect).await?.run(term.over, &vitals).await
            };
            LocalSet::new().run_until(turns).await
        };
        let (own, (stop, stopped)) = (folder.clone(), oneshot::channel());
        let task = tokio::task::spawn_local(election.lead(
            async { drop(stopped.await) },
            async move || Journal::open_simulated(&own),
            act,
        ));
        Replica { name, folder, standing, stop, task }
    }
}

impl Replica {
    pub fn standing(&self) -> Standing {
        self.standing.borrow().clone()
    }

    /// As SIGTERM does.
    pub async fn stop(self) {
        drop(self.stop);
        self.task.await.expect("the daemon does not panic").expect("the daemon stops cleanly");
    }

    pub async fn crash(self) {
        self.task.abort();
        let ended = self.task.await;
        assert!(ended.as_ref().is_err_and(|error| error.is_cancelled()), "{} had already ended: {ended:?}", self.name);
    }
}
