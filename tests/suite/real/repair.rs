use std::sync::{Arc, Mutex};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use aws_sdk_sqs::types::QueueAttributeName;
use machinist::{actors::Clock, cluster::Resource, rules::seen::MachineSeen, sim::until};
use serde_json::{Value, json};

use crate::support::*;

/// Plays the metadata service on loopback: a script of answers, the last of which repeats.
#[derive(Default)]
struct Metadata {
    tokens: u32,
    script: Vec<(u16, &'static str)>,
    asked: usize,
}

async fn answer(request: HttpRequest, metadata: web::Data<Mutex<Metadata>>) -> HttpResponse {
    let (status, body) = {
        let mut metadata = metadata.lock().unwrap();
        if request.method() == "PUT" && request.path() == "/latest/api/token" {
            metadata.tokens += 1;
            return HttpResponse::Ok()
                .insert_header(("x-aws-ec2-metadata-token-ttl-seconds", 21600))
                .body(metadata.tokens.to_string());
        }
        // The first token expires early.
        let token = request.headers().get("x-aws-ec2-metadata-token");
        if token.is_none_or(|token| token == "1") || request.path() != "/latest/meta-data/spot/instance-action" {
            return HttpResponse::Unauthorized().finish();
        }
        metadata.asked += 1;
        metadata.script[(metadata.asked - 1).min(metadata.script.len() - 1)]
    };
    if body == "hang" {
        std::future::pending::<()>().await;
    }
    HttpResponse::build(status.try_into().unwrap()).body(body)
}

async fn until_removed(rig: &Rig, machine: &MachineSeen) {
    until("the Machine is gone", 90, async || rig.machine(&machine.name).await.is_none()).await;
}

#[actix::test]
async fn spot_notice_missed() {
    let rig = Rig::start().await;
    let _daemon = rig.home.spawn(&["run"]);
    let check = concat!(env!("CARGO_MANIFEST_DIR"), "/config/spot-health-check.yaml");
    assert!(rig.cluster.kubectl(&["apply", "-f", check]).status.success());
    rig.machine_set("workers", 1, json!({"spotMarketOptions": {}}), json!({})).await;
    let machine = rig.until_running("workers", 1).await.remove(0);

    let script = vec![(404, ""), (500, r#"{"action": "terminate"}"#), (200, "hang"), (200, "<html>"), (404, "")];
    let metadata = Arc::new(Mutex::new(Metadata { script, ..Metadata::default() }));
    let shared = web::Data::from(metadata.clone());
    let server = HttpServer::new(move || App::new().app_data(shared.clone()).default_service(web::to(answer)));
    let server = server.workers(1).disable_signals().bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", server.addrs()[0]);
    actix::spawn(server.run());
    let flags = ["--node-name", &node(&machine), "--metadata-endpoint", &endpoint, "--poll-interval", "100ms"];
    let account = rig.cluster.kubeconfig_of("kube-system", "machinist-termination-handler", Value::Null).await;
    std::fs::write(rig.home.path("handler"), account).unwrap();
    let mut handler = rig.home.command(&[&["termination-handler"][..], &flags].concat());
    let _handler = Process::spawn(handler.env("KUBECONFIG", rig.home.path("handler")), rig.home.path("handler.log"));
    until("the handler has come through every error", 90, async || metadata.lock().unwrap().asked > 8).await;
    assert_eq!(removed(&rig, std::slice::from_ref(&machine)).await, 0);

    metadata.lock().unwrap().script = vec![(200, r#"{"action": "terminate", "time": "2026-03-02T09:02:00Z"}"#)];
    until_removed(&rig, &machine).await;
    rig.until_running("workers", 1).await;
    assert_eq!(rig.ec2.model().instances.len(), 2);
    assert!(rig.home.run(&["why", machine.name.as_str()]).contains("spot interruption"));
    rig.cluster.assert_nothing_was_forbidden();
}

#[actix::test]
async fn the_queue_replaces_machines_under_notice_and_is_emptied_of_everything_else() {
    let (mut rig, moto) = futures::join!(Rig::start(), Moto::start());
    let sqs = aws_sdk_sqs::Client::new(&moto.config().await);
    let url = sqs.create_queue().queue_name("notices").send().await.unwrap().queue_url.unwrap();
    let settings = [
        ("AWS_ENDPOINT_URL_SQS", &*moto.url),
        ("MACHINIST_QUEUE__URL", &url),
        ("MACHINIST_QUEUE__REGION", "us-east-2"),
    ];
    rig.home.env.extend(settings.map(|(key, value)| (key, value.to_owned())));
    let daemon = rig.home.spawn(&["run"]);
    let machines = rig.fleet("workers", 4).await;
    rig.home.run(&["pause", "--reason", "looking first"]);
    until("the pause is recorded", 60, async || rig.home.run(&["export", "-"]).contains("looking first")).await;

    let event =
        |kind: &str, detail: Value| json!({"source": "aws.ec2", "detail-type": kind, "detail": detail}).to_string();
    let interruption = |id: &str| event("EC2 Spot Instance Interruption Warning", json!({"instance-id": id}));
    let maintenance = json!({"source": "aws.health", "detail-type": "AWS Health Event", "detail": {"service": "EC2",
        "eventTypeCategory": "scheduledChange", "eventTypeCode": "RETIREMENT", "affectedEntities": [{"entityValue": instance(&machines[1])}]}});
    for body in [
        interruption(instance(&machines[0]).as_str()),
        "not JSON".into(),
        interruption(instance(&machines[0]).as_str()),
        event("EC2 Instance Rebalance Recommendation", json!({"instance-id": instance(&machines[0])})),
        interruption("i-0ofanothercluster"),
        maintenance.to_string(),
        event("EC2 Instance Rebalance Recommendation", json!({"instance-id": instance(&machines[2])})),
        event(
            "EC2 Instance State-change Notification",
            json!({"instance-id": instance(&machines[3]), "state": "terminated"}),
        ),
    ] {
        sqs.send_message().queue_url(&url).message_body(body).send().await.unwrap();
    }
    until("the queue is empty", 90, async || {
        let all =
            sqs.get_queue_attributes().queue_url(&url).attribute_names(QueueAttributeName::All).send().await.unwrap();
        let counts = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
        ];
        counts.iter().all(|count| all.attributes().unwrap()[count] == "0")
    })
    .await;

    // What was deleted from the queue must come back from the journal.
    drop(daemon);
    assert_eq!(removed(&rig, &machines).await, 0);
    assert_eq!(rig.home.run(&["resume"]), "Resumed the fleet.\n");
    let _daemon = rig.home.spawn(&["run"]);
    until_removed(&rig, &machines[0]).await;
    until_removed(&rig, &machines[1]).await;
    rig.until_running("workers", 4).await;
    assert_eq!(removed(&rig, &machines[2..]).await, 0, "rebalancing is opt-in, and a state change is only a hint");
    assert!(rig.home.refuse(&["pause", "--set", "wrokers", "--reason", "x"]).contains("no MachineSet wrokers"));
    assert!(rig.home.run(&["lift", "--for", "10m", "--reason", "drill"]).contains("lifted until"));
    until("the lift is recorded", 60, async || rig.home.run(&["audit"]).contains("drill")).await;
    rig.home.run(&["replay"]);
}

#[actix::test]
async fn a_remediation_template_makes_a_request_that_goes_once_the_node_is_well() {
    let rig = Rig::start().await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let define = |kind: &str, plural: &str| {
        json!({"metadata": {"name": format!("{plural}.fix.example")}, "spec": {"group": "fix.example", "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural}, "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}})
    };
    rig.install(&[define("Remedy", "remedies"), define("RemedyTemplate", "remedytemplates")]).await.unwrap();
    let shipped = json!({"metadata": {"name": "remedy", "labels": {"rbac.ext-remediation/aggregate-to-ext-remediation": "true"}},
        "rules": [{"apiGroups": ["fix.example"], "resources": ["*"], "verbs": ["get", "create", "delete"]}]});
    rig.create(&Resource::global("rbac.authorization.k8s.io/v1", "clusterroles"), shipped).await;
    let _aggregator = rig.cluster.controllers("clusterrole-aggregation");
    let _daemon = rig.home.spawn(&["run"]);
    let machine = rig.fleet("workers", 1).await.remove(0);
    let reference = json!({"apiVersion": "fix.example/v1", "kind": "RemedyTemplate", "name": "reboot"});
    let conditions = json!([{"type": "Ready", "status": "False", "timeout": "1s"}]);
    rig.health_check("workers", json!({"unhealthyConditions": conditions, "remediationTemplate": reference})).await;
    rig.set_condition(&node(&machine), "Ready", "False", Clock::System.now()).await.unwrap();
    until("the check says that the template is missing", 60, async || {
        rig.kube
            .get(&Resource::CHECKS, "workers")
            .await
            .unwrap()
            .unwrap()
            .status
            .to_string()
            .contains("there is no RemedyTemplate reboot")
    })
    .await;

    let template = json!({"apiVersion": "fix.example/v1", "kind": "RemedyTemplate", "metadata": {"name": "reboot"},
        "spec": {"template": {"spec": {"strategy": "gentle"}}}});
    rig.create(&Resource::ours("fix.example/v1", "remedytemplates"), template).await;
    let request =
        async || rig.kube.get(&Resource::ours("fix.example/v1", "remedies"), machine.name.as_str()).await.unwrap();
    until("the request is made", 60, async || request().await.is_some()).await;
    let made = request().await.unwrap();
    assert_eq!(
        (&made.spec["strategy"], &made.metadata.owner_references.unwrap()[0].uid),
        (&json!("gentle"), &machine.uid.to_string())
    );
    rig.set_condition(&node(&machine), "Ready", "True", Clock::System.now()).await.unwrap();
    until("the request is withdrawn", 60, async || request().await.is_none()).await;
    assert_eq!(removed(&rig, &[machine]).await, 0);
}
