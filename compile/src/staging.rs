//! Files that appear whole or not at all.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::TempPath;

/// An empty file beside `path`, which can take its place and is otherwise removed.
pub fn beside(path: &Path) -> io::Result<TempPath> {
    let path = std::path::absolute(path)?;
    let mut builder = tempfile::Builder::new();
    builder.prefix(".npu-").permissions(Permissions::from_mode(0o666));
    Ok(builder.tempfile_in(path.parent().unwrap_or(&path))?.into_temp_path())
}
