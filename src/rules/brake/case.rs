//! The case for removing one Machine, made afresh each turn so that nothing is done on an old finding.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::Hold;
use crate::{
    api::{ids::CheckName, keys, time::Span},
    rules::{
        facts::{Facts, MachineFacts},
        health::{Census, CheckSeen, Health, Notice, Remedy, Symptom, diagnose},
        record::{LogTime, Seq},
        seen::InstanceState,
    },
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Grounds {
    #[display("health check {check} found that {symptom}{} ({census})", lasted(*lasted_for))]
    Check { check: CheckName, symptom: Symptom, lasted_for: Span, census: Census },
    #[display("{_0}")]
    Notice(Notice),
}

fn lasted(span: Span) -> String {
    if span < Span::seconds(1) { String::new() } else { format!(", for {} in all", Span::seconds(span.0 / 1000)) }
}

pub struct Case<'a> {
    pub machine: &'a MachineFacts,
    pub grounds: Grounds,
    pub cause: Seq,
    pub remedy: Remedy,
    /// What stands in the way whatever the brake says.
    pub bar: Option<Hold>,
}

impl<'a> Case<'a> {
    /// The strongest case: one that nothing bars, that has yet to be acted on, and of those a spot interruption.
    pub fn against(machine: &'a MachineFacts, facts: &'a Facts, now: LogTime) -> Option<Self> {
        let by_checks = machine
            .condemned
            .iter()
            .filter_map(|(name, &(cause, _))| Self::by_check(machine, facts.checks.get(name)?, cause, facts, now));
        let cases = Self::by_notice(machine, facts).into_iter().chain(by_checks).map(|mut case| {
            let unowned = case.remedy == Remedy::Delete && machine.seen.owner.is_none();
            case.bar = facts.pause(machine.seen.set().as_ref()).or(case.bar).or(unowned.then_some(Hold::NoOwner));
            case
        });
        cases.min_by_key(|case| (case.bar.is_some(), case.is_handed_over(), !case.is_interruption()))
    }

    fn by_notice(machine: &'a MachineFacts, facts: &Facts) -> Option<Self> {
        let (notice, cause) = machine.notice.clone()?;
        let heeded = notice != Notice::Rebalance || facts.policy().act_on_rebalance;
        let ours = machine.seen.hands_off.is_none();
        (heeded && ours).then_some(Self {
            machine,
            grounds: Grounds::Notice(notice),
            cause,
            remedy: Remedy::Delete,
            bar: None,
        })
    }

    fn by_check(
        machine: &'a MachineFacts,
        check: &'a CheckSeen,
        cause: Seq,
        facts: &Facts,
        now: LogTime,
    ) -> Option<Self> {
        let applies = check.hands_off.is_none() && check.selector.matches(&machine.seen.labels);
        let Health::Sick { symptom, since } = applies.then(|| diagnose(check, machine, facts, now))? else {
            return None;
        };
        let census = Census::take(check, facts);
        let bar = match (check.paused, census.allows_repair()) {
            (true, _) => Some(Hold::CheckPaused(check.name.clone())),
            (_, false) => Some(Hold::TooManyUnhealthy(check.name.clone())),
            _ => None,
        };
        // There is nothing to reboot in a Machine that has failed.
        let beyond_reboot = check.remedy == Remedy::Annotation && machine.seen.has_failed();
        let remedy = if beyond_reboot { Remedy::Delete } else { check.remedy.clone() };
        let grounds = Grounds::Check { check: check.name.clone(), symptom, lasted_for: now.since(since), census };
        Some(Self { machine, grounds, cause, remedy, bar })
    }

    pub fn symptom(&self) -> Option<&Symptom> {
        match &self.grounds {
            Grounds::Check { symptom, .. } => Some(symptom),
            Grounds::Notice(_) => None,
        }
    }

    /// The instance goes in two minutes whatever we do.
    pub fn is_interruption(&self) -> bool {
        self.grounds == Grounds::Notice(Notice::Interruption) || self.symptom().is_some_and(Symptom::is_interruption)
    }

    /// Removing a Machine that has no instance takes nothing from the cluster.
    pub fn is_empty_shell(&self, facts: &Facts) -> bool {
        let seen = &self.machine.seen;
        let ended = |id| facts.instances.get(&id).is_some_and(|instance| InstanceState::is_ending(instance.state));
        facts.instance_of(seen).map_or(!seen.has_had_instance(), ended)
    }

    /// Another controller has been asked already.
    pub fn is_handed_over(&self) -> bool {
        let annotations = &self.machine.seen.annotations;
        match self.remedy {
            Remedy::Delete => false,
            Remedy::Template(_) => annotations.contains_key(keys::REMEDIATED_FOR),
            Remedy::Annotation => annotations.contains_key(keys::BARE_METAL_REMEDIATION),
        }
    }
}
