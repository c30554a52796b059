//! The inner loop of a matrix product, in assembly, since it needs every register.
//!
//! A lane has the sums of some rows in a few columns, 16 apart. So it reads the right operand for
//! itself, and all lanes need the same element of the left one. They copy 16 of those from each row
//! to shared memory at a time, where every load then has a small fixed offset.

use muon::csr;

use crate::dispatch::index::Index;
use crate::dispatch::writer::{FENCE_SHARED, ROW_BYTES, WARP, Writer, load_shared, store_shared};

pub const MAX_ROWS: i64 = 8;
/// Where the sums are between calls, with a line for each column of each row.
pub const SUMS: i64 = MAX_ROWS * ROW_BYTES;
/// All but `sp`, `gp`, `tp`, the frame pointer, and three whose places the linker takes.
const REGISTERS: [u8; 24] =
    [1, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28];

/// How an operand is stored. The chip multiplies integers a bit at a time, so bytes become floats.
#[derive(Clone, Copy, PartialEq)]
pub enum Number {
    Float,
    Bfloat,
    Signed,
    Unsigned,
}

impl Number {
    /// Floats add this many products of bytes exactly. A longer run of other products would round more.
    pub const EXACT_STEPS: i64 = 256;

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Signed | Self::Unsigned)
    }

    fn load(self, to: &str, offset: i64, base: &str) -> String {
        match self {
            Self::Float => format!("lw {to}, {offset}({base})"),
            Self::Bfloat => format!("lh {to}, {offset}({base}); slli {to}, {to}, 16"),
            Self::Signed => format!("lb {to}, {offset}({base}); fcvt.s.w {to}, {to}"),
            Self::Unsigned => format!("lbu {to}, {offset}({base}); fcvt.s.w {to}, {to}"),
        }
    }
}

/// What all calls for one product have in common. Distances are in bytes.
pub struct MicroKernel {
    pub left: Number,
    pub right: Number,
    pub row_stride: Index,
    /// From one step of the sum to the next.
    pub left_step: Index,
    pub right_step: Index,
    pub columns: i64,
    /// From one of a lane's columns to the next. Without it, each has an address of its own.
    pub column_stride: Option<i64>,
}

pub enum Steps {
    /// That many times 16, and at least once.
    Blocks(Index),
    /// From 1 to 15.
    Rest(Index),
}

/// Addresses for the first step.
pub struct Operands {
    /// Of the element of the first row that the lane is to copy.
    pub left: String,
    pub right: Vec<String>,
    pub shared: Index,
}

/// The registers that have been handed out, and the text so far.
#[derive(Default)]
struct Listing {
    inputs: Vec<String>,
    taken: usize,
    lines: Vec<String>,
}

/// A distance, as the code has it.
enum Distance {
    Constant(i64),
    Register(String),
}

fn is_short(offset: i64) -> bool {
    (-2048..2048).contains(&offset)
}

impl Listing {
    /// Inputs come first.
    fn input(&mut self, value: String) -> String {
        self.inputs.push(value);
        self.register()
    }

    fn register(&mut self) -> String {
        self.taken += 1;
        format!("x{}", REGISTERS[(self.taken - 1) % REGISTERS.len()])
    }

