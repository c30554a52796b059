//! Packages on disk, each in a file that is named after its key.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use blake3::Hash;

use crate::package::Package;

const EXTENSION: &str = "radiance";
/// Beyond this, those that were used longest ago go.
const MAX_BYTES: u64 = 4 << 30;

pub struct Cache(pub PathBuf);

/// Nobody ever sees part of the file.
pub fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || -> Result<()> {
        let staged = compile::staging::beside(path)?;
        File::create(&staged)?.write_all(bytes)?;
        Ok(staged.persist(path).map_err(|failure| failure.error)?)
    };
    write().with_context(|| format!("cannot write {path:?}"))
}

impl Cache {
    fn path(&self, key: Hash) -> PathBuf {
        self.0.join(format!("{key}.{EXTENSION}"))
    }

    /// The error is for an entry that exists and is of no use.
    pub fn get(&self, key: Hash) -> Result<Option<Package>> {
        let path = self.path(key);
        let package = path.exists().then(|| Package::open(&path)).transpose()?;
        // A cache that cannot be written is still good to read.
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Ok(package)
    }

    pub fn put(&self, key: Hash, package: &Package) -> Result<()> {
        fs::create_dir_all(&self.0).with_context(|| format!("cannot create {:?}", self.0))?;
        self.trim(MAX_BYTES.saturating_sub(package.as_bytes().len() as u64));
        write_whole(&self.path(key), package.as_bytes())
    }

    /// The folder may have other files, and other processes may be at work in it.
    fn trim(&self, mut room: u64) {
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(|entry| {
            let key = entry
                .file_name()
                .to_str()?
                .strip_suffix(EXTENSION)?
                .strip_suffix('.')?
                .parse()
                .ok()?;
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?, file.len(), self.path(key)))
        });
        let mut entries: Vec<_> = entries.collect();
        entries.sort();
        for (_, size, path) in entries.into_iter().rev() {
            if size > room {
                let _ = fs::remove_file(path);
            }
            room = room.saturating_sub(size);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_entries_that_were_used_longest_ago_go_and_no_other_file() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, package) = (Cache(folder.path().into()), Package::new(Ok(b"x")).unwrap());
        let (keys, other) =
            ([1, 2, 3].map(|n| blake3::hash(&[n])), folder.path().join("my.radiance"));
        fs::write(&other, [0; 1000]).unwrap();
        for (key, age) in keys.into_iter().zip([30, 20, 10]) {
            cache.put(key, &package).unwrap();
            let then = SystemTime::now() - Duration::from_secs(age);
            File::open(cache.path(key)).unwrap().set_modified(then).unwrap();
        }
        cache.get(keys[0]).unwrap();
        cache.trim(2 * package.as_bytes().len() as u64);
        assert_eq!(keys.map(|key| cache.get(key).unwrap().is_some()), [true, false, true]);
        assert!(other.exists());
    }
}
