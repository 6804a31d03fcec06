//! A Machine that is meant to exist: what it waits for, and the few things that fail it.

use super::locate::{View, Whereabouts};
use crate::rules::{action::Action, plan::Plan, reason::Reason, seen::InstanceState};

pub fn decide(view: &View, plan: &mut Plan) {
    match &view.whereabouts {
        Whereabouts::Unread => {}
        Whereabouts::Unknown(reason) => plan.wait(reason.clone()),
        Whereabouts::Foreign => plan.wait(Reason::ForeignInstance),
        Whereabouts::Vanished(for_long) => plan.note(Action::Fail, Reason::InstanceVanished(*for_long)),
        Whereabouts::Nowhere if view.seen.has_had_instance() => plan.wait(Reason::InstanceUnnamed),
        Whereabouts::Nowhere | Whereabouts::Launching => await_launch(view, plan),
        Whereabouts::Present(instance, _) => match instance.state {
            InstanceState::ShuttingDown | InstanceState::Terminated => {
                plan.note(Action::Fail, Reason::TerminatedOutside(instance.state_reason.clone()));
            }
            InstanceState::Stopping | InstanceState::Stopped => plan.wait(Reason::InstanceStopped(instance.state)),
            _ if view.node.is_some() => {}
            InstanceState::Pending => plan.wait(Reason::InstanceIs(instance.state)),
            InstanceState::Running => plan.wait(Reason::AwaitingNode),
        },
    }
}

/// The launcher does the launching. This only passes on what it has to say.
fn await_launch(view: &View, plan: &mut Plan) {
    if view.seen.provider.is_err() || view.facts.scope_of(view.seen).is_none() {
        return plan.wait(view.no_region());
    }
    if view.seen.cluster().is_none() {
        return plan.wait(Reason::NoClusterLabel);
    }
    let Some(trouble) = &view.machine.launch_trouble else { return plan.wait(Reason::AwaitingLaunch) };
    plan.cause = Some(trouble.decided);
    if trouble.is_final {
        plan.note(Action::Fail, Reason::LaunchRejected(trouble.failure.clone()));
    } else if let Some(motive) = crate::rules::autoscaler::starvation(view.machine, view.facts, plan) {
        plan.note(Action::Fail, motive.into());
    } else {
        plan.wait(Reason::LaunchPostponed(trouble.failure.clone()));
    }
}
