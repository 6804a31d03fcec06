//! The sentence that opens a machine's story.

use itertools::Itertools;

use super::machine::{Account, Deletion};
use crate::rules::{
    bystander::Approval,
    reason::{Reason, suffix},
    record::Subject,
};

impl Account<'_> {
    pub fn answer(&self, subject: &Subject) -> String {
        let names = [
            subject.machine.as_ref().map(|name| ("Machine", name.as_str())),
            subject.node.as_ref().map(|name| ("Node", name.as_str())),
            subject.instance.as_ref().map(|id| ("Instance", id.as_str())),
        ];
        let mut names = names.into_iter().flatten();
        let (kind, name) = names.next().unwrap_or_default();
        let others = names.map(|(kind, name)| format!("{} {name}", kind.to_lowercase())).join(", ");
        let others = if others.is_empty() { others } else { format!(" ({others})") };
        let fate = if subject.machine.is_some() { self.fate() } else { self.fate_without_machine() };
        format!("{kind} {name}{others} {fate}.")
    }

    fn terminated_outside(&self) -> Option<String> {
        let instance = self.instance.filter(|_| self.ended_first)?;
        let reason = instance.state_reason.as_ref().map_or("; EC2 gives no reason".into(), |code| format!(": {code}"));
        Some(format!("was terminated outside machinist{reason}"))
    }

    fn has_ended(&self) -> bool {
        self.terminated.is_some() || self.instance.is_some_and(|instance| instance.state.is_ending())
    }

    /// Whether the answer is in the past tense, and so stays true after the record ends.
    pub fn is_finished(&self, subject: &Subject) -> bool {
        self.has_ended() || if subject.machine.is_some() { self.gone } else { self.node_gone }
    }

    fn fate(&self) -> String {
        let waiting = self.waits.values().next().filter(|_| !self.gone);
        match (self.terminated_outside(), self.deletion.as_ref().map(|deletion| self.cause(deletion))) {
            (Some(outside), _) => outside,
            (_, Some(cause)) if matches!(self.deletion, Some(Deletion::BetweenJournals(_))) => format!("went {cause}"),
            (_, Some(cause)) if self.has_ended() => format!("was terminated {cause}"),
            (_, Some(cause)) if self.gone => format!("was deleted {cause}"),
            (_, Some(cause)) => {
                let waiting = waiting.map(|reason| format!(", and is waiting: {reason}")).unwrap_or_default();
                format!("is being deleted {cause}{waiting}")
            }
            _ => self.standing(),
        }
    }

    fn cause(&self, deletion: &Deletion) -> String {
        let asked =
            |user: &Option<&str>| user.map(|user| format!("; the request came from user {user}")).unwrap_or_default();
        match (deletion, self.confession()) {
            (Deletion::Ours { reason, user }, _) => format!("because {reason}{}", asked(user)),
            (Deletion::BetweenJournals(when), _) => format!("{when}; the cause is not recorded"),
            (Deletion::BeforeHistory, _) => "after its Machine was deleted, before this history begins".into(),
            (Deletion::Outside { user: Some(user), after: None, .. }, None) => {
                format!("because user {user} deleted its Machine")
            }
            (Deletion::Outside { user, after: Some(scaled), marked_by }, remark)
                if remark.is_none_or(|r| r.reason == "ScaleDown") =>
            {
                let (from, marked) =
                    (scaled.from.unwrap_or_default(), marked_by.map(|by| format!("; {by} had marked it")));
                format!(
                    "after its Machine was deleted {}, just after set {} was scaled from {from} to {}{}{}",
                    user.map_or("outside machinist".into(), |user| format!("by user {user}")),
                    scaled.set,
                    scaled.to,
                    scaled.by(),
                    marked.unwrap_or_default()
                )
            }
            (Deletion::Outside { user, .. }, Some(remark)) => {
                format!("after its Machine was deleted outside machinist; {remark}{}", asked(user))
            }
            (Deletion::Outside { .. }, None) => {
                "because its Machine was deleted outside machinist; the record does not say by whom".into()
            }
        }
    }

    fn standing(&self) -> String {
        let Some(machine) = self.machine else {
            return if self.observing {
                "would have been created, but machinist only observes"
            } else {
                "has not been seen in the cluster since machinist decided to create it"
            }
            .into();
        };
        if let Some(hold) = self.hold {
            let sickness = self.sickness.map(|finding| format!(", although {finding}")).unwrap_or_default();
            return format!("is not being removed{sickness}: {hold}");
        }
        // An observer that cannot read EC2 waits for nothing; its notes say what it lacks.
        let mut waits =
            self.waits.values().filter(|reason| !(self.observing && matches!(reason, Reason::Ec2Unreadable(_))));
        match (self.failure, self.unapproved(false), waits.next_back(), self.node) {
            (Some(reason), ..) => format!("has failed: {reason}"),
            _ if machine.has_failed() => format!("has failed{}", suffix(": ", &machine.status.error_message)),
            (_, Some(request), _, None) => format!("has no node because its {request}"),
            _ if let Some(finding) = self.sickness => format!("is unhealthy: {finding}"),
            (_, _, Some(reason), _) => format!("is waiting: {reason}"),
            (.., Some(_)) if self.node_gone => "has lost its Node, which was deleted outside machinist".into(),
            (.., Some(node)) if node.is_ready() => "is running, and its node is Ready".into(),
            (.., Some(_)) => "is running, but its node is not Ready".into(),
            _ => "has no node yet".into(),
        }
    }

    fn fate_without_machine(&self) -> String {
        match (self.terminated, self.terminated_outside(), self.unapproved(false)) {
            (Some(reason), ..) => format!("was terminated because {reason}"),
            (_, Some(outside), _) => outside,
            (.., Some(request)) if self.node.is_none() => {
                format!("has not joined because its {request}; no Machine lists it")
            }
            _ if let Some(when) = self.went => format!("had no Machine, and went {when}; the cause is not recorded"),
            _ if self.node_gone => "had no Machine, and was deleted outside machinist".into(),
            _ => "belongs to no Machine, so machinist leaves it alone".into(),
        }
    }

    fn unapproved(&self, serving: bool) -> Option<String> {
        self.certificates
            .get(&serving)
            .filter(|request| request.approval != Approval::Approved)
            .map(ToString::to_string)
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(deletion) = self.deletion.as_ref().filter(|_| self.ended_first) {
            notes.push(format!("It was then removed {}.", self.cause(deletion)));
        }
        if let Some(when) = self.went.filter(|_| !matches!(self.deletion, None | Some(Deletion::BetweenJournals(_)))) {
            notes.push(format!("The Machine went {when}."));
        }
        if let Some(request) = self.unapproved(true).filter(|_| self.deletion.is_none()) {
            notes.push(format!("Its {request}, so `kubectl logs` and `exec` can fail on this node."));
        }
        if let Some(hold) = self.spared_by.filter(|_| self.hold.is_none() && self.deletion.is_none()) {
            notes.push(format!("It was spared earlier, when its removal was held: {hold}."));
        }
        if !self.observing {
            return notes;
        }
        let deleted = matches!(self.deletion, Some(Deletion::Outside { .. }));
        notes.push(match (self.withheld_removal.filter(|_| self.held_back.is_none()), self.held_back) {
            (Some(reason), _) => {
                format!("machinist was only observing. It would have removed this machine because {reason}.")
            }
            (_, Some(reason)) => {
                format!("machinist was only observing. It would have held this removal back: {reason}.")
            }
            _ if deleted => "machinist was only observing, and had not itself decided to remove this machine.".into(),
            _ => "machinist was only observing.".into(),
        });
        notes.extend(self.ec2_unreadable.map(|reason| format!("Only the Kubernetes side is on the record. {reason}.")));
        notes
    }
}