    fn put(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    fn distance(&mut self, out: &mut Writer, bytes: &Index, may_be_long: bool) -> Distance {
        match bytes.known().filter(|&it| may_be_long || is_short(it)) {
            Some(bytes) => Distance::Constant(bytes),
            None => Distance::Register(self.input(out.word(bytes))),
        }
    }

    /// A long constant goes through `to`, which is then not `from`.
    fn add(&mut self, to: &str, from: &str, distance: &Distance, spare: &str) {
        self.put(match distance {
            Distance::Constant(bytes) if is_short(*bytes) => format!("addi {to}, {from}, {bytes}"),
            Distance::Constant(bytes) => {
                format!("li {spare}, {}; add {to}, {from}, {spare}", *bytes as i32)
            }
            Distance::Register(register) => format!("add {to}, {from}, {register}"),
        });
    }

    /// Gives `to` the lane's own word in the first line of `shared`.
    fn find_lane(&mut self, to: &str, shared: &str) {
        self.put(format!("csrr {to}, {}; slli {to}, {to}, 2; add {to}, {to}, {shared}", csr::LANE));
    }
}

impl MicroKernel {
    /// As many as the registers allow.
    pub fn most_rows(&self) -> i64 {
        let pointers = if self.column_stride.is_some() { 1 } else { self.columns };
        let dynamic =
            [&self.row_stride, &self.left_step].iter().filter(|it| it.known().is_none()).count();
        // The left address, the right step, shared memory, the count and an element of each operand.
        let others = 5 + pointers + dynamic as i64 + self.columns;
        ((REGISTERS.len() as i64 - others) / self.columns).min(MAX_ROWS)
    }

    /// Adds those steps to the sums of that many rows.
    pub fn call(&self, out: &mut Writer, rows: i64, steps: &Steps, operands: Operands) {
        let mut code = Listing::default();
        let (Steps::Blocks(count) | Steps::Rest(count)) = steps;
        let registers = Registers {
            left: code.input(operands.left),
            right: operands.right.into_iter().map(|it| code.input(it)).collect(),
            shared: code.input(out.word(&operands.shared)),
            count: code.input(out.word(count)),
            right_step: code.distance(out, &self.right_step, false),
            row_stride: code.distance(out, &self.row_stride, true),
            block_stride: code.distance(out, &(&self.left_step * WARP), true),
            sums: (0..rows * self.columns).map(|_| code.register()).collect(),
            of_right: (0..self.columns).map(|_| code.register()).collect(),
            of_left: (0..(REGISTERS.len() - code.taken).clamp(1, 2))
                .map(|_| code.register())
                .collect(),
        };
        let mut call = Call { kernel: self, rows, code, registers };
        call.write(steps);

        let Listing { inputs, taken, lines } = call.code;
        let name = |at: usize| format!("{{x{}}}", REGISTERS[at % REGISTERS.len()]);
        let (outputs, ties) = (
            (0..inputs.len()).map(|at| format!("={}", name(at))),
            (0..inputs.len()).map(|at| at.to_string()),
        );
        let constraints = Vec::from_iter(
            outputs.chain(ties).chain((inputs.len()..taken).map(|at| format!("~{}", name(at)))),
        );
        out.assembly(
            &lines.join("; ").replace("; ", "\\0A"),
            &constraints.join(","),
            &inputs,
            inputs.len(),
        );
    }
}

struct Registers {
    left: String,
    right: Vec<String>,
    shared: String,
    count: String,
    right_step: Distance,
    row_stride: Distance,
    block_stride: Distance,
    sums: Vec<String>,
    of_right: Vec<String>,
    /// With two, a load need not wait for the last one's use.
    of_left: Vec<String>,
}

struct Call<'k> {
    kernel: &'k MicroKernel,
    rows: i64,
    code: Listing,
    registers: Registers,
}

