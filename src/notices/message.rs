//! Reads an EventBridge event.

use serde_json::Value;

use crate::{api::ids::InstanceId, rules::health::Notice};

/// Empty for an event that asks nothing of us. An error for what is no event at all.
pub fn parse(body: &str) -> Result<Vec<(InstanceId, Notice)>, &'static str> {
    let event: Value = serde_json::from_str(body).map_err(|_| "it is not JSON")?;
    let kind = event["detail-type"].as_str().ok_or("it has no detail-type")?;
    let detail = &event["detail"];
    let notice = match (event["source"].as_str().unwrap_or_default(), kind) {
        ("aws.ec2", "EC2 Spot Instance Interruption Warning") => Notice::Interruption,
        ("aws.ec2", "EC2 Instance Rebalance Recommendation") => Notice::Rebalance,
        ("aws.ec2", "EC2 Instance State-change Notification") => {
            Notice::State(detail["state"].as_str().and_then(|state| state.parse().ok()).ok_or("its state is unknown")?)
        }
        ("aws.health", "AWS Health Event") => return Ok(maintenance(&event)),
        _ => return Ok(Vec::new()),
    };
    Ok(vec![(instance(&detail["instance-id"]).ok_or("it names no instance")?, notice)])
}

fn maintenance(event: &Value) -> Vec<(InstanceId, Notice)> {
    let detail = &event["detail"];
    if detail["service"] != "EC2"
        || detail["eventTypeCategory"] != "scheduledChange"
        || detail["statusCode"] == "closed"
    {
        return Vec::new();
    }
    let code: String = detail["eventTypeCode"].as_str().unwrap_or_default().chars().take(100).collect();
    let entities = detail["affectedEntities"].as_array().into_iter().flatten();
    let open = entities.filter(|entity| entity["status"] != "RESOLVED");
    open.filter_map(|entity| Some((instance(&entity["entityValue"])?, Notice::Maintenance(code.clone())))).collect()
}

/// From an id or an ARN.
fn instance(value: &Value) -> Option<InstanceId> {
    value.as_str()?.rsplit('/').next().filter(|id| id.starts_with("i-")).map(InstanceId::new)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn maintenance_names_its_instances_by_id_or_arn_until_it_is_closed() {
        let event = |status| {
            let entities = json!([{"entityValue": "i-01"}, {"entityValue": "arn:aws:ec2:us-east-2:1:instance/i-02"}, {"entityValue": "vol-03"}]);
            let detail = json!({"service": "EC2", "eventTypeCategory": "scheduledChange", "eventTypeCode": "RETIREMENT",
                "statusCode": status, "affectedEntities": entities});
            parse(&json!({"source": "aws.health", "detail-type": "AWS Health Event", "detail": detail}).to_string())
                .unwrap()
        };
        assert_eq!(event("upcoming"), ["i-01", "i-02"].map(|id| (id.into(), Notice::Maintenance("RETIREMENT".into()))));
        assert_eq!(event("closed"), []);
    }
}
