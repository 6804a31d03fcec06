//! Format 1: the catalog, the newest state and the newest turns in one sled tree, and sealed files beside it. Its types
//! are those in `rules` and `journal`.

use anyhow::Result;

use crate::journal::Live;

pub fn create(store: &Live) -> Result<()> {
    store.create()
}
