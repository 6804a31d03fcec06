//! Tells news from noise, so that an idle fleet adds nothing to the log.

use super::Facts;
use crate::{
    api::time::Span,
    rules::{event::Event, record::LogTime},
};

/// While an instance stays absent, one look-up in this long is recorded.
const ABSENCE_STEP: Span = Span::seconds(30);

impl Facts {
    pub fn is_news(&self, event: &Event, now: LogTime) -> bool {
        match event {
            Event::Started(_) | Event::Outcome { .. } => true,
            Event::Asked { .. } | Event::Remark(_) | Event::Certificate(_) => true,
            Event::Synced(kind) => !self.synced.contains(kind),
            Event::Unsynced(kind) => self.synced.contains(kind),
            Event::Machine(seen) => self.machines.get(&seen.name).is_none_or(|held| held.seen != *seen),
            Event::Set(seen) => self.sets.get(&seen.name).is_none_or(|held| held.seen != **seen),
            Event::Node(seen) => self.nodes.get(&seen.name).is_none_or(|held| held.seen != *seen),
            Event::Check(seen) => self.checks.get(&seen.name) != Some(seen),
            Event::Controls(seen) => self.controls.as_ref() != Some(seen),
            Event::Autoscaling(observed) => self.autoscaling.is_news(observed),
            Event::Book { version, .. } => self.book_version != *version,
            Event::Notice { instance, notice } => self.is_new_notice(instance, notice, now),
            Event::Gone(object) => self.uid(object).is_some(),
            Event::Infrastructure(seen) => self.infrastructure != *seen,
            Event::Ledger { version, .. } => self.ledger_version != *version,
            Event::Access { scope, account } => match (self.access.get(scope), account) {
                (Some(Err(held)), Err(failure)) => !held.is_like(failure),
                (held, _) => held != Some(account),
            },
            Event::TaggingDenied(scope) => !self.tagging_denied.contains(scope),
            Event::Instance(seen) => match self.instances.get(&seen.id) {
                Some(held) if !seen.state.can_follow(held.state) || (held.visible && !seen.visible) => false,
                Some(held) => held != seen || self.absences.contains_key(&seen.id),
                None => !seen.state.is_ending() || self.is_spoken_for(seen),
            },
            Event::InstanceAbsent { id, account } => {
                let due = |held: &super::Absence| !held.is_long(self.policy()) && now >= held.last + ABSENCE_STEP;
                self.index.claimants.get(id).next().is_some()
                    && self.absences.get(id).is_none_or(|held| held.account != *account || due(held))
            }
            Event::InstanceUnlisted(id) => self.instances.get(id).is_some_and(|held| !self.is_spoken_for(held)),
        }
    }
}
