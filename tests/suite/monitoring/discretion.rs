//! History is its owner's alone, and what the cluster says stays text.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use machinist::{
    cluster::{Resource, set_controls},
    journal::{Folder, Journal, private},
    sim::World,
};
use serde_json::{Value, json};

use super::{HOSTILE, Scrape, assert_inert};
use crate::support::*;

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o7777
}

#[tokio::test]
async fn the_store_and_socket_are_closed_whatever_folder_they_are_in() {
    let home = Home::new();
    let prepared = |name: &str, mode| {
        fs::create_dir_all(home.path(name)).unwrap();
        fs::set_permissions(home.path(name), Permissions::from_mode(mode)).unwrap();
    };
    prepared("empty", 0o755);
    prepared("shared", 0o1777);
    prepared("used/other", 0o755);
    prepared("used/sled", 0o770);
    prepared("used", 0o755);
    for (name, expected) in [("new/data", 0o700), ("empty", 0o700), ("shared", 0o1777), ("used", 0o755)] {
        let path = home.path(name);
        let (mut journal, _) = Journal::open(&Folder::new(&path)).await.unwrap();
        journal.serve().unwrap();
        let modes = [mode(&path), mode(path.join("sled")), mode(path.join("query.sock"))];
        assert_eq!(modes, [expected, 0o700, 0o600], "{name}");
    }
    assert_eq!(mode(private::scratch().tempdir().unwrap()), 0o700, "queries copy history to such a folder");
}

#[test]
fn names_and_messages_stay_text_in_every_query() {
    let home = Home::new();
    let folder = Folder::new(home.path("data"));
    let machine = World::simulate(&folder, DAWN, async |world| {
        world.start().await;
        let machines = world.fleet("workers", 2).await;
        let hooks = json!({"spec": {"lifecycleHooks": {"preDrain": [{"name": HOSTILE, "owner": HOSTILE}]}}});
        world.patch(&Resource::MACHINES, &machines[0].name, hooks).await;
        world.mark(&machines[0]).await;
        world.scale("workers", 1).await;
        world.pass(10).await;
        set_controls(&world.kube, json!({"paused": HOSTILE})).await.unwrap();
        world.pass(10).await;
        world.scale("workers", 0).await;
        world.cluster.server().refusals.insert("PATCH machines", 500);
        world.patch(&Resource::MACHINES, &machines[1].name, json!({"spec": {"providerID": HOSTILE}})).await;
        world.pass(10).await;
        assert_inert(&Scrape::of(world).await.0);
        world.stop().await;
        machines[0].name.to_string()
    });
    let queries: [&[&str]; 9] = [
        &["status"],
        &["status", "-o", "json"],
        &["why", &machine],
        &["why", &machine, "-o", "json"],
        &["why", "workers"],
        &["audit"],
        &["audit", "-o", "csv"],
        &["audit", "-o", "json"],
        &["export", "-"],
    ];
    queries.iter().for_each(|query| assert_inert(&home.run(query)));
    assert_inert(&home.refuse(&["why", &HOSTILE.replace('\n', "")]));

    let status: Value = serde_json::from_str(&home.run(&["status", "-o", "json"])).unwrap();
    assert!(status["sets"][0]["waiting"].as_str().unwrap().contains(HOSTILE), "JSON keeps the value: {status}");
    home.run(&["export", "all.jsonl"]);
    home.run(&["replay", "--from", "all.jsonl"]);
}

#[test]
fn a_manifest_stays_text_in_validate() {
    let home = Home::new();
    let machine = json!({"apiVersion": "machine.openshift.io/v1beta1", "kind": "Machine",
        "metadata": {"name": HOSTILE}, "spec": {HOSTILE: 1}});
    fs::write(home.path("m.json"), machinist::text::plain_json(machine.to_string())).unwrap();
    let output = home.command(&["validate", "m.json"]).output().unwrap();
    assert_inert(&String::from_utf8([output.stdout, output.stderr].concat()).unwrap());
}
