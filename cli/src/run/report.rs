//! Says how a run ended.

use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use libnpu::{Counters, Device, Fault, FaultKind, Location};
use serde_json::{Value, json};

use crate::{Common, FAILED, output};

/// What the program prints, if that has to go into a JSON report.
#[derive(Default)]
pub struct Printed(Arc<Mutex<Vec<u8>>>);

impl Printed {
    pub fn capture(common: &Common, device: &Device) -> Result<Self> {
        let printed = Self::default();
        if common.json {
            let all = printed.0.clone();
            device.set_printer(move |text| {
                all.lock().unwrap_or_else(PoisonError::into_inner).extend(text)
            })?;
        }
        Ok(printed)
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock().unwrap_or_else(PoisonError::into_inner)).into_owned()
    }
}

pub enum Outcome {
    Finished(Box<Counters>),
    Stopped(Box<Fault>),
}

/// Its name in JSON, if it is something that the chip would let pass.
fn finding_name(kind: FaultKind) -> Option<&'static str> {
    Some(match kind {
        FaultKind::TooManyRegisters(_) => "registers",
        FaultKind::DivergentBranch => "branch",
        FaultKind::Unjoined => "unjoined",
        FaultKind::Race(_) => "race",
        FaultKind::Collision { .. } => "collision",
        FaultKind::OutOfBounds { .. } => "bounds",
        FaultKind::SharedLine(_) => "shared line",
        FaultKind::StaleRead(_) => "stale read",
        FaultKind::OverlappingFences => "fences",
        FaultKind::IgnoredRounding => "rounding",
        FaultKind::Divergence => "divergence",
        FaultKind::Deadlock => "deadlock",
        FaultKind::Misaligned(_) => "misaligned",
        _ => return None,
    })
}

fn location_as_json(location: Option<&Location>) -> Option<Value> {
    location.map(|Location { pc, symbol, source, core, warp, lane, function, callers, .. }| {
        let callers =
            callers.iter().map(|it| json!({ "function": it.function, "source": it.source }));
        json!({
            "pc": pc, "symbol": symbol, "source": source, "core": core, "warp": warp, "lane": lane,
            "function": function, "callers": Value::from_iter(callers),
        })
    })
}

impl Outcome {
    fn fault(&self) -> Option<&Fault> {
        if let Self::Stopped(fault) = self { Some(fault) } else { None }
    }

    fn result(&self) -> &'static str {
        match self {
            Self::Finished(counters) if counters.passes().is_some_and(|passes| passes > 0) => {
                "pass"
            }
            Self::Finished(_) => "no verdict",
            Self::Stopped(fault) => match fault.kind {
                FaultKind::Verdict(_) => "fail",
                FaultKind::Watchdog(_) => "timeout",
                FaultKind::Findings(_) => "findings",
                _ => "fault",
            },
        }
    }

    fn detail(&self, is_radiances: bool) -> String {
        match self {
            Self::Finished(counters) => match counters.warp_instructions() {
                Some(instructions) => {
                    let cycles =
                        counters.estimated_cycles().map(|it| format!(", an estimated {it} cycles"));
                    let instructions = output::count(instructions, "warp instruction");
                    format!("finished after {instructions}{}", cycles.unwrap_or_default())
                }
                None => "finished".to_owned(),
            },
            Self::Stopped(fault) => match fault.kind {
                // Radiance's tests report a case or a count of errors above a set low bit.
                FaultKind::Verdict(verdict) if is_radiances && verdict % 2 == 1 => {
                    format!("{fault:#} (case or error count {})", verdict >> 1)
                }
                _ => format!("{fault:#}"),
            },
        }
    }

    fn as_json(&self, device: &Device, detail: &str, printed: &Printed) -> Value {
        let counters = if let Self::Finished(counters) = self { Some(counters) } else { None };
        let verdict = self.fault().and_then(|fault| match fault.kind {
            FaultKind::Verdict(verdict) => Some(verdict),
            _ => None,
        });
        // The emulator stops at some of them, so those come as the fault itself.
        let findings =
            self.fault().into_iter().flat_map(|fault| fault.findings.iter().chain([fault]));
        let findings = findings.filter_map(|finding| {
            Some(json!({
                "kind": finding_name(finding.kind)?,
                "detail": format!("{finding:#}"),
                "location": location_as_json(finding.location.as_ref()),
                "earlier": location_as_json(finding.earlier.as_ref()),
            }))
        });
        json!({
            "device": device.uri(),
            "emulated": device.capabilities().emulated,
            "result": self.result(),
            "detail": detail,
            "verdict": verdict.or((self.result() == "pass").then_some(0)),
            "location": location_as_json(self.fault().and_then(|fault| fault.location.as_ref())),
            "findings": Value::from_iter(findings),
            "printed": printed.text(),
            "warp_instructions": counters.and_then(|counters| counters.warp_instructions()),
            "lane_instructions": counters.and_then(|counters| counters.lane_instructions()),
            "estimated_cycles": counters.and_then(|counters| counters.estimated_cycles()),
        })
    }
}

/// `is_radiances` says that the program is from Radiance's toolchain, and follows its conventions.
pub fn print(
    common: &Common,
    device: &Device,
    outcome: &Outcome,
    printed: &Printed,
    is_radiances: bool,
) -> Result<ExitCode> {
    let detail = outcome.detail(is_radiances);
    if common.json {
        output::json(&outcome.as_json(device, &detail, printed))?;
    } else {
        let summary = format!("{} on {}: {detail}", outcome.result(), output::device_name(device));
        let findings = outcome.fault().into_iter().flat_map(|fault| &fault.findings);
        output::lines([summary].into_iter().chain(findings.map(|finding| format!("  {finding}"))))?;
    }
    if is_radiances && outcome.fault().is_some() && device.capabilities().geometry.cores != 2 {
        eprintln!("npu: note: Radiance's runtime assumes clusters of 2 cores, unlike this device");
    }
    Ok(if outcome.fault().is_none() { ExitCode::SUCCESS } else { FAILED.into() })
}
