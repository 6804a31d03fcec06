//! A Machine with a deletionTimestamp: drain, terminate, wait for `terminated`, delete the Node, release.

use serde::{Deserialize, Serialize};

use super::{
    balancers, drain, host,
    locate::{View, Whereabouts},
    volumes,
};
use crate::{
    api::machine::Hook,
    rules::{action::Action, event::Outcome, plan::Plan, reason::Reason, record::Decision, seen::InstanceState},
};

/// When the Node was last looked for with a consistent read, or deleted.
/// The watch may lack one that has joined, which would then go undrained, or be left behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Searched {
    #[default]
    Never,
    WhileAlive,
    AfterEnd,
}

impl Searched {
    pub fn learn(&mut self, decision: &Decision, outcome: &Outcome) {
        match (&decision.action, outcome, &decision.reason) {
            (Action::FindNode, Outcome::Done, Reason::Deleting) => *self = Self::WhileAlive,
            (Action::FindNode | Action::DeleteNode, Outcome::Done, _) => *self = Self::AfterEnd,
            _ => {}
        }
    }
}

pub fn decide(view: &View, plan: &mut Plan) {
    plan.cause = view.machine.deletion;
    let hooks = &view.seen.hooks;

    // Of several Machines that name one instance, only the last to go takes it along.
    let staying = view.rivals().find(|rival| rival.deleted.is_none() || rival.name < view.seen.name);
    let not_ours = staying.map(|rival| Reason::SharedInstance(rival.name.clone()));
    if let Some(reason) =
        not_ours.or(matches!(view.whereabouts, Whereabouts::Foreign).then_some(Reason::ForeignInstance))
    {
        if !held(plan, "preTerminate", &hooks.pre_terminate) {
            plan.send(Action::Release, reason);
        }
        return;
    }
    if let Some(rival) = view.rivals().next() {
        return plan.wait(Reason::SharedInstance(rival.name.clone()));
    }

    let Some(cleared) = drain::decide(view, plan) else { return };
    let Some(cleared) = volumes::decide(view, cleared, plan) else { return };
    if held(plan, "preTerminate", &hooks.pre_terminate) {
        return;
    }
    let gone = match &view.whereabouts {
        Whereabouts::Unread | Whereabouts::Foreign => return,
        Whereabouts::Unknown(reason) => return plan.wait(reason.clone()),
        Whereabouts::Launching => return plan.wait(Reason::AwaitingLaunch),
        // Its Node is known by the providerID, which is being written.
        Whereabouts::Present(..) if view.seen.claim().is_none() => return,
        Whereabouts::Present(instance, place) => match instance.state {
            InstanceState::Terminated => Reason::InstanceIs(instance.state),
            InstanceState::ShuttingDown => return plan.wait(Reason::InstanceIs(instance.state)),
            _ if !balancers::deregister(view, plan) => return,
            _ if cleared == Reason::DeletedWithoutNode && view.own.searched == Searched::Never => {
                return plan.send(Action::FindNode, Reason::Deleting);
            }
            _ => return plan.send(Action::Terminate { at: place.clone() }, cleared),
        },
        Whereabouts::Vanished(for_long) => Reason::InstanceVanished(*for_long),
        Whereabouts::Nowhere => Reason::NoInstance,
    };
    if !(balancers::deregister(view, plan) && host::release(view, gone.clone(), plan)) {
        return;
    }
    let unlinked = view.seen.status.node.is_none() && plan.subject.instance.is_some();
    match view.node {
        Some(node) if !node.deleted => plan.send(Action::DeleteNode, gone),
        None if unlinked && view.own.searched != Searched::AfterEnd => plan.send(Action::FindNode, gone),
        _ => plan.send(Action::Release, gone),
    }
}

pub fn held(plan: &mut Plan, stage: &str, hooks: &[Hook]) -> bool {
    if !hooks.is_empty() {
        plan.wait(Reason::HookPresent { stage: stage.into(), hooks: hooks.to_vec() });
    }
    !hooks.is_empty()
}
