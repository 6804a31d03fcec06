//! The fleet as series. The `mapi_` ones have the names, labels and meanings that OpenShift's own components give them.

use std::collections::BTreeMap;

use strum::{IntoEnumIterator, VariantNames};

use super::{Meter, Sheet, meter::Operation};
use crate::{
    api::{keys::API_VERSION, machine_set::MachineSetStatus, time::WallTime},
    rules::{
        brake::Hold,
        facts::Facts,
        health::CheckSeen,
        record::{ActorId, Seq},
    },
};

const OBJECT: [&str; 2] = ["name", "namespace"];

impl Meter {
    /// Walks the fleet, so it is for scrapes only.
    pub fn survey(&self, facts: &Facts, head: Seq, now: WallTime) -> Sheet {
        let mut sheet = collector_up(facts.is_synced());
        sheet.one("machinist_synced", "Whether every watch on the cluster is up to date.", facts.is_synced());
        sheet.one("machinist_journal_head", "The number of the last record.", head.0 as f64);
        // A watch that fails later leaves the last view in place, or each blip would restart every alert's timer.
        if self.has_synced {
            objects(&mut sheet, facts);
            totals(&mut sheet, facts);
            self.holds(&mut sheet, facts);
            self.waiting(&mut sheet, now);
            // Beside an observer, the controllers that do this work report it.
            if !facts.start.observing {
                self.checks(&mut sheet, facts);
                self.failed_operations(&mut sheet, &facts.start.namespace);
            }
        }
        sheet
    }

    fn holds(&self, sheet: &mut Sheet, facts: &Facts) {
        let mut holds: BTreeMap<_, u32> = Hold::VARIANTS.iter().map(|&hold| (hold, 0)).collect();
        let repairs = facts.ailing().filter_map(|machine| Some((&machine.hold.as_ref()?.0).into()));
        let sets = self.waits.iter().filter(|(actor, _)| matches!(actor, ActorId::Set(_)));
        for code in repairs.chain(sets.map(|(_, (code, _))| *code)) {
            holds.entry(code).and_modify(|count| *count += 1);
        }
        let help = "Machines whose repair is held, and sets whose scale-down is.";
        sheet.gauge("machinist_holds", help, ["hold"], holds.into_iter().map(|(hold, count)| ([hold], count)));
    }

    fn waiting(&self, sheet: &mut Sheet, now: WallTime) {
        let mut waits = BTreeMap::new();
        for (actor, &(code, since)) in &self.waits {
            let (count, oldest) = waits.entry([kind(actor), code]).or_insert((0, since));
            (*count, *oldest) = (*count + 1, since.min(*oldest));
        }
        let labels = ["kind", "reason"];
        let counts = waits.iter().map(|(key, (count, _))| (*key, *count));
        sheet.gauge("machinist_waiting", "How many wait for this reason.", labels, counts);
        let longest = waits.iter().map(|(key, (_, oldest))| (*key, now.since(*oldest).as_secs_f64()));
        sheet.gauge("machinist_waiting_longest_seconds", "The longest present wait for this reason.", labels, longest);
    }

    fn checks(&self, sheet: &mut Sheet, facts: &Facts) {
        let rows = |value: fn(&Self, &CheckSeen) -> Option<u32>| {
            let checks = facts.checks.values();
            checks.filter_map(move |check| Some(([check.name.as_str(), &facts.start.namespace], value(self, check)?)))
        };
        let covered = rows(|_, check| check.status.as_ref()?.expected_machines.try_into().ok());
        sheet.gauge("mapi_machinehealthcheck_nodes_covered", "Machines that the check selects.", OBJECT, covered);
        let stopped = rows(|_, check| {
            let mut conditions = check.status.as_ref()?.conditions.iter();
            Some(conditions.any(|held| held.kind == "RemediationAllowed" && held.status == "False").into())
        });
        let help = "Whether more Machines are unhealthy than the check's maxUnhealthy.";
        sheet.gauge("mapi_machinehealthcheck_short_circuit", help, OBJECT, stopped);
        let repaired = rows(|meter, check| Some(meter.repairs.get(&check.name).copied().unwrap_or(0)));
        let help = "Machines deleted because the check found them unhealthy.";
        sheet.counter("mapi_machinehealthcheck_remediation_success_total", help, OBJECT, repaired);
    }

