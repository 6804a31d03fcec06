//! Launches instances in batches, so that each Machine gets exactly one.
//!
//! A launch is written to the ledger, a ConfigMap, before EC2 hears of it, and stays there until each of its instances
//! is named by a Machine or ended. Whoever finds it there signs it, and then repeats the same call with the same token.

mod batch;
mod settle;

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    action::Action,
    errands::Setback,
    event::Outcome,
    facts::Facts,
    failure::Class,
    plan::Plan,
    reason::Reason,
    record::{Decision, LogTime, Seq},
    seen::{Scope, Slot},
};
use crate::api::{Labels, ids::*, provider::ProviderSpec, time::Span};

/// One RunInstances call. Everything that it sends is fixed here, before the first attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub token: Token,
    pub group: Digest,
    pub scope: Scope,
    pub spec: Arc<ProviderSpec>,
    pub resolved: Resolved,
    pub tags: Labels,
    /// The instance with launch index `i` belongs to Machine `i`.
    pub machines: Vec<(MachineName, Uid)>,
    pub sender: Sender,
}

/// The one term that may send a launch. Two leaders can overlap, and what EC2 refused to one it may grant to the other.
/// So a term signs a launch in the ledger first, which stops the other from closing it on the strength of a refusal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sender {
    /// The seed of its start.
    pub term: Digest,
    /// Another term had it before.
    pub inherited: bool,
}

/// What a providerSpec's filters and Secrets came to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resolved {
    pub account: AccountId,
    pub image: String,
    pub root_device: Option<String>,
    pub subnet: Option<String>,
    pub security_groups: Vec<String>,
    pub user_data: Option<Digest>,
    /// In a Wavelength Zone, the public address is the carrier's.
    pub carrier: bool,
    pub ip_family: crate::api::provider::IpFamily,
}

impl Launch {
    pub fn slots(&self) -> impl Iterator<Item = (Slot, &(MachineName, Uid))> {
        self.machines.iter().zip(0..).map(|(machine, index)| (Slot { token: self.token.clone(), index }, machine))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launcher {
    groups: BTreeMap<Digest, Group>,
    /// An open launch that is not here was opened before this start, and may have been sent.
    launches: BTreeMap<Token, (Progress, LogTime)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Group {
    resolved: Option<Resolved>,
    setback: Option<Setback>,
    touched: LogTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Progress {
    /// No attempt can have taken effect.
    Unsent,
    /// An attempt at `since` may have taken effect. At `refuted`, EC2 turned down a repeat and was searched for the token.
    InDoubt { since: Option<LogTime>, refuted: Option<LogTime> },
    /// It has all the instances that it will ever have.
    Answered,
}

impl Progress {
    const UNKNOWN: Self = Self::InDoubt { since: None, refuted: None };
}

impl Launcher {
    pub fn decide(&self, facts: &Facts, plan: &mut Plan) {
        let (mut open, close) = settle::decide(self, facts, plan);
        if !facts.is_handing_back() {
            open.extend(batch::decide(self, facts, plan));
        }
        if !(open.is_empty() && close.is_empty()) {
            let reason = Reason::LaunchesChanged { opened: open.len() as u32, closed: close.len() as u32 };
            plan.send(Action::Ledger { version: facts.ledger_version.clone(), open, close }, reason);
        }
    }

    fn progress(&self, token: &Token) -> Progress {
        self.launches.get(token).map_or(Progress::UNKNOWN, |(progress, _)| *progress)
    }

    pub fn decided(&mut self, decision: &Decision, now: LogTime) {
        if let Action::Ledger { open, .. } = &decision.action {
            let progress = |launch: &Launch| if launch.sender.inherited { Progress::UNKNOWN } else { Progress::Unsent };
            self.launches.extend(open.iter().map(|launch| (launch.token.clone(), (progress(launch), now))));
        }
    }

    pub fn finished(&mut self, decision: &Decision, of: Seq, outcome: &Outcome, now: LogTime) {
        // Forgetting is safe: it only makes the launcher look again.
        self.groups.retain(|_, group| now < group.touched + Span::minutes(10));
        self.launches.retain(|_, (_, touched)| now < *touched + Span::minutes(60));
        let group = match (&decision.action, outcome) {
            (Action::Ledger { close, .. }, Outcome::Done) => {
                return self.launches.retain(|token, _| !close.contains(token));
            }
            (Action::Resolve { group, .. }, _) => group,
            (Action::Launch(launch), _) => {
                let progress = match (self.progress(&launch.token), outcome.failure()) {
                    (_, None) => Progress::Answered,
                    (_, Some(failure)) if failure.class == Class::Unknown => {
                        Progress::InDoubt { since: Some(now), refuted: None }
                    }
                    (Progress::Unsent, Some(failure)) if failure.class != Class::Throttled => Progress::Answered,
                    (Progress::InDoubt { since, .. }, Some(failure)) if failure.is_verdict() => {
                        Progress::InDoubt { since, refuted: Some(now) }
                    }
                    (unchanged, Some(_)) => unchanged,
                };
                self.launches.insert(launch.token.clone(), (progress, now));
                &launch.group
            }
            _ => return,
        };
        let group = self.groups.entry(group.clone()).or_default();
        match outcome {
            Outcome::Resolved(resolved) => (group.resolved, group.touched) = (Some((**resolved).clone()), now),
            Outcome::Failed(failure) => {
                let setback = Setback::after(group.setback.take(), failure, of, now);
                *group = Group { resolved: None, setback: Some(setback), touched: now };
            }
            _ => group.setback = None,
        }
    }
}
