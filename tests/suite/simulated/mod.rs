//! The real actors, rules and journal on the simulated cluster and EC2.

mod autoscaling;
mod brake;
mod deleting;
mod health;
mod knowing;
mod launching;
mod leading;
mod scaling;
