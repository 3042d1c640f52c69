//! Runs the same work on cutwater, cudarc and PyTorch, in turns on one GPU, and writes the ratios.

#[path = "../../speed/cases.rs"]
mod cases;
mod cudarc_peer;
#[path = "../../speed/replay.rs"]
mod replay;
mod report;
mod torch_peer;

use std::{path::PathBuf, process::ExitCode};

use cases::{CASES, Case};
use clap::Parser;
use cutwater::{Device, Stream};
use replay::{Outcome, Replay};
use report::{Report, Side, in_turns};
use torch_peer::Torch;

/// Timed replays per side and turn.
const REPLAYS: u64 = 3;

#[derive(Parser)]
#[command(about = "cutwater's benchmarks beside cudarc and PyTorch")]
struct Arguments {
    /// Run only the cases whose name holds this text
    #[arg(default_value = "")]
    filter: String,
    /// The Python that has PyTorch
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// PyTorch's side of the benchmarks
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/torch_peer.py"))]
    torch: PathBuf,
    /// The commit to record
    #[arg(long, default_value = "unknown")]
    commit: String,
    /// Where to write the results
    #[arg(long, default_value = "ratios.json")]
    output: PathBuf,
}

fn main() -> ExitCode {
    run(&Arguments::parse()).inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(arguments: &Arguments) -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let torch = Torch::start(&arguments.python, &arguments.torch)?;
    let mut report = Report::new(&arguments.commit, &stream.device(), torch.versions());
    for case in CASES {
        let name = format!("{}/{case}", case.row());
        if name.contains(&arguments.filter) {
            report.note_library(case.library())?;
            report.add(case.row(), name, Some(case.amount()), compare(case, &stream, &torch)?);
        } else {
            report.note_skipped(case.row());
        }
    }
    report.write(&arguments.output)
}

fn compare(case: Case, stream: &Stream, torch: &Torch) -> Outcome<Vec<(String, f64)>> {
    let work = case.prepare(stream)?;
    let mut run = work.on_cutwater(stream)?;
    // SAFETY: `run` has run on this thread and owns its buffers, and its workspace stays in this
    // stream's cache.
    let ours = unsafe { Replay::capture(stream.as_raw(), case.repeats(), move || Ok(run()?)) }?;
    let mut sides = Vec::new();
    for (name, replay) in [("cutwater", ours)].into_iter().chain(cudarc_peer::replays(case, &work)?) {
        sides.push(Side::new(name, move || Ok(replay.time(stream, REPLAYS)?.as_secs_f64())));
    }
    sides.extend(torch.sides(case, REPLAYS)?);
    in_turns(sides)
}
