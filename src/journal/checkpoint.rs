//! Saved states.

use std::io::BufWriter;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{BINCODE, COMPRESSION, Link, decode};
use crate::rules::state::State;

/// The facts and every actor's own state, as they were at `link`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checkpoint {
    pub link: Link,
    #[serde(with = "serde_bytes")]
    compressed: Vec<u8>,
}

impl Checkpoint {
    pub fn new(link: Link, state: &State) -> Result<Self> {
        // Streamed, so that the daemon never holds the whole state encoded.
        let mut out = BufWriter::new(zstd::Encoder::new(Vec::new(), COMPRESSION)?);
        bincode::serde::encode_into_std_write(state, &mut out, BINCODE)?;
        Ok(Self { link, compressed: out.into_inner().map_err(std::io::Error::from)?.finish()? })
    }

    pub fn state(&self) -> Result<State> {
        let read = || decode(&zstd::decode_all(&self.compressed[..])?);
        read().with_context(|| format!("the state saved at {} is damaged", self.link.seq))
    }
}
