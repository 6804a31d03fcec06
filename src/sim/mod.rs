//! Stand-ins for EC2, a cluster and its kubelets, shared by the demo, the sandbox, the tests and the benchmarks.

mod autoscaling;
mod cluster;
mod ec2;
mod instance_types;
mod kubelets;
mod replica;
mod scenes;
mod term;
mod user;
mod world;

pub use self::{
    cluster::SimCluster,
    ec2::{ACCOUNT, Fault, OTHER_ACCOUNT_KEY, SimCloud, Timing, serve_ec2},
    kubelets::{Kubelets, play_kubelets},
    replica::Replica,
    scenes::{SCENES, Scene},
    user::{CLUSTER, SET_LABEL, User, provider_spec, until},
    world::World,
};
