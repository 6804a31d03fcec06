//! The daemon's own port. It serves probes and metrics, and nothing from the journal.

use std::{net::SocketAddr, time::Duration};

use actix_web::{App, HttpResponse, HttpServer, http::StatusCode, web};
use anyhow::{Context, Result};
use futures::FutureExt;
use tokio::sync::watch::Receiver;

use crate::{
    actors::Vitals,
    journal::Folder,
    leadership::Standing,
    metrics::{self, Metrics},
    text::plain,
};

/// By then the Lease has run out, since it is renewed on the turn loop's thread.
const STALLED: Duration = Duration::from_secs(30);
/// Long enough for the alert to fire before the kubelet restarts us.
const HUNG: Duration = Duration::from_secs(300);

pub struct Probed {
    pub standing: Receiver<Standing>,
    pub vitals: Receiver<Vitals>,
    pub metrics: Metrics,
    pub folder: Folder,
}

/// Requests are answered on a thread of their own, so a stalled turn loop can be seen.
pub fn serve(address: SocketAddr, daemon: Probed) -> Result<SocketAddr> {
    let daemon = web::Data::new(daemon);
    let app = move || {
        (App::new().app_data(daemon.clone()))
            .route("/healthz", web::get().to(async |daemon: web::Data<Probed>| reply(daemon.alive())))
            .route("/readyz", web::get().to(async |daemon: web::Data<Probed>| reply(daemon.ready())))
            .route("/metrics", web::get().to(scrape))
    };
    let server = HttpServer::new(app).workers(1).disable_signals().bind(address);
    let server = server.with_context(|| format!("cannot listen on {address}; choose another address with --listen"))?;
    let (address, mut running) = (server.addrs()[0], server.run());
    // Its threads start at the first poll, which must not wait while this thread opens a large journal.
    (&mut running).now_or_never().transpose()?;
    actix::spawn(running);
    tracing::info!("serving probes on http://{address}");
    Ok(address)
}

type Verdict = Result<String, String>;

impl Probed {
    fn moving(&self, limit: Duration) -> Result<(), String> {
        match self.metrics.stalled_for() {
            taken if taken < limit => Ok(()),
            taken => Err(format!("stalled: one turn has taken {} s; look at the data folder's disk", taken.as_secs())),
        }
    }

    /// A restart mends neither the API server nor AWS, so trouble with them does not count.
    fn alive(&self) -> Verdict {
        self.moving(HUNG).map(|()| "alive".into())
    }

    /// A standby is ready: a rolling update would otherwise wait for it for ever.
    fn ready(&self) -> Verdict {
        self.moving(STALLED)?;
        match &*self.standing.borrow() {
            Standing::Leading | Standing::Observing if !self.vitals.borrow().synced => {
                Err("not acting: the cluster has not been read".into())
            }
            standing @ (Standing::Starting | Standing::CutOff(_)) => Err(standing.to_string()),
            standing => Ok(standing.to_string()),
        }
    }
}

fn reply(verdict: Verdict) -> HttpResponse {
    let (status, said) = match verdict {
        Ok(said) => (StatusCode::OK, said),
        Err(said) => (StatusCode::SERVICE_UNAVAILABLE, said),
    };
    HttpResponse::build(status).content_type("text/plain; charset=utf-8").body(plain(said) + "\n")
}

async fn scrape(daemon: web::Data<Probed>) -> HttpResponse {
    let standing = daemon.standing.borrow().clone();
    HttpResponse::Ok().content_type(metrics::CONTENT_TYPE).body(daemon.metrics.scrape(&standing, &daemon.folder).await)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use tokio::{sync::watch::channel, time::sleep};

    use super::*;

    fn leader() -> Probed {
        let vitals = channel(Vitals { synced: true, ..Vitals::default() }).1;
        Probed {
            standing: channel(Standing::Leading).1,
            vitals,
            metrics: Metrics::default(),
            folder: Folder::new("none"),
        }
    }

    #[actix::test]
    async fn a_scrape_is_answered_while_the_turn_loop_and_its_thread_are_blocked() {
        let daemon = leader();
        let mut meter = metrics::Meter::new(&daemon.metrics, &Default::default());
        let _turn = meter.begin_turn(None);
        let mut stream = std::net::TcpStream::connect(serve(([127, 0, 0, 1], 0).into(), daemon).unwrap()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        write!(stream, "GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let reply = std::io::read_to_string(stream).unwrap();
        assert!(reply.contains("mapi_mao_collector_up{kind=\"mapi_machine_items\"} 0"), "{reply}");
        let stalled = reply.lines().find_map(|line| line.strip_prefix("machinist_journal_stalled_seconds ")).unwrap();
        assert!(stalled.parse::<f64>().unwrap() >= 3.0, "{reply}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_turn_that_does_not_end_fails_readiness_and_then_liveness() {
        let daemon = leader();
        let verdicts = || (daemon.ready().is_ok(), daemon.alive().is_ok());
        sleep(HUNG).await;
        assert_eq!(verdicts(), (true, true), "an idle daemon is well");
        let turn = daemon.metrics.busy();
        sleep(STALLED).await;
        assert_eq!(verdicts(), (false, true));
        sleep(HUNG).await;
        assert_eq!(verdicts(), (false, false));
        drop(turn);
        assert_eq!(verdicts(), (true, true));
    }
}
