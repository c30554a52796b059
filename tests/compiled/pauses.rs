//! Grids that outlast the watchdog, on emulators that have a short one.

use std::time::Duration;

use libnpu::{Argument, Command, Counters, Device, Dispatch, FaultKind, Grid, Kernel};
use npu_tests::*;

use crate::{build, word_buffer};

const WATCHDOG: Duration = Duration::from_millis(400);
const GRID: [u32; 3] = [50, 40, 10];
const GROUPS: usize = 20_000;

/// Each workgroup is slow until the host sets a flag, and then adds to its own words. So one that
/// runs twice shows as well as one that never does.
const KERNELS: &str = "
    #ifndef ROUNDS
    #define ROUNDS 300
    #endif
    static uint32_t dawdle(const volatile uint32_t *hurry) {
        for (int round = 0; round < ROUNDS && !*hurry; round++) {
            muon_fence();
            for (int step = 0; step < 10; step++)
                __asm__ volatile(\"nop\");
        }
        return muon_workgroup_id(0) + 50 * (muon_workgroup_id(1) + 40 * muon_workgroup_id(2));
    }
    MUON_SCALAR_KERNEL(1) void scalar(const volatile uint32_t *hurry, uint32_t (*out)[16]) {
        uint32_t group = dawdle(hurry);
        for (uint32_t lane = 0; lane < 16; lane++)
            out[group][lane] += 16 * group + lane;
    }
    MUON_KERNEL(1) void lanes(const volatile uint32_t *hurry, uint32_t (*out)[16]) {
        uint32_t group = dawdle(hurry);
        out[group][muon_lane_id()] += 16 * group + muon_lane_id();
    }
    MUON_SHARED uint32_t passed[16];
    MUON_KERNEL(3) void warps(const volatile uint32_t *hurry, uint32_t (*out)[16]) {
        uint32_t group = dawdle(hurry), lane = muon_lane_id();
        if (muon_warp_id() == 1)
            muon_shared_store(&passed[lane], 16 * group + lane);
        muon_barrier();
        if (muon_warp_id() == 2)
            out[group][lane] += muon_shared_load(&passed[lane]);
    }
    MUON_SCALAR_KERNEL(1) void endless(volatile uint32_t *count) {
        while (muon_workgroup_id(0) == 40)
            ++*count;
    }
    MUON_KERNEL(2) void deadlock(void) {
        if (muon_workgroup_id(0) == 40 && muon_warp_id() == 1)
            muon_barrier();
    }
    MUON_SCALAR_KERNEL(1) void race(const volatile uint32_t *hurry, volatile uint32_t *word) {
        uint32_t group = dawdle(hurry);
        if (group == 0 || group == 19999)
            *word = group;
    }";

fn open(settings: &str) -> Rig {
    let uri = format!("radiance://direct?watchdog_ms={}&{settings}", WATCHDOG.as_millis());
    Rig::on(Device::open(&uri).unwrap())
}

/// Runs `commands`, and lets them hurry once they have lasted for two of the watchdog's times.
fn outlast(rig: &Rig, hurry: &libnpu::Buffer, commands: &[Command]) -> libnpu::Result<()> {
    let done = rig.create_fence().unwrap();
    hurry.write(0, &[0; 4]).unwrap();
    rig.queue.submit(&[], commands, &[done.at(1)]).unwrap();
    match done.wait(1, 2 * WATCHDOG) {
        Err(error) if error.kind() == libnpu::ErrorKind::Timeout => {}
        early => panic!("it ended too soon: {early:?}"),
    }
    // The host's own store could land between two lanes' loads, and the checker would say so.
    let other = rig.create_queue().unwrap();
    other.submit(&[], &[Command::fill(hurry, &[1])], &[]).unwrap();
    done.wait(1, PATIENCE)
}

fn dispatch<'a>(kernel: &'a Kernel, arguments: &'a [Argument<'a>]) -> Command<'a> {
    Command::dispatch(Dispatch::kernel(kernel, GRID).arguments(arguments))
}

#[track_caller]
fn assert_each_ran(times: u32, out: &libnpu::Buffer) {
    let wrong = words(out).into_iter().zip(0..).find(|&(word, index)| word != times * index);
    assert_eq!(wrong, None);
}

