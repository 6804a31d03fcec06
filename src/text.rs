//! Text on its way in from users' files, and on its way out to their terminals.

use std::{fmt::Display, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

/// Spells out control characters, and those that reorder text, instead of letting them act.
pub fn plain(text: impl Display) -> String {
    let acts = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let text = text.to_string();
    if !text.contains(acts) {
        return text;
    }
    text.chars().map(|c| if acts(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// UTF-8, or whatever a byte-order mark names.
pub fn decoded(bytes: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

pub fn read(source: impl Read, largest: u64) -> Result<String> {
    let mut bytes = Vec::new();
    decoded(source).take(largest + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= largest, "it is larger than {}", bytesize::ByteSize(largest));
    String::from_utf8(bytes).context("it is not UTF-8; save it as UTF-8")
}

pub fn read_file(path: &Path, largest: u64) -> Result<String> {
    let text = File::open(path).map_err(Into::into).and_then(|file| read(file, largest));
    text.with_context(|| format!("cannot read {}", path.display()))
}
