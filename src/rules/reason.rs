//! Why each decision was made, with its evidence. The text is what `audit`, conditions and Events show.

use derive_more::Display;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{
    action::Verb,
    brake::{Grounds, Hold},
    event::Refusal,
    failure::Failure,
    health::{Lift, Symptom},
    seen::{HandsOff, InstanceState},
};
use crate::api::{ids::*, machine::Hook, machine_set::DeletePolicy, provider::SpecError, time::Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display, strum::IntoStaticStr, strum::VariantNames)]
pub enum Reason {
    #[display("it differs from what is wanted")]
    OutOfDate,
    #[display("nothing is left to wait for")]
    Settled,
    #[display("left alone because {_0}")]
    LeftAlone(HandsOff),
    #[display("{verb} failed: {failure}")]
    CommandFailed { verb: Verb, failure: Failure },

    #[display("the set has {members} of {replicas} machines")]
    TooFewMachines { members: u32, replicas: u32 },
    #[display("the set has {members} machines and wants {replicas}")]
    TooManyMachines { members: u32, replicas: u32 },
    #[display("{scaling}; {choice}")]
    ScaledDown { scaling: Scaling, choice: Choice },
    #[display("{_0}")]
    Autoscaling(Box<super::autoscaler::Motive>),
    #[display("it matches the selector and has no owner")]
    Unowned,
    #[display("it has waited {_0} to launch, and a node's certificate is approved only for a young Machine")]
    TooOldToJoin(Span),
    #[display("{_0}")]
    InvalidSelector(String),
    #[display(
        "{count} machines that the set owns, such as {example}, do not match its selector; \
         mend the selector or their labels, or remove their ownerReferences"
    )]
    MachinesMissSelector { count: u32, example: MachineName },

    #[display("{} no instance", counted(*_0, "machine has", "machines have"))]
    NeedInstances(u32),
    #[display("repeating a launch whose outcome is unknown")]
    LaunchInDoubt,
    #[display("opening {opened} and closing {closed} launches")]
    LaunchesChanged { opened: u32, closed: u32 },
    #[display("the launch failed and will be tried again: {_0}")]
    LaunchPostponed(Failure),
    #[display("the launch is invalid: {_0}")]
    LaunchRejected(Failure),
    #[display("launch {_0} made it for a Machine that is gone or has another instance")]
    Surplus(Token),

    #[display("{_0}")]
    InvalidProviderSpec(SpecError),
    #[display("the label machine.openshift.io/cluster-api-cluster is missing")]
    NoClusterLabel,
    #[display("the Machine is new")]
    NewMachine,
    #[display("waiting for its launch")]
    AwaitingLaunch,
    #[display("instance {} of launch {}", _0.index, _0.token)]
    Launched(super::seen::Slot),
    #[display("the instance was launched for this Machine earlier")]
    Inherited,
    #[display("instance is {_0}")]
    InstanceIs(InstanceState),
    #[display("instance is {_0}; machinist neither starts nor replaces a stopped instance")]
    InstanceStopped(InstanceState),
    #[display("instance is running and its node has not joined")]
    AwaitingNode,
    #[display("EC2 cannot be read: {_0}")]
    Ec2Unreadable(Failure),
    #[display("the instance is in account {expected}, but the credentials are for account {found}")]
    WrongAccount { expected: AccountId, found: AccountId },
    #[display("EC2 does not list the instance, which does not yet prove that it is gone")]
    InstanceNotVisible,
    #[display("the Machine has had an instance, but names none and none carries its name")]
    InstanceUnnamed,
    #[display("the instance lacks this cluster's tag, so it is not ours to touch")]
    ForeignInstance,
    #[display("machine {_0} claims the same instance")]
    SharedInstance(MachineName),
    #[display("the instance was terminated outside machinist{}", suffix(": ", _0))]
    TerminatedOutside(Option<String>),
    #[display("EC2 has not known the instance for {_0}")]
    InstanceVanished(Span),

    #[display("the instance is running and the providerSpec lists load balancers")]
    BehindBalancers,
    #[display("the providerSpec asks for a dedicated host of its own")]
    HostWanted(Token),
    #[display("host {_0} was allocated for it")]
    HostAllocated(crate::api::provider::HostId),
    #[display("the Machine has failed or asks for another host")]
    HostUnused,

    #[display("the Machine is being deleted")]
    Deleting,
    #[display("held by {stage} hook {}", hooks.iter().format(", "))]
    HookPresent { stage: String, hooks: Vec<Hook> },
    #[display("control-plane nodes drain one at a time, and machine {_0} is first")]
    ControlPlaneBusy(MachineName),
    #[display("{} on the node", counted(*_0, "pod is", "pods are"))]
    PodsToEvict(u32),
    #[display("{first}{}", more(*others))]
    EvictionRefused { first: Refusal, others: u32 },
    #[display("pod {first} is shutting down{}", more(*others))]
    PodsTerminating { first: String, others: u32 },
    #[display("volume {first} is still attached{}", more(*others))]
    VolumesAttached { first: String, others: u32 },
    #[display("the Machine is deleted; its node is drained, and its volumes were not seen to detach within {_0}")]
    DeletedWithVolumes(Span),
    #[display("no pod is left to move")]
    NodeEmpty,
    #[display("the Machine is deleted; its node is drained and no hook holds it")]
    DeletedAndDrained,
    #[display("the Machine is deleted; it has no node to drain and no hook holds it")]
    DeletedWithoutNode,
    #[display("the Machine is deleted; it asks for no drain and no hook holds it")]
    DeletedWithoutDrain,
    #[display("the Machine has no instance")]
    NoInstance,
    #[display("the drain has taken the {_0} that it was given, so its remaining pods are left")]
    DrainDeadlinePassed(Span),
    #[display("the annotation machinist.io/drain-deadline is ignored: {_0}")]
    InvalidDrainDeadline(String),

    #[display("health check {check} finds that {symptom}")]
    Unhealthy { check: CheckName, symptom: Symptom },
    #[display("health check {_0} no longer finds it sick")]
    Recovered(CheckName),
    #[display("its node joined {} after launching{}", Span::seconds(after.0 / 1000), suffix(" image ", image))]
    BootedLate { after: Span, image: Option<String> },
    #[display("nodes that failed together with it are coming back, so its timeout starts again")]
    Reprieved,
    #[display("{_0}")]
    Held(Hold),
    #[display("{grounds}; {slots_taken} of {slots} repair slots taken")]
    Repair { grounds: Grounds, slots_taken: u32, slots: u32 },
    #[display("{grounds}; the brake is lifted until {}: {}", lift.until, lift.reason)]
    RepairUnderLift { grounds: Grounds, lift: Lift },
    #[display("{_0}; a spot interruption is acted on at once")]
    Interrupted(Grounds),
    #[display("{slots_taken} repair slots are taken")]
    RepairsChanged { slots_taken: u32 },
    #[display("the brake is lifted until {}: {}", _0.until, _0.reason)]
    BrakeLifted(Lift),
    #[display("the brake stays on: in ConfigMap machinist-controls, {_0}")]
    InvalidControls(String),
}

