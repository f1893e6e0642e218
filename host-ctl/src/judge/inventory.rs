//! The node as a whole: is the hardware there, and did the run reach its end?

use rackqual_shared::wire::Unavailable;

use crate::catalogue::Code;
use crate::journal::{Device, History};
use crate::plan::Expect;
use crate::report::{Finding, Layer};
use crate::units::Unit;

/// The driver keeps some memory for itself, and vendors write GB for GiB.
const MEMORY_SHARE: f64 = 0.9;

pub fn findings(history: &History) -> Vec<Finding> {
    let node = |code, message: String| Finding::new(code, "node", message);
    let expect = &history.header.plan.expect;
    let mut findings = Vec::new();

    let counted = history.host.is_some() || history.unavailable == Some(Unavailable::NoGpu);
    let found = history.gpus.len();
    match (&history.unavailable, expect.gpus.map(|count| count as usize)) {
        (_, Some(wanted)) if counted && found != wanted => {
            let code = if found < wanted { Code::GpuMissing } else { Code::WrongHardware };
            findings.push(
                node(code, format!("found {found} GPUs, expected {wanted}")).by(Layer::Override),
            );
        }
        (Some(Unavailable::NoDriver(why)), _) => {
            findings.push(node(Code::NoDriver, format!("no usable NVIDIA driver: {why}")))
        }
        (Some(Unavailable::NoGpu), _) => {
            findings.push(node(Code::NoGpu, "the NVIDIA driver sees no GPU".into()))
        }
        (None, _) => {}
    }
    findings.extend(history.selected().filter_map(|gpu| unexpected(gpu, expect)));

    let unfinished = match &history.end {
        None => Some("the journal has no end: the run was killed, or is still going".into()),
        Some(Some(reason)) => Some(format!("the run stopped early: {reason}")),
        Some(None) if findings.is_empty() && history.selected().next().is_none() => {
            Some("no GPU was tested".into())
        }
        Some(None) => None,
    };
    findings.extend(unfinished.map(|message| node(Code::NotFinished, message)));
    findings
}

fn unexpected(gpu: &Device, expect: &Expect) -> Option<Finding> {
    let info = &gpu.info;
    let size = |bytes: u64| Unit::Bytes.show(bytes as f64);
    let differences = [
        expect
            .model
            .as_ref()
            .filter(|model| !info.model.to_lowercase().contains(&model.to_lowercase()))
            .map(|model| format!("the model is {}, expected {model}", info.model)),
        expect
            .memory_bytes
            .filter(|&bytes| (info.memory_bytes as f64) < bytes as f64 * MEMORY_SHARE)
            .map(|bytes| {
                format!("it has {} of memory, expected {}", size(info.memory_bytes), size(bytes))
            }),
        expect
            .sms
            .filter(|&sms| sms != info.sm_count)
            .map(|sms| format!("it has {} SMs, expected {sms}", info.sm_count)),
    ];
    let differences: Vec<String> = differences.into_iter().flatten().collect();
    (!differences.is_empty()).then(|| {
        Finding::new(Code::WrongHardware, &gpu.name, differences.join("; ")).by(Layer::Override)
    })
}
