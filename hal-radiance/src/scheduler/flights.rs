//! The submissions that are in rings.

use std::cmp::Reverse;
use std::collections::VecDeque;

use super::backend::{Backend, Submission};
use crate::affinity::QUEUES;
use crate::status::Result;

pub struct Flights<B: Backend> {
    rings: [VecDeque<Flight<B>>; QUEUES],
    count: u64,
}

pub struct Flight<B: Backend> {
    pub submission: Submission<B>,
    pub receipt: B::Receipt,
    number: u64,
}

impl<B: Backend> Flights<B> {
    pub fn new() -> Self {
        Self { rings: Default::default(), count: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.rings.iter().all(VecDeque::is_empty)
    }

    pub fn has_any_in(&self, queue: usize) -> bool {
        !self.rings[queue].is_empty()
    }

    pub fn add(&mut self, submission: Submission<B>, receipt: B::Receipt) {
        self.count += 1;
        self.rings[submission.queue].push_back(Flight { submission, receipt, number: self.count });
    }

    /// The receipt of the oldest in each ring.
    pub fn next_receipts(&self) -> Vec<B::Receipt> {
        self.rings.iter().filter_map(|ring| Some(ring.front()?.receipt.clone())).collect()
    }

    /// Takes the oldest that has an outcome.
    pub fn land(
        &mut self,
        outcome_of: impl Fn(&B::Receipt) -> Option<Result>,
    ) -> Option<(Flight<B>, Result)> {
        let mut fronts = self.rings.each_ref().map(VecDeque::front);
        // Newest first: if one is over, then so is any older one that it waited for.
        fronts.sort_by_key(|front| front.map(|flight| Reverse(flight.number)));
        let mut oldest = None;
        for flight in fronts.into_iter().flatten() {
            if let Some(outcome) = outcome_of(&flight.receipt) {
                oldest = Some((flight.submission.queue, outcome));
            }
        }
        let (queue, outcome) = oldest?;
        Some((self.rings[queue].pop_front()?, outcome))
    }
}
