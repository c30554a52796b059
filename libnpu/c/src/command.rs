//! Turns C's commands into libnpu's.

use std::time::Duration;

use libnpu::{Argument, Buffer, CommandBuffer, Dispatch, Executable, Grid, Slot};
use smallvec::SmallVec;

use crate::error::{self, Result};
use crate::handle::Shared;
use crate::kernel::Kernel;
use crate::pointer::{Array, Plain, SizedIn};

constants! {
    OPERAND_NONE: u32 = 0;
    OPERAND_BUFFER: u32 = 1;
    OPERAND_SLOT: u32 = 2;
    OPERAND_NUMBER: u32 = 3;
    DO_COPY: u32 = 1;
    DO_FILL: u32 = 2;
    DO_WRITE: u32 = 3;
    DO_DISPATCH: u32 = 4;
    DO_CALL: u32 = 5;
    DO_TIMESTAMP: u32 = 6;
    DO_SAMPLE: u32 = 7;
    DO_BEGIN_MARKER: u32 = 8;
    DO_END_MARKER: u32 = 9;
}

structs! {
    Operand<'a> = npu_operand_t, first 32 bytes {
        kind: u32,
        value: u32,
        buffer: Shared<'a, Buffer>,
        offset: usize,
        size: usize,
    }

    Command<'a> = npu_command_t, first 152 bytes {
        struct_size: usize,
        kind: u32,
        grid: [u32; 3],
        source: Operand<'a>,
        target: Operand<'a>,
        data: Array<'a, u8>,
        data_size: usize,
        kernel: Shared<'a, Kernel>,
        program: Shared<'a, Executable>,
        commands: Shared<'a, CommandBuffer>,
        arguments: Array<'a, Operand<'a>>,
        argument_count: usize,
        timeout_ns: u64,
    }
}

#[unsafe(no_mangle)]
extern "C" fn npu_operand_buffer(buffer: Shared<Buffer>) -> Operand {
    Operand { kind: OPERAND_BUFFER, buffer, ..Operand::zeroed() }
}

#[unsafe(no_mangle)]
extern "C" fn npu_operand_slot(index: u32, offset: usize, size: usize) -> Operand<'static> {
    Operand { kind: OPERAND_SLOT, value: index, offset, size, ..Operand::zeroed() }
}

#[unsafe(no_mangle)]
extern "C" fn npu_operand_u32(number: u32) -> Operand<'static> {
    Operand { kind: OPERAND_NUMBER, value: number, ..Operand::zeroed() }
}

#[unsafe(no_mangle)]
extern "C" fn npu_operand_f32(number: f32) -> Operand<'static> {
    npu_operand_u32(number.to_bits())
}

enum Meaning<'a> {
    Nothing,
    Buffer(&'a Buffer),
    Slot(Slot),
    Number(u32),
}

impl<'a> Operand<'a> {
    fn meaning(self, name: &str) -> Result<Meaning<'a>> {
        let Self { kind, value, buffer, offset, size } = self;
        Ok(match (kind, value, buffer.is_null(), offset | size) {
            (OPERAND_NONE, 0, true, 0) => Meaning::Nothing,
            (OPERAND_BUFFER, 0, _, 0) => Meaning::Buffer(buffer.get(name)?),
            (OPERAND_SLOT, _, true, _) => Meaning::Slot(Slot::new(value as usize, offset, size)),
            (OPERAND_NUMBER, _, true, 0) => Meaning::Number(value),
            _ => {
                let remedy = "make it with one of the npu_operand functions";
                return Err(error::invalid(format!("`{name}` is no valid operand; {remedy}")));
            }
        })
    }

    fn is_used(self) -> bool {
        !matches!(self.meaning(""), Ok(Meaning::Nothing))
    }

    fn memory(self, name: &str) -> Result<libnpu::Operand<'a>> {
        match self.meaning(name)? {
            Meaning::Buffer(buffer) => Ok(buffer.into()),
            Meaning::Slot(slot) => Ok(slot.into()),
            _ => Err(error::invalid(format!("`{name}` must be a buffer or a slot"))),
        }
    }

    fn argument(self) -> Result<Argument<'a>> {
        match self.meaning("arguments[]")? {
            Meaning::Buffer(buffer) => Ok(buffer.into()),
            Meaning::Slot(slot) => Ok(slot.into()),
            Meaning::Number(number) => Ok(number.into()),
            Meaning::Nothing => Err(error::invalid("one of the `arguments` is not set")),
        }
    }

    fn binding(self) -> Result<&'a Buffer> {
        match self.meaning("arguments[]")? {
            Meaning::Buffer(buffer) => Ok(buffer),
            _ => Err(error::invalid("the `arguments` of a call must be buffers")),
        }
    }
}

