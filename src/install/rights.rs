//! Every Kubernetes right that machinist uses. `manifests` grants these and `doctor` checks them.

use std::collections::BTreeSet;

use crate::{
    api::{autoscaling::LEASE, keys},
    cluster::{
        Namespace, Resource,
        autoscaling::{CLUSTER_AUTOSCALERS, DAEMON_SETS, MACHINE_AUTOSCALERS},
    },
    leadership::{LEASES, OUR_LEASE, STOCK_LEASES},
};

#[derive(Clone)]
pub struct Needs {
    pub managing: bool,
    pub openshift: bool,
    pub autoscaling: bool,
    /// The Secrets to be read, if not all.
    pub secrets: Option<BTreeSet<String>>,
}

pub struct Right {
    resource: Resource,
    pub subresource: Option<&'static str>,
    pub verbs: &'static [&'static str],
    /// Empty for all.
    pub names: Vec<String>,
    /// Completes "to …".
    pub purpose: &'static str,
    /// Whether the fleet can do without it.
    pub optional: bool,
}

const READ: &[&str] = &["get", "list", "watch"];
const WATCH: &[&str] = &["list", "watch"];
const CERTIFICATE_REQUESTS: Resource = Resource::global("certificates.k8s.io/v1", "certificatesigningrequests");

fn right(verbs: &'static [&'static str], resource: Resource, purpose: &'static str) -> Right {
    Right { resource, subresource: None, verbs, names: Vec::new(), purpose, optional: false }
}

pub fn rights(needs: &Needs) -> Vec<Right> {
    use Resource as R;
    let Needs { managing, openshift, autoscaling, .. } = *needs;
    let (always, observing) = (true, !managing);
    let own_maps = || [keys::CONTROLS, keys::LEDGER, keys::BOOK];
    let secrets = managing && needs.secrets.as_ref().is_none_or(|names| !names.is_empty());
    let events_anywhere = Resource { namespace: Namespace::None, ..R::EVENTS };
    #[rustfmt::skip]
    let table = [
        (always, right(READ, R::MACHINES, "see the fleet")),
        (always, right(READ, R::SETS, "see the fleet")),
        (always, right(WATCH, R::CHECKS, "see the fleet")),
        (always, right(READ, R::NODES, "see the fleet")),
        (always, right(READ, R::CONFIG_MAPS, "see pauses, open launches and repairs").named(own_maps())),
        // On plain Kubernetes too, where only this right lets the answer be "there is none".
        (always, right(&["get"], R::INFRASTRUCTURES, "tell whether this is OpenShift").named(["cluster"])),
        (always, right(&["list"], R::PODS, "see what a drain would move")),
        (always, right(WATCH, CERTIFICATE_REQUESTS, "say why a node has not joined").optional()),
        (openshift, right(&["get"], R::CONFIG_MAPS.within("openshift-config-managed"), "trust the cluster's certificates for AWS")
            .named(["kube-cloud-config"]).optional()),
        (observing, right(WATCH, R::EVENTS, "say which controller acted").optional()),
        (observing, right(WATCH, R::EVENTS.within("default"), "say which controller acted on a Node").optional()),

        (managing, right(&["create", "patch", "delete"], R::MACHINES, "run the fleet")),
        (managing, right(&["patch"], R::MACHINES, "report").of("status")),
        (managing, right(&["patch"], R::SETS, "note a set's capacity, pause it and scale it")),
        (managing, right(&["patch"], R::SETS, "report").of("status")),
        // OpenShift asks this of whoever sets blockOwnerDeletion.
        (managing, right(&["update"], R::SETS, "make a set its Machines' owner").of("finalizers")),
        (managing, right(&["patch"], R::CHECKS, "report").of("status")),
        (secrets, right(&["get"], R::SECRETS, "read user data and credentials").named(needs.secrets.iter().flatten())),
        // RBAC cannot limit a create by name.
        (managing, right(&["create"], R::CONFIG_MAPS, "keep open launches and repairs")),
        (managing, right(&["patch"], R::CONFIG_MAPS, "keep open launches and repairs").named(own_maps())),
        (managing, right(&["list", "create"], LEASES, "elect a leader")),
        (managing, right(&["patch"], LEASES, "lead, and take over").named([OUR_LEASE].iter().chain(&STOCK_LEASES))),
        (managing, right(&["create"], R::EVENTS, "show decisions in `kubectl describe`").optional()),
        (managing, right(&["patch", "delete"], R::NODES, "label, cordon and remove Nodes")),
        (managing, right(&["create"], R::PODS, "drain").of("eviction")),
        (managing, right(&["list"], R::VOLUME_ATTACHMENTS, "wait for volumes to detach")),
        (managing, right(&["get"], Resource { namespace: Namespace::None, ..R::VOLUME_CLAIMS }, "wait for volumes to detach")),
        (managing && !openshift, right(&["get"], R::CONFIG_MAPS.within("kube-public"), "let `doctor` check the join token")
            .named(["cluster-info"]).optional()),

        (autoscaling, right(&["watch"], R::PODS, "autoscale")),
        (autoscaling, right(WATCH, DAEMON_SETS, "autoscale")),
        (autoscaling, right(WATCH, CLUSTER_AUTOSCALERS, "autoscale")),
        (autoscaling, right(WATCH, MACHINE_AUTOSCALERS, "autoscale")),
        (autoscaling, right(&["get"], LEASES, "stand aside for another autoscaler").named([LEASE])),
        (autoscaling, right(&["get"], LEASES.within("kube-system"), "stand aside for another autoscaler").named([LEASE])),
        (autoscaling && managing, right(&["patch"], CLUSTER_AUTOSCALERS, "name the fields that have no effect")),
        (autoscaling && managing, right(&["patch"], MACHINE_AUTOSCALERS, "name the fields that have no effect")),
        (autoscaling && managing, right(&["create"], events_anywhere, "tell a pod why it gets no node")),
    ];
    table.into_iter().filter(|(needed, _)| *needed).map(|(_, right)| right).collect()
}

/// Of the termination handler, which has a ServiceAccount of its own.
pub fn spot_rights() -> Vec<Right> {
    let purpose = "pass on a spot notice";
    vec![right(&["get"], Resource::NODES, purpose), right(&["patch"], Resource::NODES, purpose).of("status")]
}

impl Right {
    fn of(self, subresource: &'static str) -> Self {
        Self { subresource: Some(subresource), ..self }
    }

    fn named(self, names: impl IntoIterator<Item: ToString>) -> Self {
        Self { names: names.into_iter().map(|name| name.to_string()).collect(), ..self }
    }

    fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn group(&self) -> &str {
        self.resource.api_version.rsplit_once('/').unwrap_or_default().0
    }

    pub fn plural(&self) -> &str {
        &self.resource.plural
    }

    /// As RBAC writes it: `machines/status`.
    pub fn path(&self) -> String {
        self.subresource.map_or_else(|| self.plural().into(), |part| format!("{}/{part}", self.plural()))
    }

    /// None for the whole cluster.
    pub fn namespace<'a>(&'a self, of_machines: &'a str) -> Option<&'a str> {
        match &self.resource.namespace {
            Namespace::Ours => Some(of_machines),
            Namespace::Named(name) => Some(name),
            Namespace::None => None,
        }
    }

    pub fn writes(&self) -> bool {
        self.verbs.iter().any(|verb| !READ.contains(verb))
    }
}
