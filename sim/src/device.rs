//! The whole device, and the thread on which it runs.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use sequencer::{Activity, ContextId, Refused, Sequencer};
use uapi::hw::*;

use crate::bus::Bus;
use crate::copy_engine::CopyEngine;
use crate::machine::Machine;
use crate::registers::{CONTEXTS, InterruptLine, Mail, Registers, Request};
use crate::{Config, ConfigError};

/// How long a stalled queue is polled before it sleeps: a few times the cost of waking it.
const LINGER: Duration = Duration::from_micros(200);

pub struct Device {
    pub registers: Arc<Registers>,
    pub bus: Arc<Bus>,
    threads: Vec<JoinHandle<()>>,
}

impl Device {
    pub fn start(config: Config, line: InterruptLine) -> Result<Self, ConfigError> {
        config.check()?;
        let (registers, bus) = (Arc::new(Registers::new(config, line)), Arc::new(Bus::default()));
        let (copy_engine, helper) = CopyEngine::start()?;
        let processor = Processor {
            sequencer: Sequencer::new(LINGER),
            machine: Machine::new(config, bus.clone(), registers.clone(), copy_engine),
            registers: registers.clone(),
        };
        let main =
            std::thread::Builder::new().name("npu-device".into()).spawn(|| processor.run())?;
        Ok(Self { registers, bus, threads: vec![main, helper] })
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        self.registers.quit();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

struct Processor {
    sequencer: Sequencer,
    machine: Machine,
    registers: Arc<Registers>,
}

impl Processor {
    fn run(mut self) {
        loop {
            let activity = self.sequencer.step(&mut self.machine);
            if activity == Activity::Asleep || self.registers.has_mail() {
                let mail = self.registers.take_mail();
                if mail.request == Some(Request::Quit) {
                    return;
                }
                self.handle(&mail);
            } else if activity == Activity::Polling {
                // The thread that is about to submit may be waiting for this processor.
                std::thread::yield_now();
            }
        }
    }

    fn handle(&mut self, mail: &Mail) {
        for (context, queues) in (0..).zip(mail.doorbells).filter(|(_, queues)| *queues != 0) {
            for queue in (0..MAX_QUEUES as u8).filter(|queue| queues & (1 << queue) != 0) {
                self.sequencer.doorbell(&mut self.machine, context, queue);
            }
        }
        if mail.flush {
            (0..CONTEXTS as ContextId).for_each(|context| self.machine.invalidate(context));
        }
        let outcome = match mail.request {
            Some(Request::Command { word, context_table }) => self.command(word, context_table),
            Some(Request::Reset) => {
                (0..CONTEXTS as ContextId).for_each(|context| self.stop_context(context));
                Ok(())
            }
            _ if mail.flush => Ok(()),
            _ => return,
        };
        self.registers.finish(mail.request, outcome.is_err());
    }

    fn command(&mut self, word: u32, context_table: u64) -> Result<(), Refused> {
        let [operation, context, queue, reserved] = word.to_le_bytes();
        if usize::from(context) >= CONTEXTS || reserved != 0 {
            return Err(Refused);
        }
        let offset = u64::from(context) * size_of::<ContextDescriptor>() as u64;
        let address = context_table.checked_add(offset).ok_or(Refused)?;
        let Self { sequencer, machine, .. } = self;

        match operation {
            COMMAND_PING => {}
            COMMAND_CONTEXT_START => {
                let descriptor = machine.read_descriptor(address).ok_or(Refused)?;
                sequencer.start_context(context, descriptor.watchdog_ms)?;
                machine.add_context(context, address, descriptor.page_table);
            }
            COMMAND_CONTEXT_STOP => self.stop_context(context),
            COMMAND_CONTEXT_RESTART => sequencer.restart_context(machine, context)?,
            COMMAND_QUEUE_START => {
                let rings = machine.read_descriptor(address).ok_or(Refused)?.rings;
                let ring = *rings.get(usize::from(queue)).ok_or(Refused)?;
                sequencer.start_queue(machine, context, queue, ring)?;
            }
            COMMAND_QUEUE_STOP => sequencer.stop_queue(machine, context, queue)?,
            COMMAND_INVALIDATE => machine.invalidate(context),
            _ => return Err(Refused),
        }
        Ok(())
    }

    fn stop_context(&mut self, context: ContextId) {
        self.sequencer.stop_context(&mut self.machine, context);
        self.machine.remove_context(context);
    }
}
