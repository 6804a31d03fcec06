//! A thin client over untyped objects, so that one odd object never stops a watch or a list.

use std::{borrow::Cow, time::Duration};

use http::Method;
use kube::Api;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{sync::watch, time::Instant};

use super::Raw;
use crate::rules::failure::{Class, Failure};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A page is held whole, as text and decoded.
pub(super) const PAGE: u32 = 100;

/// A kind of object, and the namespace that it is looked for in unless that is machinist's.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub api_version: Cow<'static, str>,
    pub plural: Cow<'static, str>,
    pub namespace: Namespace,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Namespace {
    Ours,
    Named(String),
    /// Cluster-scoped, or all namespaces.
    None,
}

impl Resource {
    pub const MACHINES: Self = Self::ours(crate::api::keys::API_VERSION, "machines");
    pub const SETS: Self = Self::ours(crate::api::keys::API_VERSION, "machinesets");
    pub const CHECKS: Self = Self::ours(crate::api::keys::API_VERSION, "machinehealthchecks");
    pub const SECRETS: Self = Self::ours("v1", "secrets");
    pub const CONFIG_MAPS: Self = Self::ours("v1", "configmaps");
    pub const EVENTS: Self = Self::ours("v1", "events");
    pub const NODES: Self = Self::global("v1", "nodes");
    pub const PODS: Self = Self::global("v1", "pods");
    pub const INFRASTRUCTURES: Self = Self::global("config.openshift.io/v1", "infrastructures");

    pub const fn ours(api_version: &'static str, plural: &'static str) -> Self {
        Self { api_version: Cow::Borrowed(api_version), plural: Cow::Borrowed(plural), namespace: Namespace::Ours }
    }

    pub const fn global(api_version: &'static str, plural: &'static str) -> Self {
        Self { api_version: Cow::Borrowed(api_version), plural: Cow::Borrowed(plural), namespace: Namespace::None }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: Namespace::Named(namespace.into()), ..self }
    }
}

#[derive(Clone)]
pub struct Kube {
    client: kube::Client,
    pub namespace: String,
    /// The field manager that our writes are credited to.
    manager: String,
    fence: Option<watch::Receiver<Instant>>,
    /// Others' Events are then worth recording, and our own AWS credentials beat a Secret's.
    pub observing: bool,
    /// For the label of a new Machine that has none.
    pub cluster: Option<crate::api::ids::ClusterId>,
}

impl Kube {
    pub fn new(client: kube::Client, namespace: &str) -> Self {
        Self {
            client,
            namespace: namespace.into(),
            manager: "machinist".into(),
            fence: None,
            observing: false,
            cluster: None,
        }
    }

    /// Finds the cluster as kubectl does, or else from inside a pod.
    pub async fn connect(namespace: &str) -> anyhow::Result<Self> {
        let config = kube::Config::infer()
            .await
            .map_err(|error| anyhow::anyhow!("no cluster found; set KUBECONFIG: {error}"))?;
        Self::with_config(config, namespace)
    }

    pub fn with_config(mut config: kube::Config, namespace: &str) -> anyhow::Result<Self> {
        // Each retry is a decision of ours, and a refused eviction (429) is an answer.
        config.default_retry = false;
        Ok(Self::new(config.try_into()?, namespace))
    }

    /// Gives a new Machine the cluster's id, unless it has one.
    pub fn label(&self, machine: &mut Value) {
        let label = &machine["metadata"]["labels"][crate::api::keys::CLUSTER];
        if let Some(id) = self.cluster.as_ref().filter(|_| label.is_null() || label == "") {
            json_patch::merge(machine, &serde_json::json!({"metadata": {"labels": {crate::api::keys::CLUSTER: id}}}));
        }
    }

    pub fn acting_as(&self, manager: &str) -> Self {
        Self { manager: manager.into(), ..self.clone() }
    }

    /// Makes no call after the time in `fence`.
    pub fn fenced(&self, fence: Option<watch::Receiver<Instant>>) -> Self {
        Self { fence, ..self.clone() }
    }

    fn namespace_of<'a>(&'a self, resource: &'a Resource) -> Option<&'a str> {
        match &resource.namespace {
            Namespace::Ours => Some(&self.namespace),
            Namespace::Named(name) => Some(name),
            Namespace::None => None,
        }
    }

