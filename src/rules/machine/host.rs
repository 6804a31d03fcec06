//! A dedicated host of the Machine's own: allocated before its launch, and released after its instance has ended.
//!
//! The claim is written on the Machine before EC2 hears of it. Its token makes the allocation safe to repeat, and is
//! also a tag on the host, so a host whose id was never learnt can still be found and released.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::locate::{View, Whereabouts};
use crate::{
    api::{
        Labels,
        ids::{Digest, Token, Uid},
        keys,
        provider::{HostId, ProviderSpec, owned_tags},
    },
    rules::{
        action::{Action, MachinePatch, Place, Verb},
        event::Outcome,
        failure::Class,
        plan::Plan,
        reason::Reason,
        record::LogTime,
        seen::{InstanceState, MachineSeen},
    },
};

const NOTE: &str = "machinist.io/dedicated-host";
pub const TOKEN_TAG: &str = "machinist.io/host-token";

/// One AllocateHosts call, and what came of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostClaim {
    machine: Uid,
    /// Of the parts of the providerSpec that it was made from.
    asked: Digest,
    pub token: Token,
    pub at: Place,
    pub instance_type: String,
    pub tags: Labels,
    id: Option<HostId>,
    released: bool,
}

/// Names a host by its id, or by its token where the id was never learnt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostRelease {
    pub at: Place,
    pub id: Option<HostId>,
    pub token: Option<Token>,
    /// No allocation is recent enough to be unlisted, so to find nothing means that there is nothing.
    pub trust_absence: bool,
}

/// What has happened since the start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hosting {
    /// The claim that was opened in this run, and for which no call can have made a host.
    unspent: Option<Token>,
    last_sent: Option<LogTime>,
    allocated: Option<(Token, HostId)>,
    released: Option<Box<HostRelease>>,
}

impl Hosting {
    pub fn learn(&mut self, action: &Action, reason: &Reason, outcome: &Outcome, now: LogTime) {
        match (action, reason, outcome) {
            (Action::NoteHost(_), Reason::HostWanted(token), Outcome::Done) if self.last_sent.is_none() => {
                self.unspent = Some(token.clone());
            }
            (Action::AllocateHost(_), _, Outcome::Failed(failure)) if failure.class != Class::Unknown => {}
            (Action::AllocateHost(claim), ..) => {
                (self.unspent, self.last_sent) = (None, Some(now));
                if let Outcome::Host(id) = outcome {
                    self.allocated = Some((claim.token.clone(), id.clone()));
                }
            }
            (Action::ReleaseHost(release), _, Outcome::Done) => self.released = Some(release.clone()),
            _ => {}
        }
    }
}

fn asked(spec: &ProviderSpec) -> Option<Digest> {
    let (placement, tags) = (&spec.placement, &spec.placement.dynamic_host()?.dynamic_host_allocation);
    let place = (&placement.region, &placement.availability_zone, &spec.credentials_secret);
    Some(Digest::of(&(place, &spec.instance_type, tags)))
}

/// A copy of another Machine brings its annotations along, but not its host. A restored one has a new UID, and an instance.
fn claim(seen: &MachineSeen) -> Option<HostClaim> {
    let claim: HostClaim = serde_json::from_str(seen.annotations.get(NOTE)?).ok()?;
    // A restored Machine has a new uid and its old name. A copy has neither.
    let restored =
        seen.has_had_instance() && claim.tags.get(keys::NAME_TAG).is_some_and(|name| name == seen.name.as_str());
    (claim.machine == seen.uid || restored).then_some(claim)
}

/// Puts the host that was allocated for a Machine into its spec, where the launcher takes it like any other.
pub fn placed_on_host(mut seen: MachineSeen) -> MachineSeen {
    if let Some(claim) = claim(&seen).filter(|claim| !claim.released)
        && let Ok(spec) = &mut seen.provider
        && asked(spec) == Some(claim.asked)
        && let Some(host) = Arc::make_mut(spec).placement.host.as_mut().and_then(|host| host.dedicated_host.as_mut())
    {
        host.id = claim.id;
    }
    seen
}

/// For providerStatus, where the stock controller keeps it.
pub fn id(seen: &MachineSeen) -> Option<HostId> {
    claim(seen).map_or_else(|| seen.status.host.clone(), |claim| claim.id.filter(|_| !claim.released))
}

fn write(claim: &HostClaim, reason: Reason, plan: &mut Plan) {
    let annotations = [(NOTE.into(), serde_json::json!(claim).to_string())].into();
    plan.send(Action::NoteHost(Box::new(MachinePatch { annotations, ..MachinePatch::default() })), reason);
}

