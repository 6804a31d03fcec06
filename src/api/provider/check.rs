//! The rules that a readable providerSpec must keep, and warnings for each field that would have no effect.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{decode::field, *};
use crate::api::validate::Findings;

pub fn all(spec: &ProviderSpec, written: &Value, found: &mut Findings) {
    if spec.ami.id.is_none() && spec.ami.filters.is_empty() {
        found.fatal(".ami.id", r#"is required, such as "ami-0123456789abcdef0""#);
    }
    if spec.instance_type.is_empty() {
        found.fatal(".instanceType", r#"is required, such as "m6i.large""#);
    }
    type_meta(written, found);
    references(spec, found);
    market(spec, found);
    placement(spec, found);
    volumes(spec, found);
    tags(&spec.tags, ".tags", found);
    if spec.cpu_options.as_ref().is_some_and(|options| options.confidential_compute.is_none()) {
        found.error(".cpuOptions", r#"is empty; leave it out, or write it like {"confidentialCompute":"Disabled"}"#);
    }
    for (index, _) in spec.load_balancers.iter().enumerate().filter(|(_, balancer)| !balancer.is_usable()) {
        let problem = r#"has no effect without a name and the type "classic" or "network""#;
        found.warn(format!(".loadBalancers[{index}]"), problem);
    }
}

fn type_meta(written: &Value, found: &mut Findings) {
    if field(written, "kind").is_some_and(|kind| kind != "AWSMachineProviderConfig") {
        found.warn(".kind", r#"should be "AWSMachineProviderConfig", and is read as that"#);
    }
    let known = |version: &Value| {
        let parts = version.as_str().and_then(|version| version.split_once('/'));
        matches!(parts, Some(("machine.openshift.io" | "awsproviderconfig.openshift.io", "v1beta1" | "v1")))
    };
    if field(written, "apiVersion").is_some_and(|version| !known(version)) {
        found.warn(".apiVersion", format!("should be {:?}, and is read as that", keys::API_VERSION));
    }
}

fn references(spec: &ProviderSpec, found: &mut Findings) {
    let groups = spec.security_groups.iter().enumerate().map(|(at, group)| (format!(".securityGroups[{at}]"), group));
    for (path, reference) in [(".ami".into(), &spec.ami), (".subnet".into(), &spec.subnet)].into_iter().chain(groups) {
        if reference.arn.is_some() {
            found.warn(format!("{path}.arn"), "has no effect; use id or filters");
        }
        if reference.id.is_some() && !reference.filters.is_empty() {
            found.warn(format!("{path}.filters"), "has no effect, because id is given");
        }
    }
    if spec.ami.id.is_none() && !spec.ami.filters.is_empty() {
        found.warn(".ami.filters", "picks the newest match among all images that the account can see; prefer id");
    }
    if spec.subnet.id.is_none() && spec.subnet.filters.is_empty() {
        found.warn(".subnet", "has no id or filters, so the instance may start outside the cluster's network");
    }
    let profile = &spec.iam_instance_profile;
    if profile.arn.is_some() || !profile.filters.is_empty() {
        found.warn(".iamInstanceProfile", "arn and filters have no effect; give the profile's name as id");
    } else if profile.id.is_none() {
        found.warn(".iamInstanceProfile", "is missing, so the node will have no AWS permissions");
    }
}

/// Whether `id` is `prefix` and then one of so many lower-case hexadecimal digits.
fn is_id(id: &str, prefix: &str, lengths: &[usize]) -> bool {
    let digit = |c: char| c.is_ascii_digit() || ('a'..='f').contains(&c);
    id.strip_prefix(prefix).is_some_and(|rest| lengths.contains(&rest.len()) && rest.chars().all(digit))
}

fn market(spec: &ProviderSpec, found: &mut Findings) {
    const RESERVATION: &str = ".capacityReservationId";
    if spec.spot_market_options.is_some() && spec.market() != Market::Spot {
        found.fatal(".spotMarketOptions", r#"goes only with marketType "Spot""#);
    }
    match (&spec.capacity_reservation_id, spec.market()) {
        (Some(id), _) if !is_id(id, "cr-", &[17]) => {
            found.fatal(RESERVATION, r#"expected cr- and 17 hexadecimal digits, such as "cr-0123456789abcdef0""#);
        }
        (Some(_), Market::Spot) => found.fatal(RESERVATION, "cannot be used by a spot instance; remove one of the two"),
        (None, Market::CapacityBlock) => {
            found.fatal(RESERVATION, r#"is required for a CapacityBlock, such as "cr-0123456789abcdef0""#);
        }
        _ => {}
    }
}

fn placement(spec: &ProviderSpec, found: &mut Findings) {
    const PARTITION: &str = ".placementGroupPartition";
    let placement = &spec.placement;
    if placement.region.is_none() && placement.availability_zone.is_none() {
        found.warn(".placement.region", r#"is missing, and only OpenShift can supply it; write it like "us-east-2""#);
    }
    // Older Go clients write 0 for unset.
    match spec.placement_group_partition.filter(|&partition| partition != 0) {
        Some(1..=7) if spec.placement_group_name.is_none() => {
            found.error(PARTITION, r#"needs a placementGroupName, such as "low-latency""#);
        }
        None | Some(1..=7) => {}
        Some(_) => found.error(PARTITION, "expected a number from 1 to 7"),
    }
    let Some(host) = &placement.host else { return };
    if placement.tenancy != Some(Tenancy::Host) {
        found.fatal(".placement.tenancy", r#"must be "host" when placement.host is given"#);
    }
    if spec.placement_group_name.is_some() {
        found.warn(".placementGroupName", "has no effect, because placement.host is given");
    }
    match (host.affinity, &host.dedicated_host) {
        (None, _) => found.fatal(".placement.host.affinity", r#"is required: "AnyAvailable" or "DedicatedHost""#),
        (Some(HostAffinity::DedicatedHost), None) => {
            found.fatal(HOST, r#"is required with affinity DedicatedHost, such as {"id":"h-0123456789abcdef0"}"#);
        }
        (Some(affinity), Some(dedicated)) => dedicated_host(dedicated, affinity, placement, found),
        (Some(HostAffinity::AnyAvailable), None) => {}
    }
}

const HOST: &str = ".placement.host.dedicatedHost";

fn dedicated_host(host: &DedicatedHost, affinity: HostAffinity, placement: &Placement, found: &mut Findings) {
    let (id, allocation) = (format!("{HOST}.id"), format!("{HOST}.dynamicHostAllocation"));
    if host.allocation_strategy == Allocation::UserProvided {
        if !host.id.as_ref().is_some_and(|id| is_id(&id.0, "h-", &[8, 17])) {
            found.fatal(id, r#"expected h- and 8 or 17 hexadecimal digits, such as "h-0123456789abcdef0""#);
        }
        if host.dynamic_host_allocation.is_some() {
            found.error(allocation, r#"goes only with allocationStrategy "Dynamic""#);
        }
        return;
    }
    if host.id.is_some() {
        found.fatal(id, r#"goes only with allocationStrategy "UserProvided""#);
    }
    if affinity != HostAffinity::DedicatedHost {
        found.error(".placement.host.affinity", r#"must be "DedicatedHost" for a Dynamic host"#);
    }
    if placement.availability_zone.is_none() {
        found.fatal(".placement.availabilityZone", r#"is required to allocate a host, such as "us-east-2a""#);
    }
    if let Some(HostAllocation { tags: asked }) = &host.dynamic_host_allocation {
        let path = format!("{allocation}.tags");
        if !(1..=50).contains(&asked.len()) {
            found.error(&path, r#"expected 1 to 50 tags, such as [{"name":"licence","value":"byol"}]"#);
        }
        tags(asked, &path, found);
    }
}

fn volumes(spec: &ProviderSpec, found: &mut Findings) {
    let mut has_root = false;
    for (index, device) in spec.block_devices.iter().enumerate() {
        let path = |rest: &str| format!(".blockDevices[{index}]{rest}");
        let Some(ebs) = &device.ebs else {
            found.warn(path(""), "has no effect without ebs");
            continue;
        };
        if device.device_name.is_none() && std::mem::replace(&mut has_root, true) {
            found.fatal(path(".deviceName"), r#"is required on all but the root device, such as "/dev/xvdb""#);
        }
        let kind = ebs.volume_type.as_deref();
        if ebs.iops > Some(0) && !matches!(kind, Some("io1" | "io2" | "gp3")) {
            found.warn(path(".ebs.iops"), "has no effect unless volumeType is io1, io2 or gp3");
        }
        let throughput = path(".ebs.throughputMib");
        match (ebs.throughput_mib, kind) {
            (None, _) | (Some(125..=2000), Some("gp3")) => {}
            (_, Some("gp3")) => found.error(throughput, "expected a number from 125 to 2000"),
            (_, Some(_)) => found.error(throughput, r#"goes only with volumeType "gp3""#),
            (_, None) => found.warn(throughput, "has no effect unless volumeType is gp3"),
        }
        if !ebs.kms_key.filters.is_empty() {
            found.warn(path(".ebs.kmsKey.filters"), "has no effect; use id or arn");
        }
    }
}

fn tags(tags: &[Tag], path: &str, found: &mut Findings) {
    let mut names = BTreeSet::new();
    for (index, Tag { name, .. }) in tags.iter().enumerate() {
        let problem = match name.as_str() {
            "" => "has no effect without a name",
            keys::NAME_TAG => "has no effect: the Name tag is always the Machine's name",
            _ if !names.insert(name) => "has no effect: an earlier tag has the same name",
            _ => continue,
        };
        found.warn(format!("{path}[{index}]"), problem);
    }
}
