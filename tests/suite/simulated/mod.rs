//! The real actors, rules and journal on the simulated cluster and EC2.

mod deleting;
mod knowing;
mod launching;
mod scaling;
