//! The daemon's own port.

use std::net::SocketAddr;

use actix_web::{App, HttpResponse, HttpServer, web};
use anyhow::{Context, Result};
use tokio::sync::watch;

pub fn serve(address: SocketAddr, readiness: watch::Receiver<bool>) -> Result<()> {
    let ready = async |readiness: web::Data<watch::Receiver<bool>>| match *readiness.borrow() {
        true => HttpResponse::Ok().body("ready\n"),
        false => HttpResponse::ServiceUnavailable().body("the journal is not open, or the cluster has not been read\n"),
    };
    let app = move || {
        let app = App::new().app_data(web::Data::new(readiness.clone()));
        app.route("/healthz", web::get().to(async || "alive\n")).route("/readyz", web::get().to(ready))
    };
    let server = HttpServer::new(app).workers(1).disable_signals().bind(address);
    let server = server.with_context(|| format!("cannot listen on {address}; choose another address with --listen"))?;
    tracing::info!("serving probes on http://{}", server.addrs()[0]);
    actix::spawn(server.run());
    Ok(())
}
