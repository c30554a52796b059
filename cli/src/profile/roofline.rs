//! A roofline plot: how near each kernel comes to the limits of the arithmetic and of DRAM.

use anyhow::Result;
use plotters::prelude::*;
use uapi::packet::{COUNTER_CYCLES, COUNTER_DRAM_BYTES, COUNTER_FLOPS};

use super::cycles::Cycles;
use crate::output;

/// Eight multiply-adds of single precision.
const CORE_FLOPS_A_CYCLE: f64 = 16.0;
const DRAM_BYTES_A_CYCLE: f64 = 8.0;

/// As SVG, for the `top` kernels that compute in floating point at all.
pub fn draw(cycles: &Cycles, cores: u32, top: usize) -> Result<String> {
    let points = cycles.kernels().into_iter().filter_map(|(name, sample)| {
        let [flops, bytes, cycles] =
            [COUNTER_FLOPS, COUNTER_DRAM_BYTES, COUNTER_CYCLES].map(|it| sample.get(it) as f64);
        (flops > 0.0).then(|| (output::printable(name), (flops / bytes.max(1.0), flops / cycles)))
    });
    let points = Vec::from_iter(points.take(top));
    let peak = CORE_FLOPS_A_CYCLE * f64::from(cores.max(1));
    let ridge = peak / DRAM_BYTES_A_CYCLE;
    let (left, right, bottom) =
        points.iter().fold((ridge / 8.0, ridge * 8.0, peak / 16.0), |so_far, (_, (x, y))| {
            (so_far.0.min(x / 2.0), so_far.1.max(x * 2.0), so_far.2.min(y / 2.0))
        });

    let mut svg = String::new();
    let area = SVGBackend::with_string(&mut svg, (900, 600)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption("Estimated roofline, from an emulated device", ("sans-serif", 20))
        .margin(20)
        .set_left_and_bottom_label_area_size(60)
        .build_cartesian_2d(
            (left..right).log_scale(),
            (bottom.min(left * DRAM_BYTES_A_CYCLE)..2.0 * peak).log_scale(),
        )?;
    chart
        .configure_mesh()
        .x_desc("operations for each byte of DRAM")
        .y_desc("operations a cycle")
        .draw()?;
    let roof = [(left, left * DRAM_BYTES_A_CYCLE), (ridge, peak), (right, peak)];
    chart.draw_series(LineSeries::new(roof, BLACK.stroke_width(2)))?;
    for (index, (name, point)) in points.into_iter().enumerate() {
        let style = Palette99::pick(index).filled();
        chart
            .draw_series([Circle::new(point, 5, style)])?
            .label(name)
            .legend(move |at| Circle::new(at, 5, style));
    }
    chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).draw()?;
    area.present()?;
    drop((chart, area));
    Ok(svg)
}
