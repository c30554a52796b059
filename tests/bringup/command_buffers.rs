//! Recorded commands and their bindings.

use libnpu::{BufferOptions, Command, Dispatch, ErrorKind::*, Slot};
use npu_tests::*;

/// `*a0[1] = *a0[0] + a0[2]`, by way of a delay in which another queue could change the arguments.
const ADD: &str = "li t0, 3000; .delay: addi t0, t0, -1; bnez t0, .delay
    lw t0, 0(a0); lw t0, 0(t0); lw t1, 8(a0); add t0, t0, t1; lw t1, 4(a0); sw t0, 0(t1); tmc zero";

#[test]
fn a_recording_outlives_what_it_names_and_runs_again() {
    let rig = Rig::open();
    let (total, mut recorder) = (rig.allocate(4).unwrap(), rig.recorder());
    {
        let (program, scratch) =
            (rig.program(ADD), rig.allocate(1 << 16).unwrap().slice(..4).unwrap());
        let arguments = [(&total).into(), (&scratch).into(), 5.into()];
        recorder.push(Command::dispatch(Dispatch::new(&program).arguments(&arguments))).unwrap();
        recorder.push(Command::copy(&scratch, &total)).unwrap();
    }
    let commands = recorder.finish().unwrap();
    rig.run(&[Command::call(&commands, &[]); 3]).unwrap();
    assert_eq!(words(&total), [15]);
}

#[test]
fn two_queues_run_one_recording_with_their_own_bindings() {
    let rig = Rig::open();
    let (program, mut recorder) = (rig.program(ADD), rig.recorder());
    let arguments = [Slot::new(0, 4, 4).into(), Slot::new(1, 0, 4).into(), 100.into()];
    recorder.push(Command::dispatch(Dispatch::new(&program).arguments(&arguments))).unwrap();
    recorder.push(Command::copy(Slot::new(1, 0, 4), Slot::new(0, 4, 4))).unwrap();
    recorder.push(Command::write(Slot::new(0, 0, 4), &[9, 0, 0, 0])).unwrap();
    let commands = recorder.finish().unwrap();

    let lanes = [1, 2].map(|start| {
        (
            rig.create_queue().unwrap(),
            rig.buffer(&[0, 0, 0, 0, start, 0, 0, 0]),
            rig.allocate(4).unwrap(),
        )
    });
    for _ in 0..10 {
        for (queue, data, scratch) in &lanes {
            queue.submit(&[], &[Command::call(&commands, &[data, scratch])], &[]).unwrap();
        }
    }
    let results =
        lanes.map(|(queue, data, _)| queue.wait_idle(PATIENCE).map(|()| words(&data)).unwrap());
    assert_eq!(results, [[9, 1001], [9, 1002]]);
}

#[test]
fn a_recording_may_be_empty_or_longer_than_a_ring_and_use_every_slot() {
    let rig = Rig::open();
    let slots = rig.capabilities().limits.bindings;
    let mut recorder = rig.recorder();
    for index in 0..10 * slots {
        recorder
            .push(Command::fill(Slot::new(index % slots, index / slots, 1), &[index as u8]))
            .unwrap();
    }
    let (long, empty) = (recorder.finish().unwrap(), rig.recorder().finish().unwrap());
    let buffers: Vec<_> = (0..slots).map(|_| rig.allocate(10).unwrap()).collect();
    let bindings: Vec<_> = buffers.iter().collect();
    rig.run(&[Command::call(&empty, &[]), Command::call(&long, &bindings)]).unwrap();
    for (slot, buffer) in buffers.iter().enumerate() {
        assert!(
            buffer.to_vec().unwrap().into_iter().eq((0..10).map(|row| (row * slots + slot) as u8))
        );
    }
}

#[test]
fn bindings_are_checked_against_their_use() {
    let rig = Rig::open();
    let mut recorder = rig.recorder();
    recorder.push(Command::copy(Slot::new(0, 0, 8), Slot::new(1, 8, 8))).unwrap();
    let empty = rig.recorder().finish().unwrap();
    assert_refused(recorder.push(Command::call(&empty, &[])), InvalidArgument, "cannot call");
    assert_refused(
        recorder.push(Command::fill(Slot::new(255, 0, 1), &[0])),
        Exhausted,
        "limit of 255",
    );
    assert_refused(
        recorder.push(Command::fill(Slot::new(0, usize::MAX, 1), &[0])),
        Exhausted,
        "limit",
    );
    // A refused command must not leave its demand for a third binding behind.
    assert_refused(
        recorder.push(Command::copy(Slot::new(2, 0, 8), Slot::new(2, 4, 8))),
        InvalidArgument,
        "overlap",
    );
    let commands = recorder.finish().unwrap();

    let (small, large) = (rig.allocate(15).unwrap(), rig.allocate(16).unwrap());
    let constant = rig.allocate_with(16, BufferOptions::new().read_only()).unwrap();
    let call = |bindings: &[_]| rig.run(&[Command::call(&commands, bindings)]);
    assert_refused(call(&[&large]), InvalidArgument, "needs 2 bindings, not 1");
    assert_refused(call(&[&large, &small]), InvalidArgument, "binding 1 needs 16 bytes, not 15");
    assert_refused(call(&[&large, &constant]), InvalidArgument, "read-only");
    call(&[&constant, &large]).unwrap();
    assert_refused(call(&[&large.slice(4..).unwrap(), &large]), Fault, "overlaps its source");
}
