//! Text on its way in from users' files, and on its way out to their terminals.

use std::{fmt::Display, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, ensure};

/// Control characters, and those that break lines or reorder text.
fn acts(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Spells out the characters that would act on a terminal.
pub fn plain(text: impl Display) -> String {
    spelled_out(text.to_string(), acts, |c| c.escape_default().to_string())
}

/// The same for JSON, which keeps its value. A serialiser escapes only what comes before the space.
pub fn plain_json(json: String) -> String {
    spelled_out(json, |c| c > '~' && acts(c), |c| format!("\\u{:04x}", u32::from(c)))
}

fn spelled_out(text: String, acts: impl Fn(char) -> bool, spell: impl Fn(char) -> String) -> String {
    if !text.contains(&acts) {
        return text;
    }
    text.chars().map(|c| if acts(c) { spell(c) } else { c.to_string() }).collect()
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
