//! The tags of a write-back cache, and limits on what is in flight.

#[derive(Clone, Copy, Default)]
pub struct Line {
    /// Its address over the size of a line, or `None` while it is empty.
    pub number: Option<u32>,
    pub is_dirty: bool,
    /// When its data has arrived.
    pub ready_at: u64,
}

impl Line {
    /// Its number, if it has to be written back.
    pub fn changed(self) -> Option<u32> {
        self.number.filter(|_| self.is_dirty)
    }
}

pub struct Tags {
    ways: usize,
    /// In each set, the line that was used last comes first.
    lines: Vec<Line>,
}

impl Tags {
    pub fn new((sets, ways): (usize, usize)) -> Self {
        assert!(sets.is_power_of_two() && ways.is_power_of_two());
        Self { ways, lines: vec![Line::default(); sets * ways] }
    }

    /// Gives the line's place. On a miss it also gives the line that was there, and the caller
    /// says when the new one is ready.
    #[inline]
    pub fn touch(&mut self, number: u32, is_write: bool) -> (&mut Line, Option<Line>) {
        let start = (number as usize * self.ways) & (self.lines.len() - 1);
        let set = &mut self.lines[start..start + self.ways];
        let found = set.iter().position(|line| line.number == Some(number));
        if found != Some(0) {
            set[..=found.unwrap_or(self.ways - 1)].rotate_right(1);
        }
        let fresh = Line { number: Some(number), ..Line::default() };
        let victim = found.is_none().then(|| std::mem::replace(&mut set[0], fresh));
        set[0].is_dirty |= is_write;
        (&mut set[0], victim)
    }

    /// Empties it, and gives the lines that have changed.
    pub fn drain(&mut self) -> impl Iterator<Item = u32> {
        self.lines.iter_mut().filter_map(|line| std::mem::take(line).changed())
    }
}

/// A queue with that many entries, each with the time at which it is free again.
pub struct Entries<const COUNT: usize> {
    busy_until: [u64; COUNT],
    earliest: usize,
}

impl<const COUNT: usize> Default for Entries<COUNT> {
    fn default() -> Self {
        Self { busy_until: [0; COUNT], earliest: 0 }
    }
}

impl<const COUNT: usize> Entries<COUNT> {
    #[inline]
    pub fn free_at(&self) -> u64 {
        self.busy_until[self.earliest]
    }

    #[inline]
    pub fn take(&mut self, until: u64) {
        self.busy_until[self.earliest] = until;
        self.earliest = (0..COUNT).min_by_key(|&entry| self.busy_until[entry]).unwrap_or(0);
    }
}

/// A port that several cores book, each of them some way ahead of the others.
pub struct Port {
    /// For each of the latest stretches of time, its number and the cycles that are taken.
    stretches: Vec<(u64, u64)>,
}

impl Port {
    const STRETCH: u64 = 64;

    pub fn new() -> Self {
        Self { stretches: vec![(0, 0); 1024] }
    }

    /// Takes it for `cycles`, no earlier than `at`, and says when those are over.
    pub fn book(&mut self, at: u64, cycles: u64) -> u64 {
        let (mut number, count) = (at / Self::STRETCH, self.stretches.len());
        loop {
            let stretch = &mut self.stretches[number as usize % count];
            let taken = cycles + if stretch.0 == number { stretch.1 } else { 0 };
            if taken <= Self::STRETCH {
                *stretch = (number, taken);
                return (at + cycles).max(number * Self::STRETCH + taken);
            }
            number += 1;
        }
    }
}
