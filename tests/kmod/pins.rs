//! Pinning every kind of memory, and giving it back only when the device has let go.

use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use libnpu::{Buffer, BufferOptions, Command, ErrorKind::*, HostMemory};
use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use npu_tests::guest::*;
use npu_tests::raw::Node;
use npu_tests::steady::{Client, beside_a_steady_client};
use npu_tests::*;
use uapi::init;
use uapi::ioctl::BufferPin;
use uapi::request::IOCTL_BUFFER_PIN;

const SIZE: usize = 2 << 20;

/// The mapping must outlive `rig`.
fn pin(rig: &Rig, mapping: &MmapRaw, options: BufferOptions) -> libnpu::Result<Buffer> {
    let memory =
        NonNull::slice_from_raw_parts(NonNull::new(mapping.as_mut_ptr()).unwrap(), mapping.len());
    // SAFETY: the callers keep the mapping, and make no reference to it.
    unsafe { rig.pin_borrowed(memory, options) }
}

fn sized(file: impl Into<File>) -> File {
    let file = file.into();
    file.set_len(SIZE as u64).unwrap();
    file
}

fn is_linux_6_1() -> bool {
    read("/proc/sys/kernel/osrelease").starts_with("6.1.")
}

fn memfd() -> File {
    sized(memfd_create("test", MFdFlags::empty()).unwrap())
}

#[test]
fn each_kind_of_memory_is_pinned_or_refused_by_name() {
    let _huge_pages = set("/proc/sys/vm/nr_hugepages", 1);
    // On 6.1, a shared folder cannot map a file that has no name.
    let named = tempfile::NamedTempFile::new_in(".").unwrap();
    let (baseline, on_disk) = (pinned_pages(), sized(named.reopen().unwrap()));
    on_disk.write_all_at(&noise(SIZE, 1), 0).unwrap();
    let anonymous =
        |options: &mut MmapOptions| MmapRaw::from(options.len(SIZE).map_anon().unwrap());
    let writable = [
        anonymous(&mut MmapOptions::new()),
        anonymous(MmapOptions::new().huge(None)),
        MmapRaw::map_raw(&memfd()).unwrap(),
    ];
    let (weights, dirtied) = (
        MmapOptions::new().map_raw_read_only(&on_disk).unwrap(),
        MmapRaw::map_raw(&on_disk).unwrap(),
    );

    let rig = open();
    assert_refused(pin(&rig, &weights, BufferOptions::new()), Unsupported, "memory of this kind");
    let source = pin(&rig, &weights, BufferOptions::new().read_only()).unwrap();
    for mapping in &writable {
        let target = pin(&rig, mapping, BufferOptions::new()).unwrap();
        rig.run(&[Command::copy(&source, &target)]).unwrap();
        assert!(target.to_vec().unwrap() == noise(SIZE, 1));
    }
    // The kernel writes this file back, and would not know of the device's later writes.
    assert_refused(pin(&rig, &dirtied, BufferOptions::new()), Unsupported, "memory of this kind");
    let scribbler = rig.program("lw t0, 0(a0); sw t0, 0(t0); tmc zero");
    assert_refused(rig.dispatch(&scribbler, &[(&source).into()]), Fault, "read-only");
    drop((scribbler, source, rig));
    assert_eq!((pinned_kib(), pinned_pages()), (0, baseline));
}

/// Memory in which a page fault waits for ever, and the descriptor that announces such a fault.
fn stalling_memory() -> (MmapRaw, File) {
    const API: libc::c_ulong = 0xc018_aa3f;
    const REGISTER: libc::c_ulong = 0xc020_aa00;
    let memory = MmapRaw::from(MmapOptions::new().len(4096).map_anon().unwrap());
    let (mut api, mut missing_pages) = ([0xaa_u64, 0, 0], [memory.as_ptr() as u64, 4096, 1, 0]);
    // SAFETY: the descriptor is new, and each call gets the words that it reads and writes.
    unsafe {
        let faults =
            Errno::result(libc::syscall(libc::SYS_userfaultfd, libc::O_NONBLOCK)).unwrap() as i32;
        assert_eq!(
            [
                libc::ioctl(faults, API, &raw mut api),
                libc::ioctl(faults, REGISTER, &raw mut missing_pages)
            ],
            [0, 0]
        );
        (memory, File::from_raw_fd(faults))
    }
}