impl Reason {
    /// The one-word form, for conditions and filters.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Held(hold) => hold.into(),
            Self::Autoscaling(motive) => (&**motive).into(),
            _ => self.into(),
        }
    }
}

/// Why a set has too many Machines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Scaling {
    #[display("set {set} was scaled from {from} to {to}{}", suffix(" by ", by))]
    Scaled { set: SetName, from: u32, to: u32, by: Option<String> },
    #[display("set {set} has {members} machines and wants {replicas}")]
    Excess { set: SetName, members: u32, replicas: u32 },
}

/// Why this Machine goes and not another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    #[display("this machine was marked for deletion{}", suffix(" by ", by))]
    Marked { by: Option<String> },
    #[display("this machine had failed")]
    Failed,
    #[display("this machine had no node")]
    NoNode,
    #[display("this machine was next under deletePolicy {_0}")]
    Policy(DeletePolicy),
}

pub fn suffix(lead: &str, text: &Option<String>) -> String {
    text.as_ref().map(|text| format!("{lead}{text}")).unwrap_or_default()
}

pub fn counted<N: std::fmt::Display + PartialEq + From<u8>>(count: N, one: &str, many: &str) -> String {
    format!("{count} {}", if count == N::from(1) { one } else { many })
}

fn more(others: u32) -> String {
    if others == 0 { String::new() } else { format!(" (and {others} more)") }
}
