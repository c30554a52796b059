//! A module as text, for the tests of the passes.
//!
//! A function is a line such as `function NAME root 16 pointed-to labels 8:b2`, and then its blocks.
//! Each of those has a label, instructions as the assembler takes them, and an exit.

use std::fmt::Write;

use super::{
    Action, Block, Callee, Exit, Function, Label, Module, Pointer, RA, Role, Site, Target, Test,
};
use crate::assembler;
use crate::instruction::{Instruction, Op};
use crate::note::TrapCause;
use crate::text::register_name;

/// The linker's own registers, and their names in Radiance's ABI.
const ALIASES: [(&str, &str); 3] = [("test", "a8"), ("mask", "a9"), ("place", "a10")];
const CAUSES: [TrapCause; 4] =
    [TrapCause::Program, TrapCause::StackOverrun, TrapCause::PartialBarrier, TrapCause::BadPointer];

fn replace_words<'a>(
    text: &str,
    pairs: impl Iterator<Item = (&'a str, &'a str)> + Clone,
) -> String {
    let is_separator = |it: char| !it.is_alphanumeric() && it != '_';
    let replace = |piece: &str| {
        let word = piece.trim_end_matches(is_separator);
        let new = pairs.clone().find(|&(old, _)| old == word).map_or(word, |(_, new)| new);
        format!("{new}{}", &piece[word.len()..])
    };
    text.split_inclusive(is_separator).map(replace).collect()
}

pub fn print(module: &Module) -> String {
    let name = |id: usize| &module.functions[id].name;
    let pointer = |Pointer(register, offset)| format!("{offset}({})", register_name(register));
    let callee = |callee| match callee {
        Callee::Function(id) => name(id).clone(),
        Callee::Pointer(it) => pointer(it),
    };
    let target = |target| match target {
        Target::Image => "image".to_owned(),
        Target::SharedMemory => "shared".to_owned(),
        Target::Code(id, offset) => format!("{}+{offset}", name(id)),
        Target::Data(section, offset) => format!("data{section}+{offset}"),
        Target::Shared(section, offset) => format!("shared{section}+{offset}"),
    };
    let mut text =
        String::from(if module.data_points_to_shared { "data-points-to-shared\n" } else { "" });
    text += if module.roots_own_stacks { "roots-own-stacks\n" } else { "" };
    for function in &module.functions {
        writeln!(text, "{}", heading(function)).unwrap();
        for (label, block) in function.blocks.iter().enumerate() {
            writeln!(text, "b{label}:").unwrap();
            let steps = block.steps.iter().map(|step| match step.action {
                Action::Plain(it) => it.at(0).to_string(),
                Action::Offset(it, to) => format!("{} @ {}", it.at(0), target(to)),
                Action::Address(rd, to) => format!("address {}, {}", register_name(rd), target(to)),
                Action::Call(RA, to) => format!("call {}", callee(to)),
                Action::Call(link, to) => format!("call {}, {}", callee(to), register_name(link)),
            });
            let exit = match block.exit {
                Exit::Jump(to) => format!("jump b{to}"),
                Exit::Branch(Test(condition, rs1, rs2), [taken, other]) => {
                    let branch =
                        Instruction { rs1, rs2, ..Instruction::new(Op::Branch(condition)) };
                    format!(
                        "{}b{taken}, b{other}",
                        branch.at(0).to_string().trim_end_matches("0x0")
                    )
                }
                Exit::Computed(to) => format!("computed {}", pointer(to)),
                Exit::Return => "return".to_owned(),
                Exit::Tail(to) => format!("tail {}", callee(to)),
                Exit::Trap(cause) => format!("trap {cause:?}"),
            };
            steps.chain([exit]).for_each(|line| writeln!(text, "    {line}").unwrap());
        }
    }
    replace_words(&text, ALIASES.into_iter().map(|(alias, name)| (name, alias)))
}

fn heading(function: &Function) -> String {
    let mut words = vec![format!("function {}", function.name)];
    if let Role::Root(lanes) = function.role {
        words.push(format!("root {lanes}"));
    }
    words.extend(function.is_pointed_to.then(|| "pointed-to".to_owned()));
    words.extend(function.steers_lanes.then(|| "steers-lanes".to_owned()));
    words.extend((!function.labels.is_empty()).then(|| format!("span {} labels", function.span)));
    words.extend(function.labels.iter().map(|(offset, label)| format!("{offset}:b{label}")));
    let frame = function.frame;
    words.extend((frame.bytes != 0).then(|| format!("frame {}", frame.bytes)));
    words.extend((frame.slots != 0).then(|| format!("slots {}", frame.slots)));
    words.extend(frame.is_open.then(|| "open".to_owned()));
    words.join(" ")
}

