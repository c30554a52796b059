//! Totals for each kernel and each marker.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use libnpu::Counters;
use serde_json::{Value, json};

use super::log::{Context, Entry, Kind, Sample, number};
use crate::output::{self, count, duration, percent, rounded};

#[derive(Default)]
struct Total {
    calls: u64,
    nanoseconds: u64,
    /// Calls that a fault has cut short, and that the sample lacks.
    unfinished: u64,
    sample: Option<Sample>,
}

impl Total {
    fn counters(&self) -> Counters {
        self.sample.as_ref().map(Sample::counters).unwrap_or_default()
    }

    fn seconds(&self) -> f64 {
        self.nanoseconds as f64 * 1e-9
    }
}

const JOBS: [Kind; 3] = [Kind::Dispatch, Kind::Copy, Kind::Fill];

#[derive(Default)]
pub struct Summary(BTreeMap<(Kind, String), Total>);

impl Summary {
    pub fn add(&mut self, entry: &Entry) {
        let total = self.0.entry((entry.kind, entry.name.clone())).or_default();
        total.calls += 1;
        total.nanoseconds += entry.end.saturating_sub(entry.start);
        match &mut total.sample {
            _ if !entry.finished => total.unfinished += 1,
            Some(sum) => sum.add(&entry.sample),
            None => total.sample = Some(entry.sample.clone()),
        }
    }

    /// The longest first.
    fn ranked(&self, kinds: &[Kind]) -> Vec<(Kind, &str, &Total)> {
        let all = self.0.iter().map(|((kind, name), total)| (*kind, &**name, total));
        let mut rows: Vec<_> = all.filter(|(kind, ..)| kinds.contains(kind)).collect();
        rows.sort_by_key(|(.., total)| Reverse(total.nanoseconds));
        rows
    }

    fn sum(&self, kinds: &[Kind]) -> (u64, f64) {
        let totals = self.ranked(kinds).into_iter();
        totals.fold((0, 0.0), |(calls, seconds), (.., total)| {
            (calls + total.calls, seconds + total.seconds())
        })
    }

    /// Names and formulas.
    fn estimates(&self) -> BTreeMap<&'static str, &'static str> {
        let figures =
            self.0.values().flat_map(|total| total.counters().figures().collect::<Vec<_>>());
        figures.filter_map(|figure| Some((figure.name, figure.estimate?))).collect()
    }

    pub fn lines(&self, contexts: &[Context], top: usize) -> Vec<String> {
        let devices: BTreeSet<_> = contexts.iter().map(Context::device_name).collect();
        let [(submissions, _), (_, waited), (_, cores), (_, copies)] =
            [&[Kind::Submit], &[Kind::Wait], &JOBS[..1], &JOBS[1..]].map(|kinds| self.sum(kinds));
        let mut lines = vec![format!(
            "profile of {}: {}; cores {}, copy engine {}, host waits {}",
            Vec::from_iter(devices).join(", "),
            count(submissions, "submission"),
            duration(cores),
            duration(copies),
            duration(waited)
        )];
        for (kinds, noun) in [(&JOBS[..], "kernel"), (&[Kind::Marker], "marker")] {
            let rows = self.ranked(kinds);
            if !rows.is_empty() {
                let header = [
                    "time",
                    "share",
                    "calls",
                    "instructions",
                    "lanes",
                    "occupancy",
                    "global",
                    "shared",
                    noun,
                ];
                let shown = rows
                    .iter()
                    .take(top)
                    .map(|&(kind, name, total)| row(kind, name, total, cores + copies));
                lines.extend(output::table(header, shown));
            }
            lines.extend(
                rows.len()
                    .checked_sub(top)
                    .filter(|&more| more != 0)
                    .map(|more| format!("and {more} more")),
            );
        }
        lines.extend(
            self.estimates()
                .get("occupancy")
                .map(|formula| format!("occupancy is an estimate: {formula}")),
        );
        lines
    }

    pub fn as_json(&self, contexts: &[Context]) -> Value {
        let list = |kinds| {
            Value::from_iter(self.ranked(kinds).into_iter().map(|(kind, name, total)| {
                let counters = total.counters();
                json!({
                    "name": name,
                    "kind": format!("{kind:?}").to_lowercase(),
                    "calls": total.calls,
                    "unfinished": total.unfinished,
                    "time_ns": total.nanoseconds,
                    "counters": Value::from_iter(counters.figures().map(|figure| (figure.name, number(figure.value)))),
                })
            }))
        };
        let context = |Context { pid, process, device, emulated, .. }: &Context| json!({ "pid": pid, "process": process, "device": device, "emulated": emulated });
        json!({
            "contexts": Value::from_iter(contexts.iter().map(context)),
            "submissions": self.sum(&[Kind::Submit]).0,
            "kernels": list(&JOBS),
            "markers": list(&[Kind::Marker]),
            "estimates": self.estimates(),
        })
    }
}

fn row(kind: Kind, name: &str, total: &Total, all_seconds: f64) -> [Option<String>; 9] {
    let (counters, is_transfer) = (total.counters(), matches!(kind, Kind::Copy | Kind::Fill));
    let of_cores =
        |value: Option<u64>| value.filter(|_| !is_transfer).map(|value| rounded(value as f64));
    let bytes =
        |read: Option<u64>, written: Option<u64>| Some(of_cores(Some(read? + written?))? + "B");
    let remark = match total.unfinished {
        0 if is_transfer => {
            counters.transfer_bytes().map(|bytes| format!(" ({}B)", rounded(bytes as f64)))
        }
        0 => None,
        unfinished => Some(format!(" ({unfinished} cut short)")),
    };
    [
        Some(duration(total.seconds())),
        (all_seconds > 0.0).then(|| percent(total.seconds() / all_seconds)),
        Some(total.calls.to_string()),
        of_cores(counters.warp_instructions()),
        counters.lane_utilisation().map(percent),
        counters.occupancy().map(percent),
        bytes(counters.global_read_bytes(), counters.global_written_bytes()),
        bytes(counters.shared_read_bytes(), counters.shared_written_bytes()),
        Some(format!("{name}{}", remark.unwrap_or_default())),
    ]
}
