//! Format 1: blocks of records, their labels, saved states and the chain's head, in one sled tree. Its types are those in `rules`.

use anyhow::Result;

use crate::journal::{Link, Store, Write};

pub fn create(store: &Store) -> Result<()> {
    let mut write = Write::default();
    write.head(&Link::default());
    store.commit(write)
}
