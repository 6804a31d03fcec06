//! All integration tests, in one binary because each binary takes long to link.

mod chaos;
mod history;
mod manifests;
mod monitoring;
mod real;
mod simulated;
mod support;
