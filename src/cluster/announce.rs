//! Kubernetes Events for the decisions that people look for in `kubectl describe`, under the stock reasons.

use http::Method;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{Kube, Resource};
use crate::{
    actors::Order,
    api::{ids::Uid, keys, time::WallTime},
    rules::{
        action::{Action, Verb},
        brake::Hold,
        failure::Failure,
        health::Remedy,
        reason::Reason,
        record::{ActorId, Seq},
        seen::{HandsOff, PodSeen},
    },
};

pub struct Announcement {
    kind: &'static str,
    /// Set for a pod. All else is of the Machine API, and in our namespace.
    pod_namespace: Option<String>,
    name: String,
    uid: Uid,
    warning: bool,
    reason: &'static str,
    message: String,
    seq: Seq,
    time: WallTime,
}

impl Announcement {
    pub fn of(order: &Order) -> Option<Self> {
        let decision = &order.decision;
        let (kind, name, uid) = match (&decision.actor, &decision.subject.machine) {
            (ActorId::Set(name), _) => ("MachineSet", name.to_string(), order.uids.actor.clone()?),
            (ActorId::Check(name), None) => ("MachineHealthCheck", name.to_string(), order.uids.actor.clone()?),
            (_, machine) => ("Machine", machine.as_ref()?.to_string(), order.uids.machine.clone()?),
        };
        let (warning, reason) = match (&decision.action, &decision.reason) {
            (Action::Claim(_), Reason::Launched(_)) => (false, "Create"),
            (Action::Terminate { .. }, _) => (false, "Delete"),
            (Action::Taint, _) => (false, "ScaleDown"),
            (Action::Fail, Reason::LaunchRejected(_) | Reason::Autoscaling(_)) => (true, "FailedCreate"),
            (Action::Fail, _) => (true, "InstanceLost"),
            (Action::Condemn, _) => (true, "DetectedUnhealthy"),
            (Action::Remove, _) if decision.actor == ActorId::Brake => (false, "MachineDeleted"),
            (Action::Remediate { remedy: Remedy::Annotation, .. }, _) => (false, "ExternalAnnotationAdded"),
            (Action::Remediate { .. }, _) => (false, "ExternalRemediationRequested"),
            (Action::Drained, Reason::DrainDeadlinePassed(_)) => (true, "DrainDeadlinePassed"),
            (Action::Requeue { .. }, _) if decision.actor == ActorId::Brake => return None,
            (Action::Requeue { .. }, why) => match why {
                Reason::Held(Hold::NoOwner) => (false, "SkippedNoController"),
                Reason::Held(_) => (true, "RemediationRestricted"),
                Reason::LeftAlone(HandsOff::Unreadable(_)) if kind == "MachineHealthCheck" => (true, "ReconcileError"),
                Reason::InvalidSelector(_) | Reason::MachinesMissSelector { .. } => (true, "ReconcileError"),
                Reason::CommandFailed { .. } if kind == "MachineSet" => (true, "ReconcileError"),
                Reason::InvalidProviderSpec(_) | Reason::NoClusterLabel => (true, "FailedValidate"),
                Reason::LaunchPostponed(_) => (true, "FailedCreate"),
                Reason::CommandFailed { verb: Verb::AddFinalizer | Verb::Claim | Verb::Register, .. } => {
                    (true, "FailedUpdate")
                }
                Reason::CommandFailed { verb: Verb::AllocateHost, .. } => (true, "FailedCreate"),
                Reason::CommandFailed { .. } => (true, "FailedDelete"),
                Reason::Ec2Unreadable(_) | Reason::WrongAccount { .. } | Reason::ForeignInstance => {
                    (true, "FailedUpdate")
                }
                Reason::Autoscaling(_) if kind == "MachineSet" => (true, "FailedUpdate"),
                Reason::InstanceStopped(_) => (true, "InstanceStopped"),
                Reason::HookPresent { .. } => (false, "DrainBlocked"),
                Reason::EvictionRefused { .. } | Reason::ControlPlaneBusy(_) => (false, "DrainRequeued"),
                _ => return None,
            },
            _ => return None,
        };
        let instance = decision.subject.instance.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
        let message = match decision.action.verb() {
            Verb::Requeue | Verb::Fail => decision.reason.to_string(),
            verb => format!("{verb}{instance}: {}", decision.reason),
        };
        let (seq, time) = (order.seq, order.time);
        Some(Self { kind, pod_namespace: None, name, uid, warning, reason, message, seq, time })
    }

    /// Under the reason that the cluster autoscaler uses, for `kubectl describe pod`.
    pub(super) fn no_scale_up(pod: &PodSeen, order: &Order) -> Self {
        Self {
            kind: "Pod",
            pod_namespace: Some(pod.namespace.clone()),
            name: pod.name.clone(),
            uid: pod.uid.clone(),
            warning: false,
            reason: "NotTriggerScaleUp",
            message: order.decision.reason.to_string(),
            seq: order.seq,
            time: order.time,
        }
    }

    pub async fn post(self, kube: &Kube) -> Result<(), Failure> {
        let Self { kind, pod_namespace, name, uid, warning, reason, message, seq, time } = self;
        let (api_version, namespace) =
            pod_namespace.as_ref().map_or((keys::API_VERSION, &kube.namespace), |of| ("v1", of));
        let (events, time) = (Resource::EVENTS.within(namespace), time.whole_seconds());
        let event = json!({
            "metadata": {"name": format!("{uid}.{:x}.{:x}", time.0, seq.0)},
            "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid},
            "type": if warning { "Warning" } else { "Normal" },
            "reason": reason,
            "message": format!("{message} (record {seq})"),
            "source": {"component": "machinist"},
            "firstTimestamp": time, "lastTimestamp": time, "count": 1,
        });
        Ok(kube.request(Method::POST, &events, &[], &[], Some(&event)).await.map(|IgnoredAny| ())?)
    }
}
