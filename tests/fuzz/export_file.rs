//! A file given to `--from`.
#![no_main]

use std::io::Write;

use machinist::journal::Exports;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    if let Ok((after, last)) = Exports::check("export", file.path()) {
        assert!(after.seq <= last.seq);
    }
});
