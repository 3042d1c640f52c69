//! Files that only this user can change, since what they hold is run on the GPU.
//!
//! On Windows they inherit the access list of their folder, which in a profile is private.
#![allow(unsafe_code)]

#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::{
    fs::{self, DirBuilder, Metadata, OpenOptions},
    io,
    path::Path,
};

/// Whether the file is this user's, and whether others may write to it.
#[cfg(unix)]
fn ownership(metadata: &Metadata) -> (bool, bool) {
    // SAFETY: the call takes nothing and cannot fail.
    (metadata.uid() == unsafe { libc::geteuid() }, metadata.mode() & 0o022 != 0)
}

#[cfg(not(unix))]
fn ownership(_: &Metadata) -> (bool, bool) {
    (true, false)
}

/// Refuses what another user could have written.
pub fn check(metadata: &Metadata) -> io::Result<()> {
    match ownership(metadata) {
        (true, false) => Ok(()),
        (true, true) => Err(io::Error::other("other users can write there")),
        (false, _) => Err(io::Error::other("it belongs to another user")),
    }
}

/// Whether `path` is or would be in another user's own folder. `sudo` can keep the caller's home,
/// where a folder made by root would lock the owner out.
pub(super) fn is_anothers(path: &Path) -> bool {
    let nearest = path.ancestors().find_map(|ancestor| fs::metadata(ancestor).ok());
    nearest.is_some_and(|metadata| ownership(&metadata) == (false, false))
}

/// Makes a folder for this user alone, or checks the one that is there.
pub fn create_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    builder.recursive(true).create(path)?;
    check(&fs::metadata(path)?)
}

/// Options that follow no link, wait for no pipe, and create files for this user alone.
pub fn file() -> OpenOptions {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    options
}
