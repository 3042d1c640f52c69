//! Sampling, sorts, indexed copies and sums by index, against PyTorch.

use cutwater::{Graph, Stream, loader::Library};
use cutwater_benches::{
    order::{self, Case, Operation, REPEATS},
    updates::{self, Sums},
};
use serde_json::{Value, json};

use crate::{
    REPLAYS,
    filter::Filter,
    report::{Outcome, Report, Side, in_short_turns},
    timing::device_seconds,
    torch_peer::Torch,
};

pub(crate) fn compare(
    stream: &Stream,
    torch: &Torch<'_>,
    filter: &Filter,
    report: &mut Report,
) -> Outcome {
    type Prepare<'a> = &'a dyn Fn() -> Outcome<(Graph, Value)>;
    let mut compare = |row, case: String, repeats: u32, prepare: Prepare<'_>| {
        let name = format!("kernels/{row}/{case}");
        if !filter.admits(&name) {
            report.note_skipped(row);
            return Ok(());
        }
        report.note_versions(Library::Nvrtc, torch.versions()?)?;
        let (graph, request) = prepare()?;
        let time =
            || Ok(device_seconds(stream, REPLAYS, || stream.replay(&graph))? / f64::from(repeats));
        let mut sides = vec![Side::new("cutwater", time)];
        sides.extend(torch.sides(&request)?);
        report.add(row, name, None, in_short_turns(sides)?);
        Outcome::Ok(())
    };
    for case in order::cases() {
        let prepare = || Ok((case.capture(stream)?, request(case)));
        compare(case.row, case.to_string(), REPEATS, &prepare)?;
    }
    for case in updates::sums() {
        let prepare = || Ok((case.capture(stream)?, request_for_sums(case)));
        compare(case.row, case.to_string(), updates::REPEATS, &prepare)?;
    }
    Ok(())
}

/// Both sides get the same indices.
fn request_for_sums(case: Sums) -> Value {
    let [count, rows, width] = case.sizes;
    json!({
        "do": "prepare-order",
        "operation": "index_add",
        "settings": [rows, case.indices()],
        "dtype": case.dtype.to_string(),
        "sizes": [count, width],
        "repeats": updates::REPEATS,
    })
}

/// The operation's name and settings are those of a function in `torch_order.py`.
fn request(case: Case) -> Value {
    let (operation, settings) = match case.operation {
        Operation::Sample(_, settings) => {
            ("sample", json!([settings.temperature, settings.top_k, settings.top_p]))
        }
        Operation::TopK(k) => ("top_k", json!([k])),
        Operation::TakeAlongAxis => ("take_along_axis", json!([])),
        Operation::Scatter => ("scatter", json!([])),
        Operation::IndexCopy => ("index_copy", json!([])),
    };
    json!({
        "do": "prepare-order",
        "operation": operation,
        "settings": settings,
        "dtype": case.dtype.to_string(),
        "sizes": case.shape,
        "repeats": REPEATS,
    })
}
