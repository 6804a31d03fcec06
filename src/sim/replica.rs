//! A daemon in the simulated world that competes for the Lease, as each real one does.

use tokio::{
    sync::{oneshot, watch},
    task::JoinHandle,
};

use super::{World, term::Wiring};
use crate::{
    api::ids::Digest,
    journal::{Folder, Journal},
    leadership::{Election, Standing, Term},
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
        let (wiring, (announce, standing)) = (Wiring::new(self, name), watch::channel(Standing::default()));
        let (process, vitals) = (fastrand::u32(..).to_string(), wiring.vitals.subscribe());
        let election = Election::new(wiring.kube.clone(), wiring.clock, name, &process, announce, vitals);
        let act = async move |opened, term: Term<'_>| wiring.act(opened, Digest::of(&fastrand::u64(..)), term).await;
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
