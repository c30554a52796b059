//! The caller's memory. Each pointer is null, or valid for the call as `npu.h` describes.

use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::error::{self, ERROR_UNSUPPORTED, Failure, Result};

/// No struct will come near this, so a larger `struct_size` was never set.
const MAX_STRUCT_BYTES: usize = 4096;

/// # Safety
///
/// Any bytes must be a valid value, and it must have no padding.
pub unsafe trait Plain: Copy {
    const NAME: &'static str;
    /// The least that a caller may pass.
    const FIRST_SIZE: usize;

    fn zeroed() -> Self {
        // SAFETY: the implementer vouches for it.
        unsafe { std::mem::zeroed() }
    }
}

fn null(name: &str) -> Failure {
    error::invalid(format!("`{name}` is null"))
}

pub fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    match pointer {
        _ if pointer.is_null() => Err(null(name)),
        _ if !pointer.is_aligned() => Err(error::invalid(format!("`{name}` is misaligned"))),
        _ => Ok(()),
    }
}

fn check_array<T>(pointer: *const T, count: usize, stride: usize, name: &str) -> Result<()> {
    if count.saturating_mul(stride) > isize::MAX as usize {
        return Err(error::invalid(format!("`{name}` cannot have {count} elements")));
    }
    check(pointer, name)
}

/// A C string can hold no zero, so the text ends at its first.
pub fn c_string(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

/// As many whole characters as fit in front of a zero.
pub fn c_array<const N: usize>(text: &str) -> [u8; N] {
    let (mut array, end) = ([0; N], text.floor_char_boundary(N - 1));
    array[..end].copy_from_slice(&text.as_bytes()[..end]);
    array
}

#[repr(transparent)]
pub struct Text<'a>(*const c_char, PhantomData<&'a CStr>);

impl<'a> Text<'a> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn get(self, name: &str) -> Result<&'a str> {
        check(self.0, name)?;
        // SAFETY: the caller passed a C string.
        let text = unsafe { CStr::from_ptr(self.0) };
        text.to_str().map_err(|_| error::invalid(format!("`{name}` is not UTF-8: {text:?}")))
    }
}

/// Elements to read. Any bytes must be a valid `T`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Array<'a, T>(*const T, PhantomData<&'a T>);

impl<'a, T> Array<'a, T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn start(self, name: &str) -> Result<NonNull<T>> {
        NonNull::new(self.0.cast_mut()).ok_or_else(|| null(name))
    }

    /// With the `count` that the caller gave for it.
    pub fn get(self, count: usize, name: &str) -> Result<&'a [T]> {
        if count == 0 {
            return Ok(&[]);
        }
        check_array(self.0, count, size_of::<T>(), name)?;
        // SAFETY: the caller passed that many.
        Ok(unsafe { std::slice::from_raw_parts(self.0, count) })
    }
}

#[repr(transparent)]
pub struct BytesOut<'a>(*mut u8, PhantomData<&'a mut u8>);

impl<'a> BytesOut<'a> {
    /// With the `size` that the caller gave for it, for a function that only writes the slice.
    pub fn get(self, size: usize, name: &str) -> Result<&'a mut [u8]> {
        if size == 0 {
            return Ok(&mut []);
        }
        check_array(self.0, size, 1, name)?;
        // SAFETY: the caller lent that many, and nothing reads them before they are written.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.0, size) })
    }

    pub fn zeroed(self, size: usize, name: &str) -> Result<&'a mut [u8]> {
        let bytes = self.get(size, name)?;
        bytes.fill(0);
        Ok(bytes)
    }
}

/// A place for one result.
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T> Out<T> {
    pub fn set(&self, name: &str, value: T) -> Result<()> {
        check(self.0, name)?;
        // SAFETY: the caller lent the place.
        unsafe { self.0.write(value) };
        Ok(())
    }

    pub fn set_if_wanted(&self, name: &str, value: T) -> Result<()> {
        if self.0.is_null() { Ok(()) } else { self.set(name, value) }
    }
}

/// The `struct_size` with which a `T` starts.
///
/// # Safety
///
/// `pointer` must be null, misaligned, or valid for a word.
unsafe fn tagged_size<T: Plain>(pointer: *const T, name: &str) -> Result<usize> {
    check(pointer, name)?;
    // SAFETY: as the caller promised.
    let size = unsafe { pointer.cast::<usize>().read() };
    if !(T::FIRST_SIZE..=MAX_STRUCT_BYTES).contains(&size) || size % align_of::<T>() != 0 {
        let remedy = format!("set it to sizeof({}), as NPU_INIT does", T::NAME);
        return Err(error::invalid(format!("`{name}` has a struct_size of {size}; {remedy}")));
    }
    Ok(size)
}

/// Structs that start with their size, which may not be ours.
#[repr(transparent)]
pub struct SizedIn<T>(*const T);

impl<T: Plain> SizedIn<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn get(&self, name: &str) -> Result<T> {
        self.element(0, name)
    }

    /// For an `index` below the count that the caller gave.
    pub fn element(&self, index: usize, name: &str) -> Result<T> {
        // SAFETY: the caller passed at least one.
        let size = unsafe { tagged_size(self.0, name) }?;
        check_array(self.0, index, size, name)?;
        // SAFETY: the caller passed more than `index` of them, each of that size.
        let bytes =
            unsafe { std::slice::from_raw_parts(self.0.cast::<u8>().add(index * size), size) };
        if !bytes.starts_with(&size.to_ne_bytes()) {
            return Err(error::invalid(format!("`{name}` have different values of struct_size")));
        }
        let (known, unknown) = bytes.split_at(size.min(size_of::<T>()));
        if unknown.iter().any(|&byte| byte != 0) {
            let message = format!("`{name}` uses fields that this libnpu lacks; upgrade it");
            return Err(Failure::own(ERROR_UNSUPPORTED, message));
        }
        let mut value = T::zeroed();
        // SAFETY: they fit, and any bytes are a valid `T`.
        unsafe { known.as_ptr().copy_to((&raw mut value).cast(), known.len()) };
        Ok(value)
    }
}

/// Such a struct, to fill.
#[repr(transparent)]
pub struct SizedOut<T>(*mut T);

impl<T: Plain> SizedOut<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Writes all but `struct_size`.
    pub fn set(&self, name: &str, value: T) -> Result<()> {
        // SAFETY: the caller lent one.
        let size = unsafe { tagged_size(self.0, name) }?;
        let known = size.min(size_of::<T>());
        // SAFETY: the caller lent `size` bytes, which are at least a word, and `value` has `known`.
        unsafe {
            self.0.cast::<u8>().copy_from((&raw const value).cast(), known);
            self.0.cast::<u8>().add(known).write_bytes(0, size - known);
            self.0.cast::<usize>().write(size);
        }
        Ok(())
    }
}
