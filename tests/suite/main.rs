//! All integration tests, in one binary because each binary takes long to link.

mod chaos;
mod history;
mod install;
mod manifests;
mod monitoring;
mod page;
mod real;
mod simulated;
mod support;