#[test]
fn every_workgroup_of_a_long_grid_runs_once() {
    for (settings, rounds) in
        [("clusters=2", 20_000), ("cores=1", 20_000), ("translate=0", 1000), ("check=1", 3)]
    {
        let file = build(KERNELS, &format!("-DROUNDS={rounds}"));
        let rig = open(settings);
        let (executable, hurry) = (rig.load(&file).unwrap(), rig.allocate(4).unwrap());
        for name in ["scalar", "lanes", "warps"] {
            let (kernel, out) =
                (executable.kernel(name).unwrap(), rig.allocate(64 * GROUPS).unwrap());
            outlast(&rig, &hurry, &[dispatch(&kernel, &[(&hurry).into(), (&out).into()])])
                .unwrap_or_else(|error| panic!("{name} with {settings}: {error}"));
            assert_each_ran(1, &out);
        }
    }
}

#[test]
fn a_recorded_indirect_grid_pauses_too_and_counts_as_one_dispatch() {
    let rig = open("translate=0&threads=1");
    let kernel = rig.load(&build(KERNELS, "")).unwrap().kernel("lanes").unwrap();
    let (hurry, out) = (rig.allocate(4).unwrap(), rig.allocate(64 * GROUPS).unwrap());
    let (counts, sample) = (word_buffer(&rig, &GRID), rig.allocate(Counters::SIZE).unwrap());
    let arguments = [(&hurry).into(), libnpu::Slot::new(0, 0, out.size()).into()];
    let mut recorder = rig.recorder();
    let indirect = Dispatch::kernel(&kernel, Grid::indirect(&counts)).arguments(&arguments);
    recorder.push(Command::dispatch(indirect)).unwrap();
    let recorded = recorder.finish().unwrap();
    for times in 1..=2 {
        outlast(&rig, &hurry, &[Command::call(&recorded, &[&out]), Command::sample(&sample)])
            .unwrap();
        assert_each_ran(times, &out);
        assert_eq!(Counters::read(&sample).unwrap().dispatches(), Some(times.into()));
    }
}

#[test]
fn a_timeout_covers_all_turns_and_the_kernel_works_afterwards() {
    let rig = open("translate=0&threads=1");
    let kernel = rig.load(&build(KERNELS, "")).unwrap().kernel("lanes").unwrap();
    let [hurry, spoilt, out] =
        [4, 64 * GROUPS, 64 * GROUPS].map(|size| rig.allocate(size).unwrap());
    let arguments = [(&hurry).into(), (&spoilt).into()];
    let limited = Dispatch::kernel(&kernel, GRID).arguments(&arguments).timeout(2 * WATCHDOG);
    let error = rig.run(&[Command::dispatch(limited)]).unwrap_err();
    assert_eq!(error.fault().unwrap().kind, FaultKind::Watchdog(2 * WATCHDOG));

    rig.restart().unwrap();
    outlast(&rig, &hurry, &[dispatch(&kernel, &[(&hurry).into(), (&out).into()])]).unwrap();
    assert_each_ran(1, &out);
}

#[test]
fn a_workgroup_that_hangs_is_still_ended_while_the_others_have_paused() {
    let rig = open("clusters=1");
    let (executable, count) = (rig.load(&build(KERNELS, "")).unwrap(), rig.allocate(4).unwrap());
    let cases: [(_, &[Argument], _); 2] = [
        ("endless", &[(&count).into()], FaultKind::Watchdog(WATCHDOG)),
        ("deadlock", &[], FaultKind::Deadlock),
    ];
    for (name, arguments, kind) in cases {
        let error = crate::launch(&rig, &executable, name, [i32::MAX as u32, 1, 1], arguments);
        let error = error.unwrap_err();
        assert_eq!(error.fault().unwrap().kind, kind, "{error}");
        rig.restart().unwrap();
        crate::launch(&rig, &executable, name, [40, 1, 1], arguments).unwrap();
    }
}

#[test]
fn the_checker_finds_a_race_between_two_turns() {
    let rig = open("check=1");
    // Under the checker, as on the chip, the warps take turns at each fence.
    let kernel = rig.load(&build(KERNELS, "-DROUNDS=3")).unwrap().kernel("race").unwrap();
    let (hurry, word) = (rig.allocate(4).unwrap(), rig.allocate(4).unwrap());
    let error = outlast(&rig, &hurry, &[dispatch(&kernel, &[(&hurry).into(), (&word).into()])]);
    let error = error.unwrap_err();
    let findings = &error.fault().unwrap().findings;
    assert!(matches!(&findings[..], [race] if matches!(race.kind, FaultKind::Race(_))), "{error}");
}
