//! A paced connection to EC2 for each set of credentials and region. Rotated credentials are picked up by themselves.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use tokio::{
    sync::{Mutex, OnceCell},
    time::Instant,
};

use super::{
    Cloud, Credentials, Ec2, Limits, Login, Query, Reply,
    errors::unsent,
    pacing::{Pacer, paced},
};
use crate::{
    api::{
        ids::{AccountId, Region, SecretName},
        provider::IpFamily,
    },
    cluster::Kube,
    rules::{
        failure::{Class, Failure},
        seen::{InstanceSeen, Scope},
    },
};

const REREAD_LOGIN: Duration = Duration::from_secs(10);
/// The SDK reads the default chain's files once, so only a new session sees rotated ones.
const REREAD_DEFAULT_CHAIN: Duration = Duration::from_secs(300);
const REREAD_DOMAINS: Duration = Duration::from_secs(600);

type LoginKey = (Region, Option<SecretName>);
/// A VPC's domain names if known, and when to read them again.
type Domains = (Instant, Option<Vec<String>>);

pub struct Sessions {
    pub kube: Kube,
    cloud: Rc<dyn Cloud>,
    limits: Limits,
    own_credentials: OnceCell<bool>,
    logins: RefCell<BTreeMap<LoginKey, Rc<Mutex<LoggedIn>>>>,
    pacers: RefCell<BTreeMap<(AccountId, Region), Rc<Pacer>>>,
}

#[derive(Default)]
struct LoggedIn {
    current: Option<(Login, Rc<Session>)>,
    /// The last attempt, so that a thousand waiting commands share one.
    checked: Option<(Instant, Reply<Rc<Session>>)>,
}

pub struct Session {
    pub account: AccountId,
    pub ec2: Rc<dyn Ec2>,
    pub pacer: Rc<Pacer>,
    pub ip_family: IpFamily,
    opened: Instant,
    /// By VPC.
    domains: Mutex<BTreeMap<String, Domains>>,
}

impl Sessions {
    pub fn new(kube: Kube, cloud: Rc<dyn Cloud>, limits: Limits) -> Self {
        Self {
            kube,
            cloud,
            limits,
            own_credentials: OnceCell::new(),
            logins: RefCell::default(),
            pacers: RefCell::default(),
        }
    }

    pub async fn get(&self, scope: &Scope) -> Reply<Rc<Session>> {
        let slot = self.logins.borrow_mut().entry((scope.region.clone(), scope.secret.clone())).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some((at, result)) = &slot.checked
            && at.elapsed() < if result.is_ok() { REREAD_LOGIN } else { Duration::from_secs(1) }
        {
            return result.clone();
        }
        let result = Box::pin(self.refresh(scope, &mut slot.current)).await;
        slot.checked = Some((Instant::now(), result.clone()));
        result
    }

    /// For a command that must happen in one account or not at all.
    pub async fn of_account(&self, scope: &Scope, account: &AccountId) -> Reply<Rc<Session>> {
        let session = self.get(scope).await?;
        let message = || format!("the credentials are now for account {}, not {account}", session.account);
        if session.account == *account {
            Ok(session)
        } else {
            Err(Failure::new(Class::Denied, "WrongAccount", message()))
        }
    }

    async fn refresh(&self, scope: &Scope, current: &mut Option<(Login, Rc<Session>)>) -> Reply<Rc<Session>> {
        let (login, ip_family) = match (self.login(scope).await, &current) {
            // Trouble with the API server says nothing against the credentials that we have.
            (Err(failure), Some((_, session))) if failure.class != Class::Denied => return Ok(session.clone()),
            (login, _) => login.map_err(unsent)?,
        };
        let same = current.clone().filter(|(held, session)| *held == login && session.ip_family == ip_family);
        let aged = |session: &Session| {
            login.credentials == Credentials::DefaultChain && session.opened.elapsed() >= REREAD_DEFAULT_CHAIN
        };
        if let Some((_, session)) = same.as_ref().filter(|(_, session)| !aged(session)) {
            return Ok(session.clone());
        }
        let (account, ec2) = match (self.cloud.connect(&login).await, same) {
            (Err(failure), Some((_, session))) if failure.class != Class::Denied => return Ok(session),
            (connected, _) => connected.map_err(unsent)?,
        };
        let pacer = || Rc::new(Pacer::new(&self.limits));
        let pacer =
            self.pacers.borrow_mut().entry((account.clone(), scope.region.clone())).or_insert_with(pacer).clone();
        let session =
            Rc::new(Session { account, ec2, pacer, ip_family, opened: Instant::now(), domains: Mutex::default() });
        *current = Some((login, session.clone()));
        Ok(session)
    }

