//! What the targets share. Each writes its own seeds when it starts, and checks that they are good.

#![forbid(unsafe_code)]

use std::path::PathBuf;
use std::{env, fs};

use muon::Image;
use muon::link::{self, LinkError, Object, Options};

/// A path in the folder that `scripts/fuzz` makes for one run.
pub fn scratch(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("NPU_FUZZ_SCRATCH").expect("run this with scripts/fuzz")).join(name)
}

/// Gives the fuzzer an input to start from.
pub fn add_seed(name: &str, input: &[u8]) {
    fs::write(scratch("seeds").join(name), input).unwrap();
}

/// What `scripts/fuzz` has compiled with clang and IREE, with each file's name.
pub fn objects() -> Vec<(String, Vec<u8>)> {
    let read = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap())
    };
    scratch("objects").read_dir().unwrap().map(Result::unwrap).map(read).collect()
}

/// Stands between the objects of one input.
pub const SEPARATOR: &[u8] = b"<next object>";

/// Links the objects in `input`.
pub fn link(mut input: &[u8]) -> Result<Image, LinkError> {
    let mut objects = Vec::new();
    while let Some(end) = find_separator(input) {
        objects.push(Object { name: "input", bytes: &input[..end] });
        input = &input[end + SEPARATOR.len()..];
    }
    objects.push(Object { name: "input", bytes: input });
    link::link(&objects, Options::default())
}

fn find_separator(input: &[u8]) -> Option<usize> {
    // One byte rules out most places, far faster than a comparison of slices.
    (0..input.len()).find(|&at| input[at] == SEPARATOR[0] && input[at..].starts_with(SEPARATOR))
}

/// Names from a file end up in messages, where a control character could drive the terminal.
#[track_caller]
pub fn assert_printable(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(char::is_control), "{text:?}");
}

/// Mostly changes a few bytes in place, since moving any breaks every offset in an ELF file.
pub fn mutate_elf(input: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    const WINDOW: usize = 16;
    if seed.is_multiple_of(8) || size < WINDOW {
        return libfuzzer_sys::fuzzer_mutate(input, size, max_size);
    }
    let size = size.min(max_size);
    let windows = input[..size].as_chunks_mut::<WINDOW>().0;
    // Much of an executable is padding.
    let mut used: Vec<_> = windows.iter_mut().filter(|window| **window != [0; WINDOW]).collect();
    if let Some(index) = (seed as usize / 8).checked_rem(used.len()) {
        libfuzzer_sys::fuzzer_mutate(used[index], WINDOW, WINDOW);
    }
    size
}
