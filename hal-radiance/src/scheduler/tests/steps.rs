//! Each rule, one step at a time and with no service thread.

use iree_sys::*;

use super::fake::{Event, FOREIGN, Fake, RING_SIZE, follow_news, run_to_rest};
use crate::scheduler::backend::{Backend, Runner, Submission, Waking};
use crate::status::Status;

const GATE: usize = 50;

#[test]
fn a_wait_whose_signal_is_in_a_ring_goes_into_a_ring_at_once() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(1)).unwrap();
    scheduler.submit(fake.job(2).on(1).after(&[1])).unwrap();
    assert_eq!([fake.ring(0), fake.ring(1)], [[1], [2]]);
    assert!(!fake.step(1), "the ring was not given the wait");
    run_to_rest(&scheduler);
    assert_eq!(fake.ran(), [1, 2]);
}

#[test]
fn a_waiter_ahead_of_its_signaller_stays_out_of_the_ring_until_that_is_in() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(3).after(&[2])).unwrap();
    scheduler.submit(fake.job(2).after(&[1])).unwrap();
    follow_news(&scheduler);
    assert!(fake.ring(0).is_empty());
    scheduler.submit(fake.job(1)).unwrap();
    follow_news(&scheduler);
    assert_eq!(fake.ring(0), [1, 2, 3]);
}

#[test]
fn a_lower_value_of_the_same_semaphore_does_not_release_a_waiter() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(Submission { waits: vec![(1, 2)], ..fake.job(3) }).unwrap();
    scheduler.submit(fake.job(1)).unwrap();
    run_to_rest(&scheduler);
    assert_eq!(fake.ran(), [1]);
    scheduler.submit(Submission { signals: vec![(1, 2)], ..fake.job(2) }).unwrap();
    run_to_rest(&scheduler);
    assert_eq!(fake.ran(), [1, 2, 3]);
}

#[test]
fn held_work_lets_other_work_pass_and_then_starts_oldest_first() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(1).after(&[GATE])).unwrap();
    scheduler.submit(fake.job(2).after(&[GATE])).unwrap();
    scheduler.submit(fake.job(3)).unwrap();
    follow_news(&scheduler);
    fake.signal(GATE);
    follow_news(&scheduler);
    assert_eq!(fake.ring(0), [3, 1, 2]);
}

#[test]
fn host_work_and_foreign_waits_need_the_signal_itself() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(Submission { signals: vec![(1, 1), (FOREIGN, 1)], ..fake.job(1) }).unwrap();
    scheduler.submit(fake.job(2).run_by(Runner::Host).after(&[1])).unwrap();
    scheduler.submit(fake.job(3).on(1).after(&[FOREIGN])).unwrap();
    follow_news(&scheduler);
    assert_eq!((fake.ran(), fake.ring(1)), (vec![], vec![]));
    run_to_rest(&scheduler);
    assert_eq!(fake.ran(), [1, 2, 3]);
}

#[test]
fn a_full_ring_holds_work_until_a_flight_is_retired() {
    let (fake, scheduler) = Fake::with_scheduler();
    (0..=RING_SIZE).for_each(|name| scheduler.submit(fake.job(name)).unwrap());
    follow_news(&scheduler);
    assert_eq!(fake.ring(0), Vec::from_iter(0..RING_SIZE));
    fake.step(0);
    scheduler.retire();
    follow_news(&scheduler);
    assert_eq!(fake.ring(0), Vec::from_iter(1..=RING_SIZE));
}

#[test]
fn a_full_ring_with_no_flight_is_waited_for_since_no_retirement_will_come() {
    let (fake, scheduler) = Fake::with_scheduler();
    fake.world().is_draining = true;
    scheduler.submit(fake.job(1)).unwrap();
    scheduler.submit(fake.job(2)).unwrap();
    scheduler.submit(fake.job(3).on(1)).unwrap();
    assert_eq!([fake.ring(0), fake.ring(1)], [[1], [3]]);
}

#[test]
fn only_the_receipt_of_a_success_is_recycled() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(1).failing(IREE_STATUS_ABORTED)).unwrap();
    scheduler.submit(fake.job(2).after(&[1])).unwrap();
    scheduler.submit(fake.job(3)).unwrap();
    run_to_rest(&scheduler);
    scheduler.submit(fake.job(4)).unwrap();
    scheduler.wait_in_person(|| Waking::Lost(Status::from_code(IREE_STATUS_UNAVAILABLE)));
    assert_eq!(fake.shown(4), Some(Err(IREE_STATUS_UNAVAILABLE)));
    assert_eq!(fake.world().recycled, [3]);
}

#[test]
fn signals_show_oldest_first_and_after_their_resources_are_gone() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(1).on(1)).unwrap();
    scheduler.submit(fake.job(2).after(&[1])).unwrap();
    scheduler.submit(fake.job(3).on(1).after(&[2])).unwrap();
    assert!(fake.step(1) && fake.step(0) && fake.step(1));
    fake.world().events.clear();
    scheduler.retire();
    let expected = [1, 2, 3]
        .map(|name| [Event::Concluded(name, Ok(())), Event::Dropped(name), Event::Shown(name)]);
    assert_eq!(fake.world().events, expected.as_flattened());
}