    pub async fn login(&self, scope: &Scope) -> Reply<(Login, IpFamily)> {
        // An observer with credentials of its own reads no Secret.
        let own = self.kube.observing
            && *self.own_credentials.get_or_init(|| self.cloud.has_own_credentials(&scope.region)).await;
        let secret = scope.secret.as_ref().filter(|_| !own && !self.cloud.ignores_secrets());
        let (credentials, platform) = futures::try_join!(self.credentials(secret), self.kube.platform())?;
        let ca_bundle = if platform.is_openshift { self.kube.ca_bundle().await? } else { None };
        let login = Login { region: scope.region.clone(), credentials, endpoints: platform.endpoints, ca_bundle };
        Ok((login, platform.ip_family))
    }

    async fn credentials(&self, secret: Option<&SecretName>) -> Reply<Credentials> {
        let Some(name) = secret else {
            return Ok(Credentials::DefaultChain);
        };
        let secret = self.kube.secret(name).await?;
        // `echo key | base64` leaves a newline in.
        let text = |key: &str| {
            let text = std::io::read_to_string(crate::text::decoded(&secret.get(key)?[..])).ok()?;
            Some(text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        match (text("credentials"), text("aws_access_key_id"), text("aws_secret_access_key")) {
            (Some(file), ..) => Ok(Credentials::File(file)),
            (None, Some(id), Some(secret)) => Ok(Credentials::Keys { id, secret }),
            _ => Err(Failure::new(
                Class::Denied,
                "InvalidCredentialsSecret",
                format!("Secret {name} needs the key credentials, or aws_access_key_id and aws_secret_access_key"),
            )),
        }
    }
}

impl Session {
    pub async fn read<T>(&self, call: impl Future<Output = Reply<T>>) -> Reply<T> {
        paced(&self.pacer.describe_calls, call).await
    }

    /// Hands over each page as it comes. Pages can be empty and still not be the last.
    pub async fn describe(&self, query: &Query, mut found: impl FnMut(Vec<InstanceSeen>)) -> Reply<()> {
        let mut page = None;
        loop {
            let (instances, next) = self.read(self.ec2.describe(query, page)).await?;
            found(self.with_domains(instances).await);
            page = next.filter(|token| !token.is_empty());
            if page.is_none() {
                return Ok(());
            }
        }
    }

    pub async fn with_domains(&self, mut instances: Vec<InstanceSeen>) -> Vec<InstanceSeen> {
        let mut known = self.domains.lock().await;
        for network in instances.iter_mut().map(|instance| &mut instance.network) {
            let Some(vpc) = &network.vpc else { continue };
            if known.get(vpc).is_none_or(|(until, _)| *until <= Instant::now()) {
                let entry = match self.read(self.ec2.dhcp_domains(vpc)).await {
                    Ok(values) => {
                        (Instant::now() + REREAD_DOMAINS, Some(values.map(split_domains).unwrap_or_default()))
                    }
                    Err(failure) => {
                        tracing::warn!("cannot read the DHCP options of {vpc}: {}", crate::text::plain(failure));
                        (Instant::now() + REREAD_LOGIN, known.get(vpc).and_then(|(_, domains)| domains.clone()))
                    }
                };
                known.insert(vpc.clone(), entry);
            }
            network.domains = known[vpc].1.clone();
        }
        instances
    }
}

/// With no domain name in its option set, an instance goes by its bare host name.
fn split_domains(values: Vec<String>) -> Vec<String> {
    let domains: Vec<_> = values.iter().flat_map(|value| value.split_whitespace()).map(String::from).collect();
    if domains.is_empty() { vec![String::new()] } else { domains }
}
