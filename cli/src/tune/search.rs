//! Tries each choice on top of the best so far, and keeps it if it is quicker and right.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::choices::{self, Choice};
use super::tensors;
use super::trial::{Bench, Measurement, OutOfTime};

/// A smaller gain is not told apart from chance.
const LEAST_GAIN: f64 = 0.03;
/// Runs of each of two modules, in turn: to keep a choice, and for the figures at the end.
const TURNS_TO_KEEP: u32 = 2;
const TURNS_TO_CONFIRM: u32 = 5;
/// A candidate that takes this many times as long as the target as it is cannot win.
const HOPELESS: u32 = 3;
const GRACE: Duration = Duration::from_secs(2);

pub enum Verdict {
    /// With its cost as a share of the best before it.
    Kept(f64),
    NoGain(f64),
    TooSlow,
    Differs,
    Failed(String),
}

pub struct Search<'a> {
    bench: &'a Bench,
    deadline: Instant,
    tolerance: f64,
    expected: Vec<Vec<u8>>,
    /// Of a whole run, with its start.
    run_time: Duration,
    original: PathBuf,
    original_cost: f64,
    best: PathBuf,
    best_cost: f64,
    pub flags: Vec<String>,
}

impl<'a> Search<'a> {
    /// `original` is the module of the target as it is.
    pub fn start(
        bench: &'a Bench,
        original: PathBuf,
        deadline: Instant,
        tolerance: f64,
    ) -> Result<Self> {
        let start = Instant::now();
        let Measurement { cost, outputs } = bench.measure(&original, deadline)?;
        let (run_time, best, flags) = (start.elapsed(), original.clone(), Vec::new());
        Ok(Self {
            bench,
            deadline,
            tolerance,
            expected: outputs,
            run_time,
            original,
            best,
            original_cost: cost,
            best_cost: cost,
            flags,
        })
    }

    /// `None` if there is no time left for it.
    pub fn attempt(&mut self, choice: &Choice) -> Option<Verdict> {
        // A little more than the last comparison needs. An estimate is the same each time, so it has none.
        let runs = if self.bench.counts_cycles { 0 } else { 2 * TURNS_TO_CONFIRM + 2 };
        let deadline = self.deadline.checked_sub(self.run_time * runs)?;
        match self.judge(choices::apply(&self.flags, choice), deadline) {
            Ok(verdict) => Some(verdict),
            Err(error) if !error.is::<OutOfTime>() => Some(Verdict::Failed(brief(&error))),
            Err(_) => self.bench.may_go_on(deadline).then_some(Verdict::TooSlow),
        }
    }

    fn judge(&mut self, flags: Vec<String>, deadline: Instant) -> Result<Verdict> {
        let module = self.bench.folder.join("candidate.vmfb");
        self.bench.compile_candidate(&flags, &module, deadline)?;
        let first = self
            .bench
            .measure(&module, deadline.min(Instant::now() + self.run_time * HOPELESS + GRACE))?;
        if !self.is_right(&first) {
            return Ok(Verdict::Differs);
        }
        // The machine may have been quieter or busier before, so a promising one is run beside the best.
        let mut share = first.cost / self.best_cost;
        if share < 1.0 + LEAST_GAIN && !self.bench.counts_cycles {
            let [best, candidate] = self.compare([&self.best, &module], TURNS_TO_KEEP, deadline)?;
            (self.best_cost, share) = (best, candidate / best);
        }
        if share > 1.0 - LEAST_GAIN {
            return Ok(Verdict::NoGain(share));
        }
        self.best = self.bench.folder.join("best.vmfb");
        std::fs::rename(module, &self.best)?;
        (self.best_cost, self.flags) = (self.best_cost * share, flags);
        Ok(Verdict::Kept(share))
    }

    fn is_right(&self, Measurement { outputs, .. }: &Measurement) -> bool {
        let mut all = self.bench.function.outputs.iter().zip(&self.expected).zip(outputs);
        all.all(|((tensor, expected), found)| {
            tensors::agree(tensor, expected, found, self.tolerance)
        })
    }

    /// The median cost of each.
    fn compare(&self, modules: [&PathBuf; 2], turns: u32, deadline: Instant) -> Result<[f64; 2]> {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..turns {
            for (module, times) in modules.iter().zip(&mut times) {
                let measurement = self.bench.measure(module, deadline)?;
                ensure!(self.is_right(&measurement), "the output changes from one run to the next");
                times.push(measurement.cost);
            }
        }
        Ok(times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[(times.len() - 1) / 2]
        }))
    }

    /// Measures afresh, since the winner of many comparisons has had luck too. Gives the costs
    /// before and after, and drops the flags if they gain nothing.
    pub fn confirm(&mut self) -> Result<[f64; 2]> {
        if self.flags.is_empty() || self.bench.counts_cycles {
            let before = if self.flags.is_empty() { self.best_cost } else { self.original_cost };
            return Ok([before, self.best_cost]);
        }
        // Its time was set aside, and to stop now would waste the search.
        let deadline = Instant::now() + (self.run_time * HOPELESS + GRACE) * 2 * TURNS_TO_CONFIRM;
        let [before, after] =
            self.compare([&self.original, &self.best], TURNS_TO_CONFIRM, deadline)?;
        if after / before > 1.0 - LEAST_GAIN {
            self.flags.clear();
            return Ok([before; 2]);
        }
        Ok([before, after])
    }
}

/// The cause, in one line.
fn brief(error: &anyhow::Error) -> String {
    match error.downcast_ref().and_then(compile::model::Error::diagnosis) {
        Some(diagnosis) => diagnosis.brief(),
        None => error.to_string().lines().next().unwrap_or_default().to_owned(),
    }
}
