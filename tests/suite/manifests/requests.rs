//! Each field, against the request that the real SDK sends.

use std::rc::Rc;

use machinist::{
    actors::{Clock, Executors, Turns},
    api::Labels,
    aws::Aws,
    cluster::Resource,
    journal::{Folder, Journal},
    rules::event::Start,
    settings::Settings,
    sim::{SimCloud, SimCluster, Timing, User, serve_ec2, until},
};
use serde_json::{Value, json};

use super::{dynamic_host, infrastructure};

/// Runs the daemon in this process, on a simulated cluster, with the SDK pointed at a simulated EC2 on loopback.
async fn with_sdk(family: &str, script: impl AsyncFnOnce(&User, &SimCloud)) {
    let (settings, folder, instant) = (Settings::default(), tempfile::tempdir().unwrap(), std::time::Duration::ZERO);
    let timing =
        Timing { call: instant, launch_call: instant, invisible: instant, pending: instant, ..Timing::default() };
    let (cluster, ec2) = (SimCluster::new(Clock::System), SimCloud::new(Clock::System, timing));
    let url = format!("http://{}", serve_ec2(ec2.clone(), ([127, 0, 0, 1], 0).into()).unwrap());
    let user = User::new(cluster.connect(&settings.namespace, None));
    let endpoints = ["ec2", "sts", "elasticloadbalancing"].map(|name| json!({"name": name, "url": url}));
    infrastructure(&user, json!({"ipFamily": family, "serviceEndpoints": endpoints})).await;

    let journal = Journal::open(&Folder::new(folder.path().join("data"))).await.unwrap();
    let start = Start::new(&settings.namespace, settings.rules, "seed".into());
    let connect = async |inbox| Ok(Executors::start(user.kube.clone(), Rc::new(Aws::default()), settings.ec2, inbox));
    let turns = Turns::start(journal, start, Clock::System, &Default::default(), connect).await.unwrap();
    let vitals = Default::default();
    tokio::select! {
        ended = turns.run(std::future::pending(), &vitals) => panic!("{ended:?}"),
        () = script(&user, &ec2) => {}
    }
}

async fn sent(ec2: &SimCloud, action: &str) -> Labels {
    until(&format!("{action} is called"), 60, async || ec2.model().requests.contains_key(action)).await;
    ec2.model().requests.remove(action).unwrap()
}

/// How a set's RunInstances differs from `usual`. A parameter that is left out reads `-Name`.
async fn difference(user: &User, ec2: &SimCloud, usual: &Labels, changes: Value) -> String {
    user.machine_set(&format!("set-{}", fastrand::u64(..)), 1, changes, json!({})).await;
    let request = sent(ec2, "RunInstances").await;
    let changed = machinist::api::lacking(&request, usual).into_iter().map(|(key, value)| format!("{key}={value}"));
    let dropped = usual.keys().filter(|key| !request.contains_key(*key)).map(|key| format!("-{key}"));
    let own = |text: &String| text.starts_with("ClientToken") || text.contains("Value=set-");
    changed.chain(dropped).filter(|text| !own(text)).collect::<Vec<_>>().join(" ")
}

