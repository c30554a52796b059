//! ONNX Runtime's tensors.

use std::ptr::slice_from_raw_parts_mut;

use anyhow::Result;
use compile::graph::Element;

use super::{OrtValue, Owned, api, get, list};

pub struct Tensor {
    pub element: Element,
    pub shape: Vec<i64>,
    /// In the host's memory or from our allocator. Strings have none.
    pub bytes: *mut [u8],
}

impl Tensor {
    /// # Safety
    ///
    /// `value` must be live.
    pub unsafe fn of(value: *const OrtValue) -> Result<Self> {
        // SAFETY: the interface's contract.
        unsafe {
            let info = get!(GetTensorTypeAndShape(value))?;
            let info = Owned::new(info, api().ReleaseTensorTypeAndShapeInfo);
            let element = Element(get!(GetTensorElementType(info.as_ptr()))?);
            let size =
                if element == Element::STRING { 0 } else { get!(GetTensorSizeInBytes(value))? };
            Ok(Self {
                element,
                shape: list!(GetDimensionsCount, GetDimensions(info.as_ptr()))?,
                bytes: slice_from_raw_parts_mut(
                    get!(GetTensorData(value))?.cast_mut().cast(),
                    size,
                ),
            })
        }
    }
}
