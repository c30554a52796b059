//! Says how a run ended.

use std::process::ExitCode;

use anyhow::Result;
use libnpu::{Counters, Device, Fault, FaultKind, Geometry};
use serde_json::{Value, json};

use crate::{Common, FAILED, output};

pub enum Outcome {
    Finished(Box<Counters>),
    Stopped(Fault),
}

impl Outcome {
    fn result(&self) -> &'static str {
        match self {
            Self::Finished(counters) if counters.passes().is_some_and(|passes| passes > 0) => {
                "pass"
            }
            Self::Finished(_) => "no verdict",
            Self::Stopped(Fault { kind: FaultKind::Verdict(_), .. }) => "fail",
            Self::Stopped(Fault { kind: FaultKind::Watchdog(_), .. }) => "timeout",
            Self::Stopped(_) => "fault",
        }
    }

    fn detail(&self, is_radiances: bool) -> String {
        match self {
            Self::Finished(counters) => match counters.warp_instructions() {
                Some(instructions) => {
                    format!("finished after {}", output::count(instructions, "warp instruction"))
                }
                None if counters.passes().is_none() => {
                    "finished, but this device cannot tell a pass from a failure".to_owned()
                }
                None => "finished".to_owned(),
            },
            // Radiance's tests report a case or a count of errors above a set low bit.
            Self::Stopped(fault @ Fault { kind: FaultKind::Verdict(verdict), .. })
                if is_radiances && verdict % 2 == 1 =>
            {
                format!("{fault} (case or error count {})", verdict >> 1)
            }
            Self::Stopped(fault) => fault.to_string(),
        }
    }

    fn as_json(&self, device: &Device, detail: &str) -> Value {
        let (counters, fault) = match self {
            Self::Finished(counters) => (Some(counters), None),
            Self::Stopped(fault) => (None, Some(fault)),
        };
        let verdict = fault.and_then(|fault| match fault.kind {
            FaultKind::Verdict(verdict) => Some(verdict),
            _ => None,
        });
        json!({
            "device": device.uri(),
            "emulated": device.capabilities().emulated,
            "result": self.result(),
            "detail": detail,
            "verdict": verdict.or((self.result() == "pass").then_some(0)),
            "location": fault.and_then(|fault| fault.location.as_ref()).map(|at| {
                json!({ "pc": at.pc, "symbol": at.symbol, "core": at.core, "warp": at.warp, "lane": at.lane })
            }),
            "warp_instructions": counters.and_then(|counters| counters.warp_instructions()),
            "lane_instructions": counters.and_then(|counters| counters.lane_instructions()),
        })
    }
}

/// `is_radiances` says that the program is from Radiance's toolchain, and follows its conventions.
pub fn print(
    common: &Common,
    device: &Device,
    outcome: &Outcome,
    is_radiances: bool,
) -> Result<ExitCode> {
    let detail = outcome.detail(is_radiances);
    if common.json {
        output::json(&outcome.as_json(device, &detail))?;
    } else {
        output::lines([format!(
            "{} on {}: {detail}",
            outcome.result(),
            output::device_name(device)
        )])?;
    }
    let Geometry { clusters, cores, .. } = device.capabilities().geometry;
    if is_radiances && matches!(outcome, Outcome::Stopped(_)) && (clusters, cores) != (1, 2) {
        eprintln!("npu: note: Radiance's runtime assumes 1 cluster of 2 cores, unlike this device");
    }
    Ok(if matches!(outcome, Outcome::Finished(_)) { ExitCode::SUCCESS } else { FAILED.into() })
}
