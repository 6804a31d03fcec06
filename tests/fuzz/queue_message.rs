//! Anyone who may send to the queue chooses these bytes.
#![no_main]

libfuzzer_sys::fuzz_target!(|body: &str| {
    for (instance, _) in machinist::notices::parse(body).into_iter().flatten() {
        assert!(instance.as_str().starts_with("i-"), "a notice for {instance}");
    }
});
