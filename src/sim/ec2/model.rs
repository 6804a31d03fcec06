//! EC2's state and rules: rate limits, client tokens, launch indexes, and instances that show up late.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use itertools::Itertools;
use tokio::{sync::mpsc, time::Instant};
use wildmatch::WildMatch;

use crate::{
    api::{
        Labels,
        ids::*,
        provider::{Filter, HostId},
        time::WallTime,
    },
    aws::{Bucket, Limit, Query, Reply, classify},
    rules::{
        failure::Failure,
        seen::{InstanceSeen, InstanceState, Network, Slot},
    },
};

/// These are chosen, not measured on AWS.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub call: Duration,
    pub launch_call: Duration,
    /// From the reply to a launch until other calls know the instance.
    pub invisible: Duration,
    pub pending: Duration,
    /// From `running` until the kubelet asks to join.
    pub join: Duration,
    pub shutting_down: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        let [second, five] = [1, 5].map(Duration::from_secs);
        Self {
            call: second / 10,
            launch_call: second,
            invisible: second,
            pending: five,
            join: five,
            shutting_down: five,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// Every call is refused with this code.
    Refuse(&'static str),
    /// The next calls take effect, and then fail.
    LoseReplies(u32),
    /// Calls take effect at once, and their replies come this much later.
    DelayReplies(Duration),
}

pub struct Instance {
    pub seen: InstanceSeen,
    /// Outside this span EC2 denies that it exists.
    pub visible_from: Instant,
    pub visible_until: Option<Instant>,
    pub protected: bool,
    pub host: Option<HostId>,
}

/// What the model needs of a RunInstances request.
pub struct Request {
    pub token: Token,
    /// Of all its parameters.
    pub digest: Digest,
    pub zone: Zone,
    pub image: String,
    pub instance_type: String,
    pub spot: bool,
    pub count: usize,
    pub tags: Labels,
    pub host: Option<HostId>,
}

pub type Home = (AccountId, Region);

#[derive(Default)]
pub struct Model {
    pub timing: Timing,
    /// By action, or `*` for all.
    pub faults: BTreeMap<&'static str, Fault>,
    /// The most instances that can be alive at once.
    pub capacity: Option<usize>,
    /// Zones with no capacity at all.
    pub exhausted: Vec<Zone>,
    /// A zone in an outage: calls that could concern it fail, and no node joins from it.
    pub dark: Option<Zone>,
    /// As if AWS had raised every rate limit out of reach.
    pub unlimited: bool,
    pub dhcp_domain: Option<String>,
    pub instances: BTreeMap<InstanceId, Instance>,
    pub hosts: BTreeMap<HostId, super::hosts::SimHost>,
    /// A target group or classic load balancer, and an address or instance in it.
    pub targets: BTreeSet<(String, String)>,
    /// Over HTTP, the parameters of the latest call of each action, and its access key as `AccessKey`.
    pub requests: BTreeMap<String, Labels>,
    pub calls: BTreeMap<String, u32>,
    pub throttled: u32,
    /// Every instance that a TerminateInstances call has ended.
    pub terminated: Vec<InstanceId>,
    pub(super) listeners: Vec<mpsc::UnboundedSender<InstanceSeen>>,
    /// Keeps a new sandbox's ids and addresses apart from an earlier one's.
    pub(super) salt: u32,
    tokens: BTreeMap<(AccountId, Zone, Token), (Digest, Vec<InstanceId>)>,
    buckets: BTreeMap<String, Bucket>,
}

pub fn error(code: &str, message: impl ToString) -> Failure {
    classify(code, http_status(code), &message.to_string())
}

pub fn http_status(code: &str) -> u16 {
    match code {
        "AuthFailure" => 401,
        "UnauthorizedOperation" => 403,
        "InternalError" | "InsufficientInstanceCapacity" | "InsufficientHostCapacity" => 500,
        "RequestLimitExceeded" | "Unavailable" => 503,
        _ => 400,
    }
}

impl Model {
    pub fn live(&self) -> Vec<InstanceId> {
        self.instances.values().filter(|instance| !instance.seen.state.is_ending()).map(|i| i.seen.id.clone()).collect()
    }

    pub(super) fn admit(&mut self, action: &str) -> Reply<()> {
        *self.calls.entry(action.into()).or_default() += 1;
        self.spend(action, 1)?;
        match self.faults.get(action).or(self.faults.get("*")) {
            Some(Fault::Refuse(code)) => Err(error(code, format!("simulated refusal of {action}"))),
            _ => Ok(()),
        }
    }

    pub(super) fn loses_reply(&mut self, action: &str) -> bool {
        let Some(Fault::LoseReplies(left @ 1..)) = self.faults.get_mut(action) else { return false };
        *left -= 1;
        true
    }

    /// AWS's documented default limits.
    fn spend(&mut self, bucket: &str, tokens: usize) -> Reply<()> {
        let (burst, per_second) = match bucket {
            "RunInstances" => (5, 2.0),
            "launched" => (1000, 2.0),
            "TerminateInstances" => (100, 5.0),
            "terminated" => (1000, 20.0),
            "CreateTags" => (100, 10.0),
            _ => (100, 20.0),
        };
        let bucket = self.buckets.entry(bucket.into()).or_insert_with(|| Bucket::full(Limit { burst, per_second }));
        if !self.unlimited && bucket.add(0.0) + 1e-6 < tokens as f64 {
            self.throttled += 1;
            return Err(error("RequestLimitExceeded", "Request limit exceeded."));
        }
        bucket.add(-(tokens as f64));
        Ok(())
    }

    /// None is every zone.
    fn reach(&self, zone: Option<&Zone>) -> Reply<()> {
        match &self.dark {
            Some(dark) if zone.is_none_or(|zone| zone == dark) => Err(error("Unavailable", "simulated zone outage")),
            _ => Ok(()),
        }
    }

    /// Returns the instances, and whether they are new.
    pub(super) fn run(&mut self, home: &Home, request: &Request, now: WallTime) -> Reply<(Vec<InstanceSeen>, bool)> {
        self.reach(Some(&request.zone))?;
        let key = (home.0.clone(), request.zone.clone(), request.token.clone());
        if let Some((digest, ids)) = self.tokens.get(&key) {
            let earlier: Vec<_> = ids.iter().map(|id| self.instances[id].seen.clone()).collect();
            return match earlier.iter().all(|instance| instance.state.is_ending()) {
                _ if *digest != request.digest => Err(error("IdempotentParameterMismatch", "The request differs.")),
                true => Err(error("IdempotentInstanceTerminated", "The instances have been terminated.")),
                false => Ok((earlier, false)),
            };
        }
        super::exists("InvalidAMIID.NotFound", &request.image)?;
        if let Some(id) = request.host.as_ref().filter(|id| self.hosts.get(id).is_some_and(|host| host.released)) {
            return Err(error("InvalidHostState", format!("Host {id} has been released.")));
        }
        let count = request.count.min(self.capacity.map_or(usize::MAX, |most| most.saturating_sub(self.live().len())));
        if count == 0 || self.exhausted.contains(&request.zone) {
            return Err(error(
                "InsufficientInstanceCapacity",
                format!("No {} is left in {}.", request.instance_type, request.zone),
            ));
        }
        self.spend("launched", count)?;
        let made: Vec<_> = (0..count as u32).map(|index| self.add(home, request, index, now)).collect();
        self.tokens.insert(key, (request.digest.clone(), made.iter().map(|instance| instance.id.clone()).collect()));
        Ok((made, true))
    }

    fn add(&mut self, (account, region): &Home, request: &Request, index: u32, now: WallTime) -> InstanceSeen {
        let number = self.salt + self.instances.len() as u32;
        let ip = format!("10.{}.{}.{}", number / 62_500 % 250, number / 250 % 250, number % 250 + 4);
        let private_dns = Some(format!("ip-{}.{region}.compute.internal", ip.replace('.', "-")));
        let seen = InstanceSeen {
            id: InstanceId::new(format!("i-0{}", Digest::of(&number))),
            account: account.clone(),
            region: region.clone(),
            zone: request.zone.clone(),
            state: InstanceState::Pending,
            state_reason: None,
            visible: true,
            launched: now.whole_seconds(),
            slot: Some(Slot { token: request.token.clone(), index }),
            image: request.image.clone(),
            instance_type: request.instance_type.clone(),
            spot: request.spot,
            tags: request.tags.clone(),
            network: Network {
                vpc: Some("vpc-0sim".into()),
                internal_ips: vec![ip],
                private_dns,
                ..Network::default()
            },
        };
        let visible_from = Instant::now() + self.timing.launch_call + self.timing.invisible;
        self.instances.insert(
            seen.id.clone(),
            Instance {
                seen: seen.clone(),
                visible_from,
                visible_until: None,
                protected: false,
                host: request.host.clone(),
            },
        );
        seen
    }

    fn is_visible(instance: &Instance, (account, region): &Home) -> bool {
        let now = Instant::now();
        (&instance.seen.account, &instance.seen.region) == (account, region)
            && instance.visible_from <= now
            && instance.visible_until.is_none_or(|until| now < until)
    }

    pub(super) fn named(&self, home: &Home, ids: &[InstanceId]) -> Reply<Vec<&Instance>> {
        let find = |id: &InstanceId| self.instances.get(id).filter(|instance| Self::is_visible(instance, home));
        ids.iter().filter_map(find).try_for_each(|instance| self.reach(Some(&instance.seen.zone)))?;
        let missing = ids.iter().filter(|id| find(id).is_none()).join(", ");
        if !missing.is_empty() {
            return Err(error("InvalidInstanceID.NotFound", format!("The instance IDs '{missing}' do not exist")));
        }
        Ok(ids.iter().filter_map(find).collect())
    }

    pub(super) fn describe(
        &self,
        home: &Home,
        query: &Query,
        page: Option<String>,
    ) -> Reply<(Vec<InstanceSeen>, Option<String>)> {
        const PAGE: usize = 500;
        let filter = match query {
            Query::Ids(ids) => return Ok((self.named(home, ids)?.into_iter().map(described).collect(), None)),
            Query::Matching(filter) => filter,
        };
        self.reach(None)?;
        let rest = self.instances.range(InstanceId::new(page.unwrap_or_default())..).map(|(_, instance)| instance);
        let mut found = rest.filter(|instance| Self::is_visible(instance, home) && matches(filter, &instance.seen));
        Ok((found.by_ref().take(PAGE).map(described).collect(), found.next().map(|next| next.seen.id.to_string())))
    }

    /// Returns the instances that must now shut down. A protected one spares them all.
    pub(super) fn terminate(&mut self, home: &Home, ids: &[InstanceId]) -> Reply<Vec<InstanceId>> {
        let named = self.named(home, ids)?;
        if let Some(protected) = named.iter().find(|instance| instance.protected) {
            return Err(error(
                "OperationNotPermitted",
                format!("The instance '{}' may not be terminated.", protected.seen.id),
            ));
        }
        let alive: Vec<_> = named.iter().filter(|i| !i.seen.state.is_ending()).map(|i| i.seen.id.clone()).collect();
        self.spend("terminated", ids.len())?;
        self.terminated.extend(alive.clone());
        Ok(alive)
    }
}

fn described(instance: &Instance) -> InstanceSeen {
    let gone = instance.seen.state == InstanceState::Terminated;
    InstanceSeen {
        network: if gone { Network::default() } else { instance.seen.network.clone() },
        ..instance.seen.clone()
    }
}

fn matches(filter: &Filter, instance: &InstanceSeen) -> bool {
    let wanted =
        |value: &str| filter.values.iter().any(|pattern| pattern == value || WildMatch::new(pattern).matches(value));
    match filter.name.as_str() {
        "tag-key" => instance.tags.keys().any(|key| wanted(key)),
        "client-token" => instance.slot.as_ref().is_some_and(|slot| wanted(slot.token.as_str())),
        name => name.strip_prefix("tag:").and_then(|key| instance.tags.get(key)).is_some_and(|value| wanted(value)),
    }
}
