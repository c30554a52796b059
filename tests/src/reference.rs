//! Double-precision references for the bfloat16 kernels.

/// Little-endian bfloat16 numbers.
pub fn values(bytes: &[u8]) -> Vec<f64> {
    bytes.as_chunks().0.iter().map(|&bytes| half::bf16::from_le_bytes(bytes).to_f64()).collect()
}

/// silu(`gate`) times `value`.
pub fn swiglu(gate: f64, value: f64) -> f64 {
    gate / (1.0 + (-gate).exp()) * value
}

/// The softmax of one row of moderate numbers.
pub fn softmax(row: &[f64]) -> Vec<f64> {
    let total: f64 = row.iter().map(|value| value.exp()).sum();
    row.iter().map(|value| value.exp() / total).collect()
}

/// The L2 norm of the difference over that of the reference.
pub fn relative_error(actual: &[f64], reference: &[f64]) -> f64 {
    assert_eq!(actual.len(), reference.len());
    let difference: f64 = actual.iter().zip(reference).map(|(a, r)| (a - r).powi(2)).sum();
    (difference / reference.iter().map(|value| value * value).sum::<f64>()).sqrt()
}
