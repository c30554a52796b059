//! Writes the scalar MLIR that each lane of a warp runs.

use std::collections::HashMap;
use std::fmt::Display;

use anyhow::Result;
use muon::chip::LANES;
use muon::csr;
use muon::launch::{GROUP_SHARED, RESERVED_SHARED_BYTES, SHARED_WINDOW};

use super::index::{Index, Variable};
use super::text::Element;

pub const WARP: i64 = LANES as i64;
/// A word for each lane.
pub const ROW_BYTES: i64 = 4 * WARP;
pub const FENCE_SHARED: &str = ".insn r 0x5b, 2, 0, zero, zero, zero";

/// The name of a value, and its type.
#[derive(Clone)]
pub struct Value<'a>(pub String, pub Element<'a>);

/// An operation's number, and the indices of its loops.
pub type Place = (usize, Vec<Index>);

#[derive(Clone)]
pub struct Writer<'a> {
    pub text: String,
    /// Of the operations that have none of their own.
    pub location: &'a str,
    pub lane: Index,
    /// How much of shared memory the warp uses.
    pub shared_bytes: i64,
    /// The pointer and the offset of each load from a buffer that is also written.
    pub risky_loads: Vec<(String, Index)>,
    /// For each open region, the results that have been computed in it.
    scopes: Vec<HashMap<Place, Vec<Value<'a>>>>,
    count: usize,
}

pub fn load_shared(to: impl Display, offset: i64, base: impl Display) -> String {
    format!(".insn i 0x2b, 2, {to}, {offset}({base})")
}

