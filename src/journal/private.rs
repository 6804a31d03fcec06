//! History names machines, addresses and users, so every folder that holds some is its owner's alone.

use std::{
    fs::{self, DirBuilder, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

const OWNER_ONLY: u32 = 0o700;
/// Marks a folder that is meant to be shared, such as /tmp.
const STICKY: u32 = 0o1000;

/// For a data or archive folder, which the user names. One that holds other things, or that we do not own, keeps its mode.
pub fn claim(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(folder)?;
    if fs::read_dir(folder)?.next().is_none() && folder.metadata()?.permissions().mode() & STICKY == 0 {
        // A mounted volume belongs to root. The store within it is closed all the same.
        let _ = fs::set_permissions(folder, Permissions::from_mode(OWNER_ONLY));
    }
    Ok(())
}

/// For the store's own folder, at each start, because a volume's `fsGroup` opens it up at each mount.
pub(super) fn close(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(folder)?;
    if let Err(error) = fs::set_permissions(folder, Permissions::from_mode(OWNER_ONLY)) {
        tracing::warn!("cannot close {} to other users: {error}", folder.display());
    }
    Ok(())
}

/// Makes temporary folders, which would otherwise be open to all.
pub fn scratch<'a, 'b>() -> tempfile::Builder<'a, 'b> {
    let mut builder = tempfile::Builder::new();
    builder.permissions(Permissions::from_mode(OWNER_ONLY));
    builder
}
