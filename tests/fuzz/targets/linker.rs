//! Any bytes as object files. The loader must read back whatever links.

#![no_main]

use muon::{Image, Instruction};
use npu_fuzz::{SEPARATOR, add_seed, assert_printable, link};

libfuzzer_sys::fuzz_target!(init: seed(), |objects: &[u8]| {
    match link(objects) {
        Ok(image) => check(&image),
        Err(error) => assert_printable(error),
    }
});

libfuzzer_sys::fuzz_mutator!(|input: &mut [u8], size: usize, max_size: usize, seed: u32| {
    npu_fuzz::mutate_elf(input, size, max_size, seed)
});

fn seed() {
    let objects = npu_fuzz::objects();
    let named = |name| &objects.iter().find(|object| object.0 == name).unwrap().1[..];
    let pair = ("pair".into(), [named("kernels-O2.o"), named("vector_add-O2.o")].join(SEPARATOR));
    for (name, input) in objects.iter().chain([&pair]) {
        link(input).unwrap();
        add_seed(name, input);
    }
}

fn check(image: &Image) {
    let read = Image::parse(&image.to_elf().unwrap()).unwrap();
    assert_eq!((read.kind, &read.note), (image.kind, &image.note));
    assert!(read.segments == image.segments, "the segments differ");
    for (address, word) in image.segments[0].words().filter(|&(_, word)| word != 0) {
        assert!(Instruction::decode(word).is_some(), "{word:#x} at {address:#x} is illegal");
    }
}
