use std::process::Command;

use machinist::{
    api::{
        provider::{decode, examine},
        validate::source::documents,
    },
    cluster::Resource,
    sim::provider_spec,
};
use serde_json::{Value, json};

use super::{SETS, WORKERS, dynamic_host, malformed};
use crate::support::*;

/// The exit code and everything printed, with 512 MiB to work in.
fn validate(bytes: impl AsRef<[u8]>, argument: &str) -> (Option<i32>, String) {
    let home = Home::new();
    std::fs::write(home.path("in.yaml"), bytes).unwrap();
    let script = format!("ulimit -d 524288; exec \"$0\" validate {argument} 2>&1");
    let mut command = Command::new("bash");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_machinist")]).current_dir(home.path(""));
    let output = command.output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

fn refused(text: impl AsRef<[u8]>) -> String {
    let (code, said) = validate(text, "in.yaml");
    assert_eq!(code, Some(1), "{said}");
    said
}

fn objects(text: &str) -> Vec<Value> {
    documents(text).unwrap().iter().map(|document| document.json()).collect()
}

#[test]
fn the_malformed_incident_is_named_with_its_line_path_and_cure() {
    assert_eq!(
        refused(malformed()),
        "in.yaml:33: error: MachineSet workers: spec.template.spec.providerSpec.value.securityGroups[0].filters: \
         expected a list, found a map; write it like [{\"name\":\"tag:Name\",\"values\":[\"worker-sg\"]}]\n\
         machinist: checked: 1, other kinds passed over: 0, errors: 1, warnings: 0\n"
    );
}

#[test]
fn manifests_of_every_age_pass_with_warnings_however_they_are_saved() {
    let (code, said) = validate(SETS, "in.yaml");
    assert_eq!(code, Some(0), "{said}");
    for expected in [
        "in.yaml:16: warning: MachineSet early: spec.template.spec.versions: is not a known field",
        "credentialsSecret: is missing; admission sets it to",
        "ebs.throughput: is not a known field and is ignored; did you mean throughputMib?",
        "checked: 4, other kinds passed over: 1, errors: 0, warnings: 5",
    ] {
        assert!(said.contains(expected), "{expected} is not in {said}");
    }
    assert!(validate("# nothing\n", "in.yaml").1.starts_with("in.yaml: warning: it holds no objects"));
    assert_eq!(validate(SETS, "--strict in.yaml").0, Some(1));
    let utf16: Vec<u8> = format!("\u{feff}{SETS}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [format!("\u{feff}{}", SETS.replace('\n', "\r\n")).into_bytes(), utf16, format!("{SETS}---\n").into()]
    {
        assert_eq!(validate(saved, "in.yaml"), (Some(0), said.clone()));
    }
    assert_eq!(validate(SETS, "- <in.yaml").1, said.replace("in.yaml", "<stdin>"));
}

#[test]
fn lists_json_and_live_dumps_are_read_and_namesakes_are_passed_over() {
    let mut items = objects(&malformed());
    items[0]["status"] = json!({"replicas": "whatever"});
    items[0]["metadata"]["selfLink"] = "/apis".into();
    items.push(json!({"apiVersion": "cluster.x-k8s.io/v1beta1", "kind": "MachineSet", "spec": 7}));
    let list = serde_json::to_string_pretty(&json!({"apiVersion": "v1", "kind": "List", "items": items})).unwrap();
    let line = list.lines().position(|line| line.contains(r#""filters": {"#)).unwrap() + 1;
    let said = refused(list.replace("  ", "\t"));
    assert!(said.starts_with(&format!("in.yaml:{line}: error")), "{said}");
    assert!(said.contains("checked: 1, other kinds passed over: 1, errors: 1, warnings: 0"), "{said}");
}

#[test]
fn each_usual_mistake_is_named() {
    for (right, wrong, said) in [
        ("replicas: 1", "replicas: '1'", ":8: error: MachineSet early: spec.replicas: expected a whole number"),
        ("replicas: 1", "replicas: 1\n  replicas: 2", "in.yaml:9: error: duplicate"),
        ("  replicas: 1", "\treplicas: 1", "in.yaml:8: error"),
        ("deletePolicy: Oldest", "deletePolicy: oldest", r#"expected one of "Random", "Newest", "Oldest""#),
        ("{labels: *builds}", "{labels: {a: b}}", "does not match the template's labels"),
        (r#"vCPU: "16""#, "vCPU: 16", r#"vCPU: expected a string, found a number; put it in quotes, like "16""#),
        ("os-id: Windows", "os-id: Fenêtres", "os-id: a label's name and value"),
        (r#"["yes"]"#, "[yes]", "values[0]: expected a string, found true or false; put it in quotes"),
        ("subnet: {id: subnet-0aaaaaaaaaaaaaaaa}", "subnet: [{id: a}]", "value.subnet: expected a map, found a list"),
        ("spotMarketOptions: {}", "spotMarketOptions: {maxPrice: 0.03}", "maxPrice: expected a string"),
        ("volumeSize: 250", "volumeSize: 2.5", "expected a whole number; write it like 120"),
        ("value: arm, effect: NoSchedule", "value: arm", r#"effect: is required, such as "NoSchedule""#),
        (r#"status: "False""#, "status: False", "status: expected a string"),
        (r#"Timeout: "0""#, "Timeout: 0", "nodeStartupTimeout: expected a string"),
        ("Hooks: {}", "Hooks: {preDrain: [{name: my hook, owner: etcd}]}", "is not a hook's name"),
        ("timeout: 1h30m", "timeout: 5 minutes", "timeout: expected a duration"),
        ("maxUnhealthy: 40%", "maxUnhealthy: 140%", "maxUnhealthy: expected a number of machines"),
        ("operator: Exists", "operator: exists", "must be In or NotIn"),
        ("v1beta1\nkind: MachineHealth", "v1\nkind: MachineHealth", "apiVersion: expected"),
        ("kind: MachineHealthCheck", "kind: MachineHealthCheks", "kind: expected Machine, MachineSet or"),
    ] {
        assert!(SETS.contains(right), "{right}");
        let output = refused(SETS.replacen(right, wrong, 1));
        assert!(output.contains(said), "{said} is not in {output}");
    }
}

#[test]
fn the_rules_between_fields_hold_and_the_controller_stops_only_for_what_cannot_run() {
    let host = |host: Value| json!({"placement": {"tenancy": "host", "host": host}});
    let mut zoneless = dynamic_host();
    zoneless["placement"]["availabilityZone"] = Value::Null;
    let volume = |ebs: Value| json!({"blockDevices": [{"ebs": ebs}]});
    for (changes, path, runs) in [
        (json!({"marketType": "CapacityBlock"}), ".capacityReservationId", false),
        (json!({"capacityReservationId": "cr-1"}), ".capacityReservationId", false),
        (
            json!({"capacityReservationId": "cr-0123456789abcdef0", "marketType": "Spot"}),
            ".capacityReservationId",
            false,
        ),
        (json!({"marketType": "OnDemand", "spotMarketOptions": {}}), ".spotMarketOptions", false),
        (json!({"networkInterfaceType": "efa"}), ".networkInterfaceType", false),
        (json!({"placement": {"host": {"affinity": "AnyAvailable"}}}), ".placement.tenancy", false),
        (host(json!({})), ".placement.host.affinity", false),
        (host(json!({"affinity": "DedicatedHost"})), ".placement.host.dedicatedHost", false),
        (
            host(json!({"affinity": "DedicatedHost", "dedicatedHost": {"id": "h-1"}})),
            ".placement.host.dedicatedHost.id",
            false,
        ),
        (zoneless, ".placement.availabilityZone", false),
        (json!({"blockDevices": [{"ebs": {}}, {"ebs": {}}]}), ".blockDevices[1].deviceName", false),
        (json!({"cpuOptions": {}}), ".cpuOptions", true),
        (
            json!({"metadataServiceOptions": {"authentication": "required"}}),
            ".metadataServiceOptions.authentication",
            true,
        ),
        (json!({"placementGroupPartition": 2}), ".placementGroupPartition", true),
        (volume(json!({"volumeType": "gp2", "throughputMib": 200})), ".blockDevices[0].ebs.throughputMib", true),
        (volume(json!({"volumeType": "gp3", "throughputMib": 2001})), ".blockDevices[0].ebs.throughputMib", true),
    ] {
        let spec = provider_spec(changes);
        let errors: Vec<_> = examine(&spec).1.into_iter().filter(|one| one.refuses()).map(|one| one.path).collect();
        assert_eq!((errors, decode(Some(&spec)).is_ok()), (vec![path.to_owned()], runs));
    }
}

#[test]
fn a_stream_of_json_objects_and_an_unquoted_hash_are_read() {
    let stream = format!("{:#}\n{}\n", objects(WORKERS)[0], objects(&malformed())[0]);
    assert!(refused(&stream).starts_with(&format!("in.yaml:{}: error", stream.lines().count())));
    assert_eq!(validate(WORKERS.replace("name: workers", "name: 12345e678"), "in.yaml").0, Some(0));
}

#[test]
fn text_from_a_file_cannot_act_on_the_terminal() {
    let (_, said) = validate(WORKERS.replace("instanceType:", "\"\\e[2J\": 1\n          instanceType:"), "in.yaml");
    assert!(said.contains("\\u{1b}[2J") && !said.contains('\u{1b}'), "{said}");
}

#[test]
fn input_past_the_limits_is_refused_under_a_memory_cap() {
    let level = |n: usize| format!("a{}: &a{} [{}]\n", n + 1, n + 1, format!("*a{n},").repeat(9));
    let bomb = format!("a0: &a0 [x]\n{}", (0..12).map(level).collect::<String>());
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(5000));
    let crowded = WORKERS.replace("  replicas: 3", &format!("  junk: [{}]", "1,".repeat(100_000)));
    for (input, said) in [
        (bomb, "too complex"),
        (wide, "too complex"),
        ("[".repeat(100_000), "recursion limit"),
        ("#".repeat(33 << 20), "larger than 32.0 MiB"),
        (format!("[{}]", "1,".repeat(13 << 20)), "more than 2000000 lines and items"),
        (crowded, "more than 100000 values"),
    ] {
        let output = refused(input);
        assert!(output.contains(said), "{said} is not in {output}");
    }
    assert!(validate("", "- </dev/zero").1.contains("larger than"));
}

#[test]
fn a_settings_file_from_windows_is_read_like_any_other() {
    let home = Home::new();
    let saved = "\u{feff}# réglages\r\nnamespace = 'machines'\r\naws.own_credentials = true # rôle\r\n";
    std::fs::write(home.path("machinist.toml"), saved).unwrap();
    let settings = machinist::settings::Settings::load(Some(&home.path("machinist.toml")), &json!({})).unwrap();
    assert_eq!((&*settings.namespace, settings.aws.own_credentials), ("machines", true));
}

#[test]
fn a_broken_secret_check_set_or_machine_touches_nothing_else() {
    story(async |world| {
        let first = world.fleet("workers", 1).await.remove(0);
        let object = |name: &str, spec: Value| json!({"metadata": {"name": name}, "spec": spec});
        let checks = Resource::ours(machinist::api::keys::API_VERSION, "machinehealthchecks");
        let eager = json!([{"type": "Ready", "status": "True", "timeout": "soon"}]);
        world.create(&checks, object("check", json!({"unhealthyConditions": eager}))).await;
        world.create(&Resource::SETS, object("set", json!({"selector": []}))).await;
        world.create(&Resource::MACHINES, object("machine", json!({"taints": 1}))).await;
        world.create(&Resource::SECRETS, json!({"metadata": {"name": "bytes"}, "data": {"credentials": "gIE="}})).await;
        world.machine_set("locked", 1, json!({"credentialsSecret": {"name": "bytes"}}), json!({})).await;
        world.pass(900).await;
        world.scale("workers", 2).await;
        assert!(one_instance_each(world, "workers", 2).await.iter().any(|machine| machine.uid == first.uid));
        assert!(waiting(world, &world.machines("locked").await[0]).await.contains("Secret bytes needs the key"));
    });
}

#[actix::test]
async fn a_set_of_each_age_reaches_running() {
    let rig = Rig::start().await;
    let _daemon = rig.home.spawn(&["run"]);
    let sets: Vec<_> = SETS.split("---\n").filter(|document| document.contains("\nkind: MachineSet\n")).collect();
    let file = rig.home.path("sets.yaml");
    std::fs::write(&file, format!("\u{feff}{}", sets.join("---\n").replace('\n', "\r\n"))).unwrap();
    let applied = rig.cluster.kubectl(&["apply", "--validate=warn", "-f", file.to_str().unwrap()]);
    assert!(applied.status.success(), "{applied:?}");
    for set in objects(&sets.join("---\n")) {
        let name = set["metadata"]["name"].as_str().unwrap();
        let machine = rig.until_running(name, 1).await.remove(0);
        // kubectl and `validate` read the file alike.
        assert_eq!(*machine.provider.unwrap(), decode(set.pointer("/spec/template/spec/providerSpec/value")).unwrap());
    }
    assert_eq!(rig.ec2.model().live().len(), 3);
}
