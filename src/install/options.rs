//! What an administrator chooses about an install.

use std::net::IpAddr;

use bytesize::ByteSize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Platform {
    Openshift,
    Kubernetes,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Credentials {
    /// machinist's own: --role-arn, or else the Secret machinist-aws, which OpenShift fills
    Own,
    /// The Secret that each Machine names, as for a fleet in several accounts
    Machines,
    /// The instance profile of the control-plane node (plain Kubernetes)
    Node,
}

#[derive(clap::Args)]
pub struct Options {
    /// What the cluster is
    #[arg(long)]
    pub(super) platform: Platform,
    /// The image that you built from the Dockerfile
    #[arg(long, value_parser = word, required_unless_present = "iam_policy")]
    pub(super) image: Option<String>,
    /// The ID of the instances' tag kubernetes.io/cluster/ID; needed to manage or to archive
    #[arg(long, value_name = "ID")]
    pub(super) cluster_id: Option<String>,
    /// Turn the built-in autoscaler on
    #[arg(long)]
    pub(super) autoscale: bool,
    /// An IAM role to assume with the ServiceAccount's token
    #[arg(long, value_name = "ARN", value_parser = role_arn)]
    pub(super) role_arn: Option<String>,
    /// The class of each replica's volume [default: the cluster's]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    pub(super) storage_class: Option<String>,
    /// The size of each replica's volume
    #[arg(long, value_name = "SIZE", default_value = "10GiB")]
    pub(super) volume_size: ByteSize,
    /// Use an emptyDir in place of a volume, and leave history to the archive
    #[arg(long, conflicts_with_all = ["storage_class", "volume_size"])]
    pub(super) ephemeral: bool,
    /// Copy history to s3://bucket/prefix
    #[arg(long, value_name = "URL")]
    pub(super) archive: Option<String>,
    /// The region of the archive's bucket
    #[arg(long, value_parser = object_name)]
    pub(super) region: Option<String>,
}

#[derive(clap::Args)]
pub struct Managing {
    /// Whose credentials reach EC2
    #[arg(long, value_name = "WHOSE", default_value = "own")]
    pub(super) credentials: Credentials,
    /// The IAM roles that instances may be given; * matches anything [default: the cluster id, then -*]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = role_name)]
    pub(super) pass_role: Vec<String>,
    /// Allow dedicated hosts to be allocated, tagged and released
    #[arg(long)]
    pub(super) dedicated_hosts: bool,
    /// The only Secrets that may be read [default: all in the Machines' namespace]
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = object_name)]
    pub(super) secrets: Vec<String>,
    /// The addresses that the API servers call pods from. On plain Kubernetes this turns the webhook on
    #[arg(long, value_name = "CIDRS", value_delimiter = ',', value_parser = cidr)]
    pub(super) webhook_from: Vec<String>,
    /// Leave the admission webhook out
    #[arg(long, conflicts_with = "webhook_from")]
    pub(super) no_webhook: bool,
}

fn shaped(text: &str, fits: impl Fn(char) -> bool, expected: &str) -> Result<String, String> {
    let text = text.trim();
    (!text.is_empty() && text.chars().all(fits)).then(|| text.into()).ok_or_else(|| format!("expected {expected}"))
}

fn word(text: &str) -> Result<String, String> {
    shaped(text, |c| c.is_ascii_graphic(), "a name with no spaces")
}

fn object_name(text: &str) -> Result<String, String> {
    shaped(text, |c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '.'), "lower-case letters, digits, dashes and dots")
}

fn role_name(text: &str) -> Result<String, String> {
    shaped(text, |c| c.is_ascii_alphanumeric() || "+=.@_-/*".contains(c), "a role's name, with its path if it has one")
}

fn role_arn(text: &str) -> Result<String, String> {
    let arn = word(text).ok().filter(|arn| arn.starts_with("arn:") && arn.contains(":role/"));
    arn.ok_or_else(|| "expected an ARN such as arn:aws:iam::123456789012:role/machinist".into())
}

fn cidr(text: &str) -> Result<String, String> {
    let sound = |(address, length): (&str, &str)| {
        let longest = if address.parse::<IpAddr>().ok()?.is_ipv4() { 32 } else { 128 };
        (length.parse::<u8>().ok()? <= longest).then(|| text.trim().to_owned())
    };
    text.trim().split_once('/').and_then(sound).ok_or_else(|| "expected a range such as 10.0.0.0/24".into())
}