pub fn store_shared(from: impl Display, offset: i64, base: impl Display) -> String {
    format!(".insn s 0x7b, 2, {from}, {offset}({base})")
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

impl<'a> Writer<'a> {
    pub fn new(location: &'a str) -> Self {
        let mut writer = Self {
            text: String::new(),
            location,
            lane: 0.into(),
            shared_bytes: 0,
            risky_loads: Vec::new(),
            scopes: vec![HashMap::new()],
            count: 0,
        };
        writer.lane = writer.pure(&format!("csrr $0, {}", csr::LANE), &[]);
        writer
    }

    pub fn fresh(&mut self) -> Variable {
        self.count += 1;
        self.count
    }

    pub fn line(&mut self, code: impl Display, location: &str) {
        self.text += &format!("{code}{location}\n");
    }

    pub fn put(&mut self, operation: impl Display) {
        self.line(operation, self.location);
    }

    pub fn define(&mut self, operation: impl Display) -> String {
        let name = format!("%v{}", self.fresh());
        self.put(format_args!("{name} = {operation}"));
        name
    }

    /// Of an operation that gives an `i32`.
    pub fn index(&mut self, operation: impl Display) -> Index {
        self.define(operation);
        Index::variable(self.count)
    }

    pub fn word(&mut self, index: &Index) -> String {
        let mut sum = None;
        for (term, factor) in index.terms() {
            let mut product = self.define(format_args!("arith.constant {} : i32", factor as i32));
            for variable in term {
                product = self.define(format_args!("arith.muli {product}, %v{variable} : i32"));
            }
            sum = Some(match sum {
                Some(sum) => self.define(format_args!("arith.addi {sum}, {product} : i32")),
                None => product,
            });
        }
        sum.unwrap_or_else(|| self.define("arith.constant 0 : i32"))
    }

    /// As MLIR's `index`.
    pub fn wide(&mut self, index: &Index) -> String {
        let word = self.word(index);
        self.define(format_args!("arith.index_cast {word} : i32 to index"))
    }

    pub fn narrow(&mut self, wide: &str) -> Index {
        self.index(format_args!("arith.index_cast {wide} : index to i32"))
    }

    fn binary(&mut self, name: &str, a: &Index, b: &Index, fold: fn(i64, i64) -> i64) -> Index {
        if let Some((a, b)) = a.known().zip(b.known()) {
            return fold(a, b).into();
        }
        let [a, b] = [a, b].map(|it| self.word(it));
        self.index(format_args!("arith.{name} {a}, {b} : i32"))
    }

    pub fn least(&mut self, a: &Index, b: impl Into<Index>) -> Index {
        self.binary("minsi", a, &b.into(), i64::min)
    }

    pub fn greatest(&mut self, a: &Index, b: impl Into<Index>) -> Index {
        self.binary("maxsi", a, &b.into(), i64::max)
    }

    /// Neither is negative.
    pub fn quotient(&mut self, a: &Index, b: impl Into<Index>) -> Index {
        let b = b.into();
        let exact = b.known().filter(|&b| b > 0).and_then(|b| a.divided_by(b));
        exact.unwrap_or_else(|| self.binary("divui", a, &b, |a, b| a / b.max(1)))
    }

    /// How many pieces of that size cover `size`.
    pub fn pieces(&mut self, size: &Index, piece: i64) -> Index {
        size.divided_by(piece).unwrap_or_else(|| self.quotient(&(size + (piece - 1)), piece))
    }

    /// The place within `sizes` that has that number.
    pub fn unravel(&mut self, flat: &Index, sizes: &[Index]) -> Vec<Index> {
        let (mut rest, mut place) = (flat.clone(), vec![Index::default(); sizes.len()]);
        for (axis, size) in sizes.iter().enumerate().rev() {
            let is_first = sizes[..axis].iter().all(|size| size.is(1));
            let outer = if is_first { 0.into() } else { self.quotient(&rest, size) };
            (place[axis], rest) = (&rest - &outer * size, outer);
        }
        place
    }

    /// The test is one of `arith.cmpi`'s.
    pub fn compare(&mut self, test: &str, a: &Index, b: impl Into<Index>) -> String {
        let [a, b] = [a, &b.into()].map(|it| self.word(it));
        self.define(format_args!("arith.cmpi {test}, {a}, {b} : i32"))
    }

    pub fn select(&mut self, test: &str, a: impl Into<Index>, b: impl Into<Index>) -> Index {
        let [a, b] = [a.into(), b.into()].map(|it| self.word(&it));
        self.index(format_args!("arith.select {test}, {a}, {b} : i32"))
    }

    pub fn pointer(&mut self, base: &str, offset: &Index) -> String {
        let offset = self.word(offset);
        self.define(format_args!(
            "llvm.getelementptr {base}[{offset}] : (!llvm.ptr, i32) -> !llvm.ptr, i8"
        ))
    }

    /// The same bits, as another type of that width.
    pub fn bitcast(&mut self, value: &str, from: &str, to: &str) -> String {
        self.define(format_args!("arith.bitcast {value} : {from} to {to}"))
    }

    /// Assembly that gives `$0` from words, and does nothing else.
    fn pure(&mut self, assembly: &str, words: &[String]) -> Index {
        let (constraints, kinds) = (",r".repeat(words.len()), list(words.iter().map(|_| "i32")));
        let words = list(words);
        self.index(format_args!(
            "llvm.inline_asm \"{assembly}\", \"=r{constraints}\" {words} : ({kinds}) -> i32"
        ))
    }

    /// Assembly that stays in its place, and with the same lanes. It gives that many words.
    pub fn assembly(
        &mut self,
        text: &str,
        constraints: &str,
        words: &[String],
        results: usize,
    ) -> String {
        let (kinds, words) = (list(words.iter().map(|_| "i32")), list(words));
        let call = format!(
            "llvm.inline_asm has_side_effects convergent \"{text}\", \"{constraints}\" {words} : ({kinds})"
        );
        match results {
            0 => (self.put(format_args!("{call} -> ()")), String::new()).1,
            1 => self.define(format_args!("{call} -> i32")),
            _ => self
                .define(format_args!("{call} -> !llvm.struct<({})>", list(vec!["i32"; results]))),
        }
    }

    /// The address of the warp's shared memory, of which it needs that much.
    pub fn shared(&mut self, bytes: i64) -> Index {
        self.shared_bytes = self.shared_bytes.max(bytes);
        let start = self.pure(&format!("lw $0, {GROUP_SHARED}(tp)"), &[]);
        &start + (i64::from(RESERVED_SHARED_BYTES) - i64::from(SHARED_WINDOW))
    }

    pub fn load_shared(&mut self, address: &Index, offset: i64) -> String {
        let address = self.word(address);
        self.assembly(&load_shared("$0", offset, "$1"), "=r,r", &[address], 1)
    }

    pub fn store_shared(&mut self, word: String, address: &Index, offset: i64) {
        let address = self.word(address);
        self.assembly(&store_shared("$0", offset, "$1"), "r,r", &[word, address], 0);
    }

    pub fn recall(&self, place: &Place) -> Option<Vec<Value<'a>>> {
        self.scopes.iter().find_map(|scope| scope.get(place)).cloned()
    }

    pub fn remember(&mut self, place: Place, results: Vec<Value<'a>>) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.insert(place, results);
        }
    }

    /// Nothing that `body` computes is used again afterwards.
    pub fn scope<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(HashMap::new());
        let result = body(self);
        self.scopes.pop();
        result
    }

    /// Names for the results of an operation that gives values like these, and the text that defines them.
    fn results_like(&mut self, values: &[Value<'a>]) -> (Vec<Value<'a>>, String) {
        let results =
            Vec::from_iter(values.iter().map(|it| Value(format!("%v{}", self.fresh()), it.1)));
        let names = list(results.iter().map(|it| &it.0));
        (results, if values.is_empty() { names } else { format!("{names} = ") })
    }

    /// Gives what `body` does if the test holds, and else `otherwise`.
    pub fn when(
        &mut self,
        test: &str,
        otherwise: Vec<Value<'a>>,
        body: impl FnOnce(&mut Self) -> Result<Vec<Value<'a>>>,
    ) -> Result<Vec<Value<'a>>> {
        let (results, start) = self.results_like(&otherwise);
        self.line(format_args!("{start}scf.if {test} -> ({}) {{", kinds(&otherwise)), "");
        let given = self.scope(body)?;
        self.put(format_args!("scf.yield {}", typed(&given)));
        self.line("} else {", "");
        self.put(format_args!("scf.yield {}", typed(&otherwise)));
        self.put("}");
        Ok(results)
    }

    pub fn only_if(
        &mut self,
        test: &str,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.when(test, Vec::new(), |this| body(this).map(|()| Vec::new())).map(drop)
    }

    /// A loop of at least one round. `body` gives the test for another, and the next state.
    fn do_while(
        &mut self,
        start: Vec<Value<'a>>,
        body: impl FnOnce(&mut Self, Vec<Value<'a>>) -> Result<(String, Vec<Value<'a>>)>,
    ) -> Result<Vec<Value<'a>>> {
        let ((results, head), kinds) = (self.results_like(&start), kinds(&start));
        let [state, passed] = [(); 2].map(|()| self.results_like(&start).0);
        let carried =
            list(state.iter().zip(&start).map(|(own, start)| format!("{} = {}", own.0, start.0)));
        self.line(format_args!("{head}scf.while ({carried}) : ({kinds}) -> ({kinds}) {{"), "");
        let (goes_on, next) = self.scope(|this| body(this, state))?;
        self.put(format_args!("scf.condition({goes_on}) {}", typed(&next)));
        let arguments = list(passed.iter().map(|it| format!("{}: {}", it.0, it.1.name)));
        self.line(format_args!("}} do {{\n^bb0({arguments}):"), "");
        self.put(format_args!("scf.yield {}", typed(&passed)));
        self.put("}");
        Ok(results)
    }

    /// A loop whose count is the same in all lanes. `body` gets the round and what the last one gave.
    pub fn fold(
        &mut self,
        count: &Index,
        start: Vec<Value<'a>>,
        body: impl FnOnce(&mut Self, Index, Vec<Value<'a>>) -> Result<Vec<Value<'a>>>,
    ) -> Result<Vec<Value<'a>>> {
        match count.known() {
            Some(..=0) => return Ok(start),
            Some(1) => return body(self, 0.into(), start),
            _ => {}
        }
        let has_rounds = self.compare("sgt", count, 0);
        self.when(&has_rounds, start.clone(), |this| {
            let counters = [&0.into(), count].map(|it| Value(this.word(it), Element::I32));
            let results = this.do_while([&counters[..], &start].concat(), |this, mut state| {
                let own = state.split_off(2);
                let round = this.index(format_args!("arith.bitcast {} : i32 to i32", state[0].0));
                let next = body(this, round.clone(), own)?;
                // LLVM would test an address instead, and the linker allow for lanes that disagree.
                let left = this.pure("addi $0, $1, -1", &[state[1].0.clone()]);
                let counters = [&(&round + 1), &left].map(|it| Value(this.word(it), Element::I32));
                Ok((this.compare("ne", &left, 0), [&counters[..], &next].concat()))
            })?;
            Ok(results[2..].to_vec())
        })
    }

    pub fn repeat(
        &mut self,
        count: &Index,
        body: impl FnOnce(&mut Self, Index) -> Result<()>,
    ) -> Result<()> {
        self.fold(count, Vec::new(), |this, round, none| body(this, round).map(|()| none)).map(drop)
    }

    /// Goes from 0 to `end`, which is more, by the steps that `body` gives.
    pub fn advance(
        &mut self,
        end: &Index,
        body: impl FnOnce(&mut Self, Index) -> Result<Index>,
    ) -> Result<()> {
        let start = Value(self.word(&0.into()), Element::I32);
        let step = |this: &mut Self, state: Vec<Value<'a>>| {
            let done = this.index(format_args!("arith.bitcast {} : i32 to i32", state[0].0));
            let next = &done + body(this, done.clone())?;
            Ok((this.compare("slt", &next, end), vec![Value(this.word(&next), Element::I32)]))
        };
        self.do_while(vec![start], step).map(drop)
    }
}

fn kinds(values: &[Value]) -> String {
    list(values.iter().map(|it| it.1.name))
}

fn typed(values: &[Value]) -> String {
    match values {
        [] => String::new(),
        _ => format!("{} : {}", list(values.iter().map(|it| &it.0)), kinds(values)),
    }
}
