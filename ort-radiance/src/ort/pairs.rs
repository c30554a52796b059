//! ONNX Runtime's lists of keys and values.

use std::collections::BTreeMap;
use std::ptr::{null, null_mut};

use super::{OrtKeyValuePairs, Owned, api, c_text, raw, slice, text};

#[derive(Default)]
pub struct Pairs(pub BTreeMap<String, String>);

impl Pairs {
    /// # Safety
    ///
    /// `pairs` must be live.
    pub unsafe fn read(pairs: *const OrtKeyValuePairs) -> Self {
        let (mut keys, mut values, mut count) = (null(), null(), 0);
        // SAFETY: it gives two arrays of that many C strings.
        unsafe {
            raw!(GetKeyValuePairs(pairs, &mut keys, &mut values, &mut count));
            let [keys, values] =
                [keys, values].map(|all| slice(all, count).iter().map(|&one| text(one)));
            Self(keys.zip(values).collect())
        }
    }

    pub fn write(&self) -> Owned<OrtKeyValuePairs> {
        let mut pairs = null_mut();
        // SAFETY: it makes the list, and copies the texts.
        unsafe {
            raw!(CreateKeyValuePairs(&mut pairs));
            for (key, value) in &self.0 {
                raw!(AddKeyValuePair(pairs, c_text(key).as_ptr(), c_text(value).as_ptr()));
            }
            Owned::new(pairs, api().ReleaseKeyValuePairs)
        }
    }
}
