//! `Einsum`, as a chain of matrix products.

use super::prelude::*;

/// A letter, or one of the axes of an ellipsis, counted back from its last.
type Label = i32;

/// A tensor with a different label for each axis.
struct Term<'b> {
    tensor: Tensor<'b>,
    labels: Vec<Label>,
}

fn parse(text: &str, ellipsis: usize) -> Result<Vec<Label>> {
    let (before, after) = text.split_once("...").unwrap_or((text, ""));
    let is_sound = before.chars().chain(after.chars()).all(|it| it.is_ascii_alphabetic());
    ensure!(is_sound, "its equation has the term {text:?}");
    let dots = (-(ellipsis as Label)..0).filter(|_| text.contains("..."));
    Ok(before.bytes().map(Label::from).chain(dots).chain(after.bytes().map(Label::from)).collect())
}

impl<'b> Term<'b> {
    /// A label that is there twice takes a diagonal.
    fn new(text: &str, x: Tensor<'b>) -> Result<Self> {
        let all = parse(text, (x.rank() + 3).saturating_sub(text.len()))?;
        ensure!(all.len() == x.rank(), "its term {text:?} is for a tensor of {} axes", x.rank());
        let first = |label: &Label| all.iter().position(|own| own == label).unwrap_or(0);
        let kept = Vec::from_iter((0..all.len()).filter(|&axis| first(&all[axis]) == axis));
        let labels = Vec::from_iter(kept.iter().map(|&axis| all[axis]));
        if labels == all {
            return Ok(Self { tensor: x, labels });
        }
        let square = Vec::from_iter(all.iter().map(|label| x.shape[first(label)]));
        x.builder.agree(&square, x.shape, "a diagonal is not of a square")?;
        let tensor =
            x.builder.generate(&Vec::from_iter(kept.iter().map(|&axis| x.shape[axis])), |at| {
                x.at(&Vec::from_iter(
                    all.iter().map(|label| at[kept.partition_point(|&it| it < first(label))]),
                ))
            });
        Ok(Self { tensor, labels })
    }

    fn axes(&self, labels: &[Label]) -> Vec<usize> {
        labels.iter().filter_map(|label| self.labels.iter().position(|own| own == label)).collect()
    }

    fn sizes(&self, labels: &[Label]) -> Vec<Size<'b>> {
        self.axes(labels).into_iter().map(|axis| self.tensor.shape[axis]).collect()
    }

    /// Sums over the labels that are not wanted.
    fn keep(&self, is_wanted: impl Fn(&Label) -> bool) -> Self {
        let (labels, others): (Vec<_>, Vec<_>) = self.labels.iter().partition(|it| is_wanted(it));
        let axes = self.axes(&others);
        let tensor =
            if axes.is_empty() { self.tensor } else { self.tensor.sum(&axes).without(&axes) };
        Self { tensor, labels }
    }

    /// `later` has the labels that the result or another term needs.
    fn times(&self, other: &Self, later: &[Label]) -> Result<Self> {
        let builder = self.tensor.builder;
        let a = self.keep(|label| later.contains(label) || other.labels.contains(label));
        let b = other.keep(|label| later.contains(label) || a.labels.contains(label));
        let (shared, rows): (Vec<_>, Vec<_>) =
            a.labels.iter().partition(|it| b.labels.contains(it));
        let (batch, inner): (Vec<_>, Vec<_>) = shared.iter().partition(|it| later.contains(it));
        let columns = Vec::from_iter(b.labels.iter().copied().filter(|it| !shared.contains(it)));

        let depth = builder.broadcast(&a.sizes(&inner), &b.sizes(&inner))?;
        let matrices = |term: &Self, labels: [&[Label]; 2], sizes: [&[Size<'b>]; 2]| {
            let sorted =
                term.tensor.transpose(&term.axes(&[&batch, labels[0], labels[1]].concat()));
            let whole = sorted.expand(&[&term.sizes(&batch), sizes[0], sizes[1]].concat());
            whole
                .reshape(&[term.sizes(&batch), sizes.map(|it| builder.product(it)).into()].concat())
        };
        let (height, width) = (a.sizes(&rows), b.sizes(&columns));
        let left = matrices(&a, [&rows, &inner], [&height, &depth]);
        let product = left.matmul(matrices(&b, [&inner, &columns], [&depth, &width]))?;
        let tensor = product.reshape(&[&product.shape[..batch.len()], &height, &width].concat());
        Ok(Self { tensor, labels: [batch, rows, columns].concat() })
    }
}

pub fn einsum(call: Call) -> Result<Tensor> {
    let equation =
        str::from_utf8(call.text("equation").context("it has no equation")?)?.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(a, b)| (a, Some(b)));
    let inputs = call.inputs_from(0)?;
    ensure!(
        left.split(',').count() == inputs.len(),
        "its equation is not for {} inputs",
        inputs.len()
    );
    let terms = left.split(',').zip(inputs).map(|(text, x)| Term::new(text, x));
    let terms = terms.collect::<Result<Vec<_>>>()?;
    let labels = |terms: &[Term]| Vec::from_iter(terms.iter().flat_map(|term| term.labels.clone()));

    let once = (b'A'..=b'z').map(char::from).filter(|&letter| left.matches(letter).count() == 1);
    let implied = format!("...{}", String::from_iter(once));
    let ellipsis = labels(&terms).into_iter().min().unwrap_or(0).min(0).unsigned_abs();
    let wanted = parse(right.unwrap_or(&implied), ellipsis as usize)?;
    let mut result = terms[0].keep(|_| true);
    for (index, term) in terms.iter().enumerate().skip(1) {
        result = result.times(term, &[labels(&terms[index + 1..]), wanted.clone()].concat())?;
    }
    let result = result.keep(|label| wanted.contains(label));
    ensure!(
        result.labels.len() == wanted.len(),
        "its result has a label twice, or one of no input"
    );
    Ok(result.tensor.transpose(&result.axes(&wanted)))
}
