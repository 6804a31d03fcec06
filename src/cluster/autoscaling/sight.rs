//! Boils pods, templates and the autoscaling resources down to what the rules read.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::{
        autoscaling::*,
        keys,
        machine::MachineSpec,
        provider::{self, Market},
        selector::Requirement,
        time::Span,
    },
    cluster::{Raw, sight::read},
    rules::{
        autoscaler::{PodShape, Resources, Term, Unmodelled, seen::*},
        seen::HandsOff,
    },
};

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn overlay(resources: &mut Resources, list: &Value) {
    for (name, amount) in list.as_object().into_iter().flatten() {
        resources.set(name, &amount.as_str().map_or_else(|| amount.to_string(), Into::into));
    }
}

fn resources(lists: &[&Value]) -> Resources {
    let mut resources = Resources::default();
    lists.iter().for_each(|list| overlay(&mut resources, list));
    resources
}

pub fn node_size(node: &Raw) -> NodeSize {
    NodeSize {
        capacity: resources(&[&node.status["capacity"]]),
        allocatable: resources(&[&node.status["allocatable"]]),
    }
}

pub fn blueprint(set: &Raw) -> Blueprint {
    let template = &set.spec["template"]["spec"];
    let Ok(provider) = provider::decode(Some(&template["providerSpec"]["value"])) else { return Blueprint::default() };
    let spec = read::<MachineSpec>("spec", template).unwrap_or_default();
    let mut labels = spec.metadata.and_then(|meta| meta.labels).unwrap_or_default();
    labels.extend((provider.market() == Market::Spot).then(|| (keys::INTERRUPTIBLE.into(), String::new())));
    Blueprint {
        instance_type: Some(provider.instance_type),
        region: provider.placement.region,
        zone: provider.placement.availability_zone,
        credentials: provider.credentials_secret.name,
        labels,
        taints: spec.taints.unwrap_or_default(),
    }
}

/// What the scheduler sets aside for a pod: the most that it needs at any stage of its life.
fn requests(spec: &Value) -> Resources {
    // In a template, the API server has not yet copied a lone limit to the request.
    let of = |container: &Value| resources(&[&container["resources"]["limits"], &container["resources"]["requests"]]);
    let (mut running, mut peak) = (Resources::default(), Resources::default());
    for container in items(&spec["initContainers"]) {
        let mut stage = of(container);
        stage.combine(&running, u64::saturating_add);
        peak.combine(&stage, u64::max);
        // A sidecar goes on running beside all that follow it.
        if container["restartPolicy"] == "Always" {
            running = stage;
        }
    }
    items(&spec["containers"]).for_each(|container| running.combine(&of(container), u64::saturating_add));
    peak.combine(&running, u64::max);
    overlay(&mut peak, &spec["resources"]["requests"]);
    peak.combine(&resources(&[&spec["overhead"]]), u64::saturating_add);
    Resources { pods: 1, ..peak }
}

/// None for a term that no new node can match: an empty one, or one that names a node.
fn term(term: &Value) -> Option<Term> {
    let mut read = Term::default();
    for requirement in Vec::<Requirement>::deserialize(&term["matchExpressions"]).unwrap_or_default() {
        let bound = || requirement.values.first()?.parse::<i64>().ok();
        match requirement.operator.as_str() {
            "Gt" => read.ranges.push((requirement.key.clone(), bound()?.checked_add(1)?, i64::MAX)),
            "Lt" => read.ranges.push((requirement.key.clone(), i64::MIN, bound()?.checked_sub(1)?)),
            _ => read.selector.match_expressions.push(requirement),
        }
    }
    let mut fields = items(&term["matchFields"]).peekable();
    let is_empty = read == Term::default() && fields.peek().is_none();
    (!is_empty && fields.all(|field| field["operator"] == "NotIn")).then_some(read)
}

