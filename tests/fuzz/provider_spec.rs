//! A providerSpec as the daemon, the webhook and `validate` read it.
#![no_main]

use machinist::api::{
    provider,
    validate::{self, Kind},
};
use serde_json::{Value, json};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(value) = serde_json::from_slice::<Value>(bytes) else { return };
    provider::credentials_secret(&value);
    let mut machine = json!({"metadata": {"name": "m"}, "spec": {"providerSpec": {"value": value}}});
    let mut findings = validate::fill_defaults(Kind::Machine, &mut machine).into_iter().collect::<Vec<_>>();
    findings.extend(validate::object(Kind::Machine, &machine));
    if let Err(error) = provider::decode(machine.pointer("/spec/providerSpec/value")) {
        let own = |path: &str| path.starts_with(".spec.providerSpec");
        assert!(findings.iter().any(|found| found.refuses() && own(&found.path)), "admitted, though {error}");
    }
});
