//! The service thread's sleeps, and its end.

use std::sync::mpsc;
use std::thread;

use iree_sys::*;

use super::fake::{Event, Fake};
use crate::scheduler::backend::{Runner, Waking};
use crate::scheduler::service::Service;
use crate::sync::lock;

const GATE: usize = 50;

#[test]
fn the_thread_leaves_a_sleep_on_the_device_for_a_signal_and_for_the_other_ring() {
    let (fake, scheduler) = Fake::with_scheduler();
    let mut service = Service::start(&scheduler).unwrap();
    scheduler.submit(fake.job(1)).unwrap();
    fake.wait_until(|world| world.has_sleeper);
    scheduler.submit(fake.job(2).on(1)).unwrap();
    fake.step(1);
    fake.wait_until(|world| world.shown(2).is_some());

    scheduler.submit(fake.job(3).run_by(Runner::Host).after(&[GATE])).unwrap();
    fake.wait_until(|world| world.has_sleeper);
    fake.signal(GATE);
    fake.wait_until(|world| world.shown(3).is_some());
    fake.step(0);
    service.stop(());
    assert_eq!(fake.ran(), [2, 3, 1]);
}

#[test]
fn the_thread_takes_over_from_a_waiter_that_has_given_up() {
    let (fake, scheduler) = Fake::with_scheduler();
    let mut service = Service::start(&scheduler).unwrap();
    scheduler.submit(fake.job(1)).unwrap();
    fake.wait_until(|world| world.sleeps == 1);
    scheduler.wait_in_person(|| Waking::Normal);
    // This wakes the thread, which dozes because of the waiter. Nothing wakes it again.
    scheduler.submit(fake.job(2).on(1)).unwrap();
    fake.wait_until(|world| world.sleeps == 2);
    assert!(fake.step(0) && fake.step(1));
    fake.wait_until(|world| world.shown(1).and(world.shown(2)) == Some(Ok(())));
    service.stop(());
}

#[test]
fn a_thread_that_cannot_sleep_on_the_device_keeps_looking_even_after_a_waiter() {
    let (fake, scheduler) = Fake::with_scheduler();
    let mut service = Service::start(&scheduler).unwrap();
    scheduler.submit(fake.job(1)).unwrap();
    fake.wait_until(|world| world.sleeps == 1);
    scheduler.wait_in_person(|| Waking::Normal);
    fake.change(|world| world.cannot_sleep = true);
    fake.wait_until(|world| world.sleeps >= 3);
    assert!(fake.step(0));
    fake.wait_until(|world| world.shown(1).is_some());
    assert_eq!(fake.shown(1), Some(Ok(())));
    service.stop(());
}

#[test]
fn memory_that_is_freed_with_no_news_is_found() {
    let (fake, scheduler) = Fake::with_scheduler();
    scheduler.submit(fake.job(1)).unwrap();
    scheduler.submit(fake.job(2).needing_memory()).unwrap();
    let mut service = Service::start(&scheduler).unwrap();
    fake.wait_until(|world| world.has_sleeper);
    fake.world().has_memory = true;
    fake.wait_until(|world| world.ring(0) == [1, 2]);
    assert!(fake.step(0) && fake.step(0));
    service.stop(());
    assert_eq!(fake.shown(2), Some(Ok(())));
}

#[test]
fn a_loss_that_the_thread_finds_fails_all_work() {
    let (fake, scheduler) = Fake::with_scheduler();
    let mut service = Service::start(&scheduler).unwrap();
    scheduler.submit(fake.job(1)).unwrap();
    scheduler.submit(fake.job(2).after(&[GATE])).unwrap();
    fake.change(|world| world.is_lost = true);
    fake.wait_until(|world| world.shown(1).and(world.shown(2)).is_some());
    assert_eq!([1, 2].map(|name| fake.shown(name)), [Some(Err(IREE_STATUS_UNAVAILABLE)); 2]);
    service.stop(());
}

#[test]
fn stopping_finishes_what_can_run_but_for_users_functions_and_cancels_the_rest() {
    const KEPT: usize = 9;
    let (fake, scheduler) = Fake::with_scheduler();
    let mut service = Service::start(&scheduler).unwrap();
    scheduler.submit(fake.job(1)).unwrap();
    scheduler.submit(fake.job(2).run_by(Runner::Host).after(&[1])).unwrap();
    scheduler.submit(fake.job(3).run_by(Runner::User).after(&[1])).unwrap();
    scheduler.submit(fake.job(4).after(&[GATE])).unwrap();
    let kept = fake.job(KEPT);
    let stopper = thread::spawn(move || service.stop(kept));
    fake.wait_until(|world| world.shown(3).is_some());
    assert!(lock(&scheduler.state).is_busy() && !stopper.is_finished());
    fake.step(0);
    stopper.join().unwrap();

    let (done, cancelled) = (Some(Ok(())), Some(Err(IREE_STATUS_CANCELLED)));
    assert_eq!([1, 2, 3, 4].map(|name| fake.shown(name)), [done, done, cancelled, cancelled]);
    assert_eq!(fake.ran(), [1, 2]);
    assert_eq!(fake.world().events.last(), Some(&Event::Dropped(KEPT)));
}

#[test]
fn a_callback_on_the_service_thread_may_stop_it() {
    let (fake, scheduler) = Fake::with_scheduler();
    let mut service = Service::start(&scheduler).unwrap();
    scheduler.submit(fake.job(2).run_by(Runner::User).after(&[1])).unwrap();
    scheduler.submit(fake.job(1).run_by(Runner::User).on_drop(move || service.stop(()))).unwrap();
    fake.wait_until(|world| world.shown(2).is_some());
    let shown = [1, 2].map(|name| fake.shown(name));
    assert_eq!(shown, [Some(Ok(())), Some(Err(IREE_STATUS_CANCELLED))]);
}

#[test]
fn a_callback_on_a_retiring_thread_may_stop_the_service() {
    let (fake, scheduler) = Fake::with_scheduler();
    // The service starts inside the callback, so it cannot be the one that retires.
    let (inner, (stopped, has_stopped)) = (scheduler.clone(), mpsc::channel());
    let callback = move || {
        Service::start(&inner).unwrap().stop(());
        stopped.send(()).unwrap();
    };
    scheduler.submit(fake.job(1).on_drop(callback)).unwrap();
    scheduler.submit(fake.job(2).after(&[GATE])).unwrap();
    fake.step(0);
    thread::spawn(move || scheduler.retire());
    fake.wait_until(|world| world.shown(2).is_some());
    has_stopped.try_recv().unwrap();
    let shown = [1, 2].map(|name| fake.shown(name));
    assert_eq!(shown, [Some(Ok(())), Some(Err(IREE_STATUS_CANCELLED))]);
}
