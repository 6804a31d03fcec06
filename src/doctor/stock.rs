//! Who runs the fleet: the stock controllers, machinist, or no one.

use super::{Grade, Report};
use crate::{
    cluster::Kube,
    leadership::{Survey, Takeover},
};

pub async fn check(kube: &Kube, report: Report<'_>) {
    if kube.observing {
        return report.note(Grade::Ok, "an observer takes no Lease, so it is safe beside any controller");
    }
    let survey = match Survey::take(kube).await {
        Ok(survey) => survey,
        Err(failure) => return report.note(Grade::Skip, format_args!("the Leases cannot be read: {failure}")),
    };
    let take_over = "when you are ready, run `machinist takeover`";
    match survey.takeover {
        _ if !survey.has_stock => report.note(Grade::Ok, "no stock controller has a Lease here"),
        Some(Takeover::Requested) => report.note(Grade::Ok, "a takeover has been asked for"),
        Some(Takeover::HandingBack) => report.note(Grade::Ok, "a handback has been asked for"),
        Some(Takeover::Held) if !survey.stock_active => report.note(Grade::Ok, "machinist holds their Leases"),
        Some(Takeover::Held | Takeover::Lapsed) => {
            report.fault(Grade::Warn, "the stock controllers resumed while machinist was away", take_over);
        }
        Some(Takeover::HandedBack) => report.fault(Grade::Warn, "the fleet was handed back to them", take_over),
        None if survey.stock_active => {
            report.fault(Grade::Warn, "the stock controllers are running, so machinist does not act", take_over);
        }
        None => {
            report.fault(Grade::Warn, "the stock controllers are idle, and machinist stops if they return", take_over)
        }
    }
    let report = report.on("leader");
    match survey.leader {
        Some(leader) => report.note(Grade::Ok, format_args!("{leader} holds machinist's Lease")),
        None => {
            report.fault(Grade::Warn, "no daemon holds machinist's Lease", "start `machinist run`, or read its log")
        }
    }
}
