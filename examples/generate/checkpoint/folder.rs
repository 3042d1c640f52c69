//! A folder as transformers saves it: `config.json`, and one or more safetensors files.

use std::{
    collections::{BTreeMap, BTreeSet},
    f64::consts::TAU,
    fs::{self, File},
    io::Read,
    path::Path,
};

use cutwater::DType;
use safetensors::{Dtype, tensor::Metadata};
use serde_json::Value;

use super::{Checkpoint, Kind, Stored, check_architecture, count, head_width, number};
use crate::{
    Outcome,
    config::{Config, Part, Weight, frequencies},
    weights::Encoding,
};

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;
const NO_WEIGHTS: &str = "it has no model.safetensors and no index of shards; load the model in \
    transformers and call save_pretrained, or use a GGUF file";

pub(super) fn open(folder: &Path) -> Outcome<Checkpoint> {
    let mut config = config(&read_json(&folder.join("config.json"))?)?;
    let mut tensors = BTreeMap::new();
    for file in shards(folder)? {
        let listed = list(&folder.join(&file));
        tensors.extend(listed.map_err(|fault| format!("cannot read {file}: {fault}"))?);
    }
    // As in transformers, a stored head counts for more than the configuration.
    config.is_tied &= !tensors.contains_key(&name(Weight::Head));
    Ok(Checkpoint { config, metadata: None, tensors, name })
}

/// Without any byte order mark.
pub fn read_text(file: &Path) -> Outcome<String> {
    let text = fs::read_to_string(file)
        .map_err(|fault| format!("cannot read {}: {fault}", file.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

pub fn read_json(file: &Path) -> Outcome<Value> {
    Ok(serde_json::from_str(&read_text(file)?).map_err(|fault| {
        format!(
            "{} is not whole JSON ({fault}); mend it, or delete it and download it again",
            file.display()
        )
    })?)
}

/// The names of the files of weights, of which a single one comes first: an index may be stale.
pub fn shards(folder: &Path) -> Outcome<BTreeSet<String>> {
    if folder.join("model.safetensors").exists() {
        return Ok(["model.safetensors".into()].into());
    }
    let index = Some(folder.join("model.safetensors.index.json")).filter(|index| index.exists());
    let index = read_json(&index.ok_or(NO_WEIGHTS)?)?;
    let files = index["weight_map"].as_object().ok_or("its index has no weight_map")?;
    let file = |value: &Value| match value.as_str() {
        Some(name) if Path::new(name).file_name() == Some(name.as_ref()) => Ok(name.into()),
        _ => Err(format!("its index names {value}, which is no file beside it").into()),
    };
    files.values().map(file).collect()
}

/// Reads the contents of `config.json`, with transformers' defaults.
pub fn config(json: &Value) -> Outcome<Config> {
    check_architecture(&json["model_type"])?;
    if !json["quantization_config"].is_null() {
        return Err("it has a quantization_config; use the original, or a GGUF file".into());
    }
    if let Some(other) = json["hidden_act"].as_str().filter(|name| *name != "silu") {
        return Err(format!("its activation is {other}; use a Llama with silu").into());
    }
    let (width, heads) =
        (count(json, "hidden_size", None)?, count(json, "num_attention_heads", None)?);
    let head_width = head_width(json, "head_dim", width / heads)?;
    Ok(Config {
        layers: count(json, "num_hidden_layers", None)?,
        width,
        heads,
        key_heads: count(json, "num_key_value_heads", Some(heads))?,
        head_width,
        mlp_width: count(json, "intermediate_size", None)?,
        vocabulary: count(json, "vocab_size", None)?,
        context: count(json, "max_position_embeddings", Some(2048))?,
        epsilon: number(json, "rms_norm_eps", Some(1e-6))? as f32,
        is_tied: json["tie_word_embeddings"] == true,
        frequencies: scaled_frequencies(json, head_width)?,
        is_interleaved: false,
    })
}

fn scaled_frequencies(json: &Value, head_width: usize) -> Outcome<Vec<f32>> {
    // transformers 5 writes `rope_parameters`, and puts the base in there too.
    let scaling = &json["rope_scaling"];
    let rope = if scaling.is_object() { scaling } else { &json["rope_parameters"] };
    let base = number(rope, "rope_theta", Some(number(json, "rope_theta", Some(1e4))?))?;
    let setting = |key| number(rope, key, None);
    let scale = |frequency: f64| match rope["rope_type"].as_str().or(rope["type"].as_str()) {
        // Dynamic scaling starts only past the context.
        None | Some("default" | "dynamic") => Ok(frequency),
        Some("linear") => Ok(frequency / setting("factor")?),
        // Slows the pairs that turn seldom within the first context, and keeps those that turn often.
        Some("llama3") => {
            let turns = frequency * setting("original_max_position_embeddings")? / TAU;
            let (seldom, often) = (setting("low_freq_factor")?, setting("high_freq_factor")?);
            let kept = ((turns - seldom) / (often - seldom)).clamp(0.0, 1.0);
            Ok(frequency * (kept + (1.0 - kept) / setting("factor")?))
        }
        Some(other) => Outcome::Err(
            format!("its rope scaling is {other}; use a Llama with none, linear or llama3").into(),
        ),
    };
    frequencies(base, head_width).map(|frequency| Ok(scale(frequency)? as f32)).collect()
}

/// Reads only the header: its length in 8 bytes, and then JSON.
fn list(path: &Path) -> Outcome<Vec<(String, Stored)>> {
    let (mut file, mut len, mut header) = (File::open(path)?, [0; 8], Vec::new());
    let damaged = "it is cut short, or is not safetensors; download it again";
    file.read_exact(&mut len).map_err(|_| damaged)?;
    let len = Some(u64::from_le_bytes(len)).filter(|&len| len <= LONGEST_HEADER).ok_or(damaged)?;
    file.take(len).read_to_end(&mut header)?;
    let header: Metadata =
        serde_json::from_slice(&header).map_err(|fault| format!("{damaged} ({fault})"))?;
    let tensors = header.tensors().into_iter().map(|(name, info)| {
        let kind = match info.dtype {
            Dtype::F32 => Kind::Usable(Encoding::Float(DType::F32)),
            Dtype::F16 => Kind::Usable(Encoding::Float(DType::F16)),
            Dtype::BF16 => Kind::Usable(Encoding::Float(DType::BF16)),
            other => Kind::Other(other.to_string()),
        };
        let offset = (8 + len).saturating_add(info.data_offsets.0 as u64);
        (name, Stored { file: path.into(), offset, kind, shape: info.shape.clone() })
    });
    Ok(tensors.collect())
}

pub(super) fn name(weight: Weight) -> String {
    let (layer, part) = match weight {
        Weight::Embedding => return "model.embed_tokens.weight".into(),
        Weight::Norm => return "model.norm.weight".into(),
        Weight::Head => return "lm_head.weight".into(),
        Weight::Layer(layer, part) => (layer, part),
    };
    let part = match part {
        Part::AttentionNorm => "input_layernorm",
        Part::Queries => "self_attn.q_proj",
        Part::Keys => "self_attn.k_proj",
        Part::Values => "self_attn.v_proj",
        Part::Output => "self_attn.o_proj",
        Part::MlpNorm => "post_attention_layernorm",
        Part::Gate => "mlp.gate_proj",
        Part::Up => "mlp.up_proj",
        Part::Down => "mlp.down_proj",
    };
    format!("model.layers.{layer}.{part}.weight")
}
