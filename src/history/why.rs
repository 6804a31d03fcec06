//! The story of a machine or a set: a sentence, and the records behind it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::{
    api::{ids::MachineName, time::WallTime},
    journal::History,
    rules::{
        action::Verb,
        event::{Event, Object},
        facts::Woken,
        reason::suffix,
        record::{ActorId, Body, Decision, Record, Seq, Subject},
        state::State,
    },
};

#[derive(Debug)]
pub struct Story {
    pub answer: String,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub seq: Seq,
    pub time: WallTime,
    pub action: Option<Verb>,
    pub text: String,
}

#[derive(Default)]
struct Draft {
    subject: Subject,
    lines: Vec<Line>,
    removal: Option<String>,
    terminated: bool,
    gone: bool,
    /// Why it last waited or failed.
    standing: Option<String>,
}

fn names(subject: &Subject, name: &str) -> bool {
    let node = subject.node.as_ref().map(|node| node.as_str());
    subject.machine.as_ref().is_some_and(|machine| machine.as_str() == name)
        || node.is_some_and(|node| node == name || node.split('.').next() == Some(name))
        || subject.instance.as_ref().is_some_and(|id| id.as_str() == name)
}

pub fn why(history: &mut History, name: &str) -> Result<Vec<Story>> {
    let (beginning, mut state) = history.beginning()?;
    let mut machines = BTreeSet::new();
    history.scan(beginning, |record, _| {
        let subject = record.decision().map(|decision| &decision.subject).filter(|subject| names(subject, name));
        machines.extend(subject.and_then(|subject| subject.machine.clone()));
        Ok(())
    })?;

    let (mut drafts, mut set_lines) = (BTreeMap::<MachineName, Draft>::new(), Vec::new());
    let (mut stories, mut scalings) = (Vec::new(), BTreeMap::new());
    history.scan(beginning, |record, _| {
        let line = |action, text| Line { seq: record.seq, time: record.stamp.time, action, text };
        match &record.body {
            Body::Event(Event::Set(set)) => {
                let before = state.facts.sets.get(&set.name).map(|held| held.seen.replicas);
                if before != Some(set.replicas) {
                    let (from, by) =
                        (before.map(|from| format!("{from} → ")).unwrap_or_default(), suffix(" by ", &set.scaled_by));
                    let line = line(None, format!("{}: replicas {from}{}{by}", set.name, set.replicas));
                    set_lines.extend((set.name.as_str() == name).then(|| line.clone()));
                    scalings.insert(set.name.clone(), line);
                }
            }
            Body::Decision(decision)
                if decision.actor == ActorId::Set(name.into()) && !decision.action.verb().is_routine() =>
            {
                let machine =
                    decision.subject.machine.as_ref().map(|machine| format!("{machine}: ")).unwrap_or_default();
                set_lines.push(line(Some(decision.action.verb()), format!("{machine}{}", decision.reason)));
            }
            _ => {}
        }
        for machine in about(&record).into_iter().filter(|machine| machines.contains(*machine)) {
            let draft = drafts.entry(machine.clone()).or_default();
            let cause = record
                .decision()
                .and_then(|d| scalings.get(d.subject.set.as_ref()?).filter(|line| Some(line.seq) == d.cause));
            draft.lines.extend(cause.cloned());
            draft.add(&record, &state);
            if draft.gone {
                stories.extend(drafts.remove(machine).map(Draft::finish));
            }
        }
        state.fold(&record, &mut Woken::new());
        Ok(())
    })?;
    stories.extend(drafts.into_values().map(Draft::finish));
    if !set_lines.is_empty() {
        let now = state.facts.sets.get(&name.into()).map(|set| &set.seen);
        let standing = now.map_or("is gone".into(), |set| {
            format!("has {} of {} machines ready", set.status.ready_replicas, set.replicas)
        });
        stories.push(Story { answer: format!("Set {name} {standing}."), lines: set_lines });
    }
    ensure!(!stories.is_empty(), "the record has no machine, node, instance or set named {name:?}");
    Ok(stories)
}

fn about(record: &Record) -> Vec<&MachineName> {
    match &record.body {
        Body::Decision(decision) => decision.subject.machine.iter().chain(decision.action.machines()).collect(),
        Body::Event(Event::Machine(seen)) => vec![&seen.name],
        Body::Event(Event::Gone(Object::Machine(name))) => vec![name],
        Body::Event(_) => Vec::new(),
    }
}

impl Draft {
    fn add(&mut self, record: &Record, before: &State) {
        let mut say = |action, text| self.lines.push(Line { seq: record.seq, time: record.stamp.time, action, text });
        match &record.body {
            Body::Event(Event::Machine(seen)) => {
                let held = before.facts.machines.get(&seen.name).map(|held| &held.seen);
                if let Some(mark) = seen.mark.as_ref().filter(|_| held.is_none_or(|held| held.mark.is_none())) {
                    say(None, format!("marked for deletion{}", suffix(" by ", &mark.by)));
                }
                if seen.deleted.is_some() && self.removal.is_none() {
                    say(None, "the Machine was deleted outside machinist".into());
                    self.removal = Some("its Machine was deleted outside machinist".into());
                }
            }
            Body::Event(_) => self.gone = true,
            Body::Decision(decision) => {
                let verb = decision.action.verb();
                if !verb.is_routine() {
                    say(Some(verb), decision.reason.to_string());
                }
                self.note(decision);
            }
        }
    }

    fn note(&mut self, decision: &Decision) {
        let (known, new) = (std::mem::take(&mut self.subject), decision.subject.clone());
        self.subject = Subject {
            set: new.set.or(known.set),
            machine: new.machine.or(known.machine),
            node: new.node.or(known.node),
            instance: new.instance.or(known.instance),
        };
        match decision.action.verb() {
            Verb::Remove => self.removal = Some(decision.reason.to_string()),
            Verb::Terminate => self.terminated = true,
            Verb::Requeue => self.standing = Some(format!("is waiting: {}", decision.reason)),
            Verb::Fail => self.standing = Some(format!("has failed: {}", decision.reason)),
            Verb::Resume if !self.standing.as_ref().is_some_and(|standing| standing.starts_with("has failed")) => {
                self.standing = None
            }
            _ => {}
        }
    }

    fn finish(mut self) -> Story {
        let Subject { machine, node, instance, .. } = self.subject;
        let parts = [node.map(|node| format!("node {node}")), instance.map(|id| format!("instance {id}"))];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        let parts = if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) };
        let fate = match self.removal {
            Some(reason) if self.terminated => format!("was terminated because {reason}"),
            Some(reason) if self.gone => format!("was deleted because {reason}"),
            Some(reason) => format!("is being deleted because {reason}"),
            None if self.gone => "vanished from the cluster; machinist did not delete it".into(),
            None => self.standing.unwrap_or("is running".into()),
        };
        self.lines.sort_by_key(|line| line.seq);
        Story { answer: format!("Machine {}{parts} {fate}.", machine.unwrap_or_default()), lines: self.lines }
    }
}
