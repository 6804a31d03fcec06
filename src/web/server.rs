//! The page's HTTP server. It has no login, so it serves this host's own browsers and nobody else.

use std::{
    net::{IpAddr, TcpListener},
    sync::mpsc::{self, TryRecvError},
};

use actix_web::{
    App, HttpResponse, HttpServer,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    error::{ErrorForbidden, ErrorServiceUnavailable, ErrorUnprocessableEntity},
    http::{header, uri::Authority},
    middleware::{DefaultHeaders, Next, from_fn},
    web::{Bytes, Data, Query, get},
};
use anyhow::{Result, anyhow};
use serde::Deserialize;
use tokio::sync::oneshot;

use super::{Journals, desk::Desk, document::Document};
use crate::{history::timeline::Position, journal::Period, text::plain};

/// A `History` stays on one thread, so questions are sent to it. None ends the serving.
type Job = Option<Box<dyn FnOnce(&mut Desk) + Send>>;
type Jobs = Data<mpsc::Sender<Job>>;

/// Serves until SIGTERM or SIGINT. `period` is what will be asked for first.
pub fn serve(listener: TcpListener, journals: Journals, period: Period) -> Result<()> {
    let (send, jobs) = mpsc::channel::<Job>();
    let server = std::thread::spawn(move || {
        let served = actix::System::new().block_on(listen(listener, Data::new(send.clone())));
        let _ = send.send(None);
        served
    });
    let mut desk = Desk::new(journals);
    desk.prepare(period)?;
    loop {
        let job = match jobs.try_recv() {
            Err(TryRecvError::Empty) if desk.read_ahead() => continue,
            received => received.or_else(|_| jobs.recv()),
        };
        let Ok(Some(job)) = job else { break };
        job(&mut desk);
    }
    server.join().map_err(|_| anyhow!("the server has failed"))?
}

async fn listen(listener: TcpListener, jobs: Jobs) -> Result<()> {
    let Document { html, policy } = Document::served();
    let html = Data::new(Bytes::from(html));
    let app = move || {
        let headers = DefaultHeaders::new()
            .add((header::CONTENT_SECURITY_POLICY, format!("{policy}; frame-ancestors 'none'")))
            .add((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
            .add((header::CROSS_ORIGIN_RESOURCE_POLICY, "same-origin"))
            .add((header::REFERRER_POLICY, "no-referrer"))
            .add((header::CACHE_CONTROL, "no-store"));
        (App::new().app_data(jobs.clone()).app_data(html.clone()).wrap(from_fn(admit)).wrap(headers))
            .route("/", get().to(page))
            .route("/api/fleet", get().to(fleet))
            .route("/api/timeline", get().to(timeline))
            .route("/api/why", get().to(why))
    };
    Ok(HttpServer::new(app).workers(1).shutdown_timeout(0).listen(listener)?.run().await?)
}

async fn admit(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    // Another site can point a name of its own at 127.0.0.1, but it cannot make the browser send ours.
    if !header("host").is_some_and(names_loopback) {
        return Err(ErrorForbidden("this page answers only to localhost, 127.0.0.1 and [::1]; use a port-forward\n"));
    }
    // It could not read an answer either way, but it could keep us busy. A link to the page itself is welcome.
    if request.path() != "/" && matches!(header("sec-fetch-site"), Some("cross-site" | "same-site")) {
        return Err(ErrorForbidden("only the page itself may ask this\n"));
    }
    next.call(request).await
}

/// Any port will do, since a port-forward can change it.
fn names_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let address = authority.host().trim_matches(['[', ']']).parse::<IpAddr>();
    authority.host().eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

async fn page(html: Data<Bytes>) -> HttpResponse {
    HttpResponse::Ok().content_type("text/html; charset=utf-8").body(Bytes::clone(&html))
}

async fn fleet(jobs: Jobs) -> actix_web::Result<HttpResponse> {
    ask(&jobs, Desk::summary).await
}

#[derive(Deserialize)]
struct Held {
    reading: Option<u32>,
}

async fn timeline(
    jobs: Jobs,
    period: Query<Period>,
    held: Query<Held>,
    position: Query<Position>,
) -> actix_web::Result<HttpResponse> {
    ask(&jobs, move |desk| desk.timeline(*period, held.reading, *position)).await
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

async fn why(jobs: Jobs, named: Query<Named>, period: Query<Period>) -> actix_web::Result<HttpResponse> {
    ask(&jobs, move |desk| desk.why(&named.name, *period)).await
}

async fn ask(
    jobs: &Jobs,
    question: impl FnOnce(&mut Desk) -> Result<Vec<u8>> + Send + 'static,
) -> actix_web::Result<HttpResponse> {
    let (reply, answer) = oneshot::channel();
    let _ = jobs.send(Some(Box::new(move |desk| {
        if !reply.is_closed() {
            drop(reply.send(question(desk)));
        }
    })));
    let answer = answer.await.map_err(|_| ErrorServiceUnavailable("machinist is stopping"))?;
    let json = answer.map_err(|error| ErrorUnprocessableEntity(plain(format!("{error:#}"))))?;
    Ok(HttpResponse::Ok().content_type("application/json").body(json))
}
