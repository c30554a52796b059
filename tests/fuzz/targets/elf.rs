//! Any bytes as an executable: the parser, and then the loader on the real emulator.

#![no_main]

use std::sync::LazyLock;

use libnpu::{Device, ErrorKind};
use muon::{Image, ImageKind};
use npu_fuzz::{add_seed, assert_printable};

/// One for all inputs, so that whatever a load leaves behind gets in the way of the next.
static DEVICE: LazyLock<Device> = LazyLock::new(|| Device::open("radiance://direct").unwrap());

libfuzzer_sys::fuzz_target!(init: seed(), |file: &[u8]| {
    check_size(file);
    match Image::parse(file) {
        Ok(image) => {
            check_image(&image);
            load(file, &image);
        }
        Err(error) => assert_printable(error),
    }
});

libfuzzer_sys::fuzz_mutator!(|input: &mut [u8], size: usize, max_size: usize, seed: u32| {
    npu_fuzz::mutate_elf(input, size, max_size, seed)
});

fn seed() {
    let plain = muon::assemble("_start: li a0, table; ret; .data; table: .word 1, 2, 3").unwrap();
    let fused = Image { kind: ImageKind::Fused, ..plain.clone() };
    let linked = npu_fuzz::objects().into_iter();
    let linked = linked.map(|(name, object)| (name, npu_fuzz::link(&object).unwrap()));
    for (name, image) in linked.chain([("plain".into(), plain), ("fused".into(), fused)]) {
        let file = image.to_elf().unwrap();
        DEVICE.load(&file).unwrap();
        add_seed(&name, &file);
    }
}

fn check_size(file: &[u8]) {
    let size = muon::file_size(file);
    assert!(!size.as_ref().is_ok_and(|&size| size > file.len()));
    match libnpu::infer_format(file) {
        Ok(found) => assert_eq!(Ok(found.size), size),
        Err(error) => assert_eq!(error.kind(), ErrorKind::BadExecutable),
    }
}

fn check_image(image: &Image) {
    let mut end = image.extent().start;
    for segment in &image.segments {
        assert!(segment.address >= end && segment.data.len() <= segment.range().len());
        end = segment.range().end;
    }
    assert!(image.extent().len() <= muon::chip::IMAGE.len());
    for symbol in image.symbols.all() {
        assert!(image.extent().contains(&symbol.address));
        assert_printable(image.symbols.describe(symbol.address).unwrap());
    }
}

fn load(file: &[u8], image: &Image) {
    let constants = image.note.as_ref().map_or(0, |note| note.constants.min(1024));
    let executable = match DEVICE.load_with_constants(file, &vec![1; constants as usize]) {
        Ok(executable) => executable,
        Err(error) => {
            assert_ne!(error.kind(), ErrorKind::AddressInUse, "an earlier load is still there");
            return assert_printable(error);
        }
    };
    for kernel in executable.kernels() {
        assert_printable(kernel.name());
        match kernel.occupancy() {
            Ok(occupancy) => {
                assert_ne!(occupancy.workgroups, 0);
                executable.memory(occupancy.address, size_of::<u64>()).unwrap();
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::Exhausted),
        }
    }
    for symbol in image.symbols.variables().take(8) {
        match executable.symbol(&symbol.name) {
            Ok(buffer) => assert_ne!(buffer.size(), 0),
            Err(error) => assert_printable(error),
        }
    }
    if image.kind != ImageKind::Kernels {
        for segment in image.segments.iter().filter(|segment| !segment.data.is_empty()) {
            let memory = executable.memory(segment.address.into(), segment.data.len()).unwrap();
            // The loader writes the address of its console where the note says.
            let pointer = image.note.as_ref().and_then(|note| note.print_pointer);
            let is_patched = |at: u32| pointer.is_some_and(|start| at.wrapping_sub(start) < 4);
            let bytes = memory.to_vec().unwrap().into_iter().zip(&segment.data).enumerate();
            for (offset, (found, expected)) in bytes {
                assert!(found == *expected || is_patched(segment.address + offset as u32));
            }
        }
    }
}
