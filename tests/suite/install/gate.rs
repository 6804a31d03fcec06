//! Stands before the simulated EC2 and lets through only what an IAM policy allows.
//!
//! It is a model of IAM for the few operators that our policies use. It answers for SQS and S3 itself.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use machinist::{api::provider::HostId, sim::SimCloud};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use crate::support::*;

type Pairs = BTreeMap<String, String>;

pub struct Verdicts {
    pub policy: Value,
    /// Each statement's id, with each of its actions that has allowed something.
    used: BTreeSet<(String, String)>,
    pub denied: Vec<String>,
}

#[derive(Clone)]
pub struct Gate {
    pub url: String,
    /// The simulated EC2, with no policy before it.
    pub behind: String,
    ec2: SimCloud,
    verdicts: Arc<Mutex<Verdicts>>,
}

/// One question to IAM.
#[derive(Debug)]
struct Ask {
    action: String,
    resource: String,
    context: Pairs,
}

fn ask(action: &str, resource: &str, context: impl IntoIterator<Item = (String, String)>) -> Ask {
    Ask { action: action.into(), resource: resource.into(), context: context.into_iter().collect() }
}

fn pair(key: &str, value: &str) -> (String, String) {
    (key.into(), value.into())
}

fn texts(value: &Value) -> Vec<&str> {
    value.as_array().map_or(vec![value], |all| all.iter().collect()).iter().map(|one| one.as_str().unwrap()).collect()
}

fn is_met(condition: &Value, context: &Pairs) -> bool {
    condition.as_object().into_iter().flatten().all(|(operator, tests)| {
        tests.as_object().unwrap().iter().all(|(key, wanted)| {
            let found = context.get(key);
            texts(wanted).into_iter().any(|wanted| match operator.as_str() {
                "StringEquals" => found.is_some_and(|found| found == wanted),
                "StringLike" => found.is_some_and(|found| WildMatch::new(wanted).matches(found)),
                "Null" => found.is_none().to_string() == wanted,
                other => panic!("the gate does not know {other}"),
            })
        })
    })
}

impl Verdicts {
    pub fn of(policy: Value) -> Self {
        Self { policy, used: BTreeSet::new(), denied: Vec::new() }
    }

    fn allows(&mut self, ask: &Ask) -> bool {
        let allowing = |statement: &Value| {
            assert_eq!(statement["Effect"], "Allow");
            let matching = |key: &str, text: &str| {
                texts(&statement[key]).into_iter().find(|pattern| WildMatch::new(pattern).matches(text))
            };
            matching("Resource", &ask.resource).filter(|_| is_met(&statement["Condition"], &ask.context))?;
            Some(pair(statement["Sid"].as_str()?, matching("Action", &ask.action)?))
        };
        let by = self.policy["Statement"].as_array().unwrap().iter().find_map(allowing);
        self.denied.extend(by.is_none().then(|| format!("{ask:?}")));
        by.map(|by| self.used.insert(by)).is_some()
    }

    pub fn spare(&self) -> Vec<(String, String)> {
        let granted = self.policy["Statement"].as_array().unwrap().iter().flat_map(|statement| {
            texts(&statement["Action"]).into_iter().map(|action| pair(statement["Sid"].as_str().unwrap(), action))
        });
        granted.filter(|grant| !self.used.contains(grant)).collect()
    }
}

impl Gate {
    /// The rig's commands go through it from now on.
    pub fn before(rig: &mut Rig, policy: Value) -> Self {
        #[expect(deprecated, reason = "ring is the provider that the program uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let behind = rig.home.env.iter().find(|(name, _)| *name == "AWS_ENDPOINT_URL").unwrap().1.clone();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let verdicts = Arc::new(Mutex::new(Verdicts::of(policy)));
        let gate = Self { url, behind, ec2: rig.ec2.clone(), verdicts };
        let shared = web::Data::new(gate.clone());
        let server = HttpServer::new(move || App::new().app_data(shared.clone()).default_service(web::to(answer)));
        actix::spawn(server.workers(1).disable_signals().listen(listener).unwrap().run());
        rig.home.env.push(("AWS_ENDPOINT_URL", gate.url.clone()));
        gate
    }

