use std::fs;

use cutwater::{DType, kernels::GgufType};
use safetensors::{Dtype, tensor::TensorView};
use serde_json::json;
use tempfile::{TempDir, tempdir};

use super::*;

fn settings() -> Value {
    json!({
        "model_type": "llama", "num_hidden_layers": 1, "hidden_size": 32, "num_attention_heads": 2,
        "num_key_value_heads": 1, "head_dim": 16, "intermediate_size": 64, "vocab_size": 3,
        "max_position_embeddings": 4, "rms_norm_eps": 0.5,
    })
}

fn with(changes: Value) -> Value {
    let mut settings = settings();
    settings.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    settings
}

fn config() -> Config {
    folder_config(&settings()).unwrap()
}

/// A shard for each weight, whose bytes all hold its place in the list.
fn write_folder() -> TempDir {
    let (folder, mut index) = (tempdir().unwrap(), json!({}));
    for (place, weight) in (0..).zip(config().weights()) {
        let (name, shape) = (folder::name(weight), config().shape(weight));
        let (file, bytes) =
            (format!("{place}.safetensors"), vec![place; 2 * shape.iter().product::<usize>()]);
        let tensor = TensorView::new(Dtype::F16, shape, &bytes).unwrap();
        safetensors::serialize_to_file([(&name, tensor)], None, &folder.path().join(&file))
            .unwrap();
        index["weight_map"][name] = file.into();
    }
    fs::write(folder.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
    fs::write(folder.path().join("config.json"), format!("\u{feff}{}", settings())).unwrap();
    folder
}

/// The same model, with room for weights in Q8_0, which is the type numbered 8.
fn gguf_bytes(architecture: &str, type_number: u32) -> Vec<u8> {
    gguf_bytes_with(architecture, type_number, &[])
}

fn gguf_bytes_with(architecture: &str, type_number: u32, more: &[(&str, u32)]) -> Vec<u8> {
    let long = |number: usize| (number as u64).to_le_bytes().to_vec();
    let short = |number: u32| number.to_le_bytes().to_vec();
    let text = |text: &str| [long(text.len()), text.into()].concat();
    let counts = [
        ("block_count", 1),
        ("embedding_length", 32),
        ("attention.head_count", 2),
        ("attention.head_count_kv", 1),
        ("feed_forward_length", 64),
        ("context_length", 4),
    ];
    let (tensors, entries) = (config().weights().count(), 8 + more.len());
    let mut header = vec![b"GGUF".into(), short(3), long(tensors), long(entries)];
    header.extend([text("general.architecture"), short(8), text(architecture)]);
    header.extend([
        text("llama.attention.layer_norm_rms_epsilon"),
        short(6),
        short(0.5f32.to_bits()),
    ]);
    for &(key, n) in counts.iter().chain(more) {
        header.extend([text(&format!("llama.{key}")), short(4), short(n)]);
    }
    let mut data = Vec::new();
    for (place, weight) in (0..).zip(config().weights()) {
        let shape = config().shape(weight);
        data.resize(data.len().next_multiple_of(32), 0);
        header.extend([text(&gguf::name(weight)), short(shape.len() as u32)]);
        header.extend(shape.iter().rev().map(|&size| long(size)));
        header.extend([short(type_number), long(data.len())]);
        data.extend(vec![place; shape.iter().product::<usize>() / 32 * 34]);
    }
    let mut header = header.concat();
    header.resize(header.len().next_multiple_of(32), 0);
    [header, data].concat()
}

fn assert_reads(path: &Path, expected: &Config, encoding: Encoding) {
    let checkpoint = Checkpoint::open(path).unwrap();
    assert_eq!(checkpoint.config, *expected);
    for (place, weight) in (0..).zip(expected.weights()) {
        let array = checkpoint.read(weight).unwrap();
        assert_eq!((array.encoding, &array.shape), (encoding, &expected.shape(weight)));
        assert_eq!(array.bytes, vec![place; encoding.byte_len(&array.shape).unwrap()]);
    }
}

#[track_caller]
fn assert_refused(path: &Path, words: &str) {
    let error = Checkpoint::open(path).err().expect(words).to_string();
    assert!(error.contains(words), "{error}");
}

#[test]
fn shards_and_a_gguf_file_give_the_same_model() {
    let folder = write_folder();
    assert_reads(&folder.path().join(""), &config(), Encoding::Float(DType::F16));
    let file = folder.path().join("model.gguf");
    fs::write(&file, gguf_bytes("llama", 8)).unwrap();
    let interleaved = Config { is_interleaved: true, ..config() };
    assert_reads(&file, &interleaved, Encoding::Quantized(GgufType::Q8_0));
}

#[test]
fn a_cut_file_is_refused() {
    let folder = write_folder();
    let (gguf, shard) = (folder.path().join("model.gguf"), folder.path().join("1.safetensors"));
    fs::write(&gguf, gguf_bytes("llama", 8)).unwrap();
    for (file, checkpoint) in [(&gguf, &*gguf), (&shard, folder.path())] {
        let whole = fs::read(file).unwrap();
        for len in (4..whole.len()).rev().step_by(23) {
            fs::write(file, &whole[..len]).unwrap();
            assert_refused(checkpoint, "download it again");
        }
    }
}

#[test]
fn another_kind_of_model_is_refused() {
    let folder = write_folder();
    for (changes, words) in [
        (json!({"model_type": "gpt2"}), "architecture is \"gpt2\""),
        (json!({"rope_scaling": {"type": "yarn"}}), "rope scaling is yarn"),
        (json!({"num_attention_heads": 0}), "num_attention_heads is 0"),
        (json!({"num_key_value_heads": 3}), "cannot share 3"),
        (json!({"num_hidden_layers": 1 << 28}), "no tensor model.layers.1."),
        (json!({"head_dim": 1 << 20}), "up to 256"),
        (json!({"vocab_size": 4}), "is [3, 32], but its configuration says [4, 32]"),
    ] {
        fs::write(folder.path().join("config.json"), with(changes).to_string()).unwrap();
        assert_refused(folder.path(), words);
    }
    let file = folder.path().join("model.gguf");
    for (bytes, words) in [
        (gguf_bytes("qwen2", 8), "architecture is \"qwen2\""),
        (gguf_bytes("llama", 13), "token_embd.weight is of the type Q5_K"),
        (gguf_bytes("llama", 12), "a shape that its type cannot have"),
        (b"<html>".into(), "no GGUF file"),
    ] {
        fs::write(&file, bytes).unwrap();
        assert_refused(&file, words);
    }
}

#[test]
fn both_spellings_of_llama_3_scaling_slow_only_the_slow_pairs() {
    let mut rope = json!({
        "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 1256.637,
    });
    let older = with(json!({"head_dim": 6, "rope_theta": 1e6, "rope_scaling": rope}));
    rope["rope_theta"] = 1e6.into();
    for json in [older, with(json!({"head_dim": 6, "rope_parameters": rope}))] {
        // The middle pair turns twice within that context, a third of the way from 1 to 4.
        let expected = [1.0, 1e-2 * (1.0 / 3.0 + 2.0 / 3.0 / 8.0), 1e-4 / 8.0];
        let actual = folder_config(&json).unwrap().frequencies;
        assert!((0..3).all(|n| (actual[n] / expected[n] - 1.0).abs() < 1e-5), "{actual:?}");
    }
}

#[test]
fn a_prompt_must_leave_room_for_an_answer() {
    assert_eq!(config().room_after(&[0, 1, 2]).unwrap(), 1);
    for (prompt, words) in [(&[0; 4][..], "context of 4"), (&[], "no tokens"), (&[3], "token 3")] {
        assert!(config().room_after(prompt).unwrap_err().to_string().contains(words), "{words}");
    }
}

#[test]
fn a_stored_head_is_used_though_the_configuration_ties_it() {
    let folder = write_folder();
    let tied = with(json!({"tie_word_embeddings": true}));
    fs::write(folder.path().join("config.json"), tied.to_string()).unwrap();
    assert_reads(folder.path(), &config(), Encoding::Float(DType::F16));

    let file = folder.path().join("model.safetensors.index.json");
    let mut index = read_json(&file).unwrap();
    index["weight_map"].as_object_mut().unwrap().remove("lm_head.weight");
    fs::write(file, index.to_string()).unwrap();
    assert!(Checkpoint::open(folder.path()).unwrap().config.is_tied);
}

#[test]
fn both_keys_of_linear_scaling_slow_a_gguf_file() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("model.gguf");
    let (older, newer) = (("rope.scale_linear", 4), ("rope.scaling.factor", 2));
    for (keys, first) in [(&[older][..], 0.25), (&[newer], 0.5), (&[older, newer], 0.5)] {
        fs::write(&file, gguf_bytes_with("llama", 8, keys)).unwrap();
        assert_eq!(Checkpoint::open(&file).unwrap().config.frequencies[0], first);
    }
}

#[test]
fn a_single_file_comes_before_an_index() {
    let folder = write_folder();
    fs::write(folder.path().join("model.safetensors"), "").unwrap();
    assert_eq!(Vec::from_iter(shards(folder.path()).unwrap()), ["model.safetensors"]);
}

#[test]
fn a_folder_with_unusable_files_names_its_remedy() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("pytorch_model.bin"), "").unwrap();
    for (json, remedy) in [(settings().to_string(), "save_pretrained"), ("<p>".into(), "delete it")]
    {
        fs::write(folder.path().join("config.json"), json).unwrap();
        assert_refused(folder.path(), remedy);
    }
}
