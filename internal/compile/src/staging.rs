//! Files that appear whole or not at all.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use tempfile::TempPath;

/// An empty file beside `path`, which can take its place and is otherwise removed.
pub fn beside(path: &Path) -> io::Result<TempPath> {
    stage(path, 0o666)
}

/// An old file stays until the new one is whole.
pub fn write(path: &Path, contents: &[u8]) -> io::Result<()> {
    fill(beside(path)?, path, contents)
}

/// Likewise, for a file that only its owner may read.
pub(crate) fn write_private(path: &Path, contents: &[u8]) -> io::Result<()> {
    fill(stage(path, 0o600)?, path, contents)
}

fn stage(path: &Path, mode: u32) -> io::Result<TempPath> {
    let path = std::path::absolute(path)?;
    // `tempfile_in` would put the temporary name in its errors.
    let create =
        |name: &Path| OpenOptions::new().write(true).create_new(true).mode(mode).open(name);
    let folder = path.parent().unwrap_or(&path);
    Ok(tempfile::Builder::new().prefix(".npu-").make_in(folder, create)?.into_temp_path())
}

fn fill(staged: TempPath, path: &Path, contents: &[u8]) -> io::Result<()> {
    fs::write(&staged, contents)?;
    staged.persist(path).map_err(|failure| failure.error)
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_error_does_not_name_the_temporary_file() {
        let folder = tempfile::tempdir().unwrap();
        let error = super::beside(&folder.path().join("missing/file")).unwrap_err();
        assert_eq!(error.to_string(), "No such file or directory (os error 2)");
    }
}