/// It panics on a mistake.
pub fn parse(text: &str) -> Module {
    let text = replace_words(text, ALIASES.into_iter());
    let lines = text.lines().map(|line| line.split('#').next().unwrap().trim());
    let lines = Vec::from_iter(lines.filter(|line| !line.is_empty()));
    let names = lines.iter().filter_map(|line| line.strip_prefix("function ")?.split(' ').next());
    let (parser, mut module) = (Parser { names: names.collect() }, Module::default());
    for line in lines {
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match (word, module.functions.last_mut()) {
            ("data-points-to-shared", _) => module.data_points_to_shared = true,
            ("roots-own-stacks", _) => module.roots_own_stacks = true,
            ("function", _) => module.functions.push(parse_heading(rest)),
            (_, Some(function)) if word.ends_with(':') => {
                assert_eq!(label(word.trim_end_matches(':')), function.blocks.len());
                function.add(Site::default(), [], Exit::Return);
            }
            (_, function) => parser.line(word, rest, function.unwrap().blocks.last_mut().unwrap()),
        }
    }
    module
}

fn parse_heading(text: &str) -> Function {
    let mut words = text.split(' ');
    let mut function = Function { name: words.next().unwrap().into(), ..Function::default() };
    while let Some(word) = words.next() {
        let mut number = || words.next().unwrap().parse::<u32>().unwrap();
        match word {
            "root" => function.role = Role::Root(number()),
            "pointed-to" => function.is_pointed_to = true,
            "steers-lanes" => function.steers_lanes = true,
            "span" => function.span = number(),
            "frame" => function.frame.bytes = number(),
            "slots" => function.frame.slots = number() as usize,
            "open" => function.frame.is_open = true,
            "labels" => {}
            _ => {
                let (offset, to) = word.split_once(':').unwrap();
                function.labels.push((offset.parse().unwrap(), label(to)));
            }
        }
    }
    function
}

fn label(text: &str) -> Label {
    text.trim_start_matches('b').parse().unwrap()
}

fn instruction(text: &str) -> Instruction {
    assembler::instruction(text).unwrap()
}

fn register(name: &str) -> u8 {
    instruction(&format!("li {name}, 0")).rd
}

fn pointer(text: &str) -> Pointer {
    let load = instruction(&format!("lw zero, {text}"));
    Pointer(load.rs1, load.imm)
}

struct Parser<'a> {
    names: Vec<&'a str>,
}

impl Parser<'_> {
    fn function(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|&known| known == name)
    }

    fn callee(&self, text: &str) -> Callee {
        self.function(text).map_or_else(|| Callee::Pointer(pointer(text)), Callee::Function)
    }

    fn target(&self, text: &str) -> Target {
        let Some((name, offset)) = text.split_once('+') else {
            return if text == "image" { Target::Image } else { Target::SharedMemory };
        };
        let offset = offset.parse().unwrap();
        let section = |prefix| name.strip_prefix(prefix).map(|it: &str| it.parse().unwrap());
        let code = self.function(name).map(|id| Target::Code(id, offset));
        code.or_else(|| section("data").map(|it| Target::Data(it, offset)))
            .unwrap_or_else(|| Target::Shared(section("shared").unwrap(), offset))
    }

    fn line(&self, word: &str, rest: &str, block: &mut Block) {
        match (word, &Vec::from_iter(rest.split(", "))[..]) {
            ("jump", &[to]) => block.exit = Exit::Jump(label(to)),
            ("computed", &[to]) => block.exit = Exit::Computed(pointer(to)),
            ("return", _) => block.exit = Exit::Return,
            ("tail", &[to]) => block.exit = Exit::Tail(self.callee(to)),
            ("trap", &[name]) => {
                block.exit =
                    Exit::Trap(*CAUSES.iter().find(|it| format!("{it:?}") == name).unwrap());
            }
            (_, &[left, right, taken, other]) if word.starts_with('b') => {
                let branch = instruction(&format!("{word} {left}, {right}, 0"));
                let Op::Branch(condition) = branch.op else { panic!("`{word}` is no branch") };
                let test = Test(condition, branch.rs1, branch.rs2);
                block.exit = Exit::Branch(test, [taken, other].map(label));
            }
            ("address", &[rd, to]) => block.push([Action::Address(register(rd), self.target(to))]),
            ("call", &[to]) => block.push([Action::Call(RA, self.callee(to))]),
            ("call", &[to, link]) => block.push([Action::Call(register(link), self.callee(to))]),
            _ => block.push([match rest.split_once(" @ ") {
                Some((operands, to)) => {
                    Action::Offset(instruction(&format!("{word} {operands}")), self.target(to))
                }
                None => Action::Plain(instruction(&format!("{word} {rest}"))),
            }]),
        }
    }
}
