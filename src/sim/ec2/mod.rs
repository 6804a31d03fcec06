//! A simulated EC2. Any image, subnet, security group or load balancer exists, unless its id or filter contains "missing".

mod balancers;
mod hosts;
mod http;
mod model;

use std::{
    rc::Rc,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use async_trait::async_trait;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep},
};

use self::model::{Home, Model, Request, error};
pub use self::{
    http::serve_ec2,
    model::{Fault, Timing},
};
use crate::{
    actors::Clock,
    api::{
        Labels,
        ids::*,
        provider::{Filter, HostId, Market},
    },
    aws::{Balancers, Cloud, Credentials, Ec2, Host, HostQuery, Image, Login, Query, Reply},
    rules::{
        launcher::Launch,
        machine::host::HostClaim,
        seen::{InstanceSeen, InstanceState},
    },
};

pub const ACCOUNT: &str = "000000000000";
/// The one access key that reaches another, empty account.
pub const OTHER_ACCOUNT_KEY: &str = "AKIAOTHERACCOUNT";
const TERMINATED_STAYS_LISTED: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct SimCloud {
    model: Arc<Mutex<Model>>,
    clock: Clock,
}

impl SimCloud {
    pub fn new(clock: Clock, timing: Timing) -> Self {
        let mut model = Model::default();
        (model.timing, model.salt) =
            (timing, if matches!(clock, Clock::System) { fastrand::u32(..10_000_000) } else { 0 });
        Self { model: Arc::new(Mutex::new(model)), clock }
    }

    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().expect("no one panics with the model in hand")
    }

    /// Each instance, whenever its state changes.
    pub fn changes(&self) -> mpsc::UnboundedReceiver<InstanceSeen> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.model().listeners.push(sender);
        receiver
    }

    pub fn state(&self, id: &InstanceId) -> InstanceState {
        self.model().instances[id].seen.state
    }

    /// Moves an instance to `state`, and in time to the state that follows it.
    pub fn shift(&self, id: &InstanceId, state: InstanceState, reason: Option<&str>) {
        let mut model = self.model();
        let timing = model.timing;
        let instance = model.instances.get_mut(id).expect("only a launched instance changes state");
        instance.seen.state = state;
        instance.seen.state_reason = reason.map(Into::into).or(instance.seen.state_reason.take());
        instance.visible_until = (state == InstanceState::Terminated).then(|| Instant::now() + TERMINATED_STAYS_LISTED);
        let seen = instance.seen.clone();
        model.listeners.retain(|listener| listener.send(seen.clone()).is_ok());
        let (next, after) = match state {
            InstanceState::Pending => (InstanceState::Running, timing.pending),
            InstanceState::Stopping => (InstanceState::Stopped, timing.shutting_down),
            InstanceState::ShuttingDown => (InstanceState::Terminated, timing.shutting_down),
            _ => return,
        };
        let cloud = self.clone();
        tokio::spawn(async move {
            sleep(after).await;
            if cloud.state(&seen.id) == state {
                cloud.shift(&seen.id, next, None);
            }
        });
    }

    fn endpoint(&self, access_key: &str, region: Region) -> SimEc2 {
        let account = if access_key == OTHER_ACCOUNT_KEY { "999999999999" } else { ACCOUNT };
        SimEc2 { cloud: self.clone(), home: (account.into(), region) }
    }
}

#[async_trait(?Send)]
impl Cloud for SimCloud {
    async fn connect(&self, login: &Login) -> Reply<(AccountId, Rc<dyn Ec2>)> {
        let key = if let Credentials::Keys { id, .. } = &login.credentials { id } else { "" };
        let ec2 = self.endpoint(key, login.region.clone());
        ec2.call("GetCallerIdentity", |_| Ok(())).await?;
        Ok((ec2.home.0.clone(), Rc::new(ec2)))
    }
}

struct SimEc2 {
    cloud: SimCloud,
    home: Home,
}

fn exists(code: &str, id: &str) -> Reply<()> {
    if id.contains("missing") { Err(error(code, format!("The id '{id}' does not exist"))) } else { Ok(()) }
}

fn match_anything(filters: &[Filter]) -> bool {
    !filters.iter().flat_map(|filter| &filter.values).any(|value| value.contains("missing"))
}

impl SimEc2 {
    async fn call<T>(&self, action: &str, work: impl FnOnce(&SimCloud) -> Reply<T>) -> Reply<T> {
        let timing = self.cloud.model().timing;
        sleep(timing.call).await;
        self.cloud.model().admit(action)?;
        let reply = work(&self.cloud)?;
        if action == "RunInstances" {
            sleep(timing.launch_call.saturating_sub(timing.call)).await;
        }
        let fault = self.cloud.model().faults.get(action).cloned();
        if let Some(Fault::DelayReplies(lag)) = fault {
            sleep(lag).await;
        }
        if self.cloud.model().loses_reply(action) {
            Err(error("InternalError", "the reply was lost"))
        } else {
            Ok(reply)
        }
    }

    /// A subnet found by filter carries its zone in its id.
    fn zone(&self, subnet: Option<&str>, placement: Option<&str>) -> Zone {
        let of_subnet = subnet.and_then(|subnet| subnet.strip_prefix("subnet-in-"));
        of_subnet.or(placement).map_or_else(|| Zone::new(format!("{}a", self.home.1)), Zone::new)
    }

