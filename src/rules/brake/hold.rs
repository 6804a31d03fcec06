//! Why a Machine is not being removed, and what would change that. None holds a running count, so each is recorded once.

use derive_more::Display;
use serde::{Deserialize, Serialize};

use crate::{
    api::{
        ids::{CheckName, MachineName, SetName},
        time::Span,
    },
    rules::{action::Verb, failure::Failure, health::Pause, reason::suffix},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display, strum::IntoStaticStr, strum::VariantNames)]
pub enum Hold {
    #[display("removals are paused{}: {}; `machinist resume` releases them", suffix(" by ", &_0.by), _0.reason)]
    FleetPaused(Pause),
    #[display("removals from set {_0} are paused: {_1}; `machinist resume --set {_0}` releases them")]
    SetPaused(SetName, String),
    #[display("health check {_0} is paused; removing its cluster.x-k8s.io/paused annotation releases it")]
    CheckPaused(CheckName),
    #[display(
        "more machines are unhealthy than health check {_0} allows; repair goes on once they are within its maxUnhealthy"
    )]
    TooManyUnhealthy(CheckName),
    #[display("the Machine has no controlling owner, so nothing would replace it; delete it by hand if it should go")]
    NoOwner,
    #[display(
        "control-plane machines are repaired one at a time; this waits until {_0} is gone and its replacement is Ready"
    )]
    ControlPlaneBusy(MachineName),
    #[display(
        "every repair slot is taken; one frees when a replacement is Ready, or its set shrinks or gets a new template. \
         `machinist lift` overrides this"
    )]
    NoSlot,
    #[display(
        "its set's replacements keep failing, so this one waits {_0}; correcting the template or `machinist lift` ends the wait"
    )]
    Backoff(Span),
    #[display(
        "machines before it{} were replaced for booting too slowly, so this one gets {patience} to join; \
         correcting the template ends the wait",
        suffix(" with image ", image)
    )]
    SlowBoot { patience: Span, image: Option<String> },
    #[display("{verb} keeps failing and is tried again: {failure}")]
    Failing { verb: Verb, failure: Failure },
}
