//! What is different on Radiance as built, in a guest with `--bus as-built`.

use std::fs::File;

use libnpu::{BufferOptions, Command, Counters, Device, Dispatch, ErrorKind::*};
use memmap2::{MmapOptions, MmapRaw};
use muon::launch::{Grid, Plan, Teams};
use nix::errno::Errno;
use nix::unistd::{Uid, seteuid};
use npu_tests::guest::*;
use npu_tests::raw::Node;
use npu_tests::*;
use uapi::hw::*;
use uapi::ioctl::*;
use uapi::request::*;

const STORE_FOR_EVER: &str = "lw t0, 0(a0); li t1, 7; sw t1, 0(t0); .spin: j .spin";

const FIRST_RELEASE: &[u8] = include_bytes!("released/1/kernels.elf");

fn examples() -> Vec<u8> {
    std::fs::read(std::env::var("NPU_EXAMPLES").expect("NPU_EXAMPLES")).unwrap()
}

fn clusters() -> u32 {
    open().capabilities().geometry.clusters
}

#[test]
fn what_is_missing_is_said_and_callers_fall_back() {
    let rig = open();
    let has = rig.capabilities();
    let features =
        [has.isolation, has.fault_reports, has.coherent_cores, has.interrupts, has.pinning];
    assert_eq!((features, has.dma_buf, has.emulated), ([false; 5], false, true));

    let memory = libnpu::HostMemory::new(100).unwrap();
    let refused = rig.pin(memory, BufferOptions::new()).unwrap_err();
    assert_eq!(refused.error.kind(), Unsupported);
    rig.import(refused.memory, BufferOptions::new()).unwrap();
    assert_refused(rig.read_register(BARE_REG_HOLD), Unsupported, "no register to read");

    let (passing, sample) = (rig.program("tohost zero"), rig.allocate(256).unwrap());
    rig.run(&[Command::dispatch(&passing), Command::sample(&sample)]).unwrap();
    let counters = Counters::read(&sample).unwrap();
    assert_eq!(
        (counters.dispatches(), counters.passes(), counters.warp_instructions()),
        (Some(1), Some((has.geometry.clusters * has.geometry.cores).into()), None)
    );
}

#[test]
fn the_tools_work_and_say_what_they_cannot_know() {
    let program = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&program, muon::assemble("tohost zero").unwrap().to_elf().unwrap()).unwrap();
    let run = format!("run {}", program.path().display());
    for (arguments, part) in [
        ("info", "as built"),
        ("regs", "0x014  CORE1_FINISHED"),
        ("bench --time-ms 1 --json", "idle_share_of_a_core"),
        ("selftest", "dispatch   ok"),
        (&run, "pass on"),
    ] {
        let output = npu(arguments);
        assert!(output.contains(part), "{arguments}: {output}");
    }
}

#[test]
fn there_is_one_opener_who_must_be_privileged() {
    let rig = open();
    assert_refused(Device::open(URI), Exhausted, "one client at a time");
    drop(rig);
    std::fs::set_permissions("/dev/npu0", std::os::unix::fs::PermissionsExt::from_mode(0o666))
        .unwrap();
    in_child(|| {
        seteuid(Uid::from_raw(1000)).unwrap();
        assert_refused(Device::open(URI), PermissionDenied, "needs CAP_SYS_RAWIO");
    });
}

#[test]
fn the_module_maps_its_windows_and_nothing_else() {
    let (clusters, memory) = (u64::from(clusters() * BARE_CLUSTER_SIZE), ADDRESS_SPACE_SIZE);
    let node = Node::open();
    for (offset, size, is_allowed) in [
        (MMAP_DOORBELL, 4096, false),
        (MMAP_REGISTERS, 4096, true),
        (MMAP_REGISTERS, 8192, false),
        (MMAP_BARE_CLUSTERS + clusters - 4096, 4096, true),
        (MMAP_BARE_CLUSTERS + clusters, 4096, false),
        (MMAP_BARE_MEMORY - 4096, 8192, false),
        (MMAP_BARE_MEMORY + memory - 4096, 4096, true),
        (MMAP_BARE_MEMORY + memory - 4096, 8192, false),
    ] {
        assert_eq!(node.map(offset, size).is_ok(), is_allowed, "{size} at {offset:#x}");
    }
    let outcome = node.call_at(IOCTL_FENCE_NOTIFY, [0; 8].as_mut_ptr());
    assert_eq!(outcome, Err(Errno::ENOTTY));
}

