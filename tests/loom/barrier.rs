//! Barriers as loom's fences, any of which a test can take out.

use std::cell::{Cell, RefCell};
use std::panic::{self, Location, RefUnwindSafe};

use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

/// Unless `LOOM_MAX_PREEMPTIONS` says otherwise. Each one more takes several times as long.
const PREEMPTIONS: usize = 3;

/// The barriers of one strength in one file.
pub type Barrier = (&'static str, Ordering);

// Loom runs all of a model's threads on the test's own.
thread_local! {
    static REMOVED: Cell<Option<Barrier>> = const { Cell::new(None) };
    static FULL_BARRIERS: RefCell<Option<AtomicU64>> = const { RefCell::new(None) };
}

#[track_caller]
pub fn fence(order: Ordering) {
    let caller = Location::caller().file();
    if REMOVED.get().is_some_and(|removed| caller.ends_with(removed.0) && order == removed.1) {
        return;
    }
    if order == SeqCst {
        // Loom never switches threads at a fence, so one would seem to order the store before it.
        FULL_BARRIERS.with_borrow(|count| count.as_ref().unwrap().fetch_add(1, Relaxed));
    }
    loom::sync::atomic::fence(order);
}

#[track_caller]
pub fn acquire() {
    fence(Acquire);
}

#[track_caller]
pub fn release() {
    fence(Release);
}

#[track_caller]
pub fn full() {
    fence(SeqCst);
}

/// Checks that `model` passes, and that it fails with `symptom` without any one of `needed`.
pub fn check(
    needed: &[Barrier],
    symptom: &str,
    model: impl Fn() + Copy + Send + Sync + RefUnwindSafe + 'static,
) {
    let explore = || {
        let mut builder = loom::model::Builder::new();
        builder.max_branches = 10_000;
        builder.preemption_bound.get_or_insert(PREEMPTIONS);
        builder.check(move || {
            FULL_BARRIERS.set(Some(AtomicU64::new(0)));
            model();
        });
    };
    explore();
    for &barrier in needed {
        REMOVED.set(Some(barrier));
        let outcome = panic::catch_unwind(explore);
        REMOVED.set(None);
        let Err(failure) = outcome else { panic!("the model passes without {barrier:?}") };
        let message = failure.downcast_ref::<String>().map(String::as_str);
        let message = message.or(failure.downcast_ref().copied()).unwrap_or_default();
        assert!(message.contains(symptom), "without {barrier:?}: {message}");
    }
}
