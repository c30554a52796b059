//! The host's side of the device's `printf`: it empties the rings of [`muon::print`].

mod format;

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use muon::print::*;

use crate::context::Context;
use crate::error::errno_of;
use crate::memory::Storage;
use crate::{Device, Error, Result, barrier, lock};

/// Between looks at the rings: the first after a message, and then twice as long each time.
const PAUSES: std::ops::Range<Duration> = Duration::from_micros(100)..Duration::from_millis(10);

type Printer = Box<dyn FnMut(&[u8]) + Send>;

/// A context's. It costs nothing until something that prints is loaded.
#[derive(Default)]
pub struct Console {
    shared: Arc<Shared>,
    /// Keeps the rings from filling while nobody waits, or while somebody sleeps.
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Shared {
    memory: OnceLock<Storage>,
    reader: Mutex<Reader>,
    is_closing: AtomicBool,
}

#[derive(Default)]
struct Reader {
    /// Otherwise it is standard output.
    printer: Option<Printer>,
    rings: Vec<Ring>,
}

/// Our own copies, since a program can write all of the memory.
#[derive(Clone, Copy, Default)]
struct Ring {
    tail: u32,
    dropped: u32,
}

impl Console {
    /// Gives the address of the rings, which are made by the first call.
    pub fn connect(&self, context: &Context) -> Result<u64> {
        let mut thread = lock(&self.thread);
        let memory = match self.shared.memory.get() {
            Some(memory) => memory,
            None => {
                let geometry = context.link.capabilities.geometry;
                let warps = (geometry.total_lanes() / u64::from(geometry.lanes.max(1))) as usize;
                let memory = context.allocate_coherent(FIRST_RING + warps * RING_BYTES)?;
                lock(&self.shared.reader).rings = vec![Ring::default(); warps];
                self.shared.memory.get_or_init(|| memory)
            }
        };
        if thread.is_none() {
            let shared = self.shared.clone();
            let started =
                thread::Builder::new().name("npu-print".into()).spawn(move || shared.serve());
            *thread = Some(started.map_err(|error| Error::os("start a thread", errno_of(error)))?);
        }
        context.has_output.store(true, Ordering::Relaxed);
        Ok(memory.address())
    }

    pub fn drain(&self) {
        self.shared.drain();
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if self.shared.memory.get().is_some_and(Storage::is_in_a_forked_child) {
            return std::mem::forget(std::mem::take(&mut self.thread));
        }
        self.shared.is_closing.store(true, Ordering::Relaxed);
        if let Some(handle) = lock(&self.thread).take() {
            handle.thread().unpark();
            let _ = handle.join();
        }
    }
}

impl Shared {
    fn serve(&self) {
        let mut pause = PAUSES.start;
        while !self.is_closing.load(Ordering::Relaxed) {
            pause = if self.drain() { PAUSES.start } else { PAUSES.end.min(2 * pause) };
            thread::park_timeout(pause);
        }
    }

    /// Says whether there was anything.
    fn drain(&self) -> bool {
        let Some(memory) = self.memory.get() else { return false };
        let Reader { printer, rings } = &mut *lock(&self.reader);
        // A dispatch that starts from here on must wait, or it could overtake one in an earlier ring.
        let latest = memory.load(0);
        barrier::acquire();
        let (mut messages, mut lost) = (Vec::new(), 0_u64);
        for (ring, start) in rings.iter_mut().zip((FIRST_RING..).step_by(RING_BYTES)) {
            let dropped = memory.load(start + DROPPED) as u32;
            lost += u64::from(dropped.wrapping_sub(std::mem::replace(&mut ring.dropped, dropped)));
            ring.take(memory, start, latest, &mut messages);
        }

        messages.sort_by_key(|(time, _)| *time);
        let mut text: Vec<_> = messages.into_iter().flat_map(|(_, text)| text).collect();
        if lost != 0 {
            text.extend(
                format!("[npu: messages lost, since they were not read in time: {lost}]\n").bytes(),
            );
        }
        match printer {
            _ if text.is_empty() => return false,
            Some(printer) => printer(&text),
            // Like `printf` on the host, it goes on if nobody listens.
            None => _ = write_to_standard_output(&text),
        }
        true
    }
}

/// It goes past Rust's lock on that, which a thread that waits for the device may be holding.
fn write_to_standard_output(text: &[u8]) -> std::io::Result<()> {
    File::from(std::io::stdout().as_fd().try_clone_to_owned()?).write_all(text)
}

impl Ring {
    /// Adds the messages of dispatches up to the `latest`, each with its dispatch's time.
    fn take(
        &mut self,
        memory: &Storage,
        start: usize,
        latest: u64,
        messages: &mut Vec<(u64, Vec<u8>)>,
    ) {
        let head = memory.load(start + HEAD) as u32;
        if head == self.tail {
            return;
        }
        barrier::acquire();
        let mut bytes = vec![0; (head.wrapping_sub(self.tail) as usize).min(DATA_BYTES)];
        let offset = self.tail as usize % DATA_BYTES;
        let before_the_end = bytes.len().min(DATA_BYTES - offset);
        let (first, second) = bytes.split_at_mut(before_the_end);
        let _ = memory.read(start + DATA + offset, first).and(memory.read(start + DATA, second));

        let mut rest = &bytes[..];
        while let Some((time, text, after)) = split_message(rest) {
            if time > latest && time <= memory.load(0) {
                self.tail = self.tail.wrapping_add((bytes.len() - rest.len()) as u32);
                return self.publish(memory, start);
            }
            messages.push((time, text));
            rest = after;
        }
        if !rest.is_empty() {
            messages.push((latest, b"[npu: a program has overwritten messages]\n".into()));
        }
        self.tail = head;
        self.publish(memory, start);
    }

    fn publish(&self, memory: &Storage, start: usize) {
        barrier::full();
        memory.store(start + TAIL, self.tail.into());
    }
}

/// The first message's time and text, and what follows it.
fn split_message(bytes: &[u8]) -> Option<(u64, Vec<u8>, &[u8])> {
    let (size, rest) = bytes.split_first_chunk()?;
    let (size, time) =
        (u32::from_le_bytes(*size) as usize, u64::from_le_bytes(*rest.first_chunk()?));
    let (message, rest) = bytes.split_at_checked(size.min(MAX_MESSAGE))?;
    let mut text = format::message(message.get(MESSAGE_HEADER..)?);
    if size > MAX_MESSAGE {
        text.extend(format!("[npu: cut at {MAX_MESSAGE} bytes]\n").bytes());
    }
    Some((time, text, rest))
}

/// Printing.
impl Device {
    /// Has what kernels print go to `printer` in place of standard output.
    ///
    /// It gets whole messages, on a thread of the library's or within any call that shows work to
    /// be over, which waits for it. So it must not call the library, or take a lock that is held
    /// around such a call. If it is too slow, messages are lost and it gets a line that says how many.
    pub fn set_printer(&self, printer: impl FnMut(&[u8]) + Send + 'static) -> Result<()> {
        self.context.link.check()?;
        lock(&self.context.console.shared.reader).printer = Some(Box::new(printer));
        Ok(())
    }
}