#[test]
fn a_busy_ring_does_not_delay_the_signals_of_the_other() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(1)).unwrap();
    scheduler.submit(fake.job(2).on(1)).unwrap();
    fake.step(1);
    scheduler.wait_in_person(|| Waking::Normal);
    assert_eq!([1, 2].map(|name| fake.shown(name)), [None, Some(Ok(()))]);
}

#[test]
fn a_callback_may_submit_and_retire_and_signals_stay_in_order() {
    let (fake, scheduler) = Fake::with_scheduler();
    let (inner, next) = (scheduler.clone(), fake.job(3));
    let callback = move || {
        inner.submit(next).unwrap();
        inner.settle();
    };
    scheduler.submit(fake.job(1).on_drop(callback)).unwrap();
    scheduler.submit(fake.job(2)).unwrap();
    assert!(fake.step(0) && fake.step(0));
    run_to_rest(&scheduler);
    let mut events = fake.world().events.clone();
    events.retain(|event| matches!(event, Event::Shown(_)));
    assert_eq!(events, [1, 2, 3].map(Event::Shown));
}

#[test]
fn a_failure_reaches_every_dependant_wherever_it_is_and_no_other_work() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(1).failing(IREE_STATUS_ABORTED)).unwrap();
    scheduler.submit(fake.job(2).on(1).after(&[1])).unwrap();
    scheduler.submit(fake.job(3).run_by(Runner::User).after(&[2])).unwrap();
    // Its other wait is never met.
    scheduler.submit(fake.job(4).after(&[GATE, 3])).unwrap();
    run_to_rest(&scheduler);
    scheduler.submit(fake.job(5).after(&[4])).unwrap();
    assert_eq!([1, 2, 3, 4, 5].map(|name| fake.shown(name)), [Some(Err(IREE_STATUS_ABORTED)); 5]);
    scheduler.submit(fake.job(6)).unwrap();
    run_to_rest(&scheduler);
    assert_eq!((fake.ran(), fake.shown(6)), (vec![1, 6], Some(Ok(()))));
}

#[test]
fn a_refusal_is_returned_at_once_or_else_fails_the_signals() {
    let (fake, scheduler) = Fake::with_scheduler();
    let refusal = scheduler.submit(fake.job(1).refused()).unwrap_err();
    assert_eq!(refusal.code(), IREE_STATUS_INVALID_ARGUMENT);
    scheduler.submit(fake.job(2).refused().after(&[GATE])).unwrap();
    scheduler.submit(fake.job(3).after(&[1])).unwrap();
    fake.signal(GATE);
    run_to_rest(&scheduler);
    let shown = [1, 2, 3].map(|name| fake.shown(name));
    assert_eq!(shown, [None, Some(Err(IREE_STATUS_INVALID_ARGUMENT)), None]);
    assert!(fake.ring(0).is_empty());
}

#[test]
fn a_lack_of_memory_is_an_error_only_once_the_rings_are_empty() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(1)).unwrap();
    scheduler.submit(fake.job(2).needing_memory()).unwrap();
    follow_news(&scheduler);
    assert_eq!(fake.shown(2), None);
    run_to_rest(&scheduler);
    assert_eq!(fake.shown(2), Some(Err(IREE_STATUS_RESOURCE_EXHAUSTED)));
}

#[test]
fn a_loss_that_a_waiter_finds_fails_all_unfinished_work_and_refuses_more() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(1)).unwrap();
    scheduler.submit(fake.job(2)).unwrap();
    scheduler.submit(fake.job(3).after(&[GATE])).unwrap();
    follow_news(&scheduler);
    fake.step(0);
    scheduler.wait_in_person(|| Waking::Lost(Status::from_code(IREE_STATUS_UNAVAILABLE)));
    follow_news(&scheduler);
    let lost = Some(Err(IREE_STATUS_UNAVAILABLE));
    assert_eq!([1, 2, 3].map(|name| fake.shown(name)), [Some(Ok(())), lost, lost]);
    assert_eq!(scheduler.submit(fake.job(4)).unwrap_err().code(), IREE_STATUS_UNAVAILABLE);
}

#[test]
fn the_work_for_each_held_submission_does_not_grow_with_their_number() {
    const COUNT: u64 = 500;
    const CHAIN: usize = 60;
    for pattern in ["forward", "backward", "stepwise", "fan", "host"] {
        let (fake, scheduler) = Fake::with_scheduler();
        for step in 1..=COUNT {
            let step = if pattern == "backward" { COUNT + 1 - step } else { step };
            let wait = match pattern {
                "stepwise" => (GATE, step),
                "fan" => (GATE, 1),
                _ => (CHAIN, step),
            };
            let runner = if pattern == "host" { Runner::Host } else { Runner::Ring };
            let job = fake.job(1000 + step as usize).run_by(runner);
            scheduler
                .submit(Submission { waits: vec![wait], signals: vec![(CHAIN, step + 1)], ..job })
                .unwrap();
            follow_news(&scheduler);
        }
        fake.signal(CHAIN);
        for step in 1..=COUNT {
            fake.resolve(&(GATE, step), &Ok(()));
            run_to_rest(&scheduler);
        }
        assert_eq!(fake.ran(), Vec::from_iter(1001..=1000 + COUNT as usize), "{pattern}");
        let readings = fake.world().readings;
        assert!(readings < 10 * COUNT as usize, "{pattern}: {readings}");
    }
}
