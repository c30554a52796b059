//! Commands that are recorded once and run many times.

use std::fmt;
use std::sync::Arc;

use zerocopy::IntoBytes;

use crate::encoder::{Destination, Encoder, Resource, SlotUse};
use crate::memory::Storage;
use crate::trace::Step;
use crate::{Buffer, Command, Device, Result};

/// Recorded commands in device memory, for [`Command::call`].
///
/// It keeps the buffers and executables that it names alive. Any number of calls may be under way,
/// on any of the device's queues, each with its own bindings.
#[derive(Clone)]
pub struct CommandBuffer {
    pub(crate) recorded: Arc<Recorded>,
}

pub struct Recorded {
    pub packets: Buffer,
    pub slots: Vec<SlotUse>,
    pub steps: Vec<Step>,
    pub dma_bufs: Vec<Arc<Storage>>,
    _resources: Vec<Resource>,
}

/// Collects the commands of a [`CommandBuffer`].
pub struct Recorder {
    device: Device,
    encoder: Encoder,
    steps: Vec<Step>,
}

/// Command buffers.
impl Device {
    /// Starts recording.
    pub fn recorder(&self) -> Recorder {
        let encoder = Encoder::new(Destination::CommandBuffer);
        Recorder { device: self.clone(), encoder, steps: Vec::new() }
    }
}

impl Recorder {
    /// Adds a command. After an error, the recording is as it was before.
    pub fn push(&mut self, command: Command) -> Result<()> {
        self.device.context.link.check()?;
        self.encoder.command(&self.device.context, &command)?;
        Step::append(&mut self.steps, &command);
        Ok(())
    }

    /// Puts the commands into device memory.
    pub fn finish(self) -> Result<CommandBuffer> {
        let Encoder { packets: encoded, resources, slots, mut dma_bufs, .. } = self.encoder;
        dma_bufs.sort_unstable_by_key(Arc::as_ptr);
        dma_bufs.dedup_by_key(|it| Arc::as_ptr(it));
        let packets = self.device.allocate(encoded.as_bytes().len())?;
        packets.write(0, encoded.as_bytes())?;
        let _resources = resources.into_iter().map(|(_, resource)| resource).collect();
        Ok(CommandBuffer {
            recorded: Arc::new(Recorded {
                packets,
                slots,
                steps: self.steps,
                dma_bufs,
                _resources,
            }),
        })
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Recorder({} packets)", self.encoder.packets.len())
    }
}

impl fmt::Debug for CommandBuffer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "CommandBuffer({:?}, {} slots)", self.recorded.packets, self.recorded.slots.len())
    }
}
