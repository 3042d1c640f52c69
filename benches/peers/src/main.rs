//! Runs the same work on cutwater, cudarc and PyTorch, in turns on one GPU, and writes the ratios.

mod cudarc_peer;
mod decoding;
mod filter;
mod growth;
mod host_costs;
mod jit;
mod memory_bound;
mod order_rows;
mod raw_graph;
mod report;
mod torch_peer;
mod training;
mod transfers;
mod whole_network;

use std::{path::PathBuf, process::ExitCode};

use cases::{Amount, Case};
use clap::Parser;
use cutwater::{Device, PlanOptions, Stream};
use cutwater_benches::{cases, resnet, streaming, timing, work};
use cutwater_resnet::{photo, weights};
use filter::Filter;
use report::{Outcome, Report, Side, Timing, in_turns};
use timing::device_seconds;
use torch_peer::Torch;

/// Timed replays per side and turn.
const REPLAYS: u64 = 3;

type Timings = Vec<Timing>;
type Comparison = fn(&Stream) -> Outcome<Timings>;

/// The rows about the host's part, which have one case each.
const HOST_ROWS: [(&str, Option<Amount>, Comparison); 12] = [
    ("launch-raw", None, host_costs::launch_raw),
    ("launch", None, host_costs::launch),
    ("launch-map", None, host_costs::launch_map),
    ("launch-gemm", None, host_costs::launch_gemm),
    ("alloc", None, host_costs::alloc),
    ("eager", None, host_costs::eager),
    ("replay", None, host_costs::replay),
    ("upload", Some(Amount::Bytes(transfers::LARGE)), transfers::upload),
    ("download", Some(Amount::Bytes(transfers::LARGE)), transfers::download),
    ("upload-small", None, transfers::small_upload),
    ("download-small", None, transfers::small_download),
    ("jit-warm", None, jit::warm),
];

/// These leave thousands of streams behind, so they run last.
const GROWTH_ROWS: [(&str, Comparison); 3] = [
    ("growth-capture", growth::capture),
    ("growth-eviction", growth::eviction),
    ("growth-streams", growth::streams),
];

#[derive(Parser)]
#[command(about = "cutwater's benchmarks beside cudarc and PyTorch")]
struct Arguments {
    /// Run only the cases whose name holds one of these texts
    filters: Vec<String>,
    /// The Python that has PyTorch
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// PyTorch's side of the benchmarks
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/torch_peer.py"))]
    torch: PathBuf,
    /// Compare the kernels only with the memory's limit, which saves PyTorch's compile times
    #[arg(long)]
    limit_only: bool,
    /// The commit to record
    #[arg(long, default_value = "unknown")]
    commit: String,
    /// Where to write the results
    #[arg(long, default_value = "ratios.json")]
    output: PathBuf,
    /// Time nothing, and compare the resnet example's logits with PyTorch's
    #[arg(long, num_args = 2, value_names = ["IMAGE", "WEIGHTS"])]
    logits: Vec<PathBuf>,
    /// Time nothing, and compare the generate example's logits with transformers', which reads TWIN
    /// in place of a GGUF file
    #[arg(long, num_args = 1..=2, value_names = ["CHECKPOINT", "TWIN"])]
    llama_logits: Vec<PathBuf>,
    /// Time nothing, and compare the train example's losses on a file with PyTorch's
    #[arg(long, value_name = "TEXT_FILE")]
    gpt2_losses: Option<PathBuf>,
    #[arg(long, hide = true)]
    jit_side: Option<String>,
}

fn main() -> ExitCode {
    run(&Arguments::parse())
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(arguments: &Arguments) -> Outcome {
    if let Some(side) = &arguments.jit_side {
        return jit::time_side(side);
    }
    let stream = Device::new(0)?.stream()?;
    let torch = Torch::new(&arguments.python, &arguments.torch);
    if let [photo, weights] = &arguments.logits[..] {
        return whole_network::check_logits(&stream, &torch, photo, weights);
    }
    let llama_script = arguments.torch.with_file_name("llama_peer.py");
    let llama_torch = Torch::new(&arguments.python, &llama_script);
    if let paths @ [first, ..] = &arguments.llama_logits[..] {
        return decoding::check_logits(&stream, &llama_torch, [first, &paths[paths.len() - 1]]);
    }
    let gpt2_script = arguments.torch.with_file_name("gpt2_peer.py");
    let gpt2_torch = Torch::new(&arguments.python, &gpt2_script);
    if let Some(text) = &arguments.gpt2_losses {
        return training::check_losses(&gpt2_torch, text);
    }
    let filter = &Filter(arguments.filters.clone());
    let mut report = Report::new(&arguments.commit, &stream.device());
    // First, while no other process shares the GPU or the cores.
    for (row, amount, compare) in HOST_ROWS {
        if filter.admits(&format!("host/{row}")) {
            report.add(row, format!("host/{row}"), amount, compare(&stream)?);
        }
    }
    for case in cases::cases() {
        let name = format!("device/{}/{case}", case.row());
        if !filter.admits(&name) {
            report.note_skipped(case.row());
            continue;
        }
        report.note_versions(case.library(), torch.versions()?)?;
        report.add(case.row(), name, Some(case.amount()), compare(case, &stream, &torch)?);
    }
    memory_bound::compare(&stream, &torch, filter, arguments.limit_only, &mut report)?;
    order_rows::compare(&stream, &torch, filter, &mut report)?;
    whole_network::compare(&stream, &torch, filter, &mut report)?;
    decoding::compare(&stream, &llama_torch, filter, &mut report)?;
    training::compare(&stream, &gpt2_torch, filter, &mut report)?;
    for (row, compare) in GROWTH_ROWS {
        if filter.admits(&format!("runtime/{row}")) {
            report.add(row, format!("runtime/{row}"), None, compare(&stream)?);
        }
    }
    report.write(&arguments.output)
}

fn compare(case: Case, stream: &Stream, torch: &Torch<'_>) -> Outcome<Timings> {
    let (work, repeats) = (case.prepare()?, case.repeats());
    let time = move |replay: &dyn Fn() -> Outcome| {
        Ok(device_seconds(stream, REPLAYS, replay)? / f64::from(repeats))
    };
    let mut memory = work.upload(stream)?;
    let mut ours = |name, autotune| {
        let graph =
            work.capture(stream, &mut memory, PlanOptions::new().autotune(autotune), repeats)?;
        Outcome::Ok(Side::new(name, move || time(&|| Ok(stream.replay(&graph)?))))
    };
    let mut sides = vec![ours("cutwater", true)?];
    if matches!((case, case.amount()), (Case::Gemv(_), _) | (_, Amount::Operations(_))) {
        sides.push(ours("cutwater, not autotuned", false)?.for_comparison());
    }
    stream.synchronize()?;
    // SAFETY: the memory is idle and outlasts the sides, whose graphs all run on our one stream.
    for (name, graph) in unsafe { cudarc_peer::replays(case, &work, &memory) }? {
        sides.push(Side::new(name, move || time(&|| graph.launch(stream))));
    }
    sides.extend(torch.library_sides(case)?);
    in_turns(sides)
}
