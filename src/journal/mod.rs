//! The log on disk: hash-chained records, and saved states to start from.
//!
//! The newest turns and the newest state are in sled. Older ones are sealed into indexed files beside it, so that sled
//! stays small however long the journal grows. The catalog, in sled, says which bytes of those files count.

mod block;
mod catalog;
mod checkpoint;
mod export;
mod folder;
mod frame;
mod import;
mod index;
mod inspect;
mod live;
mod opening;
pub(crate) mod parallel;
pub mod private;
mod reader;
mod retention;
mod salvage;
mod shelf;
mod socket;
mod spool;
mod store;
mod view;
mod volume;
mod writer;

pub use self::{
    block::{Hash, Link},
    export::{Exporter, export},
    folder::Folder,
    import::Exports,
    index::{Key, Period, Sieve, names, short_name},
    live::Live,
    opening::Opening,
    reader::History,
    retention::{Retention, Trimmed},
    salvage::Salvage,
    socket::Hangup,
    store::Store,
    writer::{Journal, Sizes},
};

const BINCODE: bincode::config::Configuration = bincode::config::standard();
/// zstd's fastest level already takes a record to about a tenth.
const COMPRESSION: i32 = 1;

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    bincode::serde::encode_to_vec(value, BINCODE).expect("our types encode")
}

/// Only for bytes that have passed a checksum: bincode trusts the lengths that it reads.
fn decode<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> anyhow::Result<T> {
    Ok(bincode::serde::borrow_decode_from_slice(bytes, BINCODE)?.0)
}
