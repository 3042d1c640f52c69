//! A Llama in a GGUF file.

use std::path::Path;

use cutwater::DType;

use super::{Checkpoint, check_architecture, count, gguf_header, head_width, number};
use crate::{
    Outcome,
    config::{Config, Part, Weight, frequencies},
    weights::Encoding,
};

pub(super) fn open(path: &Path) -> Outcome<Checkpoint> {
    let (metadata, tensors) = gguf_header::read(path)?;
    if metadata["split.count"].as_u64() > Some(1) {
        return Err("it is one part of several; join them with llama-gguf-split --merge".into());
    }
    check_architecture(&metadata["general.architecture"])?;
    if metadata["llama.expert_count"].as_u64() > Some(0) {
        return Err("it is a mixture of experts; use a dense Llama".into());
    }
    let size = |key, default| count(&metadata, &format!("llama.{key}"), default);
    let real = |key, default| number(&metadata, &format!("llama.{key}"), default);
    let (width, heads) = (size("embedding_length", None)?, size("attention.head_count", None)?);
    let whole = head_width(&metadata, "llama.attention.key_length", width / heads)?;
    let rotated = head_width(&metadata, "llama.rope.dimension_count", whole)?.min(whole);

    let slowing = match metadata["llama.rope.scaling.type"].as_str() {
        Some("none") => 1.0,
        // Older files have the second key.
        None | Some("linear") => {
            real("rope.scaling.factor", Some(real("rope.scale_linear", Some(1.0))?))?
        }
        Some(other) => {
            Err(format!("its rope scaling is {other}; use a Llama with none or linear"))?
        }
    };
    let plain = frequencies(real("rope.freq_base", Some(1e4))?, rotated);
    let mut frequencies: Vec<_> = plain.map(|frequency| (frequency / slowing) as f32).collect();
    // Llama 3's scaling is stored as a divisor for each frequency.
    if let Some(divisors) = tensors.get("rope_freqs.weight") {
        let divisors = divisors.read().map_err(|fault| format!("rope_freqs.weight {fault}"))?;
        if divisors.encoding != Encoding::Float(DType::F32) || divisors.shape != [rotated / 2] {
            return Err(format!("rope_freqs.weight must be {} of f32", rotated / 2).into());
        }
        for (frequency, &divisor) in frequencies.iter_mut().zip(divisors.bytes.as_chunks().0) {
            *frequency /= f32::from_le_bytes(divisor);
        }
    }

    let rows = tensors.get(&name(Weight::Embedding)).and_then(|table| table.shape.first().copied());
    let config = Config {
        layers: size("block_count", None)?,
        width,
        heads,
        key_heads: size("attention.head_count_kv", Some(heads))?,
        head_width: whole,
        mlp_width: size("feed_forward_length", None)?,
        vocabulary: size("vocab_size", rows)?,
        context: size("context_length", None)?,
        epsilon: real("attention.layer_norm_rms_epsilon", None)? as f32,
        is_tied: !tensors.contains_key(&name(Weight::Head)),
        frequencies,
        is_interleaved: true,
    };
    Ok(Checkpoint { config, metadata: Some(metadata), tensors, name })
}

pub(super) fn name(weight: Weight) -> String {
    let (layer, part) = match weight {
        Weight::Embedding => return "token_embd.weight".into(),
        Weight::Norm => return "output_norm.weight".into(),
        Weight::Head => return "output.weight".into(),
        Weight::Layer(layer, part) => (layer, part),
    };
    let part = match part {
        Part::AttentionNorm => "attn_norm",
        Part::Queries => "attn_q",
        Part::Keys => "attn_k",
        Part::Values => "attn_v",
        Part::Output => "attn_output",
        Part::MlpNorm => "ffn_norm",
        Part::Gate => "ffn_gate",
        Part::Up => "ffn_up",
        Part::Down => "ffn_down",
    };
    format!("blk.{layer}.{part}.weight")
}
