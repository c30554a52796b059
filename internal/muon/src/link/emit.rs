//! Turns a module into instructions, and into the tables that describe them.

use super::TRAP_VERDICT;
use super::ir::{
    Action, Callee, Exit, Function, Label, Module, Origin, PLACE, Pointer, RA, Refusal, Role, Site,
    Step, TEST, Target, Test,
};
use super::layout::Layout;
use crate::chip::INSTRUCTION_BYTES;
use crate::fence;
use crate::image::{ImageKind, Segment, Symbol, SymbolKind};
use crate::instruction::{Instruction, Op};
use crate::note::TrapCause;
use crate::unwind::Rules;

/// `t0`, for a trap's verdict.
const VERDICT: u8 = 5;

/// What is added to an instruction's immediate once there are addresses.
#[derive(Clone, Copy)]
enum Fix {
    Nothing,
    /// The distance to a block.
    Label(Label),
    /// The distance to a word of the same function.
    Word(usize),
    Distance(Target),
    /// The offset in the image, or in shared memory.
    Offset(Target),
}

#[derive(Clone, Copy)]
struct Word {
    instruction: Instruction,
    fix: Fix,
    site: Site,
}

struct Code<'a> {
    function: &'a Function,
    words: Vec<Word>,
    /// The first word of each block.
    blocks: Vec<usize>,
    /// Muon has no traps. So from this word on, each has two instructions that report a verdict.
    first_trap: usize,
    traps: Vec<TrapCause>,
}

/// All functions, before they have addresses.
pub struct Text<'a>(Vec<Code<'a>>);

fn word(op: Op, rd: u8, fix: Fix, site: Site) -> Word {
    Word { instruction: Instruction { rd, ..Instruction::new(op) }, fix, site }
}

fn call(link: u8, callee: Callee, site: Site) -> Word {
    match callee {
        Callee::Function(id) => word(Op::Jal, link, Fix::Distance(Target::Code(id, 0)), site),
        Callee::Pointer(Pointer(rs1, imm)) => {
            let instruction = Instruction { rd: link, rs1, imm, ..Instruction::new(Op::Jalr) };
            Word { instruction, fix: Fix::Nothing, site }
        }
    }
}

fn step(action: Action, site: Site) -> Word {
    match action {
        Action::Plain(instruction) => Word { instruction, fix: Fix::Nothing, site },
        Action::Offset(instruction, target) => Word { instruction, fix: Fix::Offset(target), site },
        Action::Address(register, target) => word(Op::Auipc, register, Fix::Distance(target), site),
        Action::Call(link, callee) => call(link, callee, site),
    }
}

impl<'a> Code<'a> {
    fn new(function: &'a Function, kind: ImageKind) -> Self {
        let (mut words, mut blocks, mut traps) = (Vec::new(), Vec::new(), Vec::new());
        // A program has one warp, and the start-up code fences only when it is the last.
        let takes_turns = kind == ImageKind::Kernels && function.role != Role::StartUp;
        for (label, block) in function.blocks.iter().enumerate() {
            blocks.push(words.len());
            for &Step { action, site, .. } in &block.steps {
                match action.instruction() {
                    Some(it @ Instruction { op: Op::Fence | Op::FenceInstructions, .. })
                        if takes_turns =>
                    {
                        words.extend(
                            fence::turns::in_turn(it, TEST, PLACE)
                                .into_iter()
                                .map(|it| step(Action::Plain(it), site)),
                        );
                    }
                    _ => words.push(step(action, site)),
                }
            }
            let site = block.site;
            let jump = |to| (to != label + 1).then(|| word(Op::Jal, 0, Fix::Label(to), site));
            match block.exit {
                Exit::Jump(to) => words.extend(jump(to)),
                Exit::Branch(Test(condition, rs1, rs2), [taken, other]) => {
                    let branch =
                        Instruction { rs1, rs2, ..Instruction::new(Op::Branch(condition)) };
                    words.push(Word { instruction: branch, fix: Fix::Label(taken), site });
                    words.extend(jump(other));
                }
                Exit::Return => words.push(call(0, Callee::Pointer(Pointer(RA, 0)), site)),
                Exit::Tail(callee) => words.push(call(0, callee, site)),
                Exit::Computed(pointer) => words.push(call(0, Callee::Pointer(pointer), site)),
                Exit::Trap(cause) => {
                    traps.push((words.len(), cause));
                    words.push(word(Op::Jal, 0, Fix::Nothing, site));
                }
            }
        }
        let first_trap = words.len();
        for &(index, _) in &traps {
            words[index].fix = Fix::Word(words.len());
            let report = Instruction { rs1: VERDICT, ..Instruction::new(Op::ToHost) };
            let actions = [Action::add(VERDICT, 0, TRAP_VERDICT), Action::Plain(report)];
            let site = words[index].site;
            words.extend(actions.map(|action| step(action, site)));
        }
        Self { function, words, blocks, first_trap, traps: traps.iter().map(|it| it.1).collect() }
    }
}

