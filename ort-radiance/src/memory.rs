//! The device memory that ONNX Runtime holds. It knows each block only by an address.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Result, bail, ensure};
use runtime::{Buffer, Device};

use crate::{lock, ort};

/// What compiled code assumes of a tensor, and ONNX Runtime keeps to within a block.
pub const ALIGNMENT: usize = 64;

static BLOCKS: Mutex<BTreeMap<usize, Buffer>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// A buffer for the next allocation of that size.
    static OFFER: Cell<Option<(Buffer, usize)>> = const { Cell::new(None) };
}

pub fn allocate(uri: &str, size: usize) -> Result<usize> {
    let offer = OFFER.take().filter(|(_, offered)| *offered == size);
    if let Some(Ok(address)) = offer.map(|(buffer, _)| add(buffer)) {
        return Ok(address);
    }
    add(Buffer::allocate(&Device::open(uri)?, size)?)
}

fn add(buffer: Buffer) -> Result<usize> {
    let (address, mut blocks) = (buffer.address()?, lock(&BLOCKS));
    let last = blocks.range(..address + buffer.size()).next_back();
    // Two results of a module may be one tensor.
    ensure!(
        last.is_none_or(|(start, other)| start + other.size() <= address),
        "that memory is in use"
    );
    blocks.insert(address, buffer);
    Ok(address)
}

pub fn free(address: usize) {
    // The device may close with its last buffer, which is not done under the lock.
    let buffer = lock(&BLOCKS).remove(&address);
    drop(buffer);
}

/// A module allocates its own results. If `ask` makes ONNX Runtime allocate room for one, it gets
/// that very buffer, and nothing has to be copied.
pub fn offer<T>(buffer: Buffer, size: usize, ask: impl FnOnce() -> T) -> T {
    OFFER.set(Some((buffer, size)));
    let answer = ask();
    OFFER.take();
    answer
}

/// `None` for the host's memory.
pub fn find(bytes: *mut [u8]) -> Result<Option<Buffer>> {
    let (address, blocks) = (bytes.addr(), lock(&BLOCKS));
    let block = blocks
        .range(..=address)
        .next_back()
        .filter(|(start, block)| address - *start < block.size());
    Ok(block.map(|(start, block)| block.slice(address - start, bytes.len())).transpose()?)
}

/// # Safety
///
/// `source` must be from [`allocate`], or readable.
pub unsafe fn copy_in(source: *mut [u8], target: &Buffer) -> Result<()> {
    Ok(match find(source)? {
        _ if source.is_empty() => Ok(()),
        Some(buffer) => buffer.copy_to(target, source.len()),
        // SAFETY: the caller vouches for it.
        None => target.write(unsafe { ort::slice(source.cast(), source.len()) }),
    }?)
}

/// # Safety
///
/// `target` must be from [`allocate`], or writable.
pub unsafe fn copy_out(source: &Buffer, target: *mut [u8]) -> Result<()> {
    Ok(match find(target)? {
        _ if target.is_empty() => Ok(()),
        Some(buffer) => source.copy_to(&buffer, target.len()),
        // SAFETY: the caller vouches for it.
        None => unsafe { source.read_raw(target) },
    }?)
}

/// # Safety
///
/// Each must be the bytes of a live tensor.
pub unsafe fn copy(source: *mut [u8], target: *mut [u8]) -> Result<()> {
    ensure!(
        source.len() == target.len(),
        "cannot copy {} bytes into {}",
        source.len(),
        target.len()
    );
    let has_room = !source.cast::<u8>().is_null() && !target.cast::<u8>().is_null();
    // SAFETY: the caller vouches for them.
    unsafe {
        match (find(source)?, find(target)?) {
            _ if source.is_empty() || std::ptr::eq(source, target) => Ok(()),
            _ if !has_room => {
                bail!("the device had no room for a tensor of {} bytes", source.len())
            }
            (Some(source), _) => copy_out(&source, target),
            (None, Some(target)) => copy_in(source, &target),
            (None, None) => {
                std::ptr::copy(source.cast::<u8>(), target.cast(), source.len());
                Ok(())
            }
        }
    }
}