    fn failed_operations(&self, sheet: &mut Sheet, namespace: &str) {
        for operation in Operation::iter() {
            let rows = self.failures.iter().flat_map(|(machine, counts)| {
                let own = counts.iter().filter(|((failed, _), _)| *failed == operation);
                own.map(|((_, code), count)| ([machine.as_str(), namespace, code], *count))
            });
            let help = format!("Failed attempts to {operation} the Machine's instance.");
            sheet.counter(&format!("mapi_instance_{operation}_failed"), &help, ["name", "namespace", "reason"], rows);
        }
    }
}

pub(super) fn collector_up(up: bool) -> Sheet {
    let (mut sheet, kinds) = (Sheet::default(), ["mapi_machine_items", "mapi_machineset_items"]);
    let help = "Whether the series about this kind are up to date.";
    sheet.gauge("mapi_mao_collector_up", help, ["kind"], kinds.map(|kind| ([kind], up)));
    sheet
}

fn objects(sheet: &mut Sheet, facts: &Facts) {
    let (namespace, seconds) = (facts.start.namespace.as_str(), |time: WallTime| time.timestamp().as_second() as f64);
    sheet.one("mapi_machine_items", "Machines that exist.", facts.machines.len() as f64);
    let machines = facts.machines.values().map(|machine| &machine.seen).filter_map(|seen| {
        let (provider_id, phase) = (seen.provider_id.as_deref().unwrap_or_default(), seen.status.phase?.into());
        let node = seen.status.node.as_ref().map_or("", |node| node.name.as_str());
        Some(([seen.name.as_str(), namespace, provider_id, node, API_VERSION, phase], seconds(seen.created)))
    });
    let labels = ["name", "namespace", "spec_provider_id", "node", "api_version", "phase"];
    sheet.gauge("mapi_machine_created_timestamp_seconds", "When the Machine was created.", labels, machines);

    let sets = || facts.sets.values().map(|set| &set.seen);
    sheet.one("mapi_machineset_items", "MachineSets that exist.", facts.sets.len() as f64);
    let created = sets().map(|set| ([set.name.as_str(), namespace, API_VERSION], seconds(set.created)));
    let labels = ["name", "namespace", "api_version"];
    sheet.gauge("mapi_machineset_created_timestamp_seconds", "When the set was created.", labels, created);
    let mut replicas = |name, help, count: fn(&MachineSetStatus) -> i32| {
        sheet.gauge(name, help, OBJECT, sets().map(|set| ([set.name.as_str(), namespace], count(&set.status))));
    };
    replicas("mapi_machine_set_status_replicas", "The set's Machines.", |status| status.replicas);
    replicas("mapi_machine_set_status_replicas_ready", "Those with a Ready Node.", |status| status.ready_replicas);
    let help = "Those that have been Ready for minReadySeconds.";
    replicas("mapi_machine_set_status_replicas_available", help, |status| status.available_replicas);
}

fn totals(sheet: &mut Sheet, facts: &Facts) {
    let help = "Instances with the cluster's tag and no Machine.";
    sheet.one("machinist_unclaimed_instances", help, facts.unclaimed().count() as f64);
    sheet.one("machinist_open_launches", "Launches that have yet to be settled.", facts.launches.len() as f64);
    sheet.one("machinist_repair_slots_taken", "Repairs that hold a slot of the brake.", facts.book.slots_taken());
    sheet.one("machinist_paused", "Whether removals are paused for the whole fleet.", facts.pause(None).is_some());
    let mut regions = BTreeMap::new();
    for (scope, access) in &facts.access {
        *regions.entry([scope.region.as_str()]).or_insert(true) &= access.is_ok();
    }
    sheet.gauge("machinist_ec2_readable", "Whether all credentials in use can read the region.", ["region"], regions);
}

fn kind(actor: &ActorId) -> &'static str {
    match actor {
        ActorId::Set(_) => "set",
        ActorId::Check(_) => "check",
        ActorId::Brake => "brake",
        ActorId::Autoscaler => "autoscaler",
        ActorId::Launcher => "launcher",
        ActorId::Machine(_) => "machine",
    }
}
