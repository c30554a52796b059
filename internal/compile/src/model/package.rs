//! The format of the cache's entries and of an EPContext node's contents: a header, and then either
//! what a program of IREE's wrote or the reason why it wrote nothing.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use memmap2::MmapMut;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::diagnose::{Cause, Diagnosis};

const MAGIC: [u8; 16] = *b"radiance-ort-ep\n";
const VERSION: u32 = 1;
/// The device's address space.
pub const MAX_CONTENTS: u64 = 1 << 31;

/// The kinds of contents. Each new layout of them gets a number of its own.
const OUTPUT: u32 = 0;
const REFUSAL_AS_TEXT: u32 = 1;
const REFUSAL_AS_JSON: u32 = 2;

/// Its size keeps a module's weights aligned, so that the device can use them in place.
#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
struct Header {
    magic: [u8; 16],
    version: U32,
    kind: U32,
    size: U64,
    /// BLAKE3 of the kind and the contents.
    digest: [u8; 32],
}

/// A module, or whatever else the flags asked for, in pages of its own that the device may pin.
/// `as_ref` gives the module's bytes.
pub struct Package {
    bytes: MmapMut,
    digest: blake3::Hash,
}

/// Why stored bytes give no [`Package`].
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages say it")]
pub enum PackageError {
    #[error("it is not a compiled model of ours")]
    Foreign,
    #[error("it has version {0}, and this release reads {VERSION}; upgrade that")]
    Version(u32),
    #[error("it has contents of kind {0}, which this release cannot read; upgrade that")]
    Kind(u32),
    #[error("it is cut short")]
    Short,
    #[error("it is damaged: it claims {0} bytes")]
    Size(u64),
    #[error("it is damaged: its checksum is wrong")]
    Checksum,
    /// It is whole, and records that the compiler refused its model.
    #[error("{0}")]
    Refusal(Box<Diagnosis>),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot use {0:?}: {1}")]
    File(PathBuf, Box<Self>),
}

impl Package {
    /// A copy of a module's bytes.
    pub fn around(module: &[u8]) -> io::Result<Self> {
        Self::fill(OUTPUT, module.len() as u64, module)
    }

    pub(super) fn around_file(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Self::fill(OUTPUT, file.metadata()?.len(), file)
    }

    /// The stored form of a refusal.
    pub(super) fn refusal(diagnosis: &Diagnosis) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(diagnosis)?;
        Ok(Self::fill(REFUSAL_AS_JSON, json.len() as u64, &json[..])?.stored().to_vec())
    }

    fn fill(kind: u32, size: u64, mut source: impl Read) -> io::Result<Self> {
        let mut bytes = MmapMut::map_anon(size_of::<Header>() + size as usize)?;
        let (start, contents) = bytes.split_at_mut(size_of::<Header>());
        source.read_exact(contents)?;
        let (version, kind, size) = (VERSION.into(), U32::new(kind), size.into());
        let digest = blake3::Hasher::new().update(kind.as_bytes()).update(contents).finalize();
        let header = Header { magic: MAGIC, version, kind, size, digest: digest.into() };
        start.copy_from_slice(header.as_bytes());
        Ok(Self { bytes, digest })
    }

    /// [`read`](Self::read)s a file.
    pub fn open(path: &Path) -> Result<Self, PackageError> {
        // To open a FIFO would wait for ever.
        let read = || match path.metadata()?.is_file() {
            true => Self::read(File::open(path)?),
            false => Err(io::Error::other("it is not a file").into()),
        };
        read().map_err(|error| match error {
            PackageError::Refusal(_) => error,
            _ => PackageError::File(path.to_owned(), error.into()),
        })
    }

    /// Reads and checks what [`stored`](Self::stored) gave.
    pub fn read(mut source: impl Read) -> Result<Self, PackageError> {
        let mut header = Header::new_zeroed();
        if source.read_exact(header.as_mut_bytes()).is_err() || header.magic != MAGIC {
            return Err(PackageError::Foreign);
        }
        let (version, kind, size) = (header.version.get(), header.kind.get(), header.size.get());
        if version != VERSION {
            return Err(PackageError::Version(version));
        }
        if size > MAX_CONTENTS {
            return Err(PackageError::Size(size));
        }
        let package = Self::fill(kind, size, source).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => PackageError::Short,
            _ => error.into(),
        })?;
        let diagnosis = match kind {
            _ if package.digest != header.digest => return Err(PackageError::Checksum),
            OUTPUT => return Ok(package),
            REFUSAL_AS_JSON => serde_json::from_slice(package.as_ref()).map_err(io::Error::from)?,
            REFUSAL_AS_TEXT => Diagnosis {
                cause: Cause::Unknown,
                heading: String::from_utf8_lossy(package.as_ref()).into_owned(),
                details: Vec::new(),
                printed: Vec::new(),
            },
            _ => return Err(PackageError::Kind(kind)),
        };
        Err(PackageError::Refusal(Box::new(diagnosis)))
    }

    /// With its header.
    pub fn stored(&self) -> &[u8] {
        &self.bytes
    }

    /// The same for equal contents, and otherwise not.
    pub fn digest(&self) -> blake3::Hash {
        self.digest
    }
}

impl AsRef<[u8]> for Package {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[size_of::<Header>()..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_or_missing_byte_is_noticed() {
        let whole = Package::around(b"module").unwrap().stored().to_vec();
        assert_eq!(Package::read(&whole[..]).unwrap().as_ref(), b"module");
        assert_eq!(whole[..32], *b"radiance-ort-ep\n\x01\0\0\0\0\0\0\0\x06\0\0\0\0\0\0\0");
        for index in 0..whole.len() {
            let mut changed = whole.clone();
            changed[index] ^= 1;
            for bytes in [&changed[..], &whole[..index]] {
                let error = Package::read(bytes).err().unwrap();
                assert!(!matches!(error, PackageError::Refusal(_)), "{error}");
            }
        }
    }
}
