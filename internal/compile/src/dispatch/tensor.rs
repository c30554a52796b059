//! The tensors of a dispatch, each as a rule that gives any one of its elements.

use std::collections::HashMap;
use std::rc::Rc;

use anyhow::{Context, Result};

use super::index::{Index, dot};
use super::text::{Element, Line};

/// What estimates take a size to be that only the run will tell.
const USUAL_SIZE: i64 = 64;

pub struct Tensor<'a> {
    pub sizes: Vec<Index>,
    pub element: Element<'a>,
    pub source: Source<'a>,
}

pub enum Source<'a> {
    Memory(View),
    /// Nothing may depend on its elements.
    Empty,
    /// The name of a value with no axes.
    Scalar(&'a str),
    /// Its name and its type.
    Constant(&'a str, &'a str),
    /// That result of an operation.
    Computed(Rc<Generic<'a>>, usize),
}

/// Part of a buffer. All is in bytes.
#[derive(Clone)]
pub struct View {
    pub buffer: Buffer,
    pub start: Index,
    pub strides: Vec<Index>,
    /// For each axis, the part of `start` that is due to it and to those before it.
    pub corners: Vec<Index>,
}

#[derive(Clone)]
pub struct Buffer {
    pub pointer: String,
    pub is_written: bool,
    /// From its binding's start, unless that is known to be whole cache lines.
    pub odd_offset: Option<Index>,
}

/// A `linalg.generic`.
pub struct Generic<'a> {
    /// The number of its first loop among those of all operations, which leave a gap after each.
    pub number: usize,
    pub loops: Vec<Index>,
    /// The loops of more than one round along which no result has an axis.
    pub reduced: Vec<usize>,
    pub inputs: Vec<Operand<'a>>,
    pub outputs: Vec<Operand<'a>>,
    pub body: Body<'a>,
    pub location: &'a str,
}

pub struct Operand<'a> {
    pub tensor: Rc<Tensor<'a>>,
    /// For each axis, the factor of each loop's index and then a constant.
    pub map: Vec<Vec<i64>>,
    /// Its name in the body, if it is used there.
    pub argument: Option<String>,
}

#[derive(Default)]
pub struct Body<'a> {
    pub lines: Vec<Line<'a>>,
    pub results: Vec<String>,
    /// The tensors from which it extracts elements.
    pub sources: HashMap<String, Rc<Tensor<'a>>>,
}

pub struct Store<'a> {
    pub tensor: Rc<Tensor<'a>>,
    pub view: View,
}

pub fn estimate(size: &Index) -> i64 {
    size.known().unwrap_or(USUAL_SIZE)
}

impl View {
    pub fn offset(&self, place: &[Index]) -> Index {
        &self.start + dot(place, &self.strides)
    }
}

impl Operand<'_> {
    /// Where it is read when the loops have those indices.
    pub fn place(&self, indices: &[Index]) -> Vec<Index> {
        let one = Index::from(1);
        let sum =
            |row: &Vec<i64>| indices.iter().chain([&one]).zip(row).map(|(it, &by)| it * by).sum();
        self.map.iter().map(sum).collect()
    }

    /// For each axis, the loop whose index it has, if it is as simple as that.
    pub fn loops(&self) -> impl Iterator<Item = Option<usize>> {
        self.map.iter().map(|row| {
            let (&constant, factors) = row.split_last()?;
            let at = factors.iter().position(|&factor| factor == 1)?;
            (constant == 0 && factors.iter().filter(|&&it| it != 0).count() == 1).then_some(at)
        })
    }

    /// How far its address moves with each loop, if it is in memory.
    pub fn strides(&self, view: &View, loops: usize) -> Vec<Index> {
        let along =
            |at: usize| view.strides.iter().zip(&self.map).map(|(it, row)| it * row[at]).sum();
        (0..loops).map(along).collect()
    }
}

impl<'a> Generic<'a> {
    pub fn operands(&self) -> impl Iterator<Item = &Operand<'a>> {
        self.inputs.iter().chain(&self.outputs)
    }

    /// The indices of the loops for one element of a result, with 0 for the others.
    pub fn indices(&self, result: usize, place: &[Index]) -> Result<Vec<Index>> {
        let mut indices = vec![Index::default(); self.loops.len()];
        for (at, index) in self.outputs.get(result).context("no such result")?.loops().zip(place) {
            if let Some(at) = at.filter(|&at| !self.loops[at].is(1)) {
                indices[at] = index.clone();
            }
        }
        Ok(indices)
    }

    /// About how many rounds its reduced loops have.
    pub fn rounds(&self) -> i64 {
        self.reduced.iter().fold(1, |all, &at| estimate(&self.loops[at]).saturating_mul(all))
    }
}
