//! Any messages from two clients of a real server, which must go on serving a third.
//!
//! An input is records: a byte that names the client and the action, a length, and that many bytes.

#![no_main]

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::mem::offset_of;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;
use std::time::Duration;

use libnpu::{Buffer, Command, Device, Fence, Queue};
use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, Shutdown, SockFlag,
    SockType, UnixAddr,
};
use npu_fuzz::{add_seed, scratch};
use sim::{Config, RpcServer};
use uapi::ioctl::*;
use uapi::packet::{self, FencePacket, OP_SIGNAL};
use uapi::rpc::{self, Header};
use uapi::{hw, init};
use zerocopy::{FromBytes, IntoBytes};

const SEND: u8 = 0;
/// Pads the message with zeroes, to around the limit.
const SEND_LONG: u8 = 1;
const SEND_WITH_DESCRIPTOR: u8 = 2;
/// Writes to the newest buffer, at the 16-bit offset that comes first.
const WRITE: u8 = 3;
const HANG_UP: u8 = 4;
const ACTIONS: u8 = 5;

/// Each is a trip to another thread, so more would slow the search down.
const MAX_RECORDS: usize = 24;
/// The server may still be closing a few. A leak grows past any such allowance.
const SPARE_DESCRIPTORS: usize = 16;

static BYSTANDER: LazyLock<Bystander> = LazyLock::new(Bystander::start_with_server);

libfuzzer_sys::fuzz_target!(init: seed(), |input: &[u8]| {
    run(input);
});

/// Returns the number of requests that were refused.
fn run(mut input: &[u8]) -> usize {
    let bystander = &*BYSTANDER;
    let (mut clients, mut refused) = ([None, None], 0);
    for _ in 0..MAX_RECORDS {
        let [tag, length, rest @ ..] = input else { break };
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(usize::from(*length)));
        let slot = &mut clients[usize::from(tag / ACTIONS % 2)];
        let client = slot.get_or_insert_with(Client::connect);
        let outcome = match tag % ACTIONS {
            WRITE => client.write(bytes),
            HANG_UP => Outcome::Closed,
            SEND_LONG => client.send(&[bytes, &[0; rpc::MAX_MESSAGE - 128]].concat(), false),
            action => client.send(bytes, action == SEND_WITH_DESCRIPTOR),
        };
        match outcome {
            Outcome::Done => {}
            Outcome::Refused => refused += 1,
            Outcome::Closed => slot.take().into_iter().for_each(Client::hang_up),
        }
    }
    bystander.check_work();
    clients.into_iter().flatten().for_each(Client::hang_up);
    assert!(open_descriptors() <= bystander.descriptors + SPARE_DESCRIPTORS, "descriptors leak");
    refused
}

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// A client that keeps to the rules.
struct Bystander {
    queue: Queue,
    done: Fence,
    buffers: [Buffer; 2],
    descriptors: usize,
}

impl Bystander {
    fn start_with_server() -> Self {
        let path = scratch("socket");
        let config = Config { watchdog_ms: 10, ..Config::default() };
        let server = RpcServer::bind(&path, config).unwrap();
        std::thread::spawn(move || panic!("{}", server.serve()));
        let device = Device::open(&format!("radiance://rpc?socket={}", path.display())).unwrap();
        Self {
            queue: device.create_queue().unwrap(),
            done: device.create_fence().unwrap(),
            buffers: [(); 2].map(|()| device.allocate(size_of::<u64>()).unwrap()),
            descriptors: open_descriptors(),
        }
    }

    fn check_work(&self) {
        let ([source, target], turn) = (&self.buffers, self.done.value().unwrap() + 1);
        source.write(0, turn.as_bytes()).unwrap();
        self.queue.submit(&[], &[Command::copy(source, target)], &[self.done.at(turn)]).unwrap();
        self.done.wait(turn, Duration::MAX).unwrap();
        assert_eq!(target.to_vec().unwrap(), turn.as_bytes());
    }
}

enum Outcome {
    Done,
    Refused,
    Closed,
}

struct Client {
    socket: OwnedFd,
    newest_buffer: Option<File>,
}