#[actix::test]
async fn each_field_reaches_run_instances() {
    let host = |host: Value| json!({"placement": {"tenancy": "host", "host": host}});
    let (reservation, target) =
        ("cr-0123456789abcdef0", "CapacityReservationSpecification.CapacityReservationTarget.CapacityReservationId");
    let spot = "InstanceMarketOptions.MarketType=spot \
                InstanceMarketOptions.SpotOptions.InstanceInterruptionBehavior=terminate \
                InstanceMarketOptions.SpotOptions.MaxPrice=0.05 InstanceMarketOptions.SpotOptions.SpotInstanceType=one-time";
    let root = json!({"ebs": {"volumeSize": 120, "volumeType": "gp3", "encrypted": true, "iops": 4000,
        "throughputMib": 250, "kmsKey": {"id": "", "arn": "arn:key"}}});
    let data = json!({"deviceName": "/dev/xvdb", "ebs": {"volumeType": "gp2", "iops": 9, "kmsKey": {"id": "key", "arn": "a"}}});
    let cases = [
        (json!({"publicIp": true}), "NetworkInterface.1.AssociatePublicIpAddress=true".to_owned()),
        (
            json!({"publicIp": true, "subnet": {"id": "subnet-in-us-east-2-wl1-cmh-wlz-1"}}),
            "NetworkInterface.1.AssociateCarrierIpAddress=true \
             NetworkInterface.1.SubnetId=subnet-in-us-east-2-wl1-cmh-wlz-1 -Placement.AvailabilityZone"
                .into(),
        ),
        (
            json!({"networkInterfaceType": "EFA", "deviceIndex": 1, "keyName": "k"}),
            "KeyName=k NetworkInterface.1.DeviceIndex=1 NetworkInterface.1.InterfaceType=efa".into(),
        ),
        (
            json!({"networkInterfaceType": "ENA", "placement": {"tenancy": "dedicated"}}),
            "NetworkInterface.1.InterfaceType=interface Placement.Tenancy=dedicated".into(),
        ),
        (
            json!({"placementGroupName": "g", "placementGroupPartition": 3}),
            "Placement.GroupName=g Placement.PartitionNumber=3".into(),
        ),
        (
            host(json!({"affinity": "AnyAvailable"})),
            "Placement.Affinity=default Placement.Tenancy=host -Placement.AvailabilityZone".into(),
        ),
        (
            host(json!({"affinity": "DedicatedHost", "dedicatedHost": {"id": "h-01234567"}})),
            "Placement.Affinity=host Placement.HostId=h-01234567 Placement.Tenancy=host -Placement.AvailabilityZone"
                .into(),
        ),
        (json!({"capacityReservationId": reservation}), format!("{target}={reservation}")),
        (
            json!({"capacityReservationId": reservation, "marketType": "CapacityBlock"}),
            format!("{target}={reservation} InstanceMarketOptions.MarketType=capacity-block"),
        ),
        (json!({"spotMarketOptions": {"maxPrice": "0.05"}}), spot.into()),
        (
            json!({"metadataServiceOptions": {"authentication": "Required"},
                "cpuOptions": {"confidentialCompute": "AMDEncryptedVirtualizationNestedPaging"}}),
            "CpuOptions.AmdSevSnp=enabled MetadataOptions.HttpTokens=required".into(),
        ),
        (
            json!({"metadataServiceOptions": {"authentication": "Optional"}, "cpuOptions": {"confidentialCompute": "Disabled"}}),
            "CpuOptions.AmdSevSnp=disabled MetadataOptions.HttpTokens=optional".into(),
        ),
        (
            json!({"blockDevices": [root, data]}),
            "BlockDeviceMapping.1.Ebs.Iops=4000 BlockDeviceMapping.1.Ebs.KmsKeyId=arn:key \
             BlockDeviceMapping.1.Ebs.Throughput=250 BlockDeviceMapping.2.DeviceName=/dev/xvdb \
             BlockDeviceMapping.2.Ebs.DeleteOnTermination=true BlockDeviceMapping.2.Ebs.KmsKeyId=key \
             BlockDeviceMapping.2.Ebs.VolumeType=gp2"
                .into(),
        ),
    ];
    with_sdk("IPv4", async |user, ec2| {
        user.machine_set("usual", 1, json!({}), json!({})).await;
        let usual = sent(ec2, "RunInstances").await;
        assert!(!ec2.model().calls.contains_key("DescribeAvailabilityZones"));
        for (changes, expected) in cases {
            assert_eq!(difference(user, ec2, &usual, changes).await, expected);
        }
        let shared = sent(ec2, "CreateTags").await;
        assert_eq!([&shared["ResourceId.1"], &shared["Tag.1.Value"]], ["h-01234567", "shared"]);
    })
    .await;
}

#[actix::test]
async fn a_dual_stack_cluster_gets_ipv6() {
    for (family, primary) in
        [("DualStackIPv4Primary", [None, None]), ("DualStackIPv6Primary", [Some("true"), Some("1")])]
    {
        with_sdk(family, async |user, ec2| {
            user.machine_set("workers", 1, json!({}), json!({})).await;
            let request = sent(ec2, "RunInstances").await;
            let get = |prefix: &str, key: &str| request.get(&format!("{prefix}.{key}")).map(String::as_str);
            let names = ["HostnameType", "EnableResourceNameDnsARecord", "EnableResourceNameDnsAAAARecord"];
            assert_eq!(names.map(|key| get("PrivateDnsNameOptions", key)), ["resource-name", "true", "true"].map(Some));
            assert_eq!(get("MetadataOptions", "HttpProtocolIpv6"), Some("enabled"));
            assert_eq!(["PrimaryIpv6", "Ipv6AddressCount"].map(|key| get("NetworkInterface.1", key)), primary);
        })
        .await;
    }
}

#[actix::test]
async fn a_dynamic_host_and_load_balancers_come_and_go_through_the_sdk() {
    with_sdk("IPv4", async |user, ec2| {
        ec2.model().timing.shutting_down = std::time::Duration::ZERO;
        let mut spec = dynamic_host();
        spec["loadBalancers"] = json!([{"name": "api", "type": "network"}, {"name": "old", "type": "classic"}]);
        user.machine_set("licensed", 1, spec, json!({})).await;
        let asked = sent(ec2, "AllocateHosts").await;
        let keys = ["Quantity", "AutoPlacement", "AvailabilityZone", "InstanceType", "TagSpecification.1.ResourceType"];
        assert_eq!(keys.map(|key| &asked[key]), ["1", "off", "us-east-2a", "m6i.large", "dedicated-host"]);
        let host = ec2.model().held_hosts().remove(0);
        assert_eq!(ec2.model().hosts[&host].tags["licence"], "byol");
        assert_eq!(sent(ec2, "RunInstances").await["Placement.HostId"], host.0);
        until("it is registered", 60, async || ec2.model().targets.len() == 3).await;

        user.delete(&Resource::SETS, "licensed").await;
        user.delete(&Resource::MACHINES, &user.machines("licensed").await[0].name).await;
        user.until_running("licensed", 0).await;
        let model = ec2.model();
        assert_eq!((model.held_hosts().len(), model.targets.len()), (0, 0));
    })
    .await;
}
