//! The shipped rules, the manual and the runbook, held against promtool and against what the daemon serves.

use std::{collections::BTreeSet, fs, process::Command};

use machinist::rules::brake::Hold;
use serde_json::Value;
use strum::VariantNames;

use super::{Scrape, metrics::troubles, shipped};
use crate::support::*;

const RULE_FILES: [&str; 2] = ["alerts.yaml", "machine-alerts.yaml"];

fn spec(file: &str) -> Value {
    let text = fs::read_to_string(shipped("config/monitoring").join(file)).unwrap();
    serde_saphyr::from_str::<Value>(&text).unwrap()["spec"].take()
}

fn each_rule(field: &str) -> BTreeSet<String> {
    let rules = RULE_FILES.into_iter().flat_map(|file| spec(file)["groups"][0]["rules"].as_array().unwrap().clone());
    rules.map(|rule| rule[field].as_str().unwrap().into()).collect()
}

fn page(name: &str) -> String {
    fs::read_to_string(shipped("docs").join(name)).unwrap()
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named =
        words.filter(|word| (word.starts_with("mapi_") || word.starts_with("machinist_")) && !word.ends_with('_'));
    named.map(|name| name.trim_end_matches("_bucket")).collect()
}

fn every_metric() -> Scrape {
    let mut scrape = None;
    story(async |world| {
        world.metrics.archived(tokio::time::Instant::now());
        troubles(world).await;
        scrape = Some(Scrape::of(world).await);
    });
    scrape.unwrap()
}

/// Whether it succeeded, and what it said.
fn promtool(command: impl FnOnce(&mut Command) -> &mut Command) -> (bool, String) {
    let output = command(&mut Command::new("promtool")).output().expect("tests/run installs promtool");
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn each_alert_fires_when_it_should_and_not_otherwise() {
    let home = Home::new();
    for file in RULE_FILES {
        fs::write(home.path(file), spec(file).to_string()).unwrap();
    }
    let cases = include_str!("cases.yaml");
    fs::write(home.path("cases.yaml"), cases).unwrap();
    let (passed, said) = promtool(|run| run.current_dir(home.path("")).args(["test", "rules", "cases.yaml"]));
    assert!(passed, "{said}");
    for alert in each_rule("alert") {
        assert!(cases.contains(&format!("alertname=\"{alert}\"")), "no case makes {alert} fire");
    }
}

#[test]
fn rules_and_docs_name_what_is_served_and_prometheus_can_read_it() {
    let scrape = every_metric();
    let served: BTreeSet<_> = scrape.families().collect();
    assert_eq!(metrics_named_in(&page("monitoring.md")), served);
    for text in each_rule("expr").into_iter().chain([page("runbook.md"), include_str!("cases.yaml").into()]) {
        metrics_named_in(&text).iter().for_each(|name| assert!(served.contains(name), "{name} is not served"));
    }
    let standings = each_rule("expr").into_iter().filter_map(|expr| {
        Some(expr.split_once("{standing=")?.1.split('"').nth(1)?.split('|').map(String::from).collect::<Vec<_>>())
    });
    standings.flatten().for_each(|name| _ = scrape.one("machinist_standing", &[&format!("\"{name}\"")]));

    let home = Home::new();
    fs::write(home.path("scrape"), &scrape.0).unwrap();
    let (_, said) = promtool(|run| run.args(["check", "metrics"]).stdin(fs::File::open(home.path("scrape")).unwrap()));
    let stock = |operation| format!("mapi_instance_{operation}_failed counter metrics should have \"_total\" suffix\n");
    assert_eq!(said, ["create", "delete", "update"].map(stock).concat(), "only the stock names break a convention");
}

#[test]
fn the_runbook_has_an_entry_for_each_alert_and_each_hold_and_no_other() {
    let runbook = page("runbook.md");
    let entries: BTreeSet<_> = runbook.lines().filter_map(|line| line.strip_prefix("### ")).map(String::from).collect();
    let holds = Hold::VARIANTS.iter().map(ToString::to_string);
    assert_eq!(entries, holds.chain(each_rule("alert")).collect());
}

#[test]
fn the_two_service_monitors_differ_only_in_what_they_drop() {
    let mut openshift = spec("service-monitor-openshift.yaml");
    openshift["endpoints"][0].as_object_mut().unwrap().remove("metricRelabelings").unwrap();
    assert_eq!(openshift, spec("service-monitor.yaml"));
}
