//! The example's Llama beside `torch.compile`, and its logits beside transformers'.

use std::{fs, path::Path};

use cutwater::{
    DType, Layout, Stream, TensorBuf,
    kernels::{Sampler, eval_copy},
};
use cutwater_benches::decode::{self, Case};
use cutwater_llama::{checkpoint::Checkpoint, decoder::Decoder, model::Model, weights::Encoding};
use serde_json::json;

use crate::{
    REPLAYS,
    cases::Amount,
    filter::Filter,
    report::{Outcome, Report, Side, in_turns},
    timing::device_seconds,
    torch_peer::Torch,
};

const PROMPT_LEN: usize = 100;
const STEPS: usize = 64;

pub(crate) fn compare(
    stream: &Stream,
    torch: &Torch<'_>,
    filter: &Filter,
    report: &mut Report,
) -> Outcome {
    let cases = decode::cases()?;
    let ours = |name, case: &Case| {
        let graph = case.capture(stream)?;
        let time = move || Ok(device_seconds(stream, REPLAYS, || stream.replay(&graph))?);
        Outcome::Ok(Side::new(name, time))
    };
    for case @ Case { row, batch, encoding, config } in &cases {
        let name = format!("network/{row}/{case}");
        if !filter.admits(&name) {
            report.note_skipped(row);
            continue;
        }
        let mut sides = vec![ours("cutwater", case)?];
        if let Encoding::Quantized(_) = encoding {
            sides.push(ours("cutwater, bf16", &cases[0])?);
        } else {
            let shape = json!({
                "batch": batch,
                "layers": config.layers,
                "width": config.width,
                "heads": config.heads,
                "key_heads": config.key_heads,
                "mlp_width": config.mlp_width,
                "vocabulary": config.vocabulary,
                "keys": config.context,
            });
            sides.extend(torch.sides(&json!({"do": "prepare", "shape": shape}))?);
        }
        // The sides of `decode-q4` read different numbers of bytes.
        let amount =
            matches!(encoding, Encoding::Float(_)).then(|| Amount::Bytes(case.least_bytes()));
        report.add(row, name, amount, in_turns(sides)?);
    }
    Ok(())
}

/// Compares the logits of a prompt and of each step after it with those of transformers in f32, on
/// the last of `paths`. Ours are from the first.
pub(crate) fn check_logits(stream: &Stream, torch: &Torch<'_>, paths: [&Path; 2]) -> Outcome {
    let checkpoint = Checkpoint::open(paths[0])?;
    let config = &checkpoint.config;
    let model = Model::new(stream, config, DType::BF16, |weight| checkpoint.read(weight))?;
    let download = |logits: &TensorBuf| {
        let in_f32 = Layout::contiguous(DType::F32, logits.layout().shape())?;
        stream.download_tensor::<f32>(&eval_copy(stream, logits, in_f32)?)
    };
    let mut tokens: Vec<_> =
        (1..=PROMPT_LEN).map(|n| (n * 7919 % config.vocabulary) as u32).collect();
    let prompt = stream.upload_tensor(&tokens, &[1, PROMPT_LEN])?;
    let length = stream.upload_tensor(&[PROMPT_LEN as u32], &[1])?;
    let mut cache = model.cache(stream, 1, PROMPT_LEN)?;
    let states = model.states(stream, &prompt.as_tensor(), &length.as_tensor(), &mut cache)?;
    let mut logits = download(&model.logits(stream, &states.as_tensor())?)?;

    // Drawn at random, since a greedy model with seeded weights soon repeats one token.
    let decoder = Decoder::new(stream, &model, &tokens, STEPS, Sampler::new(), 0)?;
    for _ in 0..STEPS {
        decoder.step()?;
        tokens.push(decoder.token()?);
        logits.extend(download(&decoder.logits)?);
    }
    let file = tempfile::NamedTempFile::new()?.into_temp_path();
    fs::write(&file, bytemuck::cast_slice(&logits))?;
    let verdict = torch.ask(&json!({
        "do": "compare",
        "folder": paths[1],
        "tokens": tokens,
        "prompt_len": PROMPT_LEN,
        "logits": &*file,
    }))?;
    println!("{}", verdict["text"].as_str().unwrap_or_default());
    match verdict["passes"] == true {
        true => Ok(()),
        false => Err("the logits are further from f32's than bf16 explains".into()),
    }
}