fn is_busy(plan: &Plan) -> bool {
    [Verb::NoteHost, Verb::AllocateHost, Verb::ReleaseHost].into_iter().any(|verb| plan.errands.is_doing(verb))
}

pub fn give_up(view: &View, plan: &mut Plan) {
    // A host is paid for by the second, and a Machine that has failed will never use it.
    let terminated = view.instance().is_some_and(|instance| instance.state == InstanceState::Terminated);
    let gone = terminated || matches!(view.whereabouts, Whereabouts::Vanished(_));
    if (gone || !view.seen.has_had_instance()) && claim(view.seen).is_some() {
        release(view, Reason::HostUnused, plan);
    }
}

/// For a Machine that is meant to exist.
pub fn provide(view: &View, plan: &mut Plan) {
    let unlaunched = matches!(view.whereabouts, Whereabouts::Nowhere) && view.machine.needs_instance();
    if !unlaunched || is_busy(plan) {
        return;
    }
    let (wanted, earlier) = (view.seen.provider.as_deref().ok().and_then(asked), claim(view.seen));
    match earlier {
        Some(claim) if !claim.released => match &view.own.hosting.allocated {
            // Once it is released there is no way back, even if the spec is changed back.
            _ if wanted.as_ref() != Some(&claim.asked) || is_released(view, Some(&claim.token)) => {
                release(view, Reason::HostUnused, plan);
            }
            _ if claim.id.is_some() => {}
            Some((token, id)) if *token == claim.token => {
                write(&HostClaim { id: Some(id.clone()), ..claim }, Reason::HostAllocated(id.clone()), plan);
            }
            _ => plan.send(Action::AllocateHost(Box::new(claim.clone())), Reason::HostWanted(claim.token)),
        },
        _ => {
            if let Some(new) = wanted.and_then(|asked| open(view, asked, earlier)) {
                write(&new, Reason::HostWanted(new.token.clone()), plan);
            }
        }
    }
}

fn open(view: &View, asked: Digest, earlier: Option<HostClaim>) -> Option<HostClaim> {
    let (seen, spec) = (view.seen, view.seen.provider.as_ref().ok()?);
    let token = Token::new(format!("machinist-{}", Digest::of(&(&seen.uid, &asked, earlier.map(|claim| claim.token)))));
    let own_tags = spec.placement.dynamic_host()?.dynamic_host_allocation.clone().unwrap_or_default().tags;
    let mut tags = owned_tags(&own_tags, &seen.cluster()?, &view.facts.infrastructure.tags);
    tags.extend([(keys::NAME_TAG.into(), seen.name.to_string()), (TOKEN_TAG.into(), token.to_string())]);
    let at = Place { zone: spec.placement.availability_zone.clone()?, ..view.place()? };
    let (machine, instance_type) = (seen.uid.clone(), spec.instance_type.clone());
    Some(HostClaim { machine, asked, token, at, instance_type, tags, id: None, released: false })
}

fn is_released(view: &View, token: Option<&Token>) -> bool {
    view.own.hosting.released.as_ref().is_some_and(|done| done.token.as_ref() == token)
}

/// For a Machine with no live instance. Returns whether it holds no host.
pub fn release(view: &View, reason: Reason, plan: &mut Plan) -> bool {
    if is_busy(plan) {
        return false;
    }
    let (own, claim) = (&view.own.hosting, claim(view.seen));
    let token = claim.as_ref().map(|claim| claim.token.clone());
    let at = match (&claim, view.place()) {
        (Some(claim), _) if claim.released => return true,
        (Some(claim), _) if is_released(view, Some(&claim.token)) || (claim.id.is_none() && own.unspent == token) => {
            write(&HostClaim { released: true, ..claim.clone() }, reason, plan);
            return false;
        }
        // The Secret that allocated it may since have been replaced by one of another name.
        (Some(claim), Some(now))
            if (&now.account, &now.scope.region) == (&claim.at.account, &claim.at.scope.region) =>
        {
            now
        }
        (Some(claim), _) => claim.at.clone(),
        (None, _) if view.seen.status.host.is_none() || is_released(view, None) => return true,
        (None, Some(now)) => now,
        (None, None) => return false,
    };
    let last_sent = own.last_sent.unwrap_or(view.machine.first_seen.max(view.facts.started_at));
    let trust_absence =
        view.seen.has_had_instance() || plan.now.clock >= last_sent + view.facts.policy().visibility_grace;
    plan.send(Action::ReleaseHost(Box::new(HostRelease { at, id: id(view.seen), token, trust_absence })), reason);
    false
}
