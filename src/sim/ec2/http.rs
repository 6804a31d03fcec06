//! The simulated EC2 behind AWS's query protocol, for the real SDK to call.

use std::{collections::BTreeMap, net::SocketAddr};

use actix_web::{App, HttpRequest, HttpResponse, HttpServer, http::StatusCode, web};
use anyhow::Context;
use quick_xml::escape::escape;
use serde_json::{Value, json};

use super::{
    SimCloud, SimEc2,
    model::{Request, error, http_status},
};
use crate::{
    api::{
        Labels,
        ids::{Digest, InstanceId},
        provider::{Filter, HostId},
    },
    aws::{Balancers, Change, Ec2, HostQuery, Query, Reply, Target, TargetKind},
    rules::seen::{InstanceSeen, InstanceState},
};

/// Serves until the runtime ends, and returns the address that it got.
pub fn serve_ec2(cloud: SimCloud, address: SocketAddr) -> anyhow::Result<SocketAddr> {
    let app = move || App::new().app_data(web::Data::new(cloud.clone())).default_service(web::to(handle));
    let server = HttpServer::new(app).workers(1).disable_signals().bind(address);
    let server = server.with_context(|| format!("cannot listen on {address}"))?;
    let address = server.addrs()[0];
    tokio::spawn(server.run());
    Ok(address)
}

struct Params(BTreeMap<String, String>);

impl Params {
    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    fn text(&self, key: &str) -> String {
        self.get(key).unwrap_or_default().into()
    }

    /// The values of `prefix.1suffix`, `prefix.2suffix` and so on, with their numbers.
    fn numbered<'a>(&'a self, prefix: &'a str, suffix: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
        (1..).map_while(move |number| Some((number, self.get(&format!("{prefix}.{number}{suffix}"))?)))
    }

    fn ids(&self, prefix: &str) -> Vec<InstanceId> {
        self.numbered(prefix, "").map(|(_, id)| id.into()).collect()
    }

    fn filters(&self) -> Vec<Filter> {
        let values =
            |number| self.numbered(&format!("Filter.{number}.Value"), "").map(|(_, value)| value.into()).collect();
        self.numbered("Filter", ".Name")
            .map(|(number, name)| Filter { name: name.into(), values: values(number) })
            .collect()
    }

    fn tags(&self, prefix: &str) -> Labels {
        self.numbered(prefix, ".Key")
            .map(|(number, key)| (key.into(), self.text(&format!("{prefix}.{number}.Value"))))
            .collect()
    }
}

async fn handle(request: HttpRequest, body: web::Bytes, cloud: web::Data<SimCloud>) -> HttpResponse {
    let params = Params(form_urlencoded::parse(&body).into_owned().collect());
    // The signature's scope reads `Credential=<key>/<date>/<region>/<service>/…`.
    let signature = request.headers().get("authorization").and_then(|header| header.to_str().ok()).unwrap_or_default();
    let mut scope = signature.split_once("Credential=").unwrap_or_default().1.split('/');
    let (key, action) = (scope.next().unwrap_or_default(), params.text("Action"));
    let ec2 = cloud.endpoint(key, scope.nth(1).unwrap_or("us-east-1").into());
    let heard = params.0.clone().into_iter().chain([("AccessKey".into(), key.into())]).collect();
    let is_elb = scope.next() == Some("elasticloadbalancing");
    let reply = if is_elb { answer_elb(&ec2, &action, &params).await } else { answer(&ec2, &action, &params).await };
    if !reply.as_ref().is_err_and(|failure| failure.code == "InvalidAction") {
        cloud.model().requests.insert(action.clone(), heard);
    }
    let (status, document) = match reply {
        Ok(body) if is_elb => (200, json!({format!("{action}Response"): {format!("{action}Result"): body}})),
        Ok(body) => (200, json!({format!("{action}Response"): body})),
        Err(failure) => {
            let error = json!({"Error": {"Code": failure.code, "Message": failure.message}});
            let ec2_form = json!({"Response": {"Errors": error, "RequestID": "sandbox"}});
            (http_status(&failure.code), if is_elb { json!({"ErrorResponse": error}) } else { ec2_form })
        }
    };
    let body = xml(&document, if is_elb { "member" } else { "item" });
    HttpResponse::build(StatusCode::from_u16(status).unwrap_or_default()).content_type("text/xml").body(body)
}

fn unserved(action: &str) -> Reply<Value> {
    Err(error("InvalidAction", format!("The sandbox does not serve {action}.")))
}

