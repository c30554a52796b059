//! The format of the cache's entries and of an EPContext node's contents: a header, and then an IREE
//! module or the reason why there is none.
//!
//! A module's function takes and gives what [`export`](crate::plan::export) says.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use memmap2::MmapMut;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

const MAGIC: [u8; 16] = *b"radiance-ort-ep\n";
const VERSION: u32 = 1;
/// The device's address space.
const MAX_BYTES: u64 = 1 << 31;
const REFUSAL: u32 = 1;

/// Its size keeps a module's weights aligned, so that the device can use them in place.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
struct Header {
    magic: [u8; 16],
    version: U32,
    /// 0 for a module.
    kind: U32,
    size: U64,
    /// BLAKE3 of the kind and the contents.
    digest: [u8; 32],
}

/// It has pages of its own, which the device may pin.
pub struct Package {
    bytes: MmapMut,
    pub digest: blake3::Hash,
    is_refusal: bool,
}

fn digest(kind: U32, contents: &[u8]) -> blake3::Hash {
    blake3::Hasher::new().update(kind.as_bytes()).update(contents).finalize()
}

impl Package {
    pub fn new(contents: Result<&[u8], &str>) -> Result<Self> {
        let kind = U32::new(contents.map_or(REFUSAL, |_| 0));
        let contents = contents.unwrap_or_else(str::as_bytes);
        let (size, digest) = ((contents.len() as u64).into(), digest(kind, contents).into());
        let header = Header { magic: MAGIC, version: VERSION.into(), kind, size, digest };
        Self::read(header.as_bytes().chain(contents))
    }

    pub fn open(path: &Path) -> Result<Self> {
        let read = || {
            ensure!(path.metadata()?.is_file(), "it is not a file");
            Self::read(File::open(path)?)
        };
        read().with_context(|| format!("cannot use {path:?}"))
    }

    pub fn read(mut source: impl Read) -> Result<Self> {
        let mut header = Header::new_zeroed();
        let is_whole = source.read_exact(header.as_mut_bytes()).is_ok();
        ensure!(is_whole && header.magic == MAGIC, "it is not from this provider");
        let Header { version, kind, size, .. } = header;
        ensure!(
            version == VERSION,
            "it has version {version}, and this provider reads {VERSION}; upgrade that"
        );
        ensure!(size.get() <= MAX_BYTES, "it is damaged: it claims {size} bytes");

        let mut bytes = MmapMut::map_anon(size_of::<Header>() + size.get() as usize)?;
        let (start, contents) = bytes.split_at_mut(size_of::<Header>());
        start.copy_from_slice(header.as_bytes());
        source.read_exact(contents).context("it is cut short")?;
        let digest = digest(kind, contents);
        ensure!(digest == header.digest, "it is damaged: its checksum is wrong");
        Ok(Self { bytes, digest, is_refusal: kind == REFUSAL })
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The error is the compiler's reason.
    pub fn module(&self) -> Result<&[u8], String> {
        let contents = &self.bytes[size_of::<Header>()..];
        if self.is_refusal {
            Err(String::from_utf8_lossy(contents).into_owned())
        } else {
            Ok(contents)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Package;

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let whole = Package::new(Ok(b"module")).unwrap().as_bytes().to_vec();
        assert_eq!(Package::read(&whole[..]).unwrap().module(), Ok(&b"module"[..]));
        assert_eq!(whole[..32], *b"radiance-ort-ep\n\x01\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0");
        for index in 0..whole.len() {
            let mut changed = whole.clone();
            changed[index] ^= 1;
            assert!(
                Package::read(&changed[..]).is_err() && Package::read(&whole[..index]).is_err()
            );
        }
        assert_eq!(Package::new(Err("why")).unwrap().module(), Err("why".to_owned()));
    }
}