pub fn pod_shape(spec: &Value) -> PodShape {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    let affinity = &spec["affinity"];
    let has = |list: &Value| items(list).next().is_some();
    let mut ports = items(&spec["containers"]).chain(items(&spec["initContainers"])).flat_map(|c| items(&c["ports"]));
    let claimed = |volume: &Value| volume["persistentVolumeClaim"].is_object() || volume["ephemeral"].is_object();
    let strict = |spread: &Value| spread["whenUnsatisfiable"] == "DoNotSchedule";
    let constraints = [
        (
            has(&affinity["podAffinity"][REQUIRED]) || has(&affinity["podAntiAffinity"][REQUIRED]),
            Unmodelled::PodAffinity,
        ),
        (items(&spec["topologySpreadConstraints"]).any(strict), Unmodelled::TopologySpread),
        (items(&spec["volumes"]).any(claimed), Unmodelled::Volume),
        (ports.any(|port| port["hostPort"].as_u64() > Some(0)), Unmodelled::HostPort),
        (has(&spec["resourceClaims"]), Unmodelled::ResourceClaim),
    ];
    let terms = affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"].as_array();
    PodShape {
        requests: requests(spec),
        priority: Deserialize::deserialize(&spec["priority"]).unwrap_or_default(),
        node_selector: Deserialize::deserialize(&spec["nodeSelector"]).unwrap_or_default(),
        affinity: terms.map(|terms| terms.iter().filter_map(term).collect()),
        tolerations: Deserialize::deserialize(&spec["tolerations"]).unwrap_or_default(),
        unmodelled: constraints.into_iter().find_map(|(has, constraint)| has.then_some(constraint)),
    }
}

/// Whether this pod is a reason to keep a node, or to add one.
pub fn is_workload(pod: &Raw) -> bool {
    !(pod.is_mirror_pod() || pod.is_daemon_pod() || pod.is_finished_pod())
}

/// A pod with a nominated node is waiting for others to be preempted, and needs no new one.
pub fn is_unschedulable(pod: &Raw) -> bool {
    let says_so = |condition: &Value| {
        condition["type"] == "PodScheduled" && condition["status"] == "False" && condition["reason"] == "Unschedulable"
    };
    pod.metadata.deletion_timestamp.is_none()
        && pod.status["nominatedNodeName"].as_str().is_none_or(str::is_empty)
        && items(&pod.status["conditions"]).any(says_so)
}

fn manifest<T, S: serde::de::DeserializeOwned>(
    raw: &Raw,
    honoured: &[&str],
    check: impl FnOnce(S) -> Result<T, String>,
) -> Manifest<T> {
    let spec = read("spec", &raw.spec).map_err(|(HandsOff::Unreadable(fault) | HandsOff::OtherAuthority(fault))| fault);
    let report = raw.metadata.annotations.as_ref().and_then(|notes| notes.get(NOT_HONOURED)).cloned();
    Manifest { name: raw.name().into(), spec: spec.and_then(check), ignored: ignored(&raw.spec, "", honoured), report }
}

fn ignored(object: &Value, within: &str, honoured: &[&str]) -> Vec<String> {
    let fields = object.as_object().into_iter().flatten().map(|(key, value)| (format!("{within}{key}"), value));
    let others = fields.filter(|(path, value)| !value.is_null() && !honoured.contains(&path.as_str()));
    let paths = others.flat_map(|(path, value)| match value {
        Value::Object(_) => ignored(value, &format!("{path}."), honoured),
        _ => vec![format!("spec.{path}")],
    });
    paths.collect()
}