/// A load balancer's ARN is its name.
async fn answer_elb(elb: &SimEc2, action: &str, params: &Params) -> Reply<Value> {
    let change = if action.starts_with("Register") { Change::Register } else { Change::Deregister };
    let (group, done) = (params.text("TargetGroupArn"), |()| json!({}));
    match action {
        "DescribeLoadBalancers" => Ok(json!({"LoadBalancers": [{"LoadBalancerArn": params.get("Names.member.1")}]})),
        "DescribeTargetGroups" => {
            let groups = elb.target_groups(&params.text("LoadBalancerArn")).await?.into_iter().map(|group| {
                let kind = if group.by == TargetKind::Instance { "instance" } else { "ip" };
                json!({"TargetGroupArn": group.arn, "TargetType": kind})
            });
            Ok(json!({"TargetGroups": groups.collect::<Value>()}))
        }
        "DescribeTargetHealth" => {
            let targets =
                elb.targets(&group).await?.into_iter().map(|one| json!({"Target": {"Id": one.id, "Port": one.port}}));
            Ok(json!({"TargetHealthDescriptions": targets.collect::<Value>()}))
        }
        "RegisterTargets" | "DeregisterTargets" => elb
            .set_target(&group, &Target { id: params.text("Targets.member.1.Id"), port: None }, change)
            .await
            .map(done),
        "RegisterInstancesWithLoadBalancer" | "DeregisterInstancesFromLoadBalancer" => {
            let instance = InstanceId::new(params.text("Instances.member.1.InstanceId"));
            elb.set_classic(&params.text("LoadBalancerName"), &instance, change).await.map(done)
        }
        _ => unserved(action),
    }
}

async fn answer(ec2: &SimEc2, action: &str, params: &Params) -> Reply<Value> {
    let each = |key: &str, ids: Vec<String>| ids.into_iter().map(|id| json!({key: id})).collect::<Value>();
    if params.get("DryRun") == Some("true") {
        return ec2.call(action, |_| Err(error("DryRunOperation", "The request would have succeeded."))).await;
    }
    Ok(match action {
        "GetCallerIdentity" => {
            ec2.call(action, |_| Ok(json!({"GetCallerIdentityResult": {"Account": ec2.home.0}}))).await?
        }
        "RunInstances" => reservation(&ec2.launch(launch_request(ec2, params)).await?),
        "DescribeInstances" => {
            let everything = Filter::new("tag-key", "*");
            let query = match params.ids("InstanceId") {
                ids if ids.is_empty() => Query::Matching(params.filters().into_iter().next().unwrap_or(everything)),
                ids => Query::Ids(ids),
            };
            let (instances, next) = ec2.describe(&query, params.get("NextToken").map(Into::into)).await?;
            json!({"reservationSet": [reservation(&instances)], "nextToken": next})
        }
        "TerminateInstances" => {
            let changes = ec2.terminate(&params.ids("InstanceId")).await?;
            json!({"instancesSet": changes.iter().map(|(id, now)| json!({"instanceId": id, "currentState": state(*now)})).collect::<Value>()})
        }
        "CreateTags" => {
            for id in params.ids("ResourceId") {
                ec2.tag(id.as_str(), &params.tags("Tag")).await?;
            }
            json!({"return": true})
        }
        "DescribeInstanceTypes" => {
            let size = ec2.instance_type(&params.text("InstanceType.1")).await?;
            json!({"instanceTypeSet": [crate::sim::instance_types::described(size)]})
        }
        "DescribeImages" => {
            let images = ec2.images(params.get("ImageId.1"), &params.filters()).await?.into_iter();
            let images =
                images.map(|i| json!({"imageId": i.id, "creationDate": i.created, "rootDeviceName": i.root_device}));
            json!({"imagesSet": images.collect::<Value>()})
        }
        "DescribeSubnets" => {
            let subnets = ec2.subnets(&params.filters()).await?.into_iter();
            json!({"subnetSet": subnets.map(|(id, zone)| json!({"subnetId": id, "availabilityZone": zone})).collect::<Value>()})
        }
        "DescribeAvailabilityZones" => {
            let wavelength = ec2.is_wavelength(&params.text("ZoneName.1").as_str().into()).await?;
            json!({"availabilityZoneInfo": [{"zoneType": if wavelength { "wavelength-zone" } else { "availability-zone" }}]})
        }
        "AllocateHosts" => {
            let (token, tags) = (params.text("ClientToken").as_str().into(), params.tags("TagSpecification.1.Tag"));
            json!({"hostIdSet": [ec2.call(action, |cloud| Ok(cloud.model().allocate_host(token, tags))).await?]})
        }
        "DescribeHosts" => {
            let by_id = || HostQuery::Id(HostId(params.text("HostId.1")));
            let hosts = ec2.hosts(&params.filters().pop().map_or_else(by_id, HostQuery::Matching)).await?.into_iter();
            let hosts = hosts
                .map(|host| json!({"hostId": host.id, "state": if host.released { "released" } else { "available" }}));
            json!({"hostSet": hosts.collect::<Value>()})
        }
        "ReleaseHosts" => match ec2.release_host(&HostId(params.text("HostId.1"))).await {
            Err(refusal) if refusal.code.starts_with("Client.") => {
                json!({"unsuccessful": [{"error": {"code": refusal.code, "message": refusal.message}}]})
            }
            other => other.map(|()| json!({"successful": [params.get("HostId.1")]}))?,
        },
        "DescribeSecurityGroups" => {
            json!({"securityGroupInfo": each("groupId", ec2.security_groups(&params.filters()).await?)})
        }
        "DescribeVpcs" => json!({"vpcSet": [{"vpcId": params.get("VpcId.1"), "dhcpOptionsId": "dopt-0sim"}]}),
        "DescribeDhcpOptions" => {
            let values = each("value", ec2.dhcp_domains("").await?.unwrap_or_default());
            json!({"dhcpOptionsSet": [{"dhcpConfigurationSet": [{"key": "domain-name", "valueSet": values}]}]})
        }
        "AssumeRoleWithWebIdentity" => {
            let keys = json!({"AccessKeyId": "ASIAWEBIDENTITY", "SecretAccessKey": "sandbox", "SessionToken": "sandbox",
                "Expiration": ec2.cloud.clock.now() + std::time::Duration::from_secs(3600)});
            json!({"AssumeRoleWithWebIdentityResult": {"Credentials": keys}})
        }
        _ => return unserved(action),
    })
}

