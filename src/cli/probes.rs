//! The daemon's own port.

use std::net::SocketAddr;

use actix_web::{App, HttpResponse, HttpServer, web};
use anyhow::{Context, Result};
use tokio::sync::watch::Receiver;

use crate::{actors::Vitals, leadership::Standing};

type Daemon = web::Data<(Receiver<Standing>, Receiver<Vitals>)>;

pub fn serve(address: SocketAddr, standing: Receiver<Standing>, vitals: Receiver<Vitals>) -> Result<()> {
    let daemon = Daemon::new((standing, vitals));
    let app = move || {
        (App::new().app_data(daemon.clone()))
            .route("/healthz", web::get().to(async || "alive\n"))
            .route("/readyz", web::get().to(ready))
            .route("/metrics", web::get().to(metrics))
    };
    let server = HttpServer::new(app).workers(1).disable_signals().bind(address);
    let server = server.with_context(|| format!("cannot listen on {address}; choose another address with --listen"))?;
    tracing::info!("serving probes on http://{}", server.addrs()[0]);
    actix::spawn(server.run());
    Ok(())
}

/// A standby is ready: a rolling update would otherwise wait for it for ever.
async fn ready(daemon: Daemon) -> HttpResponse {
    let standing = daemon.0.borrow();
    let (mut reply, said) = match *standing {
        Standing::Leading | Standing::Observing if !daemon.1.borrow().synced => {
            (HttpResponse::ServiceUnavailable(), "not acting: the cluster has not been read".into())
        }
        Standing::Starting | Standing::CutOff(_) => (HttpResponse::ServiceUnavailable(), standing.to_string()),
        _ => (HttpResponse::Ok(), standing.to_string()),
    };
    reply.content_type("text/plain; charset=utf-8").body(said + "\n")
}

async fn metrics(daemon: Daemon) -> String {
    let gauges = [
        ("machinist_leader", "Whether this daemon is acting.", usize::from(*daemon.0.borrow() == Standing::Leading)),
        (
            "machinist_unclaimed_instances",
            "Instances with the cluster's tag and no Machine.",
            daemon.1.borrow().unclaimed,
        ),
    ];
    gauges.map(|(name, help, value)| format!("# HELP {name} {help}\n# TYPE {name} gauge\n{name} {value}\n")).concat()
}
