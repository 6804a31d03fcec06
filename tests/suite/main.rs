//! All integration tests, in one binary because each binary takes long to link.

mod real;
mod simulated;
mod support;
