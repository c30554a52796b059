//! Files that appear whole or not at all.

use std::fs::OpenOptions;
use std::io;
use std::path::Path;

use tempfile::TempPath;

/// An empty file beside `path`, which can take its place and is otherwise removed.
pub fn beside(path: &Path) -> io::Result<TempPath> {
    let path = std::path::absolute(path)?;
    // `tempfile_in` would put the temporary name in its errors.
    let create = |name: &Path| OpenOptions::new().write(true).create_new(true).open(name);
    let folder = path.parent().unwrap_or(&path);
    Ok(tempfile::Builder::new().prefix(".npu-").make_in(folder, create)?.into_temp_path())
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
