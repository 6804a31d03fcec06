//! A real kube-scheduler for a rig's cluster.

use super::{Process, Rig};

impl Rig {
    pub fn scheduler(&self) -> Process {
        self.cluster.beside("kube-scheduler", &[])
    }
}
