//! The example's GPT-2 beside PyTorch's: the time and memory of a step, and the curve of the loss.

use std::path::Path;

use cutwater::{PlanOptions, Stream};
use cutwater_benches::train::{self, RATE, ROW};
use cutwater_gpt2::{
    corpus::Corpus,
    ranks::Ranks,
    shape::Shape,
    state::State,
    trainer::{Trainer, rate_at},
};
use serde_json::{Value, json};

use crate::{
    REPLAYS,
    cases::Amount,
    filter::Filter,
    report::{Outcome, Report, Side, in_short_turns},
    timing::device_seconds,
    torch_peer::Torch,
};

/// The curve's model is small enough for f32, and has enough tokens to take the head in parts.
const SHAPE: Shape = Shape { layers: 4, width: 256, heads: 4, vocabulary: 50_257, context: 256 };
const BATCH: usize = 36;
const STEPS: u64 = 50;
/// The example's default. At twice this, even PyTorch's own two curves drift apart.
const PEAK_RATE: f32 = 1e-3;
/// How far each loss may be from that in f32, as a share of it.
const TOLERANCE: f32 = 0.005;

pub(crate) fn compare(
    stream: &Stream,
    torch: &Torch<'_>,
    filter: &Filter,
    report: &mut Report,
) -> Outcome {
    let name = format!("network/{ROW}/bf16");
    if !filter.admits(&name) {
        return Ok(());
    }
    let case = train::case()?;
    let (graph, peak) = case.capture()?;
    let time = || Ok(device_seconds(stream, REPLAYS, || stream.replay(&graph))?);
    let mut sides = vec![Side::new("cutwater", time)];
    sides.extend(torch.sides(&json!({
        "do": "prepare",
        "shape": sizes(case.shape),
        "parameters": case.shape.parameters(),
        "batch": case.batch,
        "rate": RATE,
    }))?);
    report.add(ROW, name, Some(Amount::Operations(case.operations())), in_short_turns(sides)?);
    let peaks: Vec<(String, usize)> = serde_json::from_value(torch.ask(&json!({"do": "peaks"}))?)?;
    for (side, bytes) in [("cutwater".into(), peak)].into_iter().chain(peaks) {
        println!("    {side:28} {:12.3} GB at the peak", bytes as f64 / 1e9);
    }
    Ok(())
}

/// Trains on `text` on both sides, from the same weights and batches.
pub(crate) fn check_losses(torch: &Torch<'_>, text: &Path) -> Outcome {
    let (corpus, ranks) = (Corpus::open(text, SHAPE.context)?, Ranks::start(1)?);
    let folder = tempfile::tempdir()?;
    let (mut state, file) = (State::seeded(ranks.stream(), SHAPE, 0)?, folder.path().join("start"));
    state.checkpoint(ranks.stream(), 0)?.save(&file)?;
    let mut trainer = Trainer::new(&ranks, &mut state, BATCH, PlanOptions::new())?;
    let (mut ours, mut steps) = (Vec::new(), Vec::new());
    for step in 1..=STEPS {
        let (batch, rate) = (corpus.batch(0, step, 0..BATCH)?, rate_at(step, PEAK_RATE));
        trainer.step(&batch, rate)?;
        ours.push(trainer.loss()?);
        steps.push((batch.inputs, batch.targets, rate));
    }
    let request =
        json!({"do": "curves", "shape": sizes(SHAPE), "checkpoint": file, "steps": steps});
    let [exact, mixed]: [Vec<f32>; 2] = serde_json::from_value(torch.ask(&request)?)?;

    println!("step  PyTorch in f32  PyTorch in bf16  cutwater");
    for at in [0].into_iter().chain((9..ours.len()).step_by(10)) {
        println!("{:4}  {:14.4}  {:15.4}  {:8.4}", at + 1, exact[at], mixed[at], ours[at]);
    }
    let [theirs, ours] = [mixed, ours].map(|curve| {
        let gaps = curve.into_iter().zip(&exact).map(|(loss, exact)| (loss / exact - 1.0).abs());
        gaps.max_by(f32::total_cmp).unwrap_or(f32::NAN)
    });
    println!("furthest from f32     {:14.3}%  {:7.3}%", 100.0 * theirs, 100.0 * ours);
    match ours <= TOLERANCE {
        true => Ok(()),
        false => Err(format!("a loss is more than {}% from f32's", 100.0 * TOLERANCE).into()),
    }
}

fn sizes(Shape { layers, width, heads, vocabulary, context }: Shape) -> Value {
    json!({"layers": layers, "width": width, "heads": heads, "vocabulary": vocabulary, "context": context})
}