fn bytes(words: usize) -> u32 {
    (words as u32).wrapping_mul(INSTRUCTION_BYTES)
}

impl<'a> Text<'a> {
    pub fn new(module: &'a Module, kind: ImageKind) -> Self {
        Self(module.functions.iter().map(|it| Code::new(it, kind)).collect())
    }

    /// None is smaller than its span, so that a label's address is not another function's.
    pub fn sizes(&self) -> Vec<u64> {
        let size = |code: &Code| code.words.len() as u64 * u64::from(INSTRUCTION_BYTES);
        self.0.iter().map(|code| size(code).max(code.function.span.into())).collect()
    }

    pub fn instructions(&self, function: usize) -> impl Iterator<Item = Instruction> {
        self.0[function].words.iter().map(|word| word.instruction)
    }

    /// In the order of their addresses.
    fn placed(&self, layout: &Layout) -> impl Iterator<Item = (u32, &Code<'a>)> + use<'_, 'a> {
        let starts = (0..).map(|id| layout.locate(Target::Code(id, 0)));
        let mut all = Vec::from_iter(self.0.iter().zip(starts).map(|(code, start)| (start, code)));
        all.sort_by_key(|&(start, _)| start);
        all.into_iter()
    }

    fn sites(&self, layout: &Layout) -> impl Iterator<Item = (u32, Site)> + use<'_, 'a> {
        self.placed(layout).flat_map(|(start, code)| {
            code.words
                .iter()
                .enumerate()
                .map(move |(index, word)| (start + bytes(index), word.site))
        })
    }

    pub fn encode(&self, layout: &Layout) -> Result<Segment, Refusal> {
        let base = layout.text.start;
        let idle = Action::add(0, 0, 0).instruction().and_then(|nop| nop.encode()).unwrap_or(0);
        let mut words = vec![idle; layout.text.len() / INSTRUCTION_BYTES as usize];
        for (start, code) in self.placed(layout) {
            let first = ((start - base) / INSTRUCTION_BYTES) as usize;
            for (index, &Word { mut instruction, fix, site }) in code.words.iter().enumerate() {
                let to_word = |other: usize| bytes(other).wrapping_sub(bytes(index));
                instruction.imm = instruction.imm.wrapping_add(match fix {
                    Fix::Nothing => 0,
                    Fix::Label(label) => to_word(code.blocks[label]),
                    Fix::Word(other) => to_word(other),
                    Fix::Distance(target) => {
                        layout.locate(target).wrapping_sub(start + bytes(index))
                    }
                    Fix::Offset(target @ Target::Shared(..)) => layout.locate(target),
                    Fix::Offset(target) => layout.locate(target).wrapping_sub(base),
                });
                let refusal = || Refusal(site.origin, "an operand is out of range".to_owned());
                words[first + index] = instruction.encode().ok_or_else(refusal)?;
            }
        }
        Ok(Segment::new(base, words.into_iter().flat_map(u64::to_le_bytes).collect(), true))
    }

    pub fn symbols(&self, layout: &Layout) -> impl Iterator<Item = Symbol> + use<'_, 'a> {
        self.placed(layout).flat_map(|(start, code)| {
            let (name, end) = (&code.function.name, code.words.len());
            let parts = [
                (name.clone(), 0..code.first_trap),
                (format!("{name}.trap"), code.first_trap..end),
            ];
            parts.into_iter().filter(|(_, words)| !words.is_empty()).map(move |(name, words)| {
                Symbol {
                    name,
                    address: start + bytes(words.start),
                    size: bytes(words.len()),
                    kind: SymbolKind::Code,
                }
            })
        })
    }

    /// Where each instruction comes from, by address.
    pub fn origins(&self, layout: &Layout) -> impl Iterator<Item = (u32, Origin)> + use<'_, 'a> {
        self.sites(layout).map(|(address, site)| (address, site.origin))
    }

    pub fn rules(&self, layout: &Layout) -> Rules {
        let mut rows =
            Vec::from_iter(self.sites(layout).map(|(address, site)| (address, site.rule)));
        rows.dedup_by_key(|&mut (_, rule)| rule);
        Rules(rows)
    }

    pub fn traps(&self, layout: &Layout) -> Vec<(u32, TrapCause)> {
        let all = self.placed(layout).flat_map(|(start, code)| {
            let reports = (code.first_trap + 1..).step_by(2).map(move |index| start + bytes(index));
            reports.zip(code.traps.iter().copied())
        });
        all.filter(|&(_, cause)| cause != TrapCause::Program).collect()
    }
}
