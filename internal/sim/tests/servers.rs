//! The two servers, against clients that do not play by the rules.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};
use npu_sim::{Config, RpcServer, ServeError, VfioServer};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use uapi::ioctl::{BUFFER_COHERENT, BufferCreate};
use uapi::rpc::{self, Header};
use uapi::{hw, init};
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_BAR0_REGION_INDEX as BAR0, VFIO_PCI_CONFIG_REGION_INDEX as CONFIG,
};
use zerocopy::{FromBytes, IntoBytes};

fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })
}

fn serve_rpc(path: &Path) {
    let server = RpcServer::bind(path, Config::default()).unwrap();
    std::thread::spawn(move || server.serve());
}

struct Client(OwnedFd);

impl Client {
    fn connect(path: &Path) -> Self {
        let socket =
            socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::empty(), None)
                .unwrap();
        socket::connect(socket.as_raw_fd(), &UnixAddr::new(path).unwrap()).unwrap();
        Self(socket)
    }

    fn send(&self, version: u16, operation: u16, body: &[u8]) {
        let message = [Header { version, operation, error: 0 }.as_bytes(), body].concat();
        socket::send(self.0.as_raw_fd(), &message, MsgFlags::empty()).unwrap();
    }

    fn receive(&self) -> Result<Vec<u8>, Errno> {
        let mut message = [0; rpc::MAX_MESSAGE];
        let length = socket::recv(self.0.as_raw_fd(), &mut message, MsgFlags::empty()).unwrap();
        let (header, body) =
            Header::read_from_prefix(&message[..length]).expect("the server hung up");
        if header.error == 0 { Ok(body.to_vec()) } else { Err(Errno::from_raw(header.error)) }
    }

    fn call(&self, operation: u16, body: &[u8]) -> Result<Vec<u8>, Errno> {
        self.send(rpc::VERSION, operation, body);
        self.receive()
    }
}

#[test]
fn the_socket_is_private_and_replaces_only_a_dead_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    drop(std::os::unix::net::UnixListener::bind(&path).unwrap());
    let server = RpcServer::bind(&path, Config::default()).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(matches!(RpcServer::bind(&path, Config::default()), Err(ServeError::InUse(_))));
    assert!(matches!(
        VfioServer::bind(&path, Config::default(), npu_sim::InterruptKind::Msix),
        Err(ServeError::InUse(_))
    ));
    drop(server);

    File::create_new(&path).unwrap();
    assert!(matches!(RpcServer::bind(&path, Config::default()), Err(ServeError::NotASocket(_))));
    assert!(path.is_file());
}

#[test]
fn each_breach_of_the_rpc_format_gets_its_errno() {
    let folder = tempfile::tempdir().unwrap();
    serve_rpc(&folder.path().join("socket"));
    let client = Client::connect(&folder.path().join("socket"));

    client.send(rpc::VERSION + 1, rpc::OP_OPEN, &[]);
    assert_eq!(client.receive(), Err(Errno::EPROTONOSUPPORT));
    assert_eq!(client.call(rpc::OP_CONTEXT_STATUS, &[]), Err(Errno::EPROTO));
    client.call(rpc::OP_OPEN, &[]).unwrap();
    for (operation, body, errno) in [
        (rpc::OP_OPEN, &[][..], Errno::EPROTO),
        (99, &[], Errno::ENOTTY),
        (rpc::OP_FENCE_NOTIFY, &[0; 7], Errno::EINVAL),
        (rpc::OP_FENCE_NOTIFY, &[0, 0, 0, 0, 0, 0, 0, 0, 1], Errno::E2BIG),
        (rpc::OP_FENCE_NOTIFY, &[0; rpc::MAX_MESSAGE], Errno::EMSGSIZE),
        (rpc::OP_FENCE_WATCH, &[0; 9], Errno::EINVAL),
        (rpc::OP_FENCE_WATCH, &[0; 24], Errno::ENOENT),
        (rpc::OP_BUFFER_CREATE, init!(BufferCreate { size: u64::MAX }).as_bytes(), Errno::ENOSPC),
    ] {
        assert_eq!(client.call(operation, body), Err(errno), "{operation}");
    }
    client.call(rpc::OP_FENCE_NOTIFY, &[0; 64]).unwrap();
}

#[test]
fn a_client_that_hoards_buffers_leaves_enough_for_the_next() {
    let folder = tempfile::tempdir().unwrap();
    serve_rpc(&folder.path().join("socket"));
    let hoard = |expected| {
        let client = Client::connect(&folder.path().join("socket"));
        client.call(rpc::OP_OPEN, &[]).unwrap();
        let create =
            || client.call(rpc::OP_BUFFER_CREATE, init!(BufferCreate { size: 4096 }).as_bytes());
        assert_eq!(
            (std::iter::repeat_with(create).take_while(Result::is_ok).count(), create()),
            (expected, Err(Errno::ENOBUFS))
        );
        client
    };
    let (greedy, next) = (hoard(40_128), hoard(128));
    greedy.call(rpc::OP_BUFFER_DESTROY, [1_u32, 0].as_bytes()).unwrap();
    next.call(rpc::OP_BUFFER_CREATE, init!(BufferCreate { size: 4096 }).as_bytes()).unwrap();
}

