//! The tokenizer in a GGUF file's metadata, as `tokenizer.json` would describe it.

use std::collections::HashMap;

use cutwater_llama::Outcome;
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use super::{Text, local, token_number};

/// The types of the tokens that are found in the text before it is split. The last is printed.
const UNKNOWN: u64 = 2;
const CONTROL: u64 = 3;
const USER_DEFINED: u64 = 4;
/// Special tokens that end an answer, of which a file often names only one.
const ENDS: [&str; 5] =
    ["<|eot_id|>", "<|end_of_text|>", "<|eom_id|>", "<|im_end|>", "<|endoftext|>"];
/// How Llama 3 splits text into words.
const LLAMA_3_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}",
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

pub(super) fn read(metadata: &Value) -> Outcome<Text> {
    let setting = |key: &str| &metadata[format!("tokenizer.ggml.{key}")];
    let list = |key| setting(key).as_array().map_or(&[][..], Vec::as_slice);
    let tokens: Vec<_> = list("tokens").iter().map(|token| token.as_str().unwrap_or("")).collect();
    let vocabulary: HashMap<_, _> = tokens.iter().copied().zip(0..).collect();
    let number = |role: &str| token_number(setting(&format!("{role}_token_id")));
    let spelling = |role| number(role).and_then(|id| tokens.get(id as usize).copied());

    let (mut described, adds_first) = match setting("model").as_str() {
        Some("gpt2") => byte_level(setting("pre"), list("merges"))?,
        Some("llama") => {
            let merges = merges_by_score(&tokens, &vocabulary, list("scores"));
            (sentencepiece(merges, setting("add_space_prefix") != false), true)
        }
        _ => Err(format!("its kind is {}; use the model's folder", setting("model")))?,
    };
    let added = (0..).zip(&tokens).zip(list("token_type")).filter_map(|((id, token), kind)| {
        let kind = kind.as_u64().filter(|kind| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind))?;
        Some(json!({
            "id": id, "content": token, "special": kind != USER_DEFINED,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }))
    });
    described["added_tokens"] = added.collect();
    described["model"]["vocab"] = json!(vocabulary);
    let adds_first = setting("add_bos_token").as_bool().unwrap_or(adds_first);
    if let Some(first) = spelling("bos").filter(|_| adds_first) {
        let start = json!({"SpecialToken": {"id": first, "type_id": 0}});
        described["post_processor"] = json!({
            "type": "TemplateProcessing",
            "single": [start, {"Sequence": {"id": "A", "type_id": 0}}],
            "pair": [],
            "special_tokens": {first: {"id": first, "ids": [number("bos")], "tokens": [first]}},
        });
    }
    let tokenizer: Tokenizer = described.to_string().parse().map_err(local)?;
    // The end of the text, of a turn, and of a message.
    let named = ["eos", "eot", "eom"].map(number);
    let spelt = ENDS.map(|end| tokenizer.get_added_vocabulary().get_vocab().get(end).copied());
    Ok(Text {
        tokenizer,
        template: metadata["tokenizer.chat_template"].as_str().map(String::from),
        bounds: ["bos", "eos"].map(|role| spelling(role).unwrap_or("").into()),
        chat_start: number("bos").filter(|_| adds_first),
        end_tokens: named.into_iter().chain(spelt).flatten().collect(),
    })
}

/// Also whether it starts a text with a token, where the file does not say. The file only names the
/// way in which words are split.
fn byte_level(splitting: &Value, merges: &[Value]) -> Outcome<(Value, bool)> {
    let bytes = |splits: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits});
    let (steps, is_llama_3) = match splitting.as_str() {
        Some("gpt-2") => (json!([bytes(true)]), false),
        Some("smollm") => {
            (json!([{"type": "Digits", "individual_digits": true}, bytes(true)]), false)
        }
        Some("llama-bpe" | "llama3" | "llama-v3") => {
            let pattern = json!({"Regex": LLAMA_3_WORDS});
            let words = json!({"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": false});
            (json!([words, bytes(false)]), true)
        }
        _ => Err(format!("it splits words as {splitting} does; use the model's folder"))?,
    };
    let described = json!({
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {"type": "BPE", "merges": merges, "ignore_merges": is_llama_3},
        "decoder": bytes(true),
    });
    Ok((described, is_llama_3))
}

/// That of Llama 2, which writes a space as `▁`.
fn sentencepiece(merges: Vec<[&str; 2]>, adds_space: bool) -> Value {
    let replace = |from, to| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let prefix = adds_space.then(|| json!({"type": "Prepend", "prepend": "▁"}));
    let normalizers: Value = prefix.into_iter().chain([replace(" ", "▁")]).collect();
    let strip = json!({"type": "Strip", "content": " ", "start": u8::from(adds_space), "stop": 0});
    let decoders = json!([replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]);
    json!({
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "model": {"type": "BPE", "merges": merges, "byte_fallback": true},
        "decoder": {"type": "Sequence", "decoders": decoders},
    })
}

/// SentencePiece lists no merges. It joins the two neighbours that make the best-scored token.
fn merges_by_score<'a>(
    tokens: &[&'a str],
    vocabulary: &HashMap<&str, u32>,
    scores: &[Value],
) -> Vec<[&'a str; 2]> {
    let mut scored: Vec<_> =
        scores.iter().map(|score| score.as_f64().unwrap_or(0.0)).zip(tokens).collect();
    scored.sort_by(|(a, _), (b, _)| b.total_cmp(a));
    let splits = scored.into_iter().flat_map(|(_, token)| {
        token.char_indices().skip(1).map(|(middle, _)| [&token[..middle], &token[middle..]])
    });
    splits.filter(|halves| halves.iter().all(|half| vocabulary.contains_key(half))).collect()
}
