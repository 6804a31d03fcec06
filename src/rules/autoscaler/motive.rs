//! Why the autoscaler acts, or does not, with the evidence.

use std::fmt;

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{
    api::{ids::SetName, time::Span},
    rules::{failure::Failure, reason::Reason},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
pub enum Motive {
    #[display("{pods} could not be scheduled, so the autoscaler raised set {set} from {from} to {to}")]
    PodsPending { pods: Pods, set: SetName, from: u32, to: u32 },
    #[display("set {set} is below its minimum of {min}")]
    BelowMinimum { set: SetName, min: u32 },
    #[display("no machine is added for {pods}: {obstacle}")]
    NoScaleUp { pods: Pods, obstacle: String },

    #[display("the autoscaler found that its node had run only DaemonSet and mirror pods for {_0}")]
    NodeUnneeded(Span),
    #[display("the autoscaler chose it as unneeded before this journal began")]
    ChosenEarlier,
    #[display("the node stays: {_0}")]
    NodeKept(String),
    #[display("it failed before it had an instance, so the autoscaler gave it up: {_0}")]
    NeverLaunched(String),

    #[display("EC2 has had no capacity for it for {waited}, and its set is autoscaled: {failure}")]
    NoCapacity { waited: Span, failure: Failure },
    #[display("the size of instance type {name} is unknown, so no autoscaler can start the set from zero: {failure}")]
    UnknownSize { name: String, failure: Failure },
    #[display("the autoscaler is idle: {_0}")]
    AutoscalerIdle(String),
    #[display("{_0}")]
    NotHonoured(String),
}

impl From<Motive> for Reason {
    fn from(motive: Motive) -> Self {
        Self::Autoscaling(Box::new(motive))
    }
}

/// Some pods, the first few by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pods {
    pub count: u32,
    pub names: Vec<String>,
}

impl Pods {
    pub const NAMED: usize = 5;

    pub fn add(&mut self, count: u32, names: impl IntoIterator<Item = impl ToString>) {
        let room = (Self::NAMED - self.names.len()).min(count as usize);
        self.names.extend(names.into_iter().take(room).map(|name| name.to_string()));
        self.count += count;
    }
}

impl fmt::Display for Pods {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let names = self.names.iter().format(", ");
        match (self.count, self.count as usize - self.names.len()) {
            (1, 0) => write!(f, "pod {names}"),
            (_, 0) => write!(f, "pods {names}"),
            (1, _) => write!(f, "a pod"),
            (count, _) if self.names.is_empty() => write!(f, "{count} pods"),
            (count, _) => write!(f, "{count} pods (such as {names})"),
        }
    }
}
