//! Works out which runs of a dispatch's workgroups write whole cache lines.
//!
//! IREE cuts the loops of one operation, the root, into tiles, and numbers them with the last loop
//! changing fastest. That cut is followed to each buffer that is written. Whatever is not known
//! here gives no answer, and the dispatch then runs on one of the chip's cores.

use muon::chip::LINE_BYTES;
use muon::launch::MAX_RUN;

use super::text::{Function, Operation, Type, between, values};

const LINE: u64 = LINE_BYTES as u64;

/// Operations that write no memory of their own accord, by the starts of their names.
const HARMLESS: [&str; 14] = [
    "affine.",
    "arith.",
    "hal.interface.binding.subspan",
    "hal.interface.constant.load",
    "iree_codegen.load_from_buffer",
    "iree_codegen.store_to_buffer",
    "iree_tensor_ext.dispatch.workload.ordinal",
    "linalg.",
    "memref.assume_alignment",
    "memref.subview",
    "return",
    "tensor.empty",
    "tensor.extract",
    "util.assume.int",
];

/// How the workgroups share one dimension of a tensor.
#[derive(Clone, Copy)]
struct Tiles {
    /// The root's loop.
    along: usize,
    size: u64,
}

/// For each dimension or loop. `None` means that each workgroup has all of it.
type Cut = Vec<Option<Tiles>>;

struct Analysis<'a> {
    function: &'a Function<'a>,
    root: &'a Operation<'a>,
    /// Of the root's loops.
    cut: Cut,
}

/// The length of a run, if there is one.
pub fn run(function: &Function) -> Option<u32> {
    function
        .0
        .iter()
        .all(|it| HARMLESS.iter().any(|name| it.name.starts_with(name)))
        .then_some(())?;
    let mut roots = function.0.iter().filter_map(|it| Some((it, it.list("distribution")?)));
    let (root, sizes) = roots.next().filter(|_| roots.next().is_none())?;
    let tiles = |(along, size)| (size != 0).then_some(Tiles { along, size });
    let analysis =
        Analysis { function, root, cut: sizes.into_iter().enumerate().map(tiles).collect() };

    let mut runs = Vec::new();
    for operation in &function.0 {
        if operation.name == "iree_codegen.store_to_buffer" {
            let [tensor, buffer] = Vec::from_iter(values(operation.text)).try_into().ok()?;
            runs.push(analysis.run_in(buffer, &analysis.cut_of(tensor)?)?);
        } else if operation.name.starts_with("linalg.") && operation.result.is_empty() {
            for (index, buffer) in operation.operands("outs").into_iter().enumerate() {
                runs.push(analysis.run_in(buffer, &analysis.cut_of_result(operation, index)?)?);
            }
        }
    }
    let common = runs
        .into_iter()
        .try_fold(1, |common: u64, run| common.checked_mul(run / gcd(common, run)))?;
    common.try_into().ok().filter(|&run| run <= MAX_RUN)
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Analysis<'_> {
    fn cut_of(&self, tensor: &str) -> Option<Cut> {
        self.function
            .source(tensor)
            .and_then(|(operation, index)| self.cut_of_result(operation, index))
    }

    fn cut_of_result(&self, operation: &Operation, index: usize) -> Option<Cut> {
        let is_root = std::ptr::eq(operation, self.root);
        let first_loops = |count: usize| {
            let (first, rest) = self.cut.split_at_checked(count)?;
            rest.iter().all(Option::is_none).then(|| first.to_vec())
        };
        match operation.name {
            "linalg.generic" => {
                let (maps, inputs) = (operation.loops()?, operation.operands("ins"));
                let loops = if is_root { self.cut.clone() } else { self.follow(&inputs, &maps)? };
                let output = maps.get(inputs.len() + index)?;
                let is_kept = |at: usize| output.iter().filter(|&&it| it == Some(at)).count() == 1;
                (0..loops.len()).all(|at| loops[at].is_none() || is_kept(at)).then_some(())?;
                output.iter().map(|&at| Some(loops.get(at?).copied().flatten())).collect()
            }
            "linalg.mmt4d" if is_root => first_loops(2),
            "linalg.batch_mmt4d" if is_root => first_loops(3),
            "linalg.fill" | "linalg.pack" | "linalg.unpack" if is_root => Some(self.cut.clone()),
            "linalg.pack" | "linalg.unpack" => self.repack(operation),
            _ => None,
        }
    }

    /// The cut of the loops of an operation that consumes the root's result.
    fn follow(&self, inputs: &[&str], maps: &[Vec<Option<usize>>]) -> Option<Cut> {
        let (cut, map) =
            inputs.iter().zip(maps).find_map(|(input, map)| Some((self.cut_of(input)?, map)))?;
        let mut loops = vec![None; maps.iter().flatten().flatten().max()? + 1];
        for (tiles, at) in cut.into_iter().zip(map).filter(|(tiles, _)| tiles.is_some()) {
            loops[(*at)?].replace(tiles?).is_none().then_some(())?;
        }
        Some(loops)
    }

    /// A packed tensor has the other's dimensions in tiles, perhaps in another order, and then the
    /// dimensions of a tile.
    fn repack(&self, operation: &Operation) -> Option<Cut> {
        let source = self.cut_of(values(operation.text).next()?)?;
        let (order, tiled) =
            (operation.list("outer_dims_perm")?, operation.list("inner_dims_pos")?);
        let inner = operation.list("inner_tiles")?;
        let factor = |plain: u64| {
            tiled.iter().zip(&inner).find(|(at, _)| **at == plain).map_or(1, |it| *it.1)
        };
        let is_pack = operation.name == "linalg.pack";
        source.iter().skip(order.len()).all(Option::is_none).then_some(())?;

        let mut cut = vec![None; order.len()];
        for (packed, &plain) in order.iter().enumerate() {
            let (from, to) =
                if is_pack { (plain as usize, packed) } else { (packed, plain as usize) };
            if let Some(Tiles { along, size }) = source.get(from).copied().flatten() {
                let size = match is_pack {
                    true => size.is_multiple_of(factor(plain)).then(|| size / factor(plain))?,
                    false => size.checked_mul(factor(plain))?,
                };
                *cut.get_mut(to)? = Some(Tiles { along, size });
            }
        }
        Some(cut)
    }

    fn run_in(&self, buffer: &str, cut: &Cut) -> Option<u64> {
        let (operation, _) = self.function.source(buffer)?;
        let buffer_type = Type::last_buffer(operation.text)
            .filter(|_| self.is_aligned(operation) == Some(true))?;
        run_of(&buffer_type, cut)
    }

    /// Whether a buffer starts on a line, given that its binding does.
    fn is_aligned(&self, buffer: &Operation) -> Option<bool> {
        let parent = || Some(self.function.source(values(buffer.text).next()?)?.0);
        match buffer.name {
            "hal.interface.binding.subspan" => between(buffer.text, " offset(", ')')
                .map_or(Some(true), |it| self.is_whole_lines(it)),
            "memref.assume_alignment" => self.is_aligned(parent()?),
            "memref.subview" => {
                let whole = Type::last_buffer(parent()?.text)?;
                let steps = buffer.first_list()?.into_iter().zip(stride_factors(&whole));
                let offset = steps.map(|(offset, stride)| offset.unwrap_or(1) % LINE * stride);
                Some(offset.into_iter().all(|it| it % LINE == 0) && self.is_aligned(parent()?)?)
            }
            _ => None,
        }
    }

    /// An offset that differs between a dispatch's callers comes with what each of them passes.
    fn is_whole_lines(&self, offset: &str) -> Option<bool> {
        let (operation, index) = self.function.source(offset)?;
        let number =
            |text: &str| text.split(|it: char| !it.is_ascii_digit()).next()?.parse::<u64>().ok();
        match operation.name {
            "arith.constant" => Some(number(operation.text)? % LINE == 0),
            "util.assume.int" => {
                let line = if operation.body.is_empty() {
                    operation.text
                } else {
                    operation.body.get(index)?
                };
                let line = line.split_once(" loc(").map_or(line, |(line, _)| line);
                let field = |case: &str, name: &str| number(case.split_once(name)?.1);
                let mut cases = line.split('<').skip(1).peekable();
                cases.peek()?;
                Some(cases.all(|it| {
                    field(it, "umax = ") == Some(0)
                        || field(it, "udiv = ").is_some_and(|it| it % LINE == 0)
                }))
            }
            _ => None,
        }
    }
}

