use aws_sdk_ec2::types::{InstanceAttributeName, InstanceStateName, ResourceType, Tag, TagSpecification};
use aws_sdk_elasticloadbalancing::types::Listener;
use aws_sdk_elasticloadbalancingv2::types::{Action, ActionTypeEnum, LoadBalancerTypeEnum, ProtocolEnum};
use base64::{Engine, prelude::BASE64_STANDARD};
use machinist::{api::machine::Phase, cluster::Resource, sim::until};
use serde_json::json;

use crate::{manifests::infrastructure, support::*};

fn named(kind: ResourceType, name: &str) -> TagSpecification {
    TagSpecification::builder().resource_type(kind).tags(Tag::builder().key("Name").value(name).build()).build()
}

/// The classic load balancer `old`, and the network one `api` with a target group of each kind.
struct Balancers {
    classic: aws_sdk_elasticloadbalancing::Client,
    network: aws_sdk_elasticloadbalancingv2::Client,
    groups: Vec<String>,
}

impl Balancers {
    async fn create(moto: &Moto, vpc: &str, subnet: &str) -> Self {
        let config = moto.config().await;
        let (classic, network) =
            (aws_sdk_elasticloadbalancing::Client::new(&config), aws_sdk_elasticloadbalancingv2::Client::new(&config));
        let listener = Listener::builder().protocol("TCP").load_balancer_port(80).instance_port(80).build().unwrap();
        classic
            .create_load_balancer()
            .load_balancer_name("old")
            .listeners(listener)
            .subnets(subnet)
            .send()
            .await
            .unwrap();
        let api = network.create_load_balancer().name("api").r#type(LoadBalancerTypeEnum::Network).subnets(subnet);
        let api = api.send().await.unwrap().load_balancers.unwrap().remove(0).load_balancer_arn;
        let mut groups = Vec::new();
        for (kind, port) in [("ip", 6443), ("instance", 22623)] {
            let group = network.create_target_group().name(kind).target_type(kind.into()).vpc_id(vpc);
            let group = group.protocol(ProtocolEnum::Tcp).port(port).send().await.unwrap();
            let arn = group.target_groups.unwrap().remove(0).target_group_arn.unwrap();
            let forward = Action::builder().r#type(ActionTypeEnum::Forward).target_group_arn(&arn).build();
            let listener = network.create_listener().set_load_balancer_arn(api.clone()).default_actions(forward);
            listener.protocol(ProtocolEnum::Tcp).port(port).send().await.unwrap();
            groups.push(arn);
        }
        Self { classic, network, groups }
    }

    async fn members(&self) -> Vec<String> {
        let old = self.classic.describe_load_balancers().send().await.unwrap().load_balancer_descriptions.unwrap();
        let mut members: Vec<_> = old[0].instances().iter().map(|one| one.instance_id.clone().unwrap()).collect();
        for group in &self.groups {
            let health = self.network.describe_target_health().target_group_arn(group).send().await.unwrap();
            members.extend(health.target_health_descriptions().iter().filter_map(|one| one.target()?.id.clone()));
        }
        members.sort();
        members
    }
}

