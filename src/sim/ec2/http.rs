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
        provider::Filter,
    },
    aws::{Ec2, Query, Reply},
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
    let ec2 = cloud.endpoint(scope.next().unwrap_or_default(), scope.nth(1).unwrap_or("us-east-1").into());
    let action = params.text("Action");
    let (status, document) = match answer(&ec2, &action, &params).await {
        Ok(body) => (200, json!({format!("{action}Response"): body})),
        Err(failure) => {
            let error = json!({"Code": failure.code, "Message": failure.message});
            (http_status(&failure.code), json!({"Response": {"Errors": {"Error": error}, "RequestID": "sandbox"}}))
        }
    };
    HttpResponse::build(StatusCode::from_u16(status).unwrap_or_default()).content_type("text/xml").body(xml(&document))
}

async fn answer(ec2: &SimEc2, action: &str, params: &Params) -> Reply<Value> {
    let each = |key: &str, ids: Vec<String>| ids.into_iter().map(|id| json!({key: id})).collect::<Value>();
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
                ec2.tag(&id, &params.tags("Tag")).await?;
            }
            json!({"return": true})
        }
        "DescribeImages" => {
            let images = ec2.images(params.get("ImageId.1"), &params.filters()).await?.into_iter();
            let images =
                images.map(|i| json!({"imageId": i.id, "creationDate": i.created, "rootDeviceName": i.root_device}));
            json!({"imagesSet": images.collect::<Value>()})
        }
        "DescribeSubnets" => json!({"subnetSet": each("subnetId", ec2.subnets(&params.filters()).await?)}),
        "DescribeSecurityGroups" => {
            json!({"securityGroupInfo": each("groupId", ec2.security_groups(&params.filters()).await?)})
        }
        "DescribeVpcs" => json!({"vpcSet": [{"vpcId": params.get("VpcId.1"), "dhcpOptionsId": "dopt-0sim"}]}),
        "DescribeDhcpOptions" => {
            let values = each("value", ec2.dhcp_domains("").await?.unwrap_or_default());
            json!({"dhcpOptionsSet": [{"dhcpConfigurationSet": [{"key": "domain-name", "valueSet": values}]}]})
        }
        _ => return Err(error("InvalidAction", format!("The sandbox does not serve {action}."))),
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

/// EC2's XML: a list is a run of `item` elements, and what is unset is left out.
fn xml(value: &Value) -> String {
    let element = |name: &str, value| format!("<{name}>{}</{name}>", xml(value));
    match value {
        Value::Object(fields) => {
            fields.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| element(name, value)).collect()
        }
        Value::Array(items) => items.iter().map(|item| element("item", item)).collect(),
        Value::String(text) => escape(text).into(),
        other => other.to_string(),
    }
}
