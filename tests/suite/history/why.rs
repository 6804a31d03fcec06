use base64::{Engine, prelude::BASE64_STANDARD};
use machinist::{
    api::keys,
    cluster::Resource,
    rules::{
        event::{Event, Kind, Object, Request},
        record::{Body, Stamp},
        seen::InstanceState,
    },
    sim::{CLUSTER, provider_spec, until},
};
use serde_json::json;

use super::*;

#[test]
fn any_name_of_a_machine_gives_the_same_story() {
    let (home, machine) = morning();
    let story = home.run(&["why", machine.name.as_str()]);
    let answer = story.lines().next().unwrap();
    assert_says(answer, &["was terminated because", "from 3 to 2 by cluster-autoscaler", instance(&machine).as_str()]);
    assert_says(&story, &["marked for deletion by cluster-autoscaler", "replicas 3 → 2", "release"]);
    let node = node(&machine);
    let short = node.split('.').next().unwrap();
    let (id, provider_id) = (instance(&machine), machine.provider_id.clone().unwrap());
    let pasted = format!(" node/{} ", node.to_uppercase());
    for name in [&node, short, id.as_str(), &provider_id, machine.internal_ips().next().unwrap(), &pasted] {
        assert_eq!(home.run(&["why", name]), story, "{name}");
    }
    assert_says(
        &home.run(&["why", "workers"]),
        &["3 of 3 machines ready", "last scaled from 2 to 3 by cluster-autoscaler"],
    );
}

#[test]
fn an_unknown_name_is_met_with_near_matches() {
    let (home, machine) = morning();
    assert_says(&home.refuse(&["why", &machine.name.as_str().replace("workers", "wrokers")]), &[machine.name.as_str()]);
    assert!(!home.refuse(&["why", "nothing-like-it"]).contains("near"));
}

#[test]
fn a_name_that_two_machines_had_shows_each() {
    let (home, ids) = played(async |world| {
        world.start().await;
        let mut ids = Vec::new();
        for hour in [1, 2] {
            let object = json!({"metadata": {"name": "pet", "labels": {keys::CLUSTER: CLUSTER}},
                "spec": {"providerSpec": {"value": provider_spec(json!({}))}}});
            world.create(&Resource::MACHINES, object).await;
            world.pass(300).await;
            ids.push(instance(&world.machine("pet").await.unwrap()));
            world.delete(&Resource::MACHINES, "pet").await;
            until_hour(world.clock, hour).await;
        }
        ids
    });
    let both = home.run(&["why", "pet"]);
    assert_says(&both, &["2 machines have had this name", ids[0].as_str(), ids[1].as_str()]);
    assert_eq!(both.matches("the record does not say by whom").count(), 2, "{both}");
    for words in [&["why", "pet", "--since", "2026-03-02 10:00"][..], &["why", ids[1].as_str()]] {
        let later = home.run(words);
        assert!(later.contains(ids[1].as_str()) && !later.contains(ids[0].as_str()), "{later}");
    }
}

#[test]
fn a_user_is_named_only_where_admission_saw_them_ask_for_that_change() {
    let (home, machines) = played(async |world| {
        world.start().await;
        let machines = world.fleet("workers", 3).await;
        for machine in &machines[..2] {
            world.delete(&Resource::MACHINES, &machine.name).await;
            world.pass(300).await;
        }
        world.mark(&machines[2]).await;
        world.scale("workers", 2).await;
        world.pass(300).await;
        machines
    });
    let mut requests = vec![
        (Object::Machine(machines[0].name.clone()), Request::Delete, "alice"),
        (Object::Set("workers".into()), Request::Scale { replicas: 2 }, "bob"),
    ];
    // Each request takes the place of a record that `why` does not read, so that no record's number changes.
    let all = all_records(&home);
    let changed = |record: &Record| match record.event() {
        Some(Event::Machine(seen)) => (seen.name == machines[0].name && seen.deleted.is_some()).then_some(0),
        Some(Event::Set(seen)) => (seen.replicas == 2).then_some(1),
        _ => None,
    };
    let places = [0, 1].map(|which| {
        let from_change = all.iter().skip_while(|record| changed(record) != Some(which));
        from_change.into_iter().find(|record| matches!(record.event(), Some(Event::Outcome { .. }))).unwrap().seq
    });
    let home = rewritten(&home, |mut record| {
        if places.contains(&record.seq) {
            let ((object, request, user), uid) = (requests.remove(0), machines[0].uid.clone());
            record.body = Body::Event(Event::Asked { object, uid, request, user: user.into() });
        }
        vec![record]
    });
    let answer = |at: usize| home.run(&["why", machines[at].name.as_str()]).lines().next().unwrap().to_owned();
    assert_says(&answer(0), &["because user alice deleted its Machine"]);
    assert_says(&answer(1), &["the record does not say by whom"]);
    assert_says(&answer(2), &["from 3 to 2 by kubectl", "user bob"]);
}

#[test]
fn an_instance_terminated_from_outside_has_ec2s_reason() {
    let (home, machine) = played(async |world| {
        world.start().await;
        let machine = world.fleet("workers", 1).await.remove(0);
        world.ec2.shift(&instance(&machine), InstanceState::ShuttingDown, Some("Client.UserInitiatedShutdown"));
        world.pass(120).await;
        world.scale("workers", 0).await;
        until_gone(world, &machine, 120).await;
        machine
    });
    let story = home.run(&["why", &node(&machine)]);
    assert_says(
        &story,
        &["was terminated outside machinist: Client.UserInitiatedShutdown.", "It was then removed because"],
    );
}

