use aws_sdk_ec2::types::{InstanceAttributeName, InstanceStateName, ResourceType, Tag, TagSpecification};
use base64::{Engine, prelude::BASE64_STANDARD};
use machinist::{api::machine::Phase, cli::crds, cluster::Resource, sim::until};
use serde_json::json;

use crate::support::*;

fn named(kind: ResourceType, name: &str) -> TagSpecification {
    TagSpecification::builder().resource_type(kind).tags(Tag::builder().key("Name").value(name).build()).build()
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

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "infrastructures.config.openshift.io"}, "spec": {
        "group": "config.openshift.io", "scope": "Cluster", "names": {"kind": "Infrastructure", "plural": "infrastructures"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]}});
    user.install(&[vec![definition], crds()].concat()).await.unwrap();
    let aws = json!({"region": "us-east-2", "resourceTags": [{"key": "team", "value": "all"}, {"key": "cost", "value": "7"}],
        "serviceEndpoints": [{"name": "ec2", "url": moto.url}, {"name": "sts", "url": moto.url}]});
    let infrastructure = json!({"apiVersion": "config.openshift.io/v1", "kind": "Infrastructure",
        "metadata": {"name": "cluster"}, "status": {"platformStatus": {"aws": aws}}});
    user.create(&Resource::INFRASTRUCTURES, infrastructure).await;
    let file = "[default]\r\naws_access_key_id = dummy\r\naws_secret_access_key = dummy\r\n";
    user.create(&Resource::SECRETS, json!({"metadata": {"name": "file"}, "stringData": {"credentials": file}})).await;

    let mut home = Home::new();
    home.env.push(("KUBECONFIG", cluster.kubeconfig.display().to_string()));
    let _daemon = home.spawn(&["run"]);
    let spec = json!({"ami": {"id": null, "filters": [{"name": "image-id", "values": [image.image_id]}]},
        "iamInstanceProfile": null, "credentialsSecret": {"name": "file"}, "spotMarketOptions": {},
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

    user.scale("workers", 0).await;
    user.until_running("workers", 0).await;
    assert!(describe().await.iter().all(|found| found.state().unwrap().name() == Some(&InstanceStateName::Terminated)));
}
