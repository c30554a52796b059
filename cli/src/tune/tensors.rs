//! Made-up inputs, and the comparing of outputs.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use half::{bf16, f16};

/// A device's addresses end there.
const MAX_BYTES: usize = 1 << 31;

/// The type of the elements of `1x3xf32`.
fn element(tensor: &str) -> &str {
    tensor.rsplit('x').next().unwrap_or(tensor)
}

/// Writes seeded values for an argument of that type, and gives the `--input` that reads them.
///
/// Floats are from -1 to 1. Integers are 0 or 1, which suits a mask and an index alike.
pub fn make_up(tensor: &str, seed: u64, path: &Path) -> Result<String> {
    let cannot = || format!("cannot make up an input of type {tensor}; give each one with --input");
    let mut sizes = tensor.split('x').rev().skip(1).map(|size| size.parse::<usize>().ok());
    let count =
        sizes.try_fold(1_usize, |count, size| count.checked_mul(size?)).with_context(cannot)?;
    ensure!(count <= MAX_BYTES / size_of::<u64>(), cannot());

    let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), Vec::new());
    for _ in 0..count {
        let (float, bit) = (2.0 * random.f32() - 1.0, u64::from(random.bool()).to_le_bytes());
        match element(tensor).trim_start_matches('u') {
            "f16" => bytes.extend(f16::from_f32(float).to_le_bytes()),
            "bf16" => bytes.extend(bf16::from_f32(float).to_le_bytes()),
            "f32" => bytes.extend(float.to_le_bytes()),
            "f64" => bytes.extend(f64::from(float).to_le_bytes()),
            "i1" | "i8" => bytes.extend(&bit[..1]),
            "i16" => bytes.extend(&bit[..2]),
            "i32" => bytes.extend(&bit[..4]),
            "i64" => bytes.extend(bit),
            _ => bail!(cannot()),
        }
    }
    std::fs::write(path, bytes).with_context(|| format!("cannot write {path:?}"))?;
    Ok(format!("{tensor}=@{}", path.display()))
}

fn floats(tensor: &str, bytes: &[u8]) -> Option<Vec<f64>> {
    fn all<const N: usize, T: Into<f64>>(bytes: &[u8], read: fn([u8; N]) -> T) -> Vec<f64> {
        bytes.as_chunks().0.iter().map(|&bytes| read(bytes).into()).collect()
    }
    Some(match element(tensor) {
        "f16" => all(bytes, f16::from_le_bytes),
        "bf16" => all(bytes, bf16::from_le_bytes),
        "f32" => all(bytes, f32::from_le_bytes),
        "f64" => all(bytes, f64::from_le_bytes),
        _ => return None,
    })
}

/// Floats may be off by `tolerance` times the largest that is expected. All else must be equal.
pub fn agree(tensor: &str, expected: &[u8], found: &[u8], tolerance: f64) -> bool {
    let Some((expected, found)) = floats(tensor, expected).zip(floats(tensor, found)) else {
        return expected == found;
    };
    let largest = expected
        .iter()
        .filter(|value| value.is_finite())
        .fold(0.0, |most, value| value.abs().max(most));
    let is_near = |(a, b): (&f64, &f64)| {
        a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * largest
    };
    expected.len() == found.len() && expected.iter().zip(&found).all(is_near)
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::agree;

    #[test]
    fn only_floats_have_a_tolerance_and_it_does_not_cover_nan() {
        let expected = [100.0, 0.0, f32::NAN, f32::INFINITY];
        let agrees = |found: &[f32]| agree("4xf32", expected.as_bytes(), found.as_bytes(), 1e-3);
        assert!(agrees(&[100.0, 0.09, f32::NAN, f32::INFINITY]));
        assert!(!agrees(&[100.0, 0.11, f32::NAN, f32::INFINITY]));
        assert!(!agrees(&[100.0, f32::NAN, f32::NAN, f32::INFINITY]));
        assert!(!agrees(&[100.0, 0.0, 0.0, f32::INFINITY]));
        assert!(!agrees(&[100.0, 0.0, f32::NAN, f32::MAX]));
        assert!(!agrees(&expected[..3]));
        assert!(!agree("1xi32", 100_000.as_bytes(), 100_001.as_bytes(), 1e-3));
    }
}