impl<'a> Command<'a> {
    /// A field that is ignored today could never be given a meaning.
    fn check_fields(&self) -> Result<()> {
        let is_indirect = self.source.is_used();
        let (what, allowed): (_, &[_]) = match self.kind {
            DO_COPY => ("a copy", &["source", "target"]),
            DO_FILL => ("a fill", &["target", "data"]),
            DO_WRITE => ("a write", &["target", "data"]),
            DO_DISPATCH if self.kernel.is_null() && self.program.is_null() => {
                return Err(error::invalid("a dispatch needs a `kernel` or a `program`"));
            }
            DO_DISPATCH if self.kernel.is_null() => {
                ("a program's dispatch", &["program", "arguments", "timeout_ns"])
            }
            DO_DISPATCH if is_indirect => {
                ("an indirect dispatch", &["kernel", "source", "arguments", "timeout_ns"])
            }
            DO_DISPATCH => ("a kernel's dispatch", &["kernel", "grid", "arguments", "timeout_ns"]),
            DO_CALL => ("a call", &["commands", "arguments"]),
            DO_TIMESTAMP => ("a timestamp", &["target"]),
            DO_SAMPLE => ("a sample", &["target"]),
            DO_BEGIN_MARKER => ("a marker's beginning", &["data"]),
            DO_END_MARKER => ("a marker's end", &[]),
            kind => return Err(error::invalid(format!("{kind} is no kind of command"))),
        };
        let fields = [
            ("grid", self.grid != [0; 3]),
            ("source", is_indirect),
            ("target", self.target.is_used()),
            ("data", !self.data.is_null() || self.data_size != 0),
            ("kernel", !self.kernel.is_null()),
            ("program", !self.program.is_null()),
            ("commands", !self.commands.is_null()),
            ("arguments", !self.arguments.is_null() || self.argument_count != 0),
            ("timeout_ns", self.timeout_ns != 0),
        ];
        match fields.iter().find(|(field, is_used)| *is_used && !allowed.contains(field)) {
            Some((field, _)) => Err(error::invalid(format!("{what} takes no `{field}`"))),
            None => Ok(()),
        }
    }

    fn dispatch(&self, arguments: &'a [Argument<'a>]) -> Result<Dispatch<'a>> {
        let dispatch = if self.kernel.is_null() {
            Dispatch::new(self.program.get("program")?)
        } else if self.source.is_used() {
            let grid = Grid::indirect(self.source.memory("source")?);
            Dispatch::kernel(self.kernel.get("kernel")?.loaded()?, grid)
        } else {
            Dispatch::kernel(self.kernel.get("kernel")?.loaded()?, self.grid)
        };
        Ok(match self.timeout_ns {
            0 => dispatch.arguments(arguments),
            limit => dispatch.arguments(arguments).timeout(Duration::from_nanos(limit)),
        })
    }

    /// Takes its own share from the front of each list.
    fn convert(
        &self,
        arguments: &mut &'a [Argument<'a>],
        bindings: &mut &'a [&'a Buffer],
    ) -> Result<libnpu::Command<'a>> {
        use libnpu::Command;

        let (target, data) =
            (|| self.target.memory("target"), self.data.get(self.data_size, "data")?);
        let own = ..self.argument_count;
        Ok(match self.kind {
            DO_COPY => Command::copy(self.source.memory("source")?, target()?),
            DO_FILL => Command::fill(target()?, data),
            DO_WRITE => Command::write(target()?, data),
            DO_DISPATCH => {
                Command::dispatch(self.dispatch(arguments.split_off(own).unwrap_or_default())?)
            }
            DO_CALL => Command::call(
                self.commands.get("commands")?,
                bindings.split_off(own).unwrap_or_default(),
            ),
            DO_TIMESTAMP => Command::timestamp(target()?),
            DO_BEGIN_MARKER => Command::begin_marker(
                str::from_utf8(data).map_err(|_| error::invalid("a marker's name is not UTF-8"))?,
            ),
            DO_END_MARKER => Command::end_marker(),
            _ => Command::sample(target()?),
        })
    }
}

/// Lends `count` commands to `run`. The lists that they borrow live on the stack if they are short.
pub fn with_commands(
    commands: &SizedIn<Command>,
    count: usize,
    name: &str,
    run: impl FnOnce(&[libnpu::Command]) -> libnpu::Result<()>,
) -> Result<()> {
    let mut given = SmallVec::<[Command; 16]>::new();
    let mut arguments = SmallVec::<[Argument; 64]>::new();
    let mut bindings = SmallVec::<[&Buffer; 64]>::new();
    for index in 0..count {
        let command = commands.element(index, name)?;
        command.check_fields()?;
        for operand in command.arguments.get(command.argument_count, "arguments")? {
            match command.kind {
                DO_CALL => bindings.push(operand.binding()?),
                _ => arguments.push(operand.argument()?),
            }
        }
        given.push(command);
    }
    let (mut arguments, mut bindings) = (&arguments[..], &bindings[..]);
    let converted = given.iter().map(|command| command.convert(&mut arguments, &mut bindings));
    Ok(run(&converted.collect::<Result<SmallVec<[_; 16]>>>()?)?)
}