pub fn cluster_autoscaler(raw: &Raw) -> Manifest<Tuning> {
    manifest(raw, &HONOURED, |spec: ClusterAutoscalerSpec| {
        let span = |field: &str, text: Option<String>, default| {
            text.map_or(Ok(default), |text| text.parse().map_err(|fault| format!("spec.{field}: {fault}")))
        };
        // With no scaleDown section, the cluster autoscaler's own default applies, which is on.
        let down = spec.scale_down.unwrap_or(ScaleDown { enabled: true, ..ScaleDown::default() });
        let delay = spec.scale_up.unwrap_or_default().new_pod_scale_up_delay;
        Ok(Tuning {
            balance: spec.balance_similar_node_groups.unwrap_or(true),
            enforce_min: spec.enforce_node_group_min_size == Some(Switch::Enabled),
            provision_time: span("maxNodeProvisionTime", spec.max_node_provision_time, Span::minutes(15))?,
            least_priority: spec.pod_priority_threshold.unwrap_or(-10),
            new_pod_delay: span("scaleUp.newPodScaleUpDelay", delay, Span::ZERO)?,
            startup_taints: spec.startup_taints.unwrap_or_default(),
            limits: limits(spec.resource_limits.unwrap_or_default())?,
            scale_down: down.enabled,
            unneeded_time: span("scaleDown.unneededTime", down.unneeded_time, Span::minutes(10))?,
            delay_after_add: span("scaleDown.delayAfterAdd", down.delay_after_add, Span::minutes(10))?,
            delay_after_delete: span("scaleDown.delayAfterDelete", down.delay_after_delete, Span::seconds(10))?,
            delay_after_failure: span("scaleDown.delayAfterFailure", down.delay_after_failure, Span::minutes(3))?,
        })
    })
}

fn limits(spec: ResourceLimits) -> Result<Vec<Limit>, String> {
    // To the cluster autoscaler, a maxNodesTotal of 0 is no limit.
    let nodes = spec.max_nodes_total.filter(|max| *max > 0).map(|max| Range { min: 0, max });
    let usual =
        [(Measure::Nodes, nodes, 1), (Measure::Millicores, spec.cores, 1000), (Measure::Memory, spec.memory, 1 << 30)];
    let gpus = spec.gpus.into_iter().flatten();
    let gpus = gpus.map(|GpuLimit { kind, min, max }| (Measure::Gpus(kind), Some(Range { min, max }), 1));
    let limit = |(of, range, unit): (Measure, Option<Range>, u64)| {
        let Range { min, max } = range?;
        Some(if min > max {
            Err(format!("spec.resourceLimits: the min of {of} is above its max"))
        } else {
            Ok(Limit { of, min: u64::from(min) * unit, max: u64::from(max) * unit })
        })
    };
    usual.into_iter().chain(gpus).filter_map(limit).collect()
}

pub fn machine_autoscaler(raw: &Raw) -> Manifest<Bounds> {
    /// Twice the nodes that Kubernetes supports in one cluster.
    const MOST_REPLICAS: u32 = 10_000;
    manifest(raw, &["minReplicas", "maxReplicas", "scaleTargetRef"], |spec: MachineAutoscalerSpec| {
        let (target, min, max) = (spec.scale_target_ref, spec.min_replicas, spec.max_replicas);
        let other_group = target.api_version.is_some_and(|version| !version.starts_with("machine.openshift.io/"));
        match () {
            () if target.kind != "MachineSet" || other_group => {
                Err("spec.scaleTargetRef must be a MachineSet of machine.openshift.io".into())
            }
            () if min > max => Err("spec.minReplicas is above spec.maxReplicas".into()),
            () if max > MOST_REPLICAS => Err(format!("spec.maxReplicas is above {MOST_REPLICAS}")),
            () => Ok(Bounds { set: target.name.as_str().into(), min, max }),
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_needs_its_largest_stage_and_its_overhead() {
        let asks = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"limits": {"cpu": "200m"}}});
        for (init, millicores) in [
            (json!([]), 850),
            (json!([asks("2")]), 2050),
            (json!([sidecar, asks("2")]), 2250),
            (json!([asks("2"), sidecar]), 2050),
            (json!([sidecar]), 1050),
        ] {
            let spec =
                json!({"initContainers": init, "containers": [asks("500m"), asks("0.3")], "overhead": {"cpu": "50m"}});
            assert_eq!(requests(&spec).millicores, millicores, "{init}");
        }
    }
}
