//! `npu dump`.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use libnpu::Fault;
use serde_json::{Value, json};
use uapi::dump::*;
use uapi::hw::FAULT_NONE;
use uapi::rpc::read_body;

use crate::input::{self, Contents};
use crate::regs::Snapshot;
use crate::{Common, output};

const KERNELS_DUMPS: &str = "/sys/class/devcoredump";
/// Several times the largest that the module writes.
const MAX_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// A saved dump [default: the one that the kernel holds, which needs root]
    file: Option<PathBuf>,
}

pub fn main(common: &Common, arguments: &Arguments) -> Result<ExitCode> {
    let path = arguments.file.clone().map_or_else(find_kernels_dump, Ok)?;
    let Contents::Whole(bytes) = input::read(&path, MAX_BYTES)? else {
        bail!("{path:?} is larger than any dump, which is {} MiB at most", MAX_BYTES >> 20);
    };
    let (dump, contexts) = parse(&bytes).with_context(|| format!("{path:?}"))?;
    let registers = Snapshot::take(|offset| {
        dump.registers.get(offset as usize / 4).copied().context("no such register")
    })?;
    let (reason, seconds) = (reason(&dump), dump.time_ns / 1_000_000_000);

    if common.json {
        output::json(&json!({
            "file": path.to_string_lossy(),
            "reason": reason,
            "unix_time": seconds,
            "earlier_resets": dump.resets,
            "registers": registers.as_json(),
            "contexts": contexts.iter().map(context_as_json).collect::<Value>(),
        }))?;
    } else {
        let resets = output::count(dump.resets, "earlier reset");
        let title =
            [format!("{path:?}: {reason}"), format!("at Unix time {seconds}, after {resets}")];
        output::lines(
            title
                .into_iter()
                .chain(contexts.iter().flat_map(context_lines))
                .chain(registers.lines()),
        )?;
    }
    Ok(ExitCode::SUCCESS)
}

fn find_kernels_dump() -> Result<PathBuf> {
    let dumps =
        std::fs::read_dir(KERNELS_DUMPS).into_iter().flatten().flatten().map(|entry| entry.path());
    let serial =
        |dump: &PathBuf| dump.file_name()?.to_str()?.strip_prefix("devcd")?.parse::<u64>().ok();
    let newest = dumps.filter(|dump| is_ours(dump)).max_by_key(serial);
    Ok(newest
        .context("the kernel holds no dump of an NPU; it keeps one for five minutes, and Radiance as built makes none")?
        .join("data"))
}

/// The device may be gone, and the contents need root, so either will do.
fn is_ours(dump: &Path) -> bool {
    let mut magic = [0; 4];
    let _ = File::open(dump.join("data")).and_then(|mut data| data.read_exact(&mut magic));
    magic == DUMP_MAGIC.to_le_bytes() || dump.join("failing_device/npu").is_dir()
}

fn parse(bytes: &[u8]) -> Result<(Dump, Vec<DumpContext>)> {
    let dump: Dump = read_body(bytes);
    ensure!(dump.magic == DUMP_MAGIC, "not a crash dump of the npu module");
    ensure!(
        dump.version == DUMP_VERSION,
        "version {} of the dump format, but this release reads version {DUMP_VERSION}",
        dump.version
    );
    let (start, each) = (dump.size as usize, dump.context_size as usize);
    ensure!(start >= size_of::<Dump>() && each >= size_of::<DumpContext>(), "the dump is corrupt");
    let contexts = bytes
        .get(start..)
        .and_then(|rest| rest.get(..each.checked_mul(dump.context_count as usize)?));
    Ok((dump, contexts.context("the dump is cut short")?.chunks(each).map(read_body).collect()))
}

fn reason(&Dump { reason, detail, .. }: &Dump) -> String {
    match reason {
        DUMP_HUNG => format!("context {detail} was stuck on an engine"),
        DUMP_COMMAND => format!("the device refused or ignored command {detail:#x}"),
        DUMP_LOST => "the device lost its state, or was gone".to_owned(),
        DUMP_POWER => format!("the device did not reach power state {detail}"),
        _ => format!("reason {reason}, with detail {detail:#x}"),
    }
}

/// A process chooses its own name, which must not drive the terminal.
fn name(context: &DumpContext) -> String {
    context.name.split(|&byte| byte == 0).next().unwrap_or_default().escape_ascii().to_string()
}

fn fault(context: &DumpContext) -> Option<String> {
    let record = &context.descriptor.fault;
    (record.kind != FAULT_NONE).then(|| Fault::from_record(record).to_string())
}

fn queues(context: &DumpContext) -> impl Iterator<Item = (usize, &DumpQueue)> {
    context.queues.iter().enumerate().filter(|(number, _)| context.queue_mask & 1 << number != 0)
}

/// The packet that the queue is at, if any.
fn packet(queue: &DumpQueue) -> Option<String> {
    use uapi::packet::*;
    let name = match queue.packet.header.opcode {
        OP_NOP => "nop",
        OP_COPY => "copy",
        OP_FILL => "fill",
        OP_WRITE | OP_WRITE_ADDRESSES => "write",
        OP_DISPATCH => "dispatch",
        OP_LAUNCH => "launch",
        OP_SIGNAL => "signal",
        OP_WAIT => "wait",
        OP_TIMESTAMP => "timestamp",
        OP_SAMPLE => "sample",
        OP_CALL => "call",
        _ => "unknown packet",
    };
    let used = queue.packet.body.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
    let fields = queue.packet.body[..used].iter().map(|word| format!(" {word:#x}"));
    (queue.head != queue.tail).then(|| name.to_owned() + &fields.collect::<String>())
}

fn context_lines(context: &DumpContext) -> impl Iterator<Item = String> {
    let title = format!("context {} of process {} ({})", context.id, context.pid, name(context));
    let queues = queues(context).map(|(number, queue @ DumpQueue { head, tail, sleep, .. })| {
        let state = if sleep % 2 == 1 { "asleep" } else { "awake" };
        let at = packet(queue).map(|packet| format!(", at {packet}")).unwrap_or_default();
        format!("  queue {number} is {state} with {head} of {tail} packets done{at}")
    });
    [title].into_iter().chain(fault(context).map(|fault| format!("  fault: {fault}"))).chain(queues)
}

fn context_as_json(context: &DumpContext) -> Value {
    let queues = queues(context).map(|(number, queue)| {
        json!({ "number": number, "head": queue.head, "tail": queue.tail, "asleep": queue.sleep % 2 == 1, "packet": packet(queue) })
    });
    json!({ "id": context.id, "pid": context.pid, "name": name(context), "fault": fault(context), "queues": queues.collect::<Value>() })
}