/// Otherwise the other tests could not tell a host that leaves the flushes out.
#[test]
fn the_emulator_keeps_stores_from_the_host_until_a_flush() {
    let (clusters, cluster_size) = (clusters() as usize, BARE_CLUSTER_SIZE as usize);
    let node = File::options().read(true).write(true).open("/dev/npu0").unwrap();
    let map = |offset, size| MmapOptions::new().offset(offset).len(size).map_raw(&node).unwrap();
    let control = map(MMAP_REGISTERS, 4096);
    let clusters: Vec<_> = (0..clusters)
        .map(|index| map(MMAP_BARE_CLUSTERS + (index * cluster_size) as u64, cluster_size))
        .collect();
    let memory = map(MMAP_BARE_MEMORY + u64::from(muon::chip::RESET_PC), 4096);
    let word =
        |window: &MmapRaw, offset: usize| window.as_mut_ptr().wrapping_add(offset).cast::<u32>();
    // SAFETY: each offset is aligned and within its mapping, to which there is no reference.
    let write = |window, offset, value| unsafe { word(window, offset).write_volatile(value) };
    // SAFETY: likewise.
    let result = || unsafe { word(&memory, 0x100).read_volatile() };

    let image = muon::assemble("li t0, 7; sw t0, 0x10000100(zero); .spin: j .spin").unwrap();
    for (index, bytes) in image.segments[0].data.as_chunks().0.iter().enumerate() {
        write(&memory, 4 * index, u32::from_le_bytes(*bytes));
    }
    write(&memory, 0x100, 0);
    write(&control, BARE_REG_HOLD as usize, 0);
    std::thread::sleep(10 * MOMENT);
    write(&control, BARE_REG_HOLD as usize, 1);
    std::thread::sleep(10 * MOMENT);
    assert_eq!(result(), 0);
    for cluster in &clusters {
        (0..4).for_each(|cache| write(cluster, 0x8_0200 + 0x100 * cache, 1));
    }
    eventually(|| result() == 7);
}

#[test]
fn an_open_points_the_clusters_back_at_their_memory() {
    let mut cluster = Node::open().map(MMAP_BARE_CLUSTERS, 1 << 20).unwrap();
    // SAFETY: the register is aligned and within the mapping.
    unsafe {
        cluster.as_mut_ptr().add(BARE_CLUSTER_BASE as usize).cast::<u64>().write_volatile(1 << 40)
    };
    drop(cluster);
    assert_eq!(open().lanes("li a0, 5"), [5; 16]);
}

#[test]
fn a_program_that_hangs_is_stopped_and_flushed_and_the_next_one_works() {
    let rig = open();
    let (program, target) = (rig.program(STORE_FOR_EVER), rig.allocate(4).unwrap());
    let arguments = [(&target).into()];
    let dispatch = Dispatch::new(&program).arguments(&arguments).timeout(10 * MOMENT);
    let error = rig.run(&[Command::dispatch(dispatch)]).unwrap_err();
    assert_blind_watchdog(&error, 10 * MOMENT);
    assert_eq!(words(&target), [7]);

    rig.restart().unwrap();
    drop(program);
    assert_eq!(rig.lanes("li a0, 5"), [5; 16]);
}

#[test]
fn a_grid_outlasts_the_watchdog() {
    const WATCHDOG_MS: u64 = 2000;
    let _watchdog = set("/sys/module/npu_as_built/parameters/watchdog_ms", WATCHDOG_MS);
    let rig = open();
    let executable = rig.load(&examples()).unwrap();
    let (kernel, sample) =
        (executable.kernel("vector_add").unwrap(), rig.allocate(Counters::SIZE).unwrap());
    let mut before = 0;
    for groups in (16..24).map(|power| 1_u32 << power) {
        // It doubles in place, so a workgroup that runs twice shows too.
        let data = rig.buffer(&1_f32.to_le_bytes().repeat(16 * groups as usize));
        let arguments = [(&data).into(), (&data).into(), (&data).into(), (16 * groups).into()];
        let grid = Dispatch::kernel(&kernel, [groups, 1, 1]).arguments(&arguments);
        rig.run(&[Command::dispatch(grid), Command::sample(&sample)]).unwrap();
        assert!(words(&data).into_iter().all(|word| word == 2_f32.to_bits()));

        let after = Counters::read(&sample).unwrap().cores_ns().unwrap();
        if after - std::mem::replace(&mut before, after) > WATCHDOG_MS * 1_000_000 {
            return;
        }
    }
    panic!("no grid was long enough");
}

#[test]
fn a_killed_client_leaves_neither_running_cores_nor_stores_for_the_next() {
    let (address, started) = (0x10_0000, Progress::new());
    let at = BufferOptions::new().at(address);
    let child = spawn(|| {
        let rig = open();
        let (program, target) = (rig.program(STORE_FOR_EVER), rig.allocate_with(4, at).unwrap());
        let arguments = [(&target).into()];
        let dispatch = Command::dispatch(Dispatch::new(&program).arguments(&arguments));
        rig.queue.submit(&[], &[dispatch], &[]).unwrap();
        eventually(|| rig.read_register(BARE_REG_FINISHED).unwrap() == 0);
        std::thread::sleep(10 * MOMENT);
        started.advance();
        std::thread::sleep(PATIENCE);
    });
    eventually(|| started.get() == 1);
    kill(child);

    let control = Node::open().map(MMAP_REGISTERS, 4096).unwrap();
    // SAFETY: the register is aligned and within the mapping.
    let finished = unsafe { control.as_ptr().add(8).cast::<u32>().read_volatile() };
    assert_eq!(finished, 1);
    drop(control);
    let rig = open();
    let same_place = rig.allocate_with(4, at).unwrap();
    rig.lanes("nop");
    assert_eq!(words(&same_place), [0]);
}