#[test]
fn a_node_that_does_not_join_is_explained_by_its_certificate_request() {
    let (home, (machine, host)) = played(async |world| {
        world.ec2.model().timing.join = std::time::Duration::from_secs(86_400);
        world.start().await;
        world.machine_set("workers", 1, json!({}), json!({})).await;
        until("it has addresses", 120, async || {
            world.machines("workers").await.iter().any(|machine| !machine.status.addresses.is_empty())
        })
        .await;
        let machine = world.machines("workers").await.remove(0);
        let host = machine.status.addresses.iter().find(|a| a.kind == "InternalDNS").unwrap().address.clone();

        let mut subject = rcgen::CertificateParams::default();
        subject.distinguished_name.push(rcgen::DnType::OrganizationName, "system:nodes");
        subject.distinguished_name.push(rcgen::DnType::CommonName, format!("system:node:{host}"));
        let pem = subject.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let spec = json!({"signerName": "kubernetes.io/kube-apiserver-client-kubelet", "request": BASE64_STANDARD.encode(pem)});
        let requests = Resource::global("certificates.k8s.io/v1", "certificatesigningrequests");
        world.create(&requests, json!({"metadata": {"name": "csr-7x2kq"}, "spec": spec})).await;
        world.pass(60).await;
        (machine, host)
    });
    for name in [machine.name.as_str(), &host] {
        assert_says(
            &home.run(&["why", name]),
            &["has no node because its client certificate request csr-7x2kq is not approved"],
        );
    }
    assert_says(&home.run(&["why", "workers"]), &["0 of 1 machines ready", "its node has not joined"]);
}

#[test]
fn a_repair_names_its_evidence_and_a_spared_machine_its_hold() {
    let (home, machines) = played(async |world| {
        world.start().await;
        let machines = world.fleet("shop", 5).await;
        world.health_check("shop", json!({"nodeStartupTimeout": "1h"})).await;
        world.kubelets.cut_off.set(true);
        world.set_ready(&machines, "Unknown").await;
        world.pass(15 * 60).await;
        machines
    });
    let answers = machines.iter().map(|machine| home.run(&["why", &node(machine)]).lines().next().unwrap().to_owned());
    let (repaired, spared): (Vec<_>, Vec<_>) = answers.partition(|answer| answer.contains("was terminated"));
    assert_eq!((repaired.len(), spared.len()), (1, 4), "{spared:?}");
    assert_says(
        &repaired[0],
        &[
            "health check shop",
            "Ready condition has been Unknown",
            "for 5m",
            "5 of 5 unhealthy, 5 allowed",
            "1 of 1 repair slots",
        ],
    );
    assert_says(&spared[0], &["is not being removed", "health check shop", "every repair slot is taken"]);
}

#[test]
fn an_unfinished_story_is_dated_unless_a_daemon_is_recording() {
    let (home, machine) = morning();
    home.run(&["export", "early.jsonl", "--until", "2026-03-02 09:30"]);
    let early = home.run(&["why", machine.name.as_str(), "--from", "early.jsonl"]);
    assert!(early.starts_with("As of 2026-03-02T09:0") && early.contains("is running"), "{early}");
    assert!(home.run(&["why", machine.name.as_str()]).starts_with("Machine "));
    assert!(home.run(&["why", "workers"]).starts_with("As of 2026-03-02T11:0"));
    let mut journal = open(&home);
    journal.serve().unwrap();
    assert!(home.run(&["why", "workers"]).starts_with("As of "), "a standby's journal is out of date");
    let (seq, stamp) = (journal.head().seq.next(), all_records(&home).pop().unwrap().stamp);
    let body = Body::Event(Event::Synced(Kind::Sets));
    journal.commit(&[Record { seq, stamp: Stamp { turn: seq, ..stamp }, body }]).unwrap();
    assert!(home.run(&["why", "workers"]).starts_with("Set workers has 3"));
}

#[test]
fn a_set_is_told_without_its_members_routine() {
    let (home, machine) = morning();
    let stories = json_lines(&home.run(&["why", "workers", "-o", "json"]));
    let lines = stories[0]["lines"].as_array().unwrap();
    let count = |action: &str| lines.iter().filter(|line| line["action"] == action).count();
    assert_eq!((stories.len(), count("create"), count("remove"), count("terminate")), (1, 4, 1, 0));
    assert_says(&stories[0].to_string(), &[machine.name.as_str()]);
}

#[test]
fn of_a_sets_many_changes_each_machine_is_told_its_own() {
    let (home, removed) = played(async |world| {
        world.start().await;
        let (mut fleet, mut removed) = (world.fleet("workers", 14).await, Vec::new());
        for replicas in (1..14).rev() {
            let machine = fleet.remove(0);
            world.mark(&machine).await;
            world.scale("workers", replicas).await;
            world.until_running("workers", replicas).await;
            removed.push((machine, replicas));
            if replicas % 4 == 0 {
                restart(world, false).await;
            }
        }
        removed
    });
    for (machine, to) in removed {
        let story = home.run(&["why", machine.name.as_str()]);
        assert_says(&story, &[&format!("replicas {} → {to} ", to + 1), "first seen, with replicas set to 14"]);
        assert_eq!(story.matches('→').count(), 1, "{story}");
    }
}
