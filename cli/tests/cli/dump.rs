//! `npu dump` on saved files.

use uapi::dump::*;
use uapi::{hw, init};
use zerocopy::IntoBytes;

use crate::Desk;

/// From a later module, whose structs have grown.
fn dump() -> Vec<u8> {
    let (size, context_size) = (size_of::<Dump>() as u32 + 8, size_of::<DumpContext>() as u32 + 8);
    let header = init!(Dump {
        magic: DUMP_MAGIC,
        version: 1,
        size,
        context_size,
        context_count: 2,
        reason: DUMP_HUNG,
        detail: 7
    });
    let mut context = init!(DumpContext {
        id: 7,
        queue_mask: 0b100,
        pid: 42,
        name: *b"a\x1b[2J\0...........".first_chunk().unwrap()
    });
    context.descriptor.fault =
        init!(hw::Fault { kind: hw::FAULT_READ, address: 0x40, core: hw::FAULT_NO_CORE });
    context.queues[2] = init!(DumpQueue { head: 3, tail: 5 });
    context.queues[2].packet.header.opcode = uapi::packet::OP_WAIT;
    [
        header.as_bytes(),
        &[0xff; 8],
        DumpContext::default().as_bytes(),
        &[0xff; 8],
        context.as_bytes(),
        &[0xff; 8],
    ]
    .concat()
}

#[test]
fn a_dump_is_decoded() {
    let desk = Desk::new();
    desk.write("dump", dump());
    let text = desk.npu("dump dump").succeeded().output;
    for part in [
        "context 7 was stuck",
        "process 42 (a\\x1b[2J)",
        "unmapped address 0x40",
        "queue 2 is awake with 3 of 5 packets done, at wait",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    assert_eq!(
        desk.npu("dump dump --json").succeeded().json()["contexts"][1]["queues"][0]["tail"],
        5
    );
}

#[test]
fn other_files_are_refused() {
    let (desk, whole) = (Desk::new(), dump());
    let with = |at: usize, byte| [&whole[..at], &[byte], &whole[at + 1..]].concat();
    for (contents, cause) in [
        (Vec::new(), "not a crash dump"),
        (with(4, 2), "version 2"),
        (with(13, 0), "corrupt"),
        (with(19, 0xff), "cut short"),
        (whole[..whole.len() - 1].to_vec(), "cut short"),
    ] {
        desk.write("dump", contents);
        desk.assert_refuses("dump dump", &[cause]);
    }
}