    async fn launch(&self, request: Request) -> Reply<Vec<InstanceSeen>> {
        let launch = |cloud: &SimCloud| {
            let (mut made, new) = cloud.model().run(&self.home, &request, cloud.clock.now())?;
            made.iter().filter(|_| new).for_each(|instance| cloud.shift(&instance.id, InstanceState::Pending, None));
            // The reply's order is not the launch order.
            made.sort_by(|a, b| a.id.cmp(&b.id));
            Ok(made.into_iter().map(|instance| InstanceSeen { visible: false, ..instance }).collect())
        };
        self.call("RunInstances", launch).await
    }
}

#[async_trait(?Send)]
impl Ec2 for SimEc2 {
    async fn describe(&self, query: &Query, page: Option<String>) -> Reply<(Vec<InstanceSeen>, Option<String>)> {
        self.call("DescribeInstances", |cloud| cloud.model().describe(&self.home, query, page)).await
    }

    async fn run(&self, launch: &Launch, user_data: Option<&[u8]>) -> Reply<Vec<InstanceSeen>> {
        let placement = launch.spec.placement.availability_zone.as_ref().map(Zone::as_str);
        self.launch(Request {
            token: launch.token.clone(),
            digest: Digest::of(&(launch, user_data)),
            zone: self.zone(launch.resolved.subnet.as_deref(), placement),
            image: launch.resolved.image.clone(),
            instance_type: launch.spec.instance_type.clone(),
            spot: launch.spec.market() == Market::Spot,
            count: launch.machines.len(),
            tags: launch.tags.clone(),
            host: launch.spec.placement.dedicated_host().and_then(|host| host.id.clone()),
        })
        .await
    }

    async fn terminate(&self, ids: &[InstanceId]) -> Reply<Vec<(InstanceId, InstanceState)>> {
        let terminate = |cloud: &SimCloud| {
            let alive = cloud.model().terminate(&self.home, ids)?;
            alive
                .iter()
                .for_each(|id| cloud.shift(id, InstanceState::ShuttingDown, Some("Client.UserInitiatedShutdown")));
            Ok(ids.iter().map(|id| (id.clone(), cloud.state(id))).collect())
        };
        self.call("TerminateInstances", terminate).await
    }

    async fn tag(&self, resource: &str, tags: &Labels) -> Reply<()> {
        let tag = |cloud: &SimCloud| {
            // A user's own host always exists, and its tags are not kept.
            if resource.starts_with("h-") {
                return Ok(());
            }
            let (mut model, id) = (cloud.model(), &InstanceId::new(resource));
            model.named(&self.home, std::slice::from_ref(id))?;
            model.instances.entry(id.clone()).and_modify(|instance| instance.seen.tags.extend(tags.clone()));
            Ok(())
        };
        self.call("CreateTags", tag).await
    }

    async fn instance_type(&self, name: &str) -> Reply<crate::rules::autoscaler::seen::InstanceType> {
        self.call("DescribeInstanceTypes", |_| super::instance_types::size(name)).await
    }

    async fn images(&self, id: Option<&str>, filters: &[Filter]) -> Reply<Vec<Image>> {
        let id = id.unwrap_or("ami-0sim");
        let image =
            Image { id: id.into(), created: "2026-01-01T00:00:00.000Z".into(), root_device: Some("/dev/xvda".into()) };
        self.call("DescribeImages", |_| exists("InvalidAMIID.NotFound", id)).await?;
        Ok(match_anything(filters).then_some(image).into_iter().collect())
    }

    async fn subnets(&self, filters: &[Filter]) -> Reply<Vec<(String, Zone)>> {
        let value = |name: &str| Some(filters.iter().find(|filter| filter.name == name)?.values.first()?.as_str());
        let zone = self.zone(value("subnet-id"), value("availability-zone"));
        let subnet = (value("subnet-id").map_or_else(|| format!("subnet-in-{zone}"), Into::into), zone);
        self.call("DescribeSubnets", |_| Ok(match_anything(filters).then_some(subnet).into_iter().collect())).await
    }

    async fn is_wavelength(&self, zone: &Zone) -> Reply<bool> {
        self.call("DescribeAvailabilityZones", |_| Ok(zone.as_str().contains("-wlz-"))).await
    }

    async fn hosts(&self, query: &HostQuery) -> Reply<Vec<Host>> {
        self.call("DescribeHosts", |cloud| cloud.model().find_hosts(query)).await
    }

    async fn allocate_host(&self, claim: &HostClaim) -> Reply<HostId> {
        self.call("AllocateHosts", |cloud| Ok(cloud.model().allocate_host(claim.token.clone(), claim.tags.clone())))
            .await
    }

    async fn release_host(&self, id: &HostId) -> Reply<()> {
        self.call("ReleaseHosts", |cloud| cloud.model().release_host(id)).await
    }

    fn balancers(&self) -> &dyn Balancers {
        self
    }

    async fn security_groups(&self, filters: &[Filter]) -> Reply<Vec<String>> {
        let group = format!("sg-0{}", Digest::of(&filters));
        self.call("DescribeSecurityGroups", |_| Ok(match_anything(filters).then_some(group).into_iter().collect()))
            .await
    }

    async fn dhcp_domains(&self, _: &str) -> Reply<Option<Vec<String>>> {
        let usual = format!("{}.compute.internal", self.home.1);
        self.call("DescribeDhcpOptions", |cloud| Ok(Some(vec![cloud.model().dhcp_domain.clone().unwrap_or(usual)])))
            .await
    }
}
