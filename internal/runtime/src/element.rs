//! The types of a tensor's elements.

use hal_radiance::sys::*;

/// The type of a tensor's elements. A module's integers have no sign, so `I8` also holds `uint8`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Element {
    /// One byte each.
    Bool,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    const ALL: [Self; 9] = {
        use Element::*;
        [Bool, I8, I16, I32, I64, F16, Bf16, F32, F64]
    };

    /// In bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 => 1,
            Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    pub(crate) fn to_iree(self) -> iree_hal_element_type_t {
        match self {
            Self::Bool => IREE_HAL_ELEMENT_TYPE_BOOL_8,
            Self::I8 => IREE_HAL_ELEMENT_TYPE_INT_8,
            Self::I16 => IREE_HAL_ELEMENT_TYPE_INT_16,
            Self::I32 => IREE_HAL_ELEMENT_TYPE_INT_32,
            Self::I64 => IREE_HAL_ELEMENT_TYPE_INT_64,
            Self::F16 => IREE_HAL_ELEMENT_TYPE_FLOAT_16,
            Self::Bf16 => IREE_HAL_ELEMENT_TYPE_BFLOAT_16,
            Self::F32 => IREE_HAL_ELEMENT_TYPE_FLOAT_32,
            Self::F64 => IREE_HAL_ELEMENT_TYPE_FLOAT_64,
        }
    }

    pub(crate) fn from_iree(code: iree_hal_element_type_t) -> Option<Self> {
        match code {
            IREE_HAL_ELEMENT_TYPE_SINT_8 | IREE_HAL_ELEMENT_TYPE_UINT_8 => Some(Self::I8),
            IREE_HAL_ELEMENT_TYPE_SINT_16 | IREE_HAL_ELEMENT_TYPE_UINT_16 => Some(Self::I16),
            IREE_HAL_ELEMENT_TYPE_SINT_32 | IREE_HAL_ELEMENT_TYPE_UINT_32 => Some(Self::I32),
            IREE_HAL_ELEMENT_TYPE_SINT_64 | IREE_HAL_ELEMENT_TYPE_UINT_64 => Some(Self::I64),
            _ => Self::ALL.into_iter().find(|element| element.to_iree() == code),
        }
    }
}