    pub fn api(&self, resource: &Resource) -> Api<Raw> {
        match self.namespace_of(resource) {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }

    /// `path` is a name and perhaps a subresource. Names can come from users' text, so each is escaped.
    pub async fn request<T: DeserializeOwned>(
        &self,
        method: Method,
        resource: &Resource,
        path: &[&str],
        query: &[(&str, &str)],
        body: Option<&Value>,
    ) -> kube::Result<T> {
        if self.fence.as_ref().is_some_and(|fence| *fence.borrow() <= Instant::now()) {
            return Err(kube::Error::Service("this daemon is no longer the leader".into()));
        }
        let mut url = <Raw as kube::Resource>::url_path(resource, self.namespace_of(resource));
        for part in path {
            url.push('/');
            url.extend(form_urlencoded::byte_serialize(part.as_bytes()));
        }
        let manager = matches!(method, Method::POST | Method::PATCH).then_some(("fieldManager", self.manager.as_str()));
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(query).extend_pairs(manager).finish();
        let content = match (&method, body) {
            (&Method::PATCH, Some(Value::Array(_))) => "application/json-patch+json",
            (&Method::PATCH, _) => "application/merge-patch+json",
            _ => "application/json",
        };
        let request =
            http::Request::builder().method(method).uri(format!("{url}?{query}")).header("content-type", content);
        let request = request.body(body.map(|body| body.to_string().into()).unwrap_or_default());
        let reply = tokio::time::timeout(TIMEOUT, self.client.request(request.map_err(kube::Error::HttpError)?)).await;
        reply.map_err(|elapsed| kube::Error::Service(elapsed.into()))?
    }

    /// Finds a kind that a user's object names, in our namespace.
    pub async fn discover(&self, api_version: &str, kind: &str) -> Result<Resource, Failure> {
        let unknown = || {
            Failure::new(Class::Refused, "UnknownKind", format!("the cluster does not serve {kind} of {api_version}"))
        };
        let name = |part: &str| {
            part.starts_with(char::is_alphanumeric)
                && part.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
        };
        api_version.split_once('/').filter(|(group, version)| name(group) && name(version)).ok_or_else(unknown)?;
        let served = tokio::time::timeout(TIMEOUT, self.client.list_api_group_resources(api_version))
            .await
            .map_err(|_| unknown())?;
        let mut served = found(served)?.into_iter().flat_map(|list| list.resources);
        let plural = served.find(|served| served.kind == kind && !served.name.contains('/')).ok_or_else(unknown)?.name;
        Ok(Resource { api_version: api_version.to_owned().into(), plural: plural.into(), namespace: Namespace::Ours })
    }

    pub async fn get(&self, resource: &Resource, name: &str) -> Result<Option<Raw>, Failure> {
        found(self.request(Method::GET, resource, &[name], &[], None).await)
    }

    /// A consistent read, a page at a time.
    pub async fn list<T>(
        &self,
        resource: &Resource,
        selector: &[(&str, &str)],
        mut keep: impl FnMut(Raw) -> Option<T>,
    ) -> Result<Vec<T>, Failure> {
        let (mut kept, mut next, limit) = (Vec::new(), String::new(), PAGE.to_string());
        loop {
            let query = [selector, &[("limit", &limit), ("continue", &next)]].concat();
            let page: kube::core::ObjectList<Raw> = self.request(Method::GET, resource, &[], &query, None).await?;
            kept.extend(page.items.into_iter().filter_map(&mut keep));
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(kept);
            }
        }
    }

    pub async fn create(&self, resource: &Resource, object: &Value) -> Result<Raw, Failure> {
        Ok(self.request(Method::POST, resource, &[], &[], Some(object)).await?)
    }

    /// A JSON merge patch or, if it is a list, a JSON patch. None if the object is gone.
    pub async fn patch(&self, resource: &Resource, path: &[&str], patch: &Value) -> Result<Option<Raw>, Failure> {
        found(self.request(Method::PATCH, resource, path, &[], Some(patch)).await)
    }

    /// Merges `change` into an object that is still at `version`, or makes one where there was none.
    pub async fn swap(
        &self,
        resource: &Resource,
        name: &str,
        version: Option<&str>,
        mut change: Value,
    ) -> Result<Raw, Failure> {
        change["metadata"] = serde_json::json!({"name": name, "resourceVersion": version});
        if version.is_none() {
            return self.create(resource, &change).await;
        }
        let deleted = || Failure::new(Class::Refused, "NotFound", format!("{} {name} was deleted", resource.plural));
        self.patch(resource, &[name], &change).await?.ok_or_else(deleted)
    }

    pub async fn delete(&self, resource: &Resource, name: &str, options: &Value) -> Result<Option<Raw>, Failure> {
        found(self.request(Method::DELETE, resource, &[name], &[], Some(options)).await)
    }
}

fn found<T>(reply: kube::Result<T>) -> Result<Option<T>, Failure> {
    match reply {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        reply => Ok(Some(reply?)),
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let kube::Error::Api(status) = error else {
            return Self::new(Class::Unknown, "ApiServerUnreachable", format!("{:#}", anyhow::Error::from(error)));
        };
        let class = match status.code {
            401 | 403 => Class::Denied,
            429 => Class::Throttled,
            400..500 => Class::Refused,
            _ => Class::Unknown,
        };
        let code = match status.code {
            // A kind that is not served gets a plain-text 404, with no reason.
            404 => "NotFound".into(),
            code if status.reason.is_empty() => format!("Http{code}"),
            _ => status.reason,
        };
        Self::new(class, code, status.message)
    }
}