#[test]
fn a_stalled_pin_holds_up_nobody_and_its_process_can_be_killed() {
    let stalled = Progress::new();
    let pinner = spawn(|| {
        let (node, (memory, faults)) = (Node::open(), stalling_memory());
        let request = init!(BufferPin { pointer: memory.as_ptr() as u64, size: 4096 });
        if is_linux_6_1() {
            // There a lasting pin cannot wait for such a fault at all.
            assert_eq!(node.refusal(IOCTL_BUFFER_PIN, request), Some(Errno::EFAULT));
            stalled.advance();
            loop {
                std::thread::park();
            }
        }
        std::thread::scope(|scope| {
            scope.spawn(|| node.call(IOCTL_BUFFER_PIN, request));
            assert!(is_readable(&faults, PATIENCE));
            stalled.advance();
        });
    });
    eventually(|| stalled.get() == 1);
    Client::open(URI).unwrap().job(1).unwrap();
    std::fs::write(function().join("reset"), "1").unwrap();
    drop(Removal::Unbind.start());
    Client::open(URI).unwrap().job(2).unwrap();
    kill(pinner);
}

/// Kills a client in the middle of a slow fill, and says whether the fill went on afterwards.
fn is_written_after_its_owners_death() -> bool {
    let (memory, _slow) = (memfd(), inject("slow-dma"));
    let owner = spawn(|| {
        let (mapping, rig) = (MmapRaw::map_raw(&memory).unwrap(), open());
        let buffer = pin(&rig, &mapping, BufferOptions::new()).unwrap();
        loop {
            rig.run(&[Command::fill(&buffer, &[0xff])]).unwrap();
        }
    });
    let mut contents = vec![0; SIZE];
    eventually(|| memory.read_exact_at(&mut contents[..1], 0).is_ok() && contents[0] == 0xff);
    kill(owner);
    memory.write_all_at(&noise(SIZE, 1), 0).unwrap();
    std::thread::sleep(40 * MOMENT);
    memory.read_exact_at(&mut contents, 0).unwrap();
    contents != noise(SIZE, 1)
}

#[test]
fn a_killed_clients_pages_are_left_alone() {
    assert!(!is_written_after_its_owners_death());
    assert_eq!(host("strays"), "0");
}

#[test]
fn the_emulator_reports_dma_after_an_unmap_that_it_has_acknowledged() {
    // A slow guest may take longer to kill the client than the emulator takes over a MiB.
    assert!((0..20).any(|_| {
        host("inject early-acknowledgement");
        is_written_after_its_owners_death()
    }));
    assert_ne!(host("strays"), "0");
}

#[test]
fn a_fork_leaves_the_parents_pins_working() {
    let rig = open();
    let pinned = rig.pin(HostMemory::new(8192).unwrap(), BufferOptions::new()).unwrap();
    let (has_worked, is_done) = (Progress::new(), Progress::new());
    let child = spawn(|| {
        Client::open(URI).unwrap().job(1).unwrap();
        has_worked.advance();
        eventually(|| is_done.get() == 1);
    });
    eventually(|| has_worked.get() == 1);
    // This would be the moment for a copy on write.
    pinned.write(0, &[1; 4096]).unwrap();
    rig.run(&[Command::copy(&pinned.slice(..4096).unwrap(), &pinned.slice(4096..).unwrap())])
        .unwrap();
    is_done.advance();
    nix::sys::wait::waitpid(child, None).unwrap();
    assert!(pinned.to_vec().unwrap() == [1; 8192]);
    rig.check_works();
}

#[test]
fn threads_may_pin_unpin_and_unmap_at_once() {
    // The DMA checker forgets a mapping only after the IOMMU has freed its address, and so takes a
    // sync by the next owner for an error. The other checkers stay on.
    let misled = dma_checker().filter(|_| function().join("iommu_group").exists());
    let _silenced = misled.map(|checker| set(checker.join("num_errors"), 0));
    let (baseline, node) = (pinned_pages(), Node::open());
    let churn = |seed| {
        let mut random = Random::new(seed);
        for _ in 0..100 {
            let size = 4096 * (1 + random.below(8));
            let mut memory = Some(MmapOptions::new().len(size as usize).map_anon().unwrap());
            let pointer = memory.as_ref().unwrap().as_ptr() as u64;
            let pinned = node.call(IOCTL_BUFFER_PIN, init!(BufferPin { pointer, size })).unwrap();
            memory.take_if(|_| random.below(2) == 0);
            node.destroy(pinned.handle);
        }
    };
    beside_a_steady_client(URI, || {
        std::thread::scope(|scope| (0..3).for_each(|seed| drop(scope.spawn(move || churn(seed)))))
    });
    assert_eq!((pinned_kib(), pinned_pages()), (0, baseline));
}