/// For each dimension, the most bytes up to a line of which its stride is surely a multiple.
fn stride_factors(Type { sizes, strides, element_bytes }: &Type) -> Vec<u64> {
    let factor = |elements: u64| gcd(LINE, elements % LINE * element_bytes);
    let dense = |at: usize| {
        sizes[at + 1..].iter().flatten().fold(1, |product, size| product * (size % LINE) % LINE)
    };
    // An unknown stride may be that of a larger buffer, of which nothing is known.
    let stride = |at: usize| {
        strides.as_ref().map_or_else(|| dense(at), |it| it.get(at).copied().flatten().unwrap_or(1))
    };
    (0..sizes.len()).map(|at| factor(stride(at))).collect()
}

/// A run is some neighbouring tiles of one dimension, with all tiles of the later ones. It owns its
/// lines if both its own start and every step of an earlier dimension fall on one.
fn run_of(buffer: &Type, cut: &Cut) -> Option<u64> {
    let (sizes, factors) = (&buffer.sizes, stride_factors(buffer));
    let is_cut = |at: usize| {
        cut.get(at)
            .copied()
            .flatten()
            .filter(|tiles| sizes[at].is_none_or(|size| tiles.size < size))
    };
    let dimensions = Vec::from_iter((0..sizes.len()).filter_map(|at| Some((at, is_cut(at)?))));
    let is_in_order = dimensions.is_sorted_by_key(|(_, tiles)| tiles.along);

    let mut later_tiles = 1_u64;
    for (rank, &(at, tiles)) in dimensions.iter().enumerate().rev() {
        let neighbours = LINE / gcd(LINE, tiles.size % LINE * factors[at]);
        let count = sizes[at].map(|size| size.div_ceil(tiles.size));
        let has_whole_rows = (0..at).all(|outer| sizes[outer] == Some(1) || factors[outer] == LINE);
        let stays_in_row =
            rank == 0 || count.map_or(neighbours == 1, |count| count % neighbours == 0);
        let run = later_tiles.checked_mul(neighbours)?;
        if has_whole_rows && stays_in_row && (is_in_order || run == 1) {
            return Some(run);
        }
        later_tiles = later_tiles.checked_mul(count?)?;
    }
    None
}