fn launch_request(ec2: &SimEc2, params: &Params) -> Request {
    let for_instances = params.numbered("TagSpecification", ".ResourceType").find(|(_, kind)| *kind == "instance");
    Request {
        token: params.text("ClientToken").as_str().into(),
        digest: Digest::of(&params.0),
        zone: ec2.zone(params.get("NetworkInterface.1.SubnetId"), params.get("Placement.AvailabilityZone")),
        image: params.text("ImageId"),
        instance_type: params.text("InstanceType"),
        spot: params.get("InstanceMarketOptions.MarketType") == Some("spot"),
        count: params.text("MaxCount").parse().unwrap_or(1),
        tags: for_instances
            .map(|(number, _)| params.tags(&format!("TagSpecification.{number}.Tag")))
            .unwrap_or_default(),
        host: params.get("Placement.HostId").map(|id| HostId(id.into())),
    }
}

fn state(state: InstanceState) -> Value {
    json!({"name": state})
}

fn reservation(instances: &[InstanceSeen]) -> Value {
    let described = instances.iter().map(|instance| {
        let (network, slot) = (&instance.network, instance.slot.as_ref());
        json!({
            "instanceId": instance.id, "instanceState": state(instance.state), "imageId": instance.image,
            "instanceType": instance.instance_type, "launchTime": instance.launched,
            "stateReason": instance.state_reason.as_ref().map(|code| json!({"code": code})),
            "clientToken": slot.map(|slot| &slot.token), "amiLaunchIndex": slot.map(|slot| slot.index),
            "placement": {"availabilityZone": instance.zone}, "instanceLifecycle": instance.spot.then_some("spot"),
            "tagSet": instance.tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect::<Value>(),
            "vpcId": network.vpc, "privateIpAddress": network.internal_ips.first(), "privateDnsName": network.private_dns,
        })
    });
    json!({"instancesSet": described.collect::<Value>()})
}

/// AWS's XML: a list is a run of elements named `member`, and what is unset is left out.
fn xml(value: &Value, member: &str) -> String {
    let element = |name: &str, value| format!("<{name}>{}</{name}>", xml(value, member));
    match value {
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| element(name, value)).collect()
        }
        Value::Array(items) => items.iter().map(|item| element(member, item)).collect(),
        Value::String(text) => escape(text).into(),
        other => other.to_string(),
    }
}
