//! Traced queues, and markers.

use libnpu::{Command, ErrorKind::*, Event, EventKind, QueueOptions};
use npu_tests::*;

fn traced() -> Rig {
    let rig = Rig::open();
    rig.queue.set_tracing(true);
    rig
}

fn outline(events: &[Event]) -> Vec<(&str, u64)> {
    events.iter().map(|event| (&*event.name, event.submission)).collect()
}

#[test]
fn each_step_has_its_time_and_its_counters() {
    let rig = traced();
    let (program, mut recorder) = (rig.program("tmc zero"), rig.recorder());
    // Longer than the copy engine's turn.
    let [source, target] = [(); 2].map(|()| rig.allocate(3 << 19).unwrap());
    recorder.push(Command::begin_marker("inner")).unwrap();
    recorder.push(Command::copy(&source, &target)).unwrap();
    recorder.push(Command::end_marker()).unwrap();
    let recorded = recorder.finish().unwrap();

    let before = monotonic_ns();
    rig.run(&[Command::begin_marker("out\"er"), Command::fill(&source, &[1])]).unwrap();
    rig.run(&[Command::call(&recorded, &[]), Command::dispatch(&program), Command::end_marker()])
        .unwrap();
    let (events, after) = (rig.queue.take_trace().unwrap(), monotonic_ns());

    let second = ["copy", "inner", "program", "out\"er", "submission"].map(|name| (name, 2));
    assert_eq!(outline(&events), [&[("fill", 1), ("submission", 1)], &second[..]].concat());
    let [fill, _, copy, inner, dispatch, outer, _] = &events[..] else { unreachable!() };
    assert_eq!([fill.kind, copy.kind], [EventKind::Fill, EventKind::Copy]);
    assert_eq!([dispatch.kind, outer.kind], [EventKind::Dispatch, EventKind::Marker]);
    let times = [
        [before, outer.start_ns, fill.start_ns, fill.end_ns],
        [inner.start_ns, copy.start_ns, copy.end_ns, inner.end_ns],
        [dispatch.start_ns, dispatch.end_ns, outer.end_ns, after],
    ];
    assert!(times.as_flattened().is_sorted() && outer.start_ns < outer.end_ns, "{times:?}");
    let work = |event: &Event| event.counters.transfer_bytes().zip(event.counters.dispatches());
    let expected = [(3 << 19, 0), (3 << 19, 0), (0, 1), (3 << 20, 1)];
    assert_eq!([copy, inner, dispatch, outer].map(work), expected.map(Some));
    assert_eq!(rig.queue.take_trace().unwrap(), []);
}

#[test]
fn only_what_is_submitted_while_tracing_is_on_has_events() {
    let rig = Rig::open();
    let data = rig.allocate(4).unwrap();
    for is_on in [false, true, false] {
        rig.queue.set_tracing(is_on);
        rig.run(&[Command::end_marker(), Command::fill(&data, &[1])]).unwrap();
    }
    assert_eq!(outline(&rig.queue.take_trace().unwrap()), [("fill", 2), ("submission", 2)]);
    assert_eq!(rig.queue.submissions().unwrap(), 3);
    assert_refused(rig.run(&[Command::begin_marker(&"n".repeat(256))]), Exhausted, "255");
}

#[test]
fn tracing_never_makes_a_submission_too_long() {
    let rig = Rig::open();
    let queue = rig.create_queue_with(QueueOptions::new().packets(16)).unwrap();
    let data = rig.allocate(4).unwrap();
    queue.set_tracing(true);
    for count in [16, 14] {
        queue.submit(&[], &vec![Command::fill(&data, &[7]); count], &[]).unwrap();
    }
    queue.wait_idle(PATIENCE).unwrap();
    let events = queue.take_trace().unwrap();
    assert!(events.len() == 15 && events.iter().all(|event| event.submission == 2));
}

#[test]
fn a_watchdog_cuts_an_event_short_and_what_it_skips_has_none() {
    let rig = traced();
    let (spin, data) = (rig.program(".spin: j .spin"), rig.allocate(4).unwrap());
    let (fill, spin) = (Command::fill(&data, &[1]), libnpu::Dispatch::new(&spin).timeout(MOMENT));
    assert_refused(rig.run(&[fill, Command::dispatch(spin), fill]), Fault, "still running");
    rig.restart().unwrap();
    rig.run(&[fill]).unwrap();

    let events = rig.queue.take_trace().unwrap();
    let ends: Vec<_> = events.iter().map(|event| (&*event.name, event.is_finished)).collect();
    let cut_short = [("fill", true), ("program", false), ("submission", false)];
    assert_eq!(ends, [&cut_short[..], &[("fill", true), ("submission", true)]].concat());
    assert_eq!(events[1].counters.figures().count(), 0);
}
