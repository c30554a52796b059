//! Where a timed run has spent its estimated cycles.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};
use uapi::packet::*;

use super::log::{Entry, Kind, Sample};
use crate::output::{self, percent, rounded};

const STALLS: [(usize, &str); 6] = [
    (COUNTER_STALL_FETCH, "fetch"),
    (COUNTER_STALL_CONTROL, "control"),
    (COUNTER_STALL_ARITHMETIC, "arithmetic"),
    (COUNTER_STALL_GLOBAL, "global"),
    (COUNTER_STALL_SHARED, "shared"),
    (COUNTER_STALL_SYNC, "sync"),
];

#[derive(Default)]
pub struct Cycles {
    kernels: BTreeMap<String, Sample>,
    /// By function and source. These are summed over the cores.
    lines: BTreeMap<(String, String), u64>,
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole != 0).then(|| part as f64 / whole as f64)
}

/// Of the instruction caches, the data caches, L1 and L2.
fn hit_rates(sample: &Sample) -> [Option<f64>; 4] {
    let sum = |first, second| sample.get(first).saturating_add(sample.get(second));
    let caches = [
        (COUNTER_CODE_MISSES, sample.get(COUNTER_WARP_INSTRUCTIONS)),
        (COUNTER_L0_MISSES, sum(COUNTER_L0_HITS, COUNTER_L0_MISSES)),
        (COUNTER_L1_MISSES, sum(COUNTER_L1_HITS, COUNTER_L1_MISSES)),
        (COUNTER_L2_MISSES, sample.get(COUNTER_L1_MISSES)),
    ];
    caches.map(|(misses, requests)| share(requests.saturating_sub(sample.get(misses)), requests))
}

impl Cycles {
    pub fn add(&mut self, entry: &Entry) {
        match entry.kind {
            Kind::Line => {
                let sum = self.lines.entry((entry.name.clone(), entry.source.clone())).or_default();
                *sum = sum.saturating_add(entry.cycles);
            }
            Kind::Dispatch if entry.sample.get(COUNTER_CYCLES) != 0 => {
                let sum = self.kernels.entry(entry.name.clone());
                sum.and_modify(|sum| sum.add(&entry.sample))
                    .or_insert_with(|| entry.sample.clone());
            }
            _ => {}
        }
    }

    /// `None` if nothing was timed.
    pub fn total(&self) -> Option<u64> {
        self.kernels.values().map(|it| it.get(COUNTER_CYCLES)).reduce(u64::saturating_add)
    }

    /// The longest first.
    pub fn kernels(&self) -> Vec<(&String, &Sample)> {
        let mut all = Vec::from_iter(&self.kernels);
        all.sort_by_key(|(_, sample)| Reverse(sample.get(COUNTER_CYCLES)));
        all
    }

    fn source_lines(&self) -> Vec<(&(String, String), &u64)> {
        let mut all = Vec::from_iter(&self.lines);
        all.sort_by_key(|(_, cycles)| Reverse(**cycles));
        all
    }

    pub fn lines(&self, top: usize) -> Vec<String> {
        let Some(total) = self.total() else { return Vec::new() };
        let kernels = || self.kernels().into_iter().take(top);
        let stalls = kernels().map(|(name, sample)| {
            let [fetch, control, arithmetic, global, shared, sync] =
                STALLS.map(|(it, _)| sample.get(it));
            let parts = [
                sample.get(COUNTER_WARP_INSTRUCTIONS),
                fetch,
                control,
                arithmetic,
                global,
                shared,
                sync,
            ];
            let (whole, cycles) =
                (parts.into_iter().fold(0, u64::saturating_add), sample.get(COUNTER_CYCLES));
            let [a, b, c, d, e, f, g] = parts.map(|part| share(part, whole).map(percent));
            [
                Some(rounded(cycles as f64)),
                share(cycles, total).map(percent),
                a,
                b,
                c,
                d,
                e,
                f,
                g,
                Some(name.clone()),
            ]
        });
        let caches = kernels().map(|(name, sample)| {
            let [code, data, l1, l2] = hit_rates(sample).map(|rate| rate.map(percent));
            let [dram, conflicts] = [COUNTER_DRAM_BYTES, COUNTER_BANK_CONFLICTS]
                .map(|it| rounded(sample.get(it) as f64));
            [code, data, l1, l2, Some(dram + "B"), Some(conflicts), Some(name.clone())]
        });
        let on_lines = self.lines.values().copied().fold(0, u64::saturating_add);
        let places =
            self.source_lines().into_iter().take(top).map(|((function, source), &cycles)| {
                let place = if source.is_empty() {
                    function.clone()
                } else {
                    format!("{source} in {function}")
                };
                [Some(rounded(cycles as f64)), share(cycles, on_lines).map(percent), Some(place)]
            });

        let [a, b, c, d, e, f] = STALLS.map(|(_, name)| name);
        [
            vec![format!(
                "an estimated {total} cycles on the chip, and what its cores would do or wait for:"
            )],
            output::table(["cycles", "share", "issue", a, b, c, d, e, f, "kernel"], stalls),
            vec!["estimated hit rates and traffic:".to_owned()],
            output::table(
                ["L0 code", "L0 data", "L1", "L2", "DRAM", "bank conflicts", "kernel"],
                caches,
            ),
            vec!["estimated cycles of all cores, by line:".to_owned()],
            output::table(["cycles", "share", "line"], places),
        ]
        .concat()
    }

    /// Adds to the summary's report.
    pub fn add_to_json(&self, report: &mut Value) {
        let line = |((function, source), cycles): (&(String, String), &u64)| json!({ "function": function, "source": (!source.is_empty()).then_some(source), "estimated_cycles": cycles });
        report["estimated_cycles"] = self.total().into();
        report["lines"] = Value::from_iter(self.source_lines().into_iter().map(line));
        for kernel in report["kernels"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .filter(|it| it["kind"] == "dispatch")
        {
            if let Some(sample) = kernel["name"].as_str().and_then(|name| self.kernels.get(name)) {
                let rates = ["l0_code", "l0_data", "l1", "l2"].into_iter().zip(hit_rates(sample));
                kernel["estimated_hit_rates"] = Value::from_iter(rates);
            }
        }
    }
}
