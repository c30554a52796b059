//! The types of a tensor's elements.

use std::fmt;

/// ONNX's number for a type of element.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Element(pub u32);

#[expect(missing_docs, reason = "the names say it")]
impl Element {
    pub const F32: Self = Self(1);
    pub const U8: Self = Self(2);
    pub const I8: Self = Self(3);
    pub const U16: Self = Self(4);
    pub const I16: Self = Self(5);
    pub const I32: Self = Self(6);
    pub const I64: Self = Self(7);
    pub const STRING: Self = Self(8);
    pub const BOOL: Self = Self(9);
    pub const F16: Self = Self(10);
    pub const F64: Self = Self(11);
    pub const U32: Self = Self(12);
    pub const U64: Self = Self(13);
    pub const BF16: Self = Self(16);
    pub const U4: Self = Self(21);
    pub const I4: Self = Self(22);
    /// Not one of ONNX's: a size or a position, which is as wide as an address.
    pub(crate) const INDEX: Self = Self(u32::MAX);
}

impl Element {
    /// As a tensor stores it, if it is a type that the device has.
    pub fn bits(self) -> Option<u32> {
        Some(match self {
            Self::U4 | Self::I4 => 4,
            Self::U8 | Self::I8 | Self::BOOL => 8,
            Self::U16 | Self::I16 | Self::F16 | Self::BF16 => 16,
            Self::U32 | Self::I32 | Self::F32 => 32,
            Self::U64 | Self::I64 | Self::F64 | Self::INDEX => 64,
            _ => return None,
        })
    }

    pub(crate) fn bytes(self) -> usize {
        self.bits().unwrap_or(8).div_ceil(8) as usize
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub(crate) fn is_signed(self) -> bool {
        matches!(self, Self::I4 | Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::INDEX)
    }

    pub(crate) fn is_unsigned(self) -> bool {
        matches!(self, Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub(crate) fn is_integer(self) -> bool {
        self.is_signed() || self.is_unsigned()
    }

    /// The type in which its values are computed, and kept from one node to the next.
    pub(crate) fn computed(self) -> Self {
        match self {
            Self::F16 | Self::BF16 => Self::F32,
            Self::U4 => Self::U8,
            Self::I4 => Self::I8,
            other => other,
        }
    }

    /// The least and the greatest of an integer type, as bits for `uint64`.
    pub(crate) fn limits(self) -> (i64, i64) {
        let unused = 64 - self.bits().unwrap_or(64);
        match self {
            Self::BOOL => (0, 1),
            _ if self.is_signed() => (i64::MIN >> unused, i64::MAX >> unused),
            _ => (0, (u64::MAX >> unused).cast_signed()),
        }
    }

    /// The values of a tensor of indices.
    pub fn integers(self, bytes: &[u8]) -> Option<Vec<i64>> {
        Some(match self {
            Self::I32 => {
                bytes.as_chunks().0.iter().map(|&at| i32::from_le_bytes(at).into()).collect()
            }
            Self::I64 => bytes.as_chunks().0.iter().map(|&at| i64::from_le_bytes(at)).collect(),
            _ => return None,
        })
    }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const NAMES: &str = "non-tensor float uint8 int8 uint16 int16 int32 int64 string bool \
                             float16 double uint32 uint64 complex64 complex128 bfloat16 \
                             float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 \
                             float4e2m1 float8e8m0 uint2 int2";
        match NAMES.split(' ').nth(self.0 as usize) {
            Some(name) => f.write_str(name),
            None if *self == Self::INDEX => f.write_str("int64"),
            None => write!(f, "type {}", self.0),
        }
    }
}
