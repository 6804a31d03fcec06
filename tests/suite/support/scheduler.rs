//! A real kube-scheduler for a rig's cluster.

use std::process::Command;

use super::{Process, Rig};

impl Rig {
    pub fn scheduler(&self) -> Process {
        let mut command = Command::new("kube-scheduler");
        command.arg("--kubeconfig").arg(&self.cluster.kubeconfig).args(["--secure-port=0", "--leader-elect=false"]);
        Process::spawn(&mut command, self.home.path("kube-scheduler.log"))
    }
}
