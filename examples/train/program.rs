//! The options, and the loop that trains, reports and saves. The GPU tests run it too.

use std::{
    io::{Write, stdout},
    path::PathBuf,
    process::ExitCode,
    time::Instant,
};

use clap::{Parser, value_parser};
use cutwater::{
    PlanOptions, Stream,
    kernels::{Generator, Sampler},
};

use crate::{
    Outcome,
    checkpoint::Checkpoint,
    corpus::Corpus,
    model::Model,
    ranks::Ranks,
    shape::Shape,
    state::State,
    trainer::{Trainer, rate_at},
};

/// A sample starts with up to this many of the file's first bytes.
const PROMPT_LEN: usize = 16;

/// Trains a GPT-2 on the bytes of a file, and prints a sample of what it has learnt
#[derive(Parser)]
#[command(name = "train")]
struct Arguments {
    text_file: PathBuf,
    /// The model's depth
    #[arg(long, default_value_t = 6)]
    layers: usize,
    /// The size of a token's state
    #[arg(long, default_value_t = 384)]
    width: usize,
    /// The heads of attention, which share the width
    #[arg(long, default_value_t = 6)]
    heads: usize,
    /// The bytes in a sequence
    #[arg(long, default_value_t = 256)]
    context: usize,
    /// The sequences in a step, on each rank
    #[arg(long, default_value_t = 64)]
    batch: usize,
    /// Stop at this step, counting those of the checkpoint
    #[arg(long, default_value_t = 2000)]
    steps: u64,
    /// The learning rate at its highest, which is at step 100
    #[arg(long, default_value_t = 1e-3, value_parser = rate)]
    rate: f32,
    /// Another seed draws other weights, batches and samples
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// A safetensors file to save to, and to resume from if it exists
    #[arg(long)]
    checkpoint: Option<PathBuf>,
    /// Save after this many steps, and after the last
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u64).range(1..))]
    save_every: u64,
    /// Show the loss after this many steps
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(1..))]
    report_every: u64,
    /// The bytes to draw at the end
    #[arg(long, default_value_t = 400)]
    sample: u16,
    /// Give the same bits in every run, resumed or not, which is slower
    #[arg(long)]
    repeatable: bool,
    /// Train in this many processes, which take the GPUs in turn
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=64))]
    ranks: u8,
}

fn rate(text: &str) -> Result<f32, &'static str> {
    let rate = text.parse().ok().filter(|&rate| rate > 0.0 && rate <= 1.0);
    rate.ok_or("give a number above 0, and at most 1")
}

