//! The scheduler on rings and semaphores that are plain data.

mod fake;
mod property;
mod steps;
mod threads;