    pub fn verdicts(&self) -> MutexGuard<'_, Verdicts> {
        self.verdicts.lock().unwrap()
    }

    /// What IAM is asked for one call of the EC2 API, the calls that EC2 makes in the caller's name included.
    fn ec2_asks(&self, params: &Pairs) -> Vec<Ask> {
        let (name, model) = (params["Action"].as_str(), self.ec2.model());
        let (action, arn) = (format!("ec2:{name}"), |path: &str| format!("arn:aws:ec2:us-east-2:000000000000:{path}"));
        let numbered = |prefix: String, suffix: &'static str| {
            (1..).map_while(move |number| Some((number, params.get(&format!("{prefix}.{number}{suffix}"))?)))
        };
        let asked_tags = |prefix: String| {
            let tag =
                |(number, key)| (format!("aws:RequestTag/{key}"), params[&format!("{prefix}.{number}.Value")].clone());
            numbered(prefix.clone(), ".Key").map(tag).collect::<Vec<_>>()
        };
        let mut asks = Vec::new();
        if matches!(name, "TerminateInstances" | "CreateTags" | "ReleaseHosts") {
            for (_, id) in ["InstanceId", "ResourceId", "HostId"].into_iter().flat_map(|key| numbered(key.into(), "")) {
                let (kind, tags) = match model.instances.get(id.as_str()) {
                    Some(instance) => ("instance", Some(&instance.seen.tags)),
                    None => ("dedicated-host", model.hosts.get(&HostId(id.clone())).map(|host| &host.tags)),
                };
                let has =
                    tags.into_iter().flatten().map(|(key, value)| (format!("aws:ResourceTag/{key}"), value.clone()));
                asks.push(ask(&action, &arn(&format!("{kind}/{id}")), has.chain(asked_tags("Tag".into()))));
            }
            return asks;
        }
        asks.push(ask(&action, "*", []));
        for (number, kind) in numbered("TagSpecification".into(), ".ResourceType") {
            let tags = asked_tags(format!("TagSpecification.{number}.Tag"));
            asks.push(ask(
                "ec2:CreateTags",
                &arn(&format!("{kind}/*")),
                tags.into_iter().chain([pair("ec2:CreateAction", name)]),
            ));
        }
        if let Some(profile) = params.get("IamInstanceProfile.Name") {
            let role = format!("arn:aws:iam::000000000000:role/{}", profile.replace("-profile", "-role"));
            asks.push(ask("iam:PassRole", &role, [pair("iam:PassedToService", "ec2.amazonaws.com")]));
        }
        if params.get("InstanceMarketOptions.MarketType").is_some_and(|market| market == "spot") {
            asks.push(ask("iam:CreateServiceLinkedRole", "*", [pair("iam:AWSServiceName", "spot.amazonaws.com")]));
        }
        if let Some(key) = params.get("BlockDeviceMapping.1.Ebs.KmsKeyId") {
            let by_ec2 =
                |name| ask(&format!("kms:{name}"), key, [pair("kms:ViaService", "ec2.us-east-2.amazonaws.com")]);
            asks.extend(
                ["CreateGrant", "Decrypt", "DescribeKey", "GenerateDataKeyWithoutPlaintext", "ReEncryptFrom"]
                    .map(by_ec2),
            );
        }
        asks
    }
}

/// Makes a call of the query protocol, and returns its status and body.
pub async fn post(url: &str, signature: &str, body: impl Into<reqwest::Body>) -> (u16, String) {
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let reply = client.post(url).header("authorization", signature).body(body).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

async fn answer(request: HttpRequest, body: web::Bytes, gate: web::Data<Gate>) -> HttpResponse {
    let header = |name| request.headers().get(name).map_or("", |value| value.to_str().unwrap());
    let (signature, target) = (header("authorization"), header("x-amz-target"));
    let params: Pairs = form_urlencoded::parse(&body).into_owned().collect();
    let service = signature.split('/').nth(3).unwrap_or("sts");
    let asks = match service {
        "sts" => Vec::new(),
        "ec2" => gate.ec2_asks(&params),
        "s3" if request.method() == "PUT" => {
            vec![ask("s3:PutObject", &format!("arn:aws:s3:::{}", request.path()[1..].replace("%3D", "=")), [])]
        }
        "sqs" => {
            let url = serde_json::from_slice::<Value>(&body).unwrap()["QueueUrl"].take();
            let queue = url.as_str().unwrap().splitn(4, '/').last().unwrap().replace('/', ":");
            let action = target.replace("AmazonSQS.", "sqs:").replace("Batch", "");
            vec![ask(&action, &format!("arn:aws:sqs:us-east-2:{queue}"), [])]
        }
        _ => vec![ask(&format!("{service}:{}", params.get("Action").map_or("Unknown", String::as_str)), "*", [])],
    };
    if !asks.iter().all(|ask| gate.verdicts().allows(ask)) {
        let error = "<Error><Code>UnauthorizedOperation</Code><Message>The policy denies it.</Message></Error>";
        return HttpResponse::Forbidden().body(format!("<Response><Errors>{error}</Errors></Response>"));
    }
    match service {
        "s3" => HttpResponse::Ok().insert_header(("etag", "\"1\"")).finish(),
        "sqs" if target.ends_with("ReceiveMessage") => {
            tokio::time::sleep(Duration::from_secs(2)).await;
            HttpResponse::Ok().json(json!({"Messages": [{"ReceiptHandle": "1", "Body": "{}"}]}))
        }
        "sqs" => HttpResponse::Ok().json(json!({"Successful": [], "Failed": []})),
        _ => {
            let (status, text) = post(&gate.behind, signature, body).await;
            HttpResponse::build(status.try_into().unwrap()).body(text)
        }
    }
}
