//! What has happened between two samples.

use serde_json::{Value, json};

use super::{Client, Sample};
use crate::output::{self, count, duration, percent};

/// The share of the time for which a client had each engine.
type Busy = Option<[f64; 2]>;

/// The busiest first.
fn clients<'a>(before: &[Sample], now: &'a Sample) -> Vec<(&'a Client, Busy)> {
    let before = before.iter().find(|sample| sample.uri == now.uri);
    let busy = |client: &Client| {
        let (before, total) = (before?, client.engine_ns?);
        let earlier = before.clients.iter().find(|earlier| earlier.id == client.id);
        let earlier = earlier.and_then(|earlier| earlier.engine_ns).unwrap_or_default();
        let elapsed = (now.taken_at - before.taken_at).as_nanos() as f64;
        // The device publishes these in steps, so a little more than all can seem to have passed.
        Some([0, 1].map(|engine| {
            (total[engine].saturating_sub(earlier[engine]) as f64 / elapsed).min(1.0)
        }))
    };
    let mut clients: Vec<_> = now.clients.iter().map(|client| (client, busy(client))).collect();
    let load = |busy: &Busy| busy.unwrap_or_default().iter().sum::<f64>();
    clients.sort_by(|(_, a), (_, b)| load(b).total_cmp(&load(a)));
    clients
}

fn total(clients: &[(&Client, Busy)]) -> Busy {
    clients.iter().try_fold([0.0_f64; 2], |sum, &(_, busy)| {
        busy.map(|busy| [0, 1].map(|engine| (sum[engine] + busy[engine]).min(1.0)))
    })
}

fn command(pid: u64) -> Option<String> {
    let name = std::fs::read(format!("/proc/{pid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into_owned())
}

pub fn lines(before: &[Sample], now: &[Sample]) -> Vec<String> {
    let mut lines = Vec::new();
    for sample in now {
        let clients = clients(before, sample);
        let facts = [
            sample.power.clone(),
            total(&clients)
                .map(|[cores, copy]| format!("cores {}, copy {}", percent(cores), percent(copy))),
            sample.celsius.map(|celsius| format!("{celsius:.1} C")),
            sample.watts.map(|watts| format!("{watts:.2} W")),
            Some(count(clients.len() as u64, "client")),
        ];
        let remark = if sample.is_emulated == Some(true) { " (emulated)" } else { "" };
        lines.push(format!(
            "{}{remark}: {}",
            sample.uri,
            Vec::from_iter(facts.into_iter().flatten()).join(", ")
        ));
        let rows = clients.iter().map(|&(client, busy)| {
            [
                Some(client.pid.to_string()),
                busy.map(|busy| percent(busy[0])),
                busy.map(|busy| percent(busy[1])),
                client
                    .engine_ns
                    .map(|[cores, copy]| duration(cores.saturating_add(copy) as f64 * 1e-9)),
                client.memory.map(|bytes| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))),
                command(client.pid),
            ]
        });
        if !clients.is_empty() {
            lines
                .extend(output::table(["pid", "cores", "copy", "time", "memory", "command"], rows));
        }
    }
    lines
}

pub fn as_json(before: &[Sample], now: &[Sample]) -> Value {
    let client = |&(client, busy): &(&Client, Busy)| {
        json!({
            "id": client.id,
            "pid": client.pid,
            "command": command(client.pid),
            "cores_busy": busy.map(|busy| busy[0]),
            "copy_busy": busy.map(|busy| busy[1]),
            "cores_ns": client.engine_ns.map(|times| times[0]),
            "copy_ns": client.engine_ns.map(|times| times[1]),
            "memory_bytes": client.memory,
        })
    };
    let device = |sample: &Sample| {
        let clients = clients(before, sample);
        json!({
            "device": sample.uri,
            "emulated": sample.is_emulated,
            "power": sample.power,
            "celsius": sample.celsius,
            "watts": sample.watts,
            "cores_busy": total(&clients).map(|busy| busy[0]),
            "copy_busy": total(&clients).map(|busy| busy[1]),
            "clients": Value::from_iter(clients.iter().map(client)),
        })
    };
    json!({ "devices": Value::from_iter(now.iter().map(device)) })
}
