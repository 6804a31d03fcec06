//! The real process: its port and its log.

use std::fs;

use machinist::{cluster::set_controls, sim::until};
use serde_json::{Value, json};

use super::{HOSTILE, Scrape, assert_inert};
use crate::support::*;

fn scrape(daemon: &Process) -> Scrape {
    Scrape(daemon.ask("GET /metrics").unwrap().1)
}

fn entries(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

#[actix::test]
async fn a_leader_and_a_standby_serve_probes_and_metrics_and_log_each_decision() {
    let rig = Rig::start().await;
    let start = |name: &str, format, archive: &str| {
        let mut command = rig.home.command(&["run", "--log-format", format, "--data-dir", name]);
        command.env("MACHINIST_ARCHIVE__TO", rig.home.path(archive)).env("MACHINIST_ARCHIVE__CLUSTER", "test");
        Process::spawn(command.env("RUST_LOG", "machinist=debug"), rig.home.path(format!("{name}.log")))
    };
    let mut leader = start("first", "json", "archive");
    rig.fleet("workers", 2).await;
    let standby = start("second", "text", "archive");
    until("the second stands by", 60, async || standby.log().contains("is the leader")).await;

    assert_eq!(leader.ask("GET /healthz").unwrap(), (200, "alive\n".into()));
    assert_eq!(leader.ask("GET /readyz").unwrap(), (200, "leading\n".into()));
    assert_eq!(standby.ask("GET /readyz").unwrap().0, 200);
    for other in ["GET /", "GET /api/status", "GET /index.html", "POST /pause"] {
        assert_eq!(leader.ask(other).unwrap(), (404, String::new()), "{other}");
    }
    let (leading, waiting) = (scrape(&leader), scrape(&standby));
    assert_eq!((leading.one("machinist_leader", &[]), waiting.one("machinist_leader", &[])), (1., 0.));
    assert_eq!(waiting.one("machinist_standing", &["standby"]), 1.);
    assert_eq!(leading.one("mapi_machine_items", &[]), 2.);
    assert!(!waiting.0.contains("mapi_"), "the fleet would count twice:\n{}", waiting.0);
    assert_eq!(leading.one("machinist_ec2_calls_total", &["GetCallerIdentity", "\"ok\""]), 1.);
    assert!(leading.one("machinist_event_to_command_seconds_sum", &[]) > 0.);

    set_controls(&rig.kube, json!({"paused": HOSTILE})).await.unwrap();
    until("the pause is seen", 60, async || scrape(&leader).one("machinist_paused", &[]) == 1.).await;
    rig.scale("workers", 1).await;
    until("the scale-down is held", 60, async || leader.log().contains("evil")).await;
    let mut lag = 0.;
    until("an archive round ends the lag", 90, async || {
        let now = scrape(&leader).one("machinist_archive_lag_seconds", &[]);
        std::mem::replace(&mut lag, now) > now
    })
    .await;
    assert!(fs::read_dir(rig.home.path("archive")).unwrap().next().is_some());
    assert!(leader.terminate().success());

    assert_inert(&leader.log());
    // `audit` has a row for each Machine of a launch.
    let rows = |entry: Value| {
        let fields = ["seq", "action", "code", "set", "node", "instance", "cause"].map(|field| &entry[field]);
        let machines = entry["machines"].as_str().or(entry["machine"].as_str()).unwrap_or_default().split(',');
        machines.map(|machine| json!([machine, fields]).to_string()).collect::<Vec<_>>()
    };
    let logged: Vec<_> =
        entries(&leader.log()).into_iter().filter(|entry| entry["seq"].is_u64()).flat_map(rows).collect();
    let recorded = entries(&rig.home.run(&["audit", "--all", "-o", "json", "--data-dir", "first"]));
    assert_eq!(logged, recorded.into_iter().flat_map(rows).collect::<Vec<_>>());

    until("the second leads", 60, async || standby.log().contains("evil")).await;
    let log = standby.log();
    assert_inert(&log);
    let line = log.lines().find(|line| line.contains("evil")).unwrap();
    assert!(line.contains(" INFO requeue: removals are paused") && line.contains("releases them seq="), "{line}");
    assert_eq!(scrape(&standby).one("mapi_machine_items", &[]), 2.);
}

#[test]
fn bad_log_settings_are_refused_and_a_fatal_error_is_logged_as_json() {
    let mut home = Home::new();
    home.env = vec![("RUST_LOG", "machinist=loud".into())];
    assert!(home.refuse(&["run"]).contains("RUST_LOG should be like"));
    home.env = vec![("MACHINIST_LOG_FORMAT", "xml".into())];
    assert!(home.refuse(&["run"]).contains("log_format: unknown variant"));
    home.env = vec![("MACHINIST_LOG_FORMAT", "json".into()), ("RUST_LOG", String::new())];
    let levels: Vec<_> = entries(&home.refuse(&["run"])).iter().map(|entry| entry["level"].clone()).collect();
    assert_eq!(levels, ["INFO", "ERROR"], "it listens, and then finds no kubeconfig");
}
