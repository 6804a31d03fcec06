//! Sorts AWS's error codes by what happens next.

use std::collections::BTreeSet;

use crate::{
    api::ids::InstanceId,
    rules::failure::{Class, Failure, INSTANCE_NOT_FOUND},
};

/// Only codes known to mean a wrong request can fail a Machine. Any other is waited out.
pub fn classify(code: &str, http_status: u16, message: &str) -> Failure {
    let class = match code {
        "RequestLimitExceeded" | "Throttling" | "ThrottlingException" => Class::Throttled,
        "UnauthorizedOperation"
        | "AuthFailure"
        | "RequestExpired"
        | "OptInRequired"
        | "PendingVerification"
        | "Blocked"
        | "ExpiredToken"
        | "InvalidClientTokenId"
        | "SignatureDoesNotMatch"
        | "AccessDenied" => Class::Denied,
        "UnfulfillableCapacity" | "ReservationCapacityExceeded" | "SpotMaxPriceTooLow" | "Unsupported" => {
            Class::Capacity
        }
        _ if code.starts_with("Insufficient") => Class::Capacity,
        INSTANCE_NOT_FOUND | "InvalidGroup.NotFound" | "InvalidSecurityGroupID.NotFound" => Class::NotYet,
        "InvalidParameterValue" if message.to_lowercase().replace(' ', "").contains("iaminstanceprofile") => {
            Class::NotYet
        }
        "MissingParameter"
        | "MissingInput"
        | "UnsupportedOperation"
        | "TagLimitExceeded"
        | "TagPolicyViolation"
        | "VPCIdNotSpecified"
        | "FilterLimitExceeded" => Class::Config,
        _ if code.starts_with("Invalid") && http_status == 400 => Class::Config,
        _ if code.ends_with("Exceeded") => Class::Quota,
        _ if matches!(http_status, 401 | 403) => Class::Denied,
        _ if (400..500).contains(&http_status) && !code.is_empty() => Class::Refused,
        _ => Class::Unknown,
    };
    let code = if code.is_empty() { format!("Http{http_status}") } else { code.into() };
    // A list of ids is needed whole, to tell which of a batch it blames.
    if code == INSTANCE_NOT_FOUND {
        Failure { class, code, message: message.into() }
    } else {
        Failure::new(class, code, message)
    }
}

/// A failure on the way to a call: nothing was sent, and nothing was learnt of any earlier attempt.
pub fn unsent(failure: Failure) -> Failure {
    Failure { class: if failure.class == Class::Throttled { Class::Throttled } else { Class::Denied }, ..failure }
}

/// One bad id fails a whole call. Returns those that `failure` names, and adds calls for the rest: two, if it names none.
pub fn blame(failure: &Failure, ids: Vec<InstanceId>, calls: &mut Vec<Vec<InstanceId>>) -> Vec<InstanceId> {
    let named: BTreeSet<_> = failure.message.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
    let alone = ids.len() == 1;
    let (blamed, mut rest): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| alone || named.contains(id.as_str()));
    if blamed.is_empty() {
        calls.push(rest.split_off(rest.len() / 2));
    }
    calls.extend((!rest.is_empty()).then_some(rest));
    blamed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wrong_request_is_a_configuration_error() {
        for (code, status, message, class) in [
            ("RequestLimitExceeded", 503, "", Class::Throttled),
            ("VcpuLimitExceeded", 400, "", Class::Quota),
            ("MaxSpotInstanceCountExceeded", 400, "", Class::Quota),
            ("InsufficientInstanceCapacity", 500, "", Class::Capacity),
            ("InsufficientFreeAddressesInSubnet", 400, "", Class::Capacity),
            ("InvalidClientTokenId", 403, "", Class::Denied),
            ("InvalidAMIID.NotFound", 400, "", Class::Config),
            ("InvalidParameterValue", 400, "Invalid IAM Instance Profile name", Class::NotYet),
            ("IdempotentParameterMismatch", 400, "", Class::Refused),
            ("SomethingNew", 400, "", Class::Refused),
            ("InternalError", 500, "", Class::Unknown),
            ("", 408, "", Class::Unknown),
        ] {
            assert_eq!(classify(code, status, message).class, class, "{code}");
        }
    }
}
