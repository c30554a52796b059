//! Submitting commands, and recording them.

use libnpu::{CommandBuffer, Queue, QueueOptions};

use crate::command::{Command, with_commands};
use crate::device::Device;
use crate::error::{Status, guard};
use crate::fence::{Points, read_points};
use crate::handle::{Created, Exclusive, Kind, Object, Shared};
use crate::pointer::SizedIn;
use crate::timeout;

struct Recorder {
    inner: libnpu::Recorder,
    device: libnpu::Device,
}

impl Object for Queue {
    const KIND: Kind = Kind::Queue;
}

impl Object for Recorder {
    const KIND: Kind = Kind::Recorder;
}

impl Object for CommandBuffer {
    const KIND: Kind = Kind::CommandBuffer;
}

#[unsafe(no_mangle)]
extern "C" fn npu_queue_create(
    device: Shared<Device>,
    packets: usize,
    queue: Created<Queue>,
) -> Status {
    let options =
        if packets == 0 { QueueOptions::new() } else { QueueOptions::new().packets(packets) };
    guard(|| queue.with("queue", || Ok(device.device()?.create_queue_with(options)?)))
}

#[unsafe(no_mangle)]
extern "C" fn npu_queue_destroy(queue: Exclusive<Queue>) {
    queue.destroy();
}

#[unsafe(no_mangle)]
extern "C" fn npu_queue_submit(
    queue: Shared<Queue>,
    waits: Points,
    wait_count: usize,
    commands: SizedIn<Command>,
    command_count: usize,
    signals: Points,
    signal_count: usize,
    timeout_ns: u64,
) -> Status {
    guard(|| {
        let queue = queue.get("queue")?;
        let waits = read_points(waits, wait_count, "waits")?;
        let signals = read_points(signals, signal_count, "signals")?;
        with_commands(&commands, command_count, "commands", |commands| {
            queue.submit_within(&waits, commands, &signals, timeout(timeout_ns))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_queue_wait_idle(queue: Shared<Queue>, timeout_ns: u64) -> Status {
    guard(|| Ok(queue.get("queue")?.wait_idle(timeout(timeout_ns))?))
}

#[unsafe(no_mangle)]
extern "C" fn npu_recorder_create(device: Shared<Device>, recorder: Created<Recorder>) -> Status {
    let create =
        |device: &libnpu::Device| Recorder { inner: device.recorder(), device: device.clone() };
    guard(|| recorder.with("recorder", || device.device().map(create)))
}

#[unsafe(no_mangle)]
extern "C" fn npu_recorder_destroy(recorder: Exclusive<Recorder>) {
    recorder.destroy();
}

#[unsafe(no_mangle)]
extern "C" fn npu_recorder_push(
    mut recorder: Exclusive<Recorder>,
    command: SizedIn<Command>,
) -> Status {
    guard(|| {
        let recorder = &mut recorder.get("recorder")?.inner;
        with_commands(&command, 1, "command", |one| {
            one.iter().try_for_each(|&it| recorder.push(it))
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_recorder_finish(
    mut recorder: Exclusive<Recorder>,
    commands: Created<CommandBuffer>,
) -> Status {
    guard(|| {
        commands.with("commands", || {
            let Recorder { inner, device } = recorder.get("recorder")?;
            Ok(std::mem::replace(inner, device.recorder()).finish()?)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_command_buffer_destroy(commands: Exclusive<CommandBuffer>) {
    commands.destroy();
}
