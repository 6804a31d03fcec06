//! A log line for each decision, with the fields of `audit -o json`.

use crate::rules::record::Record;

pub fn decision(record: &Record, observing: bool) {
    let Some(decision) = record.decision() else { return };
    let (verb, subject) = (decision.action.verb(), &decision.subject);
    // A level must be a constant.
    macro_rules! log {
        ($level:ident) => {
            tracing::$level!(
                seq = record.seq.0,
                action = <&str>::from(verb),
                code = decision.reason.code(),
                set = subject.set.as_ref().map(|name| name.as_str()),
                machine = subject.machine.as_ref().map(|name| name.as_str()),
                machines = Some(itertools::join(decision.action.machines(), ",")).filter(|names| !names.is_empty()),
                node = subject.node.as_ref().map(|name| name.as_str()),
                instance = subject.instance.as_ref().map(|id| id.as_str()),
                cause = decision.cause.map(|cause| cause.0),
                withheld = (observing && verb.is_withheld_by_observer()).then_some(true),
                "{verb}: {}",
                decision.reason
            )
        };
    }
    if verb.is_routine() { log!(debug) } else { log!(info) }
}
