//! The log on disk: hash-chained records in compressed blocks, and saved states to start from.

mod block;
mod export;
mod folder;
mod import;
mod index;
pub mod private;
mod reader;
mod retention;
mod salvage;
mod socket;
mod store;
mod writer;

pub use self::{
    block::{Hash, Link},
    export::{Exporter, export},
    folder::Folder,
    import::Exports,
    index::{Key, Period, Sieve, names, short_name},
    reader::History,
    retention::{Retention, Trimmed},
    salvage::Salvage,
    socket::Hangup,
    store::{Store, Write},
    writer::Journal,
};

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, bincode::config::standard()).expect("our types encode")
}

/// Returns the value and the number of bytes that it took.
fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> anyhow::Result<(T, usize)> {
    Ok(bincode::serde::decode_from_slice(bytes, bincode::config::standard())?)
}

/// With a checksum, so that damaged bytes are refused before bincode reads a length from them.
fn compress(bytes: &[u8]) -> anyhow::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(1)?;
    compressor.include_checksum(true)?;
    Ok(compressor.compress(bytes)?)
}