/// Also the test of the Infrastructure object: its endpoints are the only way to moto.
#[actix::test]
async fn moto_launches_what_the_spec_asks_for_and_terminates_it() {
    let (cluster, moto) = futures::join!(Cluster::start(), Moto::start());
    let (user, ec2) = (&cluster.user, aws_sdk_ec2::Client::new(&moto.config().await));
    let vpc = ec2.create_vpc().cidr_block("10.0.0.0/16").send().await.unwrap().vpc.unwrap().vpc_id.unwrap();
    let subnet = ec2.create_subnet().vpc_id(&vpc).cidr_block("10.0.1.0/24").availability_zone("us-east-2a");
    let subnet =
        subnet.tag_specifications(named(ResourceType::Subnet, "private")).send().await.unwrap().subnet.unwrap();
    let group = ec2.create_security_group().vpc_id(&vpc).group_name("workers").description("workers");
    let group = group.tag_specifications(named(ResourceType::SecurityGroup, "workers")).send().await.unwrap();
    let image = ec2.describe_images().send().await.unwrap().images.unwrap().remove(0);

    let endpoints = ["ec2", "sts", "elasticloadbalancing"].map(|name| json!({"name": name, "url": moto.url}));
    let tags = json!([{"key": "team", "value": "all"}, {"key": "cost", "value": "7"}]);
    infrastructure(user, json!({"region": "us-east-2", "resourceTags": tags, "serviceEndpoints": endpoints})).await;
    let balancers = Balancers::create(&moto, &vpc, subnet.subnet_id().unwrap()).await;
    let file = "[default]\r\naws_access_key_id = dummy\r\naws_secret_access_key = dummy\r\n";
    user.create(&Resource::SECRETS, json!({"metadata": {"name": "file"}, "stringData": {"credentials": file}})).await;

    let mut home = cluster.home().await;
    cluster.on_openshift(&mut home).await;
    let _daemon = home.spawn(&["run"]);
    let spec = json!({"ami": {"id": null, "filters": [{"name": "image-id", "values": [image.image_id]}]},
        "iamInstanceProfile": null, "credentialsSecret": {"name": "file"}, "spotMarketOptions": {},
        "loadBalancers": [{"name": "api", "type": "network"}, {"name": "old", "type": "classic"}],
        "tags": [{"name": "team", "value": "a&b <c>"}]});
    user.machine_set("workers", 2, spec, json!({})).await;
    let provisioned =
        async || user.machines("workers").await.iter().filter(|m| m.status.phase == Some(Phase::Provisioned)).count();
    until("both are Provisioned", 120, async || provisioned().await == 2).await;

    let describe = async || {
        let reservations = ec2.describe_instances().send().await.unwrap().reservations.unwrap();
        reservations.into_iter().flat_map(|reservation| reservation.instances.unwrap()).collect::<Vec<_>>()
    };
    until("both are named", 60, async || {
        describe().await.iter().all(|i| i.tags().iter().any(|t| t.key() == Some("Name")))
    })
    .await;
    let instances = describe().await;
    assert_eq!(instances.len(), 2);
    for machine in user.machines("workers").await {
        let id = instance(&machine);
        let found = instances.iter().find(|found| found.instance_id() == Some(id.as_str())).unwrap();
        let tags: serde_json::Value = found.tags().iter().map(|tag| (tag.key().unwrap(), tag.value())).collect();
        assert_eq!(
            tags,
            json!({"Name": machine.name, "team": "a&b <c>", "cost": "7", "kubernetes.io/cluster/demo": "owned"})
        );
        assert_eq!((found.image_id(), found.subnet_id()), (image.image_id(), subnet.subnet_id()));
        assert_eq!(found.network_interfaces()[0].groups()[0].group_id(), group.group_id());
        assert!(machine.labels.contains_key("machine.openshift.io/interruptible-instance"));
        assert_eq!(machine.internal_ips().next(), found.private_ip_address());
        let root = &found.block_device_mappings()[0];
        let volume = ec2.describe_volumes().volume_ids(root.ebs().unwrap().volume_id().unwrap()).send().await.unwrap();
        assert_eq!((root.device_name(), volume.volumes()[0].size()), (image.root_device_name(), Some(120)));
        let data =
            ec2.describe_instance_attribute().instance_id(id.as_str()).attribute(InstanceAttributeName::UserData);
        assert_eq!(
            data.send().await.unwrap().user_data.unwrap().value.unwrap(),
            BASE64_STANDARD.encode("sandbox-user-data")
        );
    }

    let targets = instances.iter().flat_map(|one| [one.instance_id(), one.instance_id(), one.private_ip_address()]);
    let mut targets: Vec<_> = targets.flatten().collect();
    targets.sort();
    until("both are behind the load balancers", 60, async || balancers.members().await == targets).await;

    user.scale("workers", 0).await;
    user.until_running("workers", 0).await;
    assert_eq!(balancers.members().await, [""; 0]);
    assert!(describe().await.iter().all(|found| found.state().unwrap().name() == Some(&InstanceStateName::Terminated)));
    cluster.assert_nothing_was_forbidden();
}
