//! Derives a Machine's status, and writes it only where it differs.

use itertools::Itertools;

use super::locate::{View, Whereabouts};
use crate::{
    api::{
        condition::{self, Condition},
        machine::{Address, Hook, Phase},
    },
    rules::{
        action::Action,
        plan::Plan,
        reason::Reason,
        seen::{InstanceState, Network, NodeRef, Status},
    },
};

pub fn publish(view: &View, plan: &mut Plan) {
    if matches!(view.whereabouts, Whereabouts::Unread) && view.seen.deleted.is_none() && !view.has_failed() {
        return;
    }
    let mut status = view.seen.status.clone();
    // A status that named it first would close its launch before the claim has said where it lives.
    if let Some(instance) = view.instance().filter(|_| view.seen.claim().is_some()) {
        status.instance = Some(instance.id.clone());
        // Certificates are approved against these, so a failed look-up of the domains must not shorten the list.
        let complete = instance.network.domains.is_some() || status.addresses.is_empty();
        if complete && !instance.state.is_ending() {
            status.addresses = addresses(&instance.network);
        }
    }
    if status.instance.is_some() {
        status.instance_state = instance_state(view).or(status.instance_state);
        let node = view.node.map(|node| NodeRef { name: node.name.clone(), uid: Some(node.uid.clone()) });
        status.node = node.or(status.node);
    }
    status.host = super::host::id(view.seen);
    set_phase(view, &mut status);
    set_conditions(view, &mut status);
    plan.show_wait(&mut status.conditions);
    if status != view.seen.status {
        plan.send(Action::Status(Box::new(status)), Reason::OutOfDate);
    }
}

pub fn instance_state(view: &View) -> Option<String> {
    if view.has_failed() && view.seen.deleted.is_none() {
        return Some("Unknown".into());
    }
    view.instance().map(|instance| instance.state.to_string())
}

fn set_phase(view: &View, status: &mut Status) {
    if view.seen.deleted.is_some() {
        (status.phase, status.error_reason, status.error_message) = (Some(Phase::Deleting), None, None);
    } else if let Some(reason) = &view.own.failed {
        status.phase = Some(Phase::Failed);
        status.error_reason = match **reason {
            Reason::LaunchRejected(_) => Some("InvalidConfiguration".into()),
            Reason::Autoscaling(_) => Some(crate::rules::autoscaler::NO_CAPACITY.into()),
            _ => None,
        };
        status.error_message = Some(reason.to_string());
    } else {
        let reached = match view.instance().filter(|_| status.instance.is_some()) {
            Some(_) if status.node.is_some() => Phase::Running,
            Some(instance) if instance.state != InstanceState::Pending => Phase::Provisioned,
            _ => Phase::Provisioning,
        };
        // Phases only advance: a stopped instance passes through `pending` again.
        status.phase = status.phase.max(Some(reached));
    }
}

fn set_conditions(view: &View, status: &mut Status) {
    const EXISTS: &str = "InstanceExists";
    let missing = || Condition::fails(EXISTS).because("InstanceMissing", "the instance no longer exists");
    let exists = match &view.whereabouts {
        Whereabouts::Unread => None,
        Whereabouts::Present(instance, _) if instance.state.is_ending() && view.has_failed() => Some(missing()),
        Whereabouts::Present(..) => Some(Condition::holds(EXISTS)),
        Whereabouts::Vanished(_) => Some(missing()),
        Whereabouts::Nowhere | Whereabouts::Launching | Whereabouts::Foreign => {
            Some(Condition::fails(EXISTS).because("InstanceNotCreated", "the Machine has no instance"))
        }
        Whereabouts::Unknown(reason) => {
            Some(Condition::new(EXISTS, "Unknown").because("ErrorCheckingProvider", reason))
        }
    };
    let unless_hooked = |kind, hooks: &[Hook]| match hooks {
        [] => Condition::holds(kind),
        _ => Condition::fails(kind).because("HookPresent", format!("held by {}", hooks.iter().format(", "))),
    };
    let hooks = &view.seen.hooks;
    let hooked = [unless_hooked("Drainable", &hooks.pre_drain), unless_hooked("Terminable", &hooks.pre_terminate)];
    // Hook owners, etcd's among them, wait for this before they lift a preTerminate hook.
    let drained = view.seen.deleted.is_some() && super::drain::is_over(view);
    for new in exists.into_iter().chain(hooked).chain(drained.then(|| Condition::holds("Drained"))) {
        condition::set(&mut status.conditions, new);
    }

    const CREATION: &str = "MachineCreation";
    let conditions = &mut status.provider_conditions;
    if let Some(trouble) = &view.machine.launch_trouble {
        condition::set(
            conditions,
            Condition::new(CREATION, "False").because("MachineCreationFailed", &trouble.failure),
        );
    } else if view.instance().is_some() && !conditions.iter().any(|c| c.kind == CREATION && c.status == "True") {
        condition::set(
            conditions,
            Condition::holds(CREATION).because("MachineCreationSucceeded", "the instance was launched"),
        );
    }
}

fn addresses(network: &Network) -> Vec<Address> {
    let mut all = Vec::new();
    let mut add = |kind: &str, address: &str| all.push(Address { kind: kind.into(), address: address.into() });
    network.internal_ips.iter().for_each(|ip| add("InternalIP", ip));
    network.public_ip.iter().for_each(|ip| add("ExternalIP", ip));
    if let Some(name) = &network.private_dns {
        add("InternalDNS", name);
        add("Hostname", name);
        let host = name.split('.').next().unwrap_or(name);
        let within = |domain: &String| if domain.is_empty() { host.into() } else { format!("{host}.{domain}") };
        let aliases = network.domains.iter().flatten().map(within).filter(|alias| alias != name);
        aliases.for_each(|alias| add("InternalDNS", &alias));
    }
    network.public_dns.iter().for_each(|name| add("ExternalDNS", name));
    all
}
