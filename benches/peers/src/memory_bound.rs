//! The kernels against the limit: the time to move their least bytes at the rate of the fastest
//! plain streaming kernel of this run, ours or PyTorch's.

use std::fmt::Display;

use cutwater::{Graph, Stream, loader::Library};
use cutwater_benches::{gradients, serving, updates};

use crate::{
    REPLAYS,
    cases::Amount,
    filter::Filter,
    report::{Outcome, Report, Side, in_short_turns},
    streaming::{self, Case, Inputs, LIMIT, REPEATS},
    timing::device_seconds,
    torch_peer::Torch,
};

/// PyTorch takes seconds to compile a case, so it is shown only beside the rows with a target.
const WITHOUT_TORCH: [&str; 2] = ["between", "other"];

pub(crate) fn compare(
    stream: &Stream,
    torch: &Torch<'_>,
    filter: &Filter,
    limit_only: bool,
    report: &mut Report,
) -> Outcome {
    let name = |case: &Case| format!("kernels/{}/{case}", case.row);
    let (cases, bounded) = (streaming::cases(), without_peers());
    let mut names = cases.iter().map(name).chain(bounded.iter().map(|case| case.name.clone()));
    if !names.any(|name| filter.admits(&name)) {
        return Ok(());
    }
    report.note_versions(Library::Nvrtc, torch.versions()?)?;
    let (inputs, mut bytes_per_second) = (Inputs::new(stream)?, 0f64);
    // Those that set the limit come first.
    for case in cases {
        if case.row != LIMIT && !filter.admits(&name(&case)) {
            report.note_skipped(case.row);
            continue;
        }
        let (graph, bytes) = (case.capture(stream, &inputs)?, case.least_bytes()?);
        let time =
            || Ok(device_seconds(stream, REPLAYS, || stream.replay(&graph))? / f64::from(REPEATS));
        let mut sides = vec![Side::new("cutwater", time)];
        if case.row == LIMIT {
            sides.extend(torch.kernel_sides(case)?);
        } else {
            sides.push(Side::new("the limit", move || Ok(bytes as f64 / bytes_per_second)));
            if !limit_only && !WITHOUT_TORCH.contains(&case.row) {
                sides.extend(torch.kernel_sides(case)?.into_iter().map(Side::for_comparison));
            }
        }
        let times = in_short_turns(sides)?;
        if case.row == LIMIT {
            let rates = times.iter().map(|timing| bytes as f64 / timing.seconds);
            bytes_per_second = rates.fold(bytes_per_second, f64::max);
        }
        report.add(case.row, name(&case), Some(Amount::Bytes(bytes)), times);
    }
    for Bounded { name, row, bytes, repeats, capture } in bounded {
        if !filter.admits(&name) {
            report.note_skipped(row);
            continue;
        }
        let (graph, repeats) = (capture(stream)?, f64::from(repeats));
        let time = || Ok(device_seconds(stream, REPLAYS, || stream.replay(&graph))? / repeats);
        let limit = Side::new("the limit", move || Ok(bytes as f64 / bytes_per_second));
        let times = in_short_turns(vec![Side::new("cutwater", time), limit])?;
        report.add(row, name, Some(Amount::Bytes(bytes)), times);
    }
    Ok(())
}

type Capture = Box<dyn Fn(&Stream) -> cutwater::Result<Graph>>;

/// A case that is set beside the limit alone.
struct Bounded {
    name: String,
    row: &'static str,
    /// The least that one run must move.
    bytes: usize,
    /// The runs in its graph.
    repeats: u32,
    capture: Capture,
}

impl Bounded {
    fn new<C: Display + 'static>(
        row: &'static str,
        bytes: usize,
        repeats: u32,
        case: C,
        capture: fn(&C, &Stream) -> cutwater::Result<Graph>,
    ) -> Self {
        let name = format!("kernels/{row}/{case}");
        Self { name, row, bytes, repeats, capture: Box::new(move |stream| capture(&case, stream)) }
    }
}

fn without_peers() -> Vec<Bounded> {
    let mut all = Vec::new();
    for case in serving::cases() {
        if let Amount::Bytes(bytes) = case.amount() {
            all.push(Bounded::new(case.row, bytes, serving::REPEATS, case, serving::Case::capture));
        }
    }
    for case in gradients::cases() {
        all.push(Bounded::new(
            case.row,
            case.least_bytes(),
            gradients::REPEATS,
            case,
            gradients::Case::capture,
        ));
    }
    for case in updates::cases() {
        all.push(Bounded::new(
            case.row,
            case.least_bytes(),
            updates::REPEATS,
            case,
            updates::Case::capture,
        ));
    }
    all
}
