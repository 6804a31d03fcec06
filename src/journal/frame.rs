//! Everything is stored in frames: a length, a checksum and bincode. Damaged bytes are refused before they are decoded.

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{BINCODE, decode};

const LENGTH: usize = 4;
const HEADER: usize = LENGTH + 8;

pub fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    let at = out.len();
    out.extend([0; HEADER]);
    let length = bincode::serde::encode_into_std_write(value, out, BINCODE).expect("our types encode");
    let (header, payload) = out[at..].split_at_mut(HEADER);
    header[..LENGTH].copy_from_slice(&u32::try_from(length).expect("nothing takes 4 GiB").to_le_bytes());
    header[LENGTH..].copy_from_slice(&blake3::hash(payload).as_bytes()[..HEADER - LENGTH]);
}

pub fn of(value: &impl Serialize) -> Vec<u8> {
    let mut frame = Vec::new();
    put(&mut frame, value);
    frame
}

/// Reads the frame at the start of `bytes`, and moves past it.
pub fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (header, rest) = bytes.split_at_checked(HEADER).context("it is cut short")?;
    let length = u32::from_le_bytes(*header.first_chunk().expect("a header starts with a length"));
    let (payload, rest) = rest.split_at_checked(length as usize).context("it is cut short")?;
    ensure!(blake3::hash(payload).as_bytes().starts_with(&header[LENGTH..]), "its checksum is wrong");
    *bytes = rest;
    decode(payload)
}

pub fn read<'a, T: Deserialize<'a>>(mut bytes: &'a [u8]) -> Result<T> {
    take(&mut bytes)
}
