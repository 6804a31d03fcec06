//! Every AWS action that machinist needs. The policies, the CredentialsRequest and `doctor`'s dry runs come from here.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::drop_nulls;
use crate::{api::ids::ClusterId, settings::Settings};

/// What the credentials do with the fleet.
pub enum Fleet<'a> {
    Observed,
    /// `roles` may be given to instances. `hosts` is for dedicated hosts.
    Managed {
        cluster: &'a ClusterId,
        roles: &'a [String],
        hosts: bool,
    },
    /// It is managed with other credentials.
    Unreached,
}

pub struct Grant {
    name: &'static str,
    pub actions: Vec<&'static str>,
    resources: Vec<String>,
    condition: Value,
}

const WATCH: &[&str] = &["ec2:DescribeInstances", "ec2:DescribeVpcs", "ec2:DescribeDhcpOptions"];
const LAUNCH: &[&str] = &[
    "ec2:DescribeImages",
    "ec2:DescribeSubnets",
    "ec2:DescribeSecurityGroups",
    "ec2:DescribeAvailabilityZones",
    "ec2:DescribeInstanceTypes",
    "ec2:RunInstances",
];
const BALANCE: &[&str] = &[
    "elasticloadbalancing:DescribeLoadBalancers",
    "elasticloadbalancing:DescribeTargetGroups",
    "elasticloadbalancing:DescribeTargetHealth",
    "elasticloadbalancing:RegisterTargets",
    "elasticloadbalancing:DeregisterTargets",
    "elasticloadbalancing:RegisterInstancesWithLoadBalancer",
    "elasticloadbalancing:DeregisterInstancesFromLoadBalancer",
];
/// EC2 makes these calls in our name when a volume's key is the customer's own.
const ENCRYPT: &[&str] =
    &["kms:CreateGrant", "kms:Decrypt", "kms:DescribeKey", "kms:GenerateDataKeyWithoutPlaintext", "kms:ReEncrypt*"];

fn grant(name: &'static str, actions: &[&'static str]) -> Grant {
    Grant { name, actions: actions.into(), resources: vec!["*".into()], condition: Value::Null }
}

impl Grant {
    fn on(self, resource: impl Into<String>) -> Self {
        Self { resources: vec![resource.into()], ..self }
    }

    fn when(mut self, operator: &str, key: &str, value: impl Into<Value>) -> Self {
        self.condition[operator][key] = value.into();
        self
    }
}

pub fn grants(fleet: &Fleet, settings: &Settings) -> Result<Vec<Grant>> {
    let mut grants = match *fleet {
        Fleet::Observed => vec![grant("Watch", WATCH)],
        Fleet::Managed { cluster, roles, hosts } => managing(cluster, roles, hosts),
        Fleet::Unreached => Vec::new(),
    };
    let (url, archive) = (&settings.queue.url, &settings.archive);
    if !url.is_empty() && !matches!(fleet, Fleet::Observed) {
        let mut steps = url.trim_end_matches('/').rsplit('/');
        let (name, account) = (steps.next().zip(steps.next()))
            .filter(|(_, account)| account.parse::<u64>().is_ok())
            .with_context(|| format!("queue.url must end in /<account>/<queue>, and {url:?} does not"))?;
        let queue = format!("arn:*:sqs:*:{account}:{name}");
        grants.push(grant("TakeNotices", &["sqs:ReceiveMessage", "sqs:DeleteMessage"]).on(queue));
    }
    if let Some(place) = archive.to.strip_prefix("s3://") {
        let files = format!("arn:*:s3:::{}/cluster={}/*", place.trim_end_matches('/'), archive.cluster);
        grants.push(grant("Archive", &["s3:PutObject"]).on(files));
    }
    Ok(grants)
}

/// No grant lets the cluster's tag be put on an existing instance, so none widens what may be terminated.
fn managing(cluster: &ClusterId, roles: &[String], hosts: bool) -> Vec<Grant> {
    let [has, asks] = ["aws:ResourceTag", "aws:RequestTag"].map(|key| format!("{key}/{}", cluster.tag()));
    let roles = if roles.is_empty() { &[format!("{cluster}-*")][..] } else { roles };
    let roles = roles.iter().map(|role| format!("arn:*:iam::*:role/{role}")).collect();
    let creators = if hosts { json!(["RunInstances", "AllocateHosts"]) } else { json!("RunInstances") };
    let mut grants = vec![
        grant("WatchLaunchAndRegister", &[WATCH, LAUNCH, BALANCE].concat()),
        // Every launch asks for tags, so one under another cluster's id fails here and not at its termination.
        (grant("TagAtLaunch", &["ec2:CreateTags"]).when("StringEquals", "ec2:CreateAction", creators)).when(
            "StringEquals",
            &asks,
            "owned",
        ),
        // Any value will do, as it does for adoption.
        (grant("TagAndTerminateOurInstances", &["ec2:CreateTags", "ec2:TerminateInstances"]))
            .on("arn:*:ec2:*:*:instance/*")
            .when("Null", &has, "false"),
        Grant { resources: roles, ..grant("GiveInstancesTheirRoles", &["iam:PassRole"]) }.when(
            "StringLike",
            "iam:PassedToService",
            "ec2.amazonaws.com*",
        ),
        grant("FirstSpotLaunch", &["iam:CreateServiceLinkedRole"]).when(
            "StringEquals",
            "iam:AWSServiceName",
            "spot.amazonaws.com",
        ),
        grant("EncryptVolumes", ENCRYPT).when("StringLike", "kms:ViaService", "ec2.*.amazonaws.com*"),
    ];
    if hosts {
        grants.extend([
            grant("AllocateHosts", &["ec2:DescribeHosts", "ec2:AllocateHosts"]),
            grant("ReleaseOurHosts", &["ec2:ReleaseHosts"]).when("StringEquals", &has, "owned"),
            (grant("MarkHostsAsShared", &["ec2:CreateTags"]).on("arn:*:ec2:*:*:dedicated-host/*")).when(
                "StringEquals",
                &asks,
                "shared",
            ),
        ]);
    }
    grants
}

pub fn policy(grants: &[Grant]) -> Value {
    let statement = |Grant { name, actions, resources, condition }: &Grant| json!({"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources, "Condition": condition});
    let mut policy = json!({"Version": "2012-10-17", "Statement": grants.iter().map(statement).collect::<Value>()});
    drop_nulls(&mut policy);
    policy
}

/// As a CredentialsRequest has them, with one resource each.
pub(super) fn entries(grants: &[Grant]) -> Value {
    let each = grants.iter().flat_map(|grant| grant.resources.iter().map(move |resource| (grant, resource)));
    let entry = |(grant, resource): (&Grant, &String)| json!({"effect": "Allow", "action": grant.actions, "resource": resource, "policyCondition": grant.condition});
    let mut entries = each.map(entry).collect();
    drop_nulls(&mut entries);
    entries
}

/// In mint mode the policy becomes an IAM user's inline one, which holds 2,048 characters.
pub(super) fn can_be_minted(grants: &[Grant]) -> bool {
    // The policy's frame, and the statement that OpenShift adds to let the user read itself.
    const ADDED: usize = 200;
    entries(grants).to_string().replace("policyCondition", "Condition").len() + ADDED <= 2048
}