/// Runs the program with the arguments of this process.
pub fn main() -> ExitCode {
    run(&Arguments::parse())
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(arguments: &Arguments) -> Outcome {
    let Arguments { layers, width, heads, context, batch, seed, .. } = *arguments;
    let shape = Shape { layers, width, heads, vocabulary: 256, context };
    shape.check(batch)?;
    let corpus = Corpus::open(&arguments.text_file, context)?;
    let saved = arguments.checkpoint.as_ref().map(|path| Checkpoint::open(path, shape));
    let saved = saved.transpose()?.flatten();

    let ranks = Ranks::start(arguments.ranks.into())?;
    let stream = ranks.stream();
    let (mut state, taken) = match saved {
        Some(checkpoint) => (State::restore(stream, &checkpoint)?, checkpoint.step),
        None => (State::seeded(stream, shape, seed)?, 0),
    };
    if ranks.rank() == 0 {
        let count = shape.parameter_count();
        writeln!(stdout(), "{}: {count} parameters, {taken} steps taken", stream.device())?;
    }
    if taken < arguments.steps {
        train(arguments, &ranks, &corpus, &mut state, taken)?;
    }
    if ranks.rank() == 0 && arguments.sample > 0 {
        let prompt = corpus.tokens(0, PROMPT_LEN.min(context))?;
        let text = sample(stream, &state, prompt, arguments.sample, seed)?;
        writeln!(stdout(), "\n{text}")?;
    }
    ranks.finish()
}

fn train(
    arguments: &Arguments,
    ranks: &Ranks,
    corpus: &Corpus,
    state: &mut State,
    taken: u64,
) -> Outcome {
    let Arguments { batch, steps, seed, save_every, report_every, .. } = *arguments;
    let options = PlanOptions::new().autotune(true).repeatable(arguments.repeatable);
    let mut trainer = Trainer::new(ranks, state, batch, options)?;
    let (own, tokens) = (ranks.rank() * batch, ranks.count() * batch * state.shape.context);
    let (mut since, mut reported) = (Instant::now(), taken);
    for step in taken + 1..=steps {
        trainer
            .step(&corpus.batch(seed, step, own..own + batch)?, rate_at(step, arguments.rate))?;
        let is_due = |every| step.is_multiple_of(every) || step == steps;
        let save_to = arguments.checkpoint.as_ref().filter(|_| is_due(save_every));
        if step > taken + 1 && !is_due(report_every) && save_to.is_none() {
            continue;
        }
        ranks.check()?;
        let loss = trainer.loss()?;
        if !loss.is_finite() {
            return Err(format!("the loss is {loss} at step {step}; give a lower --rate").into());
        }
        if ranks.rank() == 0 {
            let speed = (step - reported) as f64 * tokens as f64 / since.elapsed().as_secs_f64();
            writeln!(stdout(), "step {step:6}  loss {loss:.4}  {speed:9.0} tokens/s")?;
            if let Some(path) = save_to {
                state.checkpoint(ranks.stream(), step)?.save(path)?;
            }
        }
        (since, reported) = (Instant::now(), step);
    }
    Ok(())
}

/// Continues `tokens`. With no cache, each new one takes a pass over the whole context.
fn sample(
    stream: &Stream,
    state: &State,
    mut tokens: Vec<u32>,
    len: u16,
    seed: u64,
) -> Outcome<String> {
    let model = Model { stream, shape: state.shape, options: PlanOptions::new() };
    let (context, mut generator) = (state.shape.context, Generator::new(stream, seed)?);
    for _ in 0..len {
        let mut window = tokens[tokens.len().saturating_sub(context)..].to_vec();
        let last = window.len() - 1;
        window.resize(context, 0);
        let inputs = stream.upload_tensor(&window, &[1, context])?;
        let logits = model.logits(&state.parameters, &inputs, last)?;
        let drawn = Sampler::new().temperature(0.8).eval(stream, &logits, &mut generator)?;
        tokens.push(stream.download_tensor::<i64>(&drawn)?[0] as u32);
    }
    let bytes = Vec::from_iter(tokens.into_iter().map(|token| token as u8));
    // A terminal would obey control characters.
    let is_unprintable = |letter: char| letter.is_control() && !"\n\t".contains(letter);
    Ok(String::from_utf8_lossy(&bytes).replace('\r', "").replace(is_unprintable, "\u{fffd}"))
}

#[test]
fn bad_files_and_options_are_refused_before_the_gpu_is_opened() -> Outcome {
    let folder = tempfile::tempdir()?;
    for (name, len) in [("empty", 0), ("short", 256), ("text", 257)] {
        std::fs::write(folder.path().join(name), "a".repeat(len))?;
    }
    for (line, words) in [
        ("@empty", "is empty"),
        ("@short", "has 256 bytes, and a context of 256 needs 257"),
        ("@missing", "cannot read"),
        ("@.", "no regular file"),
        ("@text --layers 0", "the number of layers is 0"),
        ("@text --heads 5", "does not suit 5 heads"),
        ("@text --context 0", "the context is 0"),
        ("@text --batch 99999999999", "from 1 to 65536"),
        ("@text --layers 200 --width 16384 --heads 128", "a smaller model or batch"),
        ("@text --rate nan", "above 0"),
        ("@text --ranks 0", "--ranks"),
        ("@text --save-every 0", "--save-every"),
        ("@text --checkpoint @text", "no checkpoint of this program"),
        ("@text --checkpoint @.", "no regular file"),
        ("@text --checkpoint @missing/run", "cannot save"),
        ("@text --checkpoint @missing/", "it names a folder"),
        ("@text --checkpoint @missing/.", "it names a folder"),
    ] {
        let word = |word: &str| {
            word.strip_prefix('@').map_or(word.into(), |name| folder.path().join(name))
        };
        let parsed = Arguments::try_parse_from(format!("train {line}").split(' ').map(word));
        let outcome = parsed.map_err(Into::into).and_then(|arguments| run(&arguments));
        let error = outcome.err().ok_or(line)?.to_string();
        assert!(error.contains(words), "{words:?} is not in: {error}");
    }
    Ok(())
}
