//! The settings that rules read. They are recorded at each start, so that replay uses the same ones.

use serde::{Deserialize, Serialize};

use crate::api::time::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub launch_batch: u32,
    pub launch_quiet: Span,
    pub launch_window: Span,
    pub visibility_grace: Span,
    pub volume_detach_timeout: Span,
    pub repair_slots_percent: u32,
    pub repair_settle: Span,
    pub repair_backoff: Span,
    pub repair_backoff_limit: Span,
    pub boot_patience: u32,
    pub act_on_rebalance: bool,
    pub autoscale: bool,
    /// Zero is off.
    pub drain_deadline: Span,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            // The size of call that AWS suggests.
            launch_batch: 100,
            launch_quiet: Span(100),
            launch_window: Span::seconds(1),
            // EC2 promises no bound on how long a new instance stays unlisted; it advises waiting a few minutes.
            visibility_grace: Span::minutes(5),
            volume_detach_timeout: Span::minutes(2),
            repair_slots_percent: 20,
            // A kubelet that has been cut off reports again within about ten seconds.
            repair_settle: Span::seconds(30),
            repair_backoff: Span::seconds(30),
            repair_backoff_limit: Span::minutes(30),
            boot_patience: 4,
            act_on_rebalance: false,
            autoscale: false,
            drain_deadline: Span::ZERO,
        }
    }
}

impl Policy {
    pub fn check(&self) -> Result<(), String> {
        match self {
            _ if !(1..=1000).contains(&self.launch_batch) => Err("rules.launch_batch must be from 1 to 1000".into()),
            _ if self.visibility_grace < Span::minutes(1) => Err("rules.visibility_grace must be at least 1m".into()),
            _ if self.repair_slots_percent > 100 => Err("rules.repair_slots_percent must be from 0 to 100".into()),
            _ if !(1..=10).contains(&self.boot_patience) => Err("rules.boot_patience must be from 1 to 10".into()),
            _ => Ok(()),
        }
    }
}