#[test]
fn the_word_at_the_reset_address_is_its_owners_whenever_the_host_looks() {
    let rig = open();
    let (program, done) = (rig.program("nop; tmc zero"), rig.create_fence().unwrap());
    let first = program.memory(muon::chip::RESET_PC.into(), 8).unwrap();
    let original = first.to_vec().unwrap();
    let commands = [(); 50].map(|()| Command::dispatch(&program));
    rig.queue.submit(&[], &commands, &[done.at(1)]).unwrap();
    while done.value().unwrap() == 0 {
        assert_eq!(first.to_vec().unwrap(), original);
        first.write(0, &original).unwrap();
        std::thread::yield_now();
    }
}

#[test]
fn after_an_unbind_work_fails_and_results_can_still_be_read() {
    let rig = open();
    let (program, kept) = (rig.program("tmc zero"), rig.buffer(b"kept"));
    let (never, node) = (rig.create_fence().unwrap(), function());
    let (watch, driver) = (rig.watch_all(&[never.at(1)]).unwrap(), node.join("driver"));
    let (driver, name) = (std::fs::canonicalize(driver).unwrap(), node.file_name().unwrap());
    std::fs::write(driver.join("unbind"), name.as_encoded_bytes()).unwrap();
    assert!(is_readable(&watch, PATIENCE));
    assert_refused(rig.dispatch(&program, &[]), DeviceLost, "gone");
    assert_eq!(kept.to_vec().unwrap(), b"kept");
    assert_refused(Device::open("radiance://"), NotFound, "platform device 41000000.npu");

    std::fs::write(driver.join("bind"), name.as_encoded_bytes()).unwrap();
    assert_refused(Device::open(URI), Exhausted, "one client at a time");
    drop((program, kept, watch, never, rig));
    open().check_works();
}

#[test]
fn cores_that_share_a_line_lose_each_others_stores() {
    let rig = open();
    let program = rig.program(
        "csrr t0, cluster; bnez t0, .end; csrr t0, core; slli t0, t0, 2; li t1, 1; sw t1, pair(t0)
         li t1, 2; barrier zero, t1; fence; .end: tmc zero; .data; pair: .word 0, 0",
    );
    rig.dispatch(&program, &[]).unwrap();
    assert_eq!(words(&program.symbol("pair").unwrap()).iter().sum::<u32>(), 1);
}

#[test]
fn the_first_releases_start_up_code_hangs_the_cores_and_so_is_refused() {
    let rig = open();
    assert_refused(rig.load(FIRST_RELEASE), BadExecutable, "build it again");

    // This does what the loader would have done.
    let image = muon::Image::parse(FIRST_RELEASE).unwrap();
    let note = image.note.as_ref().unwrap();
    let export = note.exports.iter().find(|it| it.name == "vector_add").unwrap();
    let [code, stacks, data] = [(); 3].map(|()| rig.allocate(1 << 20).unwrap());
    code.write(0, &image.segments[0].data).unwrap();
    let clusters = rig.capabilities().geometry.clusters;
    let teams = Teams { clusters, cores: 2, per_cluster: 1, is_wide: true, places: 16, run: 1 };
    let [image, stacks_at] = [&code, &stacks].map(|it| it.address() as u32);
    let plan = Plan {
        export,
        image,
        stacks: stacks_at,
        constants: 0,
        teams,
        fallback: 0,
        must_fence: true,
    };
    let plan = rig.buffer(&plan.to_bytes(note));
    let enter = rig.program("lw t0, 0(a0); addi a0, a0, 4; jalr zero, 0(t0)");
    let add = |groups: u32| {
        let header =
            muon::launch::header(note, plan.address() as u32, Grid::Direct([groups, 1, 1]));
        let rest = [(&data).into(), (&data).into(), (&data).into(), (16 * groups).into()];
        let arguments = [&[image.into()][..], &header, &rest].concat();
        rig.run(&[Command::dispatch(
            Dispatch::new(&enter).arguments(&arguments).timeout(50 * MOMENT),
        )])
    };
    data.write(0, &1_f32.to_le_bytes()).unwrap();
    add(1).unwrap();
    assert_eq!(words(&data)[0], 2_f32.to_bits());
    assert_blind_watchdog(&add(64).unwrap_err(), 50 * MOMENT);
}

#[test]
fn a_failing_verdict_fails_the_command() {
    let program = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&program, muon::assemble("li t0, 3; tohost t0").unwrap().to_elf().unwrap())
        .unwrap();
    let output = std::process::Command::new("npu").arg("run").arg(program.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stdout).contains("failing verdict 3"));
}

#[test]
fn the_divider_ignores_the_dynamic_rounding_mode() {
    let third = |mode| {
        open().lanes(&format!(
            "csrrwi zero, frm, 1; li t0, 0x3f800000; li t1, 0x40400000; fdiv.s a0, t0, t1{mode}"
        ))[0]
    };
    assert_eq!([third(""), third(", rtz")], [0x3eaa_aaab, 0x3eaa_aaaa]);
}