#[test]
fn every_random_request_is_answered() {
    let folder = tempfile::tempdir().unwrap();
    serve_rpc(&folder.path().join("socket"));
    let word = prop_oneof![6 => Just(0), 4 => 0..4_u32, 2 => (0..32_u32).prop_map(|bit| 1 << bit), 1 => any::<u32>()];
    let request = (0..12_u16, prop::collection::vec(word, 0..12));

    let outcome = seeded(200).run(&prop::collection::vec(request, 1..40), |requests| {
        let client = Client::connect(&folder.path().join("socket"));
        client.call(rpc::OP_OPEN, &[])?;
        client.call(
            rpc::OP_BUFFER_CREATE,
            init!(BufferCreate { size: 8192, flags: BUFFER_COHERENT }).as_bytes(),
        )?;
        for (operation, words) in requests {
            client.send(rpc::VERSION, operation, words.as_bytes());
            if operation != rpc::OP_DOORBELL {
                let _ = client.receive();
            }
        }
        prop_assert_eq!(
            client.call(rpc::OP_READ_REGISTER, hw::REG_IDENTITY.as_bytes())?,
            hw::IDENTITY.as_bytes()
        );
        Ok(())
    });
    outcome.unwrap();
}

fn read(client: &mut vfio_user::Client, region: u32, offset: u32) -> u32 {
    let mut value = 0_u32;
    client.region_read(region, offset.into(), value.as_mut_bytes()).unwrap();
    value
}

fn write(client: &mut vfio_user::Client, region: u32, offset: u32, value: u32) {
    client.region_write(region, offset.into(), value.as_bytes()).unwrap();
}

/// Says whether the device accepted the command.
fn command(client: &mut vfio_user::Client, word: u32) -> bool {
    write(client, BAR0, hw::REG_COMMAND, word);
    let mut statuses = std::iter::repeat_with(|| read(client, BAR0, hw::REG_STATUS));
    statuses.find(|status| status & hw::STATUS_BUSY == 0) == Some(0)
}

/// A guest's memory, from bus address 0.
fn attach_memory(client: &mut vfio_user::Client, contents: &[u8]) {
    use nix::fcntl::{FcntlArg, SealFlag, fcntl};
    use nix::sys::memfd::{MFdFlags, memfd_create};

    let mut file = File::from(memfd_create(c"guest", MFdFlags::MFD_ALLOW_SEALING).unwrap());
    file.write_all(contents).unwrap();
    fcntl(&file, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK)).unwrap();
    client.dma_map(0, 0, contents.len() as u64, file.as_raw_fd()).unwrap();
}

fn serve_vfio(path: &Path) {
    let mut server =
        VfioServer::bind(path, Config::default(), npu_sim::InterruptKind::Msix).unwrap();
    std::thread::spawn(move || server.serve());
}

#[test]
fn the_pci_function_does_dma_only_as_bus_master_and_survives_a_bad_handshake() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    serve_vfio(&path);

    // A version message with no text after it.
    let mut rude = UnixStream::connect(&path).unwrap();
    rude.write_all([0x1_0000_u32, 20, 0, 0, 0].as_bytes()).unwrap();
    assert_eq!(rude.read(&mut [0; 64]).unwrap(), 0);

    let mut client = vfio_user::Client::new(&path).unwrap();
    assert_eq!(
        read(&mut client, CONFIG, 0),
        u32::from(hw::PCI_DEVICE_ID) << 16 | u32::from(hw::PCI_VENDOR_ID)
    );
    attach_memory(&mut client, &[0; 4096]);
    let start = hw::command(hw::COMMAND_CONTEXT_START, 0, 0);
    assert!(!command(&mut client, start));
    write(&mut client, CONFIG, 4, 0x6);
    assert!(command(&mut client, start) && !command(&mut client, start));

    write(&mut client, BAR0, hw::REG_SCRATCH, 5);
    assert_eq!(read(&mut client, BAR0, hw::REG_SCRATCH), 5);
    // A function-level reset.
    write(&mut client, CONFIG, 0x78, 0x8000);
    assert_eq!(
        (read(&mut client, BAR0, hw::REG_SCRATCH), read(&mut client, CONFIG, 4) & 0xffff),
        (0, 0)
    );
}

/// The context table, the page tables, the rings and the packets are all made of the same noise.
#[test]
fn a_guest_that_writes_garbage_cannot_stop_the_device() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    serve_vfio(&path);
    let word = prop_oneof![
        4 => Just(0),
        3 => (0..4_u64).prop_map(|page| page << 12 | hw::PTE_VALID),
        3 => (0..256_u64).prop_map(|line| line * 64),
        2 => 0..17_u64,
        1 => any::<u64>(),
    ];
    let commands = prop::collection::vec((0..9_u8, 0..3_u8, 0..9_u8), 40);

    let outcome = seeded(100).run(
        &(prop::collection::vec(word, 2048), commands),
        |(mut memory, commands)| {
            // Just enough sense for context 0 to start queue 0 on a ring of noise, with pages 1 and 2
            // as its tables.
            (memory[0], memory[16], memory[17]) = (0x1000, 0, 16);
            (memory[512], memory[1024]) = (0x2000 | hw::PTE_VALID, 0x3000 | hw::PTE_VALID);
            (memory[1536], memory[1536 + 16]) = (0, 16);

            let mut client = vfio_user::Client::new(&path).unwrap();
            attach_memory(&mut client, memory.as_bytes());
            write(&mut client, CONFIG, 4, 0x6);
            prop_assert!(command(&mut client, hw::command(hw::COMMAND_CONTEXT_START, 0, 0)));
            prop_assert!(command(&mut client, hw::command(hw::COMMAND_QUEUE_START, 0, 0)));
            for (operation, context, queue) in commands {
                command(&mut client, hw::command(operation, context, queue));
                write(&mut client, BAR0, (u32::from(context) + 1) * hw::WINDOW_SIZE, queue.into());
            }
            prop_assert!(command(&mut client, hw::COMMAND_PING.into()));
            Ok(())
        },
    );
    outcome.unwrap();
}
