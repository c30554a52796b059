//! Matrix products with more to them than `MatMul`.

use super::prelude::*;

/// The bias may be broadcast to `x`, and not the other way.
pub fn biased<'b>(x: Tensor<'b>, bias: Option<Tensor<'b>>) -> Result<Tensor<'b>> {
    let Some(bias) = bias else { return Ok(x) };
    bias.require_fit(x.shape)?;
    Ok(x.builder.generate(x.shape, |at| x.at(at) + bias.spread(at, x.shape)))
}

/// With its last two axes exchanged, if the attribute says so.
pub fn transposed<'b>(call: Call<'b>, name: &str, x: Tensor<'b>) -> Tensor<'b> {
    let exchanges = call.flag(name, false) && x.rank() > 1;
    if exchanges { x.move_axis(x.rank() - 1, x.rank() - 2) } else { x }
}

fn scaled(x: Tensor, factor: f64) -> Result<Tensor> {
    ensure!(
        x.element.is_float() || factor.fract() == 0.0,
        "a fraction of integers is not supported"
    );
    Ok(if factor == 1.0 { x } else { x.map(|x| x * factor) })
}

pub fn gemm(call: Call) -> Result<Tensor> {
    let [a, b] = call.inputs()?;
    a.dims::<2>().and(b.dims::<2>())?;
    let product = transposed(call, "transA", a).matmul(transposed(call, "transB", b))?;
    let beta = call.float("beta", 1.0);
    let bias =
        call.optional(2).filter(|_| beta != 0.0).map(|bias| scaled(bias, beta)).transpose()?;
    biased(scaled(product, call.float("alpha", 1.0))?, bias)
}

pub fn fused_matmul(call: Call) -> Result<Tensor> {
    let [a, b] = [(0, "A"), (1, "B")].map(|(index, name)| {
        let x = call.input(index)?;
        let has_batch_inside = call.flag(&format!("transBatch{name}"), false);
        let x = if has_batch_inside { x.move_axis(0, x.axis(-2)?) } else { x };
        anyhow::Ok(transposed(call, &format!("trans{name}"), x))
    });
    scaled(a?.matmul(b?)?, call.float("alpha", 1.0))
}