impl Call<'_> {
    fn write(&mut self, steps: &Steps) {
        let [count, shared] = [&self.registers.count, &self.registers.shared].map(String::clone);
        self.clear_sums();
        let again = format!("addi {count}, {count}, -1; bnez {count}, 1b");
        match steps {
            Steps::Blocks(_) => {
                self.code.put("1:");
                self.copy_left();
                self.multiply(WARP);
                let Registers { left, block_stride, of_left, .. } = &self.registers;
                self.code.add(left, left, block_stride, &of_left[0]);
                self.code.put(again);
            }
            Steps::Rest(steps) => {
                self.copy_left();
                self.code.put("1:");
                self.multiply(steps.known().unwrap_or(1));
                if steps.known().is_none() {
                    self.code.put(format!(
                        "addi {shared}, {shared}, 4; {again}; andi {shared}, {shared}, -{ROW_BYTES}"
                    ));
                }
            }
        }
        self.store_sums();
    }

    fn clear_sums(&mut self) {
        self.registers.sums.iter().for_each(|sum| self.code.put(format!("li {sum}, 0")));
    }

    fn store_sums(&mut self) {
        let Registers { shared, sums, of_left, of_right, .. } = &self.registers;
        let (own, spare) = (&of_left[0], &of_right[0]);
        self.code.find_lane(own, shared);
        for (sum, offset) in sums.iter().zip((0..).map(|line| SUMS + line * ROW_BYTES)) {
            self.code.put(load_shared(spare, offset, own));
            self.code.put(match self.kernel.left.is_integer() {
                true => format!("fcvt.w.s {sum}, {sum}, rtz; add {sum}, {sum}, {spare}"),
                false => format!("fadd.s {sum}, {sum}, {spare}"),
            });
            self.code.put(store_shared(sum, offset, own));
        }
    }

    fn copy_left(&mut self) {
        let Registers { left, shared, row_stride, of_right, of_left, .. } = &self.registers;
        let spare = Vec::from_iter(of_right.iter().chain(of_left));
        // Registers abound with one column, so there are always three.
        let [own, element, row] = [0, 1, 2].map(|at| spare[at % spare.len()]);
        self.code.find_lane(own, shared);
        for at in 0..self.rows {
            let (base, offset) = match *row_stride {
                Distance::Constant(bytes) if is_short(bytes * at) => (left, bytes * at),
                Distance::Constant(bytes) => {
                    let near = ((bytes * at) << 52) >> 52;
                    self.code.add(row, left, &Distance::Constant(bytes * at - near), row);
                    (row, near)
                }
                Distance::Register(_) if at == 0 => (left, 0),
                Distance::Register(_) => {
                    self.code.add(row, if at == 1 { left } else { row }, row_stride, row);
                    (row, 0)
                }
            };
            self.code.put(self.kernel.left.load(element, offset, base));
            self.code.put(store_shared(element, at * ROW_BYTES, own));
        }
        self.code.put(FENCE_SHARED);
    }

    fn multiply(&mut self, steps: i64) {
        let Registers { right, shared, right_step, sums, of_right, of_left, .. } = &self.registers;
        let (kernel, mut moved) = (self.kernel, 0);
        let reach = kernel.column_stride.unwrap_or(0) * (kernel.columns - 1);
        let left_of = |step: i64, row: i64| {
            load_shared(&of_left[row as usize % of_left.len()], row * ROW_BYTES + 4 * step, shared)
        };
        let ahead = of_left.len() as i64 - 1;
        for step in 0..steps {
            for (column, to) in of_right.iter().enumerate() {
                let offset = moved + kernel.column_stride.unwrap_or(0) * column as i64;
                self.code.put(kernel.right.load(to, offset, &right[column % right.len()]));
            }
            (0..ahead).for_each(|row| self.code.put(left_of(step, row)));
            for (row, sums) in (0..).zip(sums.chunks(of_right.len())) {
                self.code
                    .lines
                    .extend((row + ahead < self.rows).then(|| left_of(step, row + ahead)));
                for (sum, right) in sums.iter().zip(of_right) {
                    let left = &of_left[row as usize % of_left.len()];
                    self.code.put(format!("fmadd.s {sum}, {left}, {right}, {sum}"));
                }
            }
            // Short steps pile up in the offsets for as long as they fit.
            let distance = match *right_step {
                Distance::Constant(bytes) => {
                    moved += bytes;
                    if step + 1 < steps && is_short(moved + bytes) && is_short(moved + reach) {
                        continue;
                    }
                    &Distance::Constant(std::mem::take(&mut moved))
                }
                Distance::Register(_) => right_step,
            };
            right.iter().for_each(|right| self.code.add(right, right, distance, &of_left[0]));
        }
    }
}
