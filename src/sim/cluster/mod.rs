//! A simulated API server, in process, behind the real Kubernetes client.

mod objects;
mod select;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Method, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use self::objects::{Answer, Objects, Path, refuse};
use crate::{actors::Clock, cluster::Kube};

const LATENCY: Duration = Duration::from_millis(2);

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone)]
pub struct SimCluster(Arc<Mutex<Server>>);

/// The faults apply only to machinist's own connection.
pub struct Server {
    objects: Objects,
    /// How late watch events arrive, by resource.
    pub watch_lag: BTreeMap<&'static str, Duration>,
    /// The HTTP status that calls get, by method and resource, such as `PATCH machines`. `*` is every call.
    pub refusals: BTreeMap<&'static str, u16>,
    /// Calls that take effect and then fail.
    pub lost_replies: BTreeSet<&'static str>,
    /// How long after a call has taken effect its reply comes.
    pub late_replies: BTreeMap<&'static str, Duration>,
    /// Watches deliver each event twice.
    pub echoes: bool,
    /// Connections that get no answer.
    pub severed: BTreeSet<&'static str>,
    /// Leases aside.
    pub writes: u32,
}

impl Server {
    /// Ends every watch, and forgets the history that it could resume from.
    pub fn break_watches(&mut self) {
        self.objects.compact();
    }
}

impl SimCluster {
    pub fn new(clock: Clock) -> Self {
        let server = Server {
            objects: Objects::new(clock),
            watch_lag: BTreeMap::new(),
            refusals: BTreeMap::new(),
            lost_replies: BTreeSet::new(),
            late_replies: BTreeMap::new(),
            echoes: false,
            severed: BTreeSet::new(),
            writes: 0,
        };
        Self(Arc::new(Mutex::new(server)))
    }

    pub fn server(&self) -> MutexGuard<'_, Server> {
        self.0.lock().expect("no one panics with the server in hand")
    }

    /// Faults apply to a connection that has a name.
    pub fn connect(&self, namespace: &str, name: Option<&'static str>) -> Kube {
        let cluster = self.clone();
        let service = tower::service_fn(move |request| cluster.clone().serve(request, name));
        Kube::new(kube::Client::new(service, namespace), namespace)
    }

    async fn serve(
        self,
        request: Request<kube::client::Body>,
        name: Option<&'static str>,
    ) -> Result<Response<Body>, kube::Error> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or(Value::Null);
        let path = Path::parse(head.uri.path());
        let call = format!("{} {}", head.method, path.resource);
        sleep(LATENCY).await;
        let reply = self.clone().answer(head, (path, &call), body, name);
        let lag = self.server().late_replies.get(call.as_str()).filter(|_| name.is_some()).copied();
        if let Some(lag) = lag {
            sleep(lag).await;
        }
        reply
    }

    fn answer(
        self,
        head: http::request::Parts,
        (path, call): (Path, &str),
        body: Value,
        name: Option<&'static str>,
    ) -> Result<Response<Body>, kube::Error> {
        let faulty = name.is_some();
        let query: BTreeMap<_, _> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let param = |key: &str| query.get(key).map_or("", String::as_str);

        let mut server = self.server();
        if name.is_some_and(|name| server.severed.contains(name)) {
            return Err(kube::Error::Service("the connection is severed".into()));
        }
        server.writes += u32::from(faulty && head.method != Method::GET && path.resource != "leases");
        let refusal = server.refusals.get(call).or(server.refusals.get("*")).filter(|_| faulty).copied();
        let lost = faulty && server.lost_replies.contains(call);
        let (objects, manager) = (&mut server.objects, param("fieldManager"));
        let answer: Answer = match (head.method, refusal) {
            (_, Some(code)) => refuse(code, if code == 409 { "Conflict" } else { "Simulated" }, "a simulated fault"),
            (Method::GET, _) if param("watch") == "true" => {
                let events =
                    objects.watch(&path, param("resourceVersion").parse().unwrap_or(0), param("fieldSelector"));
                drop(server);
                return Ok(Response::new(self.stream(events, path.resource, param("timeoutSeconds"), faulty)));
            }
            (Method::GET, _) if path.name.is_none() => {
                Ok(objects.list(&path, param("labelSelector"), param("fieldSelector")))
            }
            (Method::GET, _) => objects.get(&path),
            (Method::POST, _) if path.subresource.as_deref() == Some("eviction") => objects.evict(&path, &body),
            (Method::POST, _) => objects.create(&path, body, manager),
            (Method::PATCH, _) => objects.patch(&path, body, manager),
            (Method::DELETE, _) => objects.delete(&path, &body),
            _ => refuse(405, "MethodNotAllowed", "the simulated cluster does not serve this"),
        };
        let answer = if lost { refuse(504, "Timeout", "the reply was lost") } else { answer };
        let (code, document) = match answer {
            Ok(json) => (200, json),
            Err(status) => (status["code"].as_u64().unwrap_or(500) as u16, status.to_string().into()),
        };
        let body = Full::new(document).boxed_unsync();
        Response::builder().status(code).body(body).map_err(kube::Error::HttpError)
    }

    fn stream(self, events: objects::Changes, resource: String, timeout: &str, faulty: bool) -> Body {
        let end = Instant::now() + Duration::from_secs(timeout.parse().unwrap_or(300));
        let next = move |mut events: objects::Changes| {
            let (cluster, resource) = (self.clone(), resource.clone());
            async move {
                let (at, line) = events.recv().await?;
                let lag = cluster.server().watch_lag.get(resource.as_str()).filter(|_| faulty).copied();
                sleep_until(at + lag.unwrap_or_default()).await;
                let times = 1 + usize::from(faulty && cluster.server().echoes);
                Some((stream::repeat(line).take(times), events))
            }
        };
        let lines = stream::unfold(events, next).flatten();
        StreamBody::new(lines.map(|line| Ok(Frame::data(line))).take_until(sleep_until(end))).boxed_unsync()
    }
}

fn status(code: u16, reason: &str, message: &str) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}
