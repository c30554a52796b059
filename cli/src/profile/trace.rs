//! Writes Trace Event JSON.
//!
//! Each process has a track for each of its threads. Each device is shown as a process too, with a
//! track for each engine, for each queue, and for each queue's markers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::log::{Context, Entry, Kind, number};

/// Viewers give up at not much more.
const MAX_SLICES: usize = 500_000;
/// Above the ids that Linux gives.
const FIRST_MADE_UP_ID: u64 = 1 << 23;

/// On a device. Queues come with their context and their number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Track {
    Cores,
    CopyEngine,
    Queue(usize, u64),
    Markers(usize, u64),
}

/// A row in a viewer. It takes several to show a track whose slices overlap.
struct Lane {
    id: u64,
    /// The ends of the slices that are open, the innermost last.
    open: Vec<u64>,
}

#[derive(Default)]
pub struct Trace {
    /// Each with its context.
    entries: Vec<(usize, Entry)>,
    left_out: u64,
}

impl Trace {
    pub fn add(&mut self, context: usize, entry: Entry) {
        match entry.kind {
            Kind::Line | Kind::Unknown => {}
            _ if self.entries.len() == MAX_SLICES => self.left_out += 1,
            _ => self.entries.push((context, entry)),
        }
    }

    pub fn write(mut self, contexts: &[Context], out: &mut impl Write) -> Result<()> {
        if self.left_out != 0 {
            eprintln!(
                "npu: warning: the trace has the first {MAX_SLICES} slices, and lacks {}",
                self.left_out
            );
        }
        self.entries.sort_by_key(|(_, entry)| (entry.start, Reverse(entry.end), entry.kind));
        let origin = self
            .entries
            .iter()
            .map(|(_, entry)| entry.start)
            .find(|&start| start != 0)
            .unwrap_or(0);
        let (devices, lanes, arrows) = Default::default();
        let mut layout =
            Layout { contexts, origin, devices, lanes, arrows, made_up: 0, names: Vec::new() };

        write!(
            out,
            r#"{{"displayTimeUnit":"ns","otherData":{{"monotonic_origin_ns":{origin}}},"traceEvents":["#
        )?;
        let mut separator = "";
        let mut emit =
            |event: Value| writeln!(out, "{}{event}", std::mem::replace(&mut separator, ","));
        self.entries.iter().try_for_each(|(context, entry)| emit(layout.event(*context, entry)))?;
        let processes: BTreeSet<_> =
            contexts.iter().map(|context| (context.pid, &context.process)).collect();
        let processes =
            processes.into_iter().map(|(pid, name)| naming("process_name", pid, 0, name));
        processes.chain(layout.names).try_for_each(emit)?;
        Ok(writeln!(out, "]}}")?)
    }
}

fn naming(what: &str, pid: u64, tid: u64, name: &str) -> Value {
    json!({ "ph": "M", "name": what, "pid": pid, "tid": tid, "args": { "name": name } })
}

struct Layout<'a> {
    contexts: &'a [Context],
    origin: u64,
    /// By URI and, for an emulator that no other context shares, that context.
    devices: BTreeMap<(&'a str, Option<usize>), u64>,
    lanes: BTreeMap<(u64, Track), Vec<Lane>>,
    /// For each context, queue and submission: its arrow, and whether that has reached an engine.
    arrows: HashMap<(usize, u64, u64), (usize, bool)>,
    made_up: u64,
    names: Vec<Value>,
}

impl Layout<'_> {
    /// They must come in the order of their starts.
    fn event(&mut self, context: usize, entry: &Entry) -> Value {
        let &Entry { kind, ref name, thread, queue, submission, start, end, finished, .. } = entry;
        let pid = self.contexts[context].pid;
        let (name, (pid, tid)) = match kind {
            Kind::Thread | Kind::Line | Kind::Unknown => {
                return naming("thread_name", pid, thread, name);
            }
            Kind::Submit => ("submit", (pid, thread)),
            Kind::Wait => ("wait", (pid, thread)),
            Kind::Submission => (&**name, self.place(context, Track::Queue(context, queue), entry)),
            Kind::Marker => (&**name, self.place(context, Track::Markers(context, queue), entry)),
            Kind::Dispatch => (&**name, self.place(context, Track::Cores, entry)),
            Kind::Copy | Kind::Fill => (&**name, self.place(context, Track::CopyEngine, entry)),
        };
        let microseconds = |nanoseconds: u64| nanoseconds as f64 / 1e3;
        let mut event = json!({
            "ph": "X",
            "name": name,
            "cat": format!("{kind:?}").to_lowercase(),
            "pid": pid,
            "tid": tid,
            "ts": microseconds(start.saturating_sub(self.origin)),
            "dur": microseconds(end.saturating_sub(start)),
        });
        if kind == Kind::Wait {
            return event;
        }

        let mut details = json!({ "queue": queue, "submission": submission });
        for figure in entry.sample.counters().figures() {
            let remark = if figure.estimate.is_some() { " (estimated)" } else { "" };
            details[format!("{}{remark}", figure.name)] = number(figure.value);
        }
        if kind != Kind::Submit && !finished {
            details["cut short"] = true.into();
        }
        event["args"] = details;

        // An arrow goes from the call to its first job.
        // Perfetto drops one whose id is not a hexadecimal number.
        let count = self.arrows.len();
        let (id, has_started) =
            self.arrows.entry((context, queue, submission)).or_insert((count + 1, false));
        let arrow = format!("{id:#x}");
        let (enters, leaves) = match kind {
            Kind::Submit => (false, true),
            Kind::Submission | Kind::Marker => (false, false),
            _ => (!std::mem::replace(has_started, true), false),
        };
        if enters || leaves {
            (event["bind_id"], event["flow_in"], event["flow_out"]) =
                (arrow.into(), enters.into(), leaves.into());
        }
        event
    }

    /// The made-up process and thread for a slice on a device.
    fn place(
        &mut self,
        index: usize,
        track: Track,
        &Entry { start, end, .. }: &Entry,
    ) -> (u64, u64) {
        let Self { contexts, devices, lanes, made_up, names, .. } = self;
        let mut new_id = || FIRST_MADE_UP_ID + std::mem::replace(made_up, *made_up + 1);
        let context = &contexts[index];
        let is_private = context.device.starts_with("radiance://direct");
        let pid =
            *devices.entry((&context.device, is_private.then_some(index))).or_insert_with(|| {
                let pid = new_id();
                names.push(naming("process_name", pid, 0, &context.device_name()));
                pid
            });

        let lanes = lanes.entry((pid, track)).or_default();
        let nests = matches!(track, Track::Markers(..));
        for Lane { id, open } in lanes.iter_mut() {
            open.retain(|&ends_at| ends_at > start);
            if open.last().is_none_or(|&outer| nests && outer >= end) {
                open.push(end);
                return (pid, *id);
            }
        }
        let owner = if contexts.len() > 1 {
            format!(" of {} {}", context.process, context.pid)
        } else {
            String::new()
        };
        let name = match track {
            Track::Cores => "cores".to_owned(),
            Track::CopyEngine => "copy engine".to_owned(),
            Track::Queue(_, queue) => format!("queue {queue}{owner}"),
            Track::Markers(_, queue) => format!("markers of queue {queue}{owner}"),
        };
        let id = new_id();
        names.push(naming("thread_name", pid, id, &name));
        lanes.push(Lane { id, open: vec![end] });
        (pid, id)
    }
}
