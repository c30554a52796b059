//! The submissions that cannot start yet. This file alone decides which are tried again, and when.

use std::collections::VecDeque;

/// Why a submission cannot start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// A wait is neither met nor coming.
    Signal,
    /// Its ring is full.
    Room,
    /// Memory is short. It may be freed without our hearing of it.
    Memory,
}

/// After any news, a *pass* offers every submission once, oldest first. Others may be added during
/// a pass, but only one thread makes passes.
pub struct Held<T> {
    submissions: VecDeque<T>,
    /// How many this pass has put back.
    tried: usize,
    has_news: bool,
    is_starved: bool,
}

impl<T> Held<T> {
    pub fn new() -> Self {
        Self { submissions: VecDeque::new(), tried: 0, has_news: false, is_starved: false }
    }

    pub fn is_empty(&self) -> bool {
        self.submissions.is_empty()
    }

    pub fn add(&mut self, submission: T) {
        self.submissions.push_back(submission);
    }

    /// Something has happened that may let one go.
    pub fn note_news(&mut self) {
        self.has_news = true;
    }

    /// Whether there has been any since the last pass began.
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// Whether one lacked memory in the last pass, so that another is due even with no news.
    pub fn is_starved(&self) -> bool {
        self.is_starved
    }

    pub fn begin_pass(&mut self) {
        (self.tried, self.has_news, self.is_starved) = (0, false, false);
    }

    /// Takes out the next one to try.
    pub fn take_candidate(&mut self) -> Option<T> {
        self.submissions.remove(self.tried)
    }

    /// Returns the last candidate to its place.
    pub fn put_back(&mut self, submission: T, obstacle: Obstacle) {
        self.is_starved |= obstacle == Obstacle::Memory;
        self.submissions.insert(self.tried, submission);
        self.tried += 1;
    }

    /// Oldest first.
    pub fn take_all(&mut self) -> VecDeque<T> {
        std::mem::take(&mut self.submissions)
    }
}