impl Client {
    fn connect() -> Self {
        let socket =
            socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::empty(), None);
        let socket = socket.unwrap();
        socket::connect(socket.as_raw_fd(), &UnixAddr::new(&scratch("socket")).unwrap()).unwrap();
        Self { socket, newest_buffer: None }
    }

    fn write(&self, bytes: &[u8]) -> Outcome {
        let written =
            self.newest_buffer.as_ref().zip(u16::read_from_prefix(bytes).ok()).and_then(
                |(buffer, (offset, bytes))| buffer.write_all_at(bytes, offset.into()).ok(),
            );
        written.map_or(Outcome::Refused, |()| Outcome::Done)
    }

    fn send(&mut self, message: &[u8], with_descriptor: bool) -> Outcome {
        let (socket, parts) = (self.socket.as_raw_fd(), [IoSlice::new(message)]);
        let unwanted = with_descriptor.then(|| File::open("/dev/null").unwrap());
        let unwanted = unwanted.as_ref().map(|file| [file.as_raw_fd()]);
        let rights = unwanted.as_ref().map(|descriptor| ControlMessage::ScmRights(descriptor));
        retry(|| socket::sendmsg::<()>(socket, &parts, rights.as_slice(), MsgFlags::empty(), None));

        let Ok((request, _)) = Header::read_from_prefix(message) else {
            assert_eq!(self.receive().0, b"", "a message with no header got a reply");
            return Outcome::Closed;
        };
        if request.operation == rpc::OP_DOORBELL {
            return Outcome::Done;
        }
        let (reply, descriptor) = self.receive();
        let (reply, body) = Header::read_from_prefix(&reply).expect("the server hung up");
        assert_eq!((reply.version, reply.operation), (rpc::VERSION, request.operation));
        if reply.error != 0 {
            assert!(reply.error > 0 && body.is_empty() && descriptor.is_none());
            return Outcome::Refused;
        }
        assert!(request.version == rpc::VERSION && message.len() <= rpc::MAX_MESSAGE);
        match request.operation {
            rpc::OP_BUFFER_CREATE => {
                let (created, file) = (rpc::read_body::<BufferCreate>(body), descriptor.unwrap());
                assert_eq!(file.metadata().unwrap().len(), created.size);
                assert!(created.address >= hw::PAGE_SIZE);
                assert!(created.address + created.size <= hw::ADDRESS_SPACE_SIZE);
                assert!(
                    file.set_len(0).is_err(),
                    "a client can take memory from under the emulator"
                );
                self.newest_buffer = Some(file);
            }
            operation => assert_eq!(descriptor.is_some(), operation == rpc::OP_FENCE_WATCH),
        }
        Outcome::Done
    }

    fn receive(&self) -> (Vec<u8>, Option<File>) {
        let (mut message, mut space) = ([0; rpc::MAX_MESSAGE], nix::cmsg_space!(i32));
        let (length, rights) = retry(|| {
            let (socket, mut parts) = (self.socket.as_raw_fd(), [IoSliceMut::new(&mut message)]);
            let got =
                socket::recvmsg::<()>(socket, &mut parts, Some(&mut space), MsgFlags::empty())?;
            Ok((got.bytes, got.cmsgs()?.next()))
        });
        let descriptor = match rights {
            // SAFETY: the descriptor has just arrived, and nothing else owns it.
            Some(ControlMessageOwned::ScmRights(new)) => Some(unsafe { File::from_raw_fd(new[0]) }),
            _ => None,
        };
        (message[..length].to_vec(), descriptor)
    }

    /// Waits until the context is gone, so that the next input finds the server as this one did.
    fn hang_up(self) {
        socket::shutdown(self.socket.as_raw_fd(), Shutdown::Write).unwrap();
        assert_eq!(self.receive().0, b"", "a reply that nothing asked for");
    }
}

/// The fuzzer's timer interrupts system calls.
fn retry<T>(mut call: impl FnMut() -> Result<T, Errno>) -> T {
    loop {
        match call() {
            Err(Errno::EINTR) => {}
            outcome => return outcome.unwrap(),
        }
    }
}

/// A session that uses every operation.
fn seed() {
    const ADDRESS: u64 = 0x1_0000;
    const FENCE: u32 = 0x1000;
    let record = |action, parts: [&[u8]; 2]| {
        [&[action, parts.concat().len() as u8][..], &parts.concat()].concat()
    };
    let send = |operation, body: &[u8]| {
        record(SEND, [Header { version: rpc::VERSION, operation, error: 0 }.as_bytes(), body])
    };
    let write = |offset: u64, bytes: &[u8]| record(WRITE, [(offset as u16).as_bytes(), bytes]);

    let flags = BUFFER_COHERENT | BUFFER_FIXED;
    let buffer = init!(BufferCreate { size: 2 * hw::PAGE_SIZE, address: ADDRESS, flags });
    let (header, fence) = (packet::Header::new(OP_SIGNAL, 0), ADDRESS + u64::from(FENCE));
    let point = init!(Point { handle: 1, offset: FENCE, value: 1 });
    let session = [
        send(rpc::OP_OPEN, &[]),
        send(rpc::OP_BUFFER_CREATE, buffer.as_bytes()),
        send(rpc::OP_QUEUE_CREATE, init!(QueueCreate { handle: 1, entries: 16 }).as_bytes()),
        send(rpc::OP_FENCE_WATCH, &[0_u64.as_bytes(), point.as_bytes()].concat()),
        write(hw::packet_offset(0, 16), init!(FencePacket { header, fence, value: 1 }).as_bytes()),
        write(offset_of!(hw::Ring, tail) as u64, 1_u64.as_bytes()),
        send(rpc::OP_DOORBELL, 0_u32.as_bytes()),
        send(rpc::OP_FENCE_NOTIFY, Action::default().as_bytes()),
        send(rpc::OP_CONTEXT_STATUS, &[]),
        send(rpc::OP_CONTEXT_RESTART, Action::default().as_bytes()),
        send(rpc::OP_READ_REGISTER, hw::REG_IDENTITY.as_bytes()),
        send(rpc::OP_QUEUE_DESTROY, QueueDestroy::default().as_bytes()),
        send(rpc::OP_BUFFER_DESTROY, init!(BufferDestroy { handle: 1 }).as_bytes()),
    ];
    assert_eq!(run(&session.concat()), 0, "the server refuses part of the seed");
    for requests in 1..=session.len() {
        add_seed(&format!("session-{requests}"), &session[..requests].concat());
    }
}
