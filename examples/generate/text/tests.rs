use std::fs;

use serde_json::json;

use super::*;

/// A byte-level vocabulary, in which `Ġ` is a space, and `Ã` and `©` are the bytes of `é`.
fn byte_level(splitting: &str) -> Value {
    json!({
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": splitting,
        "tokenizer.ggml.tokens": ["<s>", "</s>", "a", "Ġ", "Ġa", "1", "11", "Ã", "©"],
        "tokenizer.ggml.token_type": [3, 3, 1, 1, 1, 1, 1, 1, 1],
        "tokenizer.ggml.merges": ["Ġ a", "1 1"],
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 1,
    })
}

fn pieces(text: &Text, tokens: &[u32]) -> Vec<String> {
    tokens.iter().copied().map(text.pieces()).collect::<Outcome<_>>().unwrap()
}

#[test]
fn a_gguf_file_splits_words_in_the_way_that_it_names() {
    let tokens = |name| gguf::read(&byte_level(name))?.encode("a a111", false);
    assert_eq!(tokens("smollm").unwrap(), [2, 4, 5, 5, 5]);
    assert_eq!(tokens("gpt-2").unwrap(), [2, 4, 6, 5]);
    assert_eq!(tokens("llama-bpe").unwrap(), [0, 2, 4, 6, 5]);
    assert!(tokens("tekken").unwrap_err().to_string().contains("tekken"));
}

#[test]
fn a_character_is_printed_once_it_is_whole() {
    let text = gguf::read(&byte_level("smollm")).unwrap();
    assert_eq!(pieces(&text, &[0, 2, 7, 8, 4]), ["", "a", "", "é", " a"]);
}

#[test]
fn sentencepiece_merges_by_score_and_falls_back_to_bytes() {
    let text = gguf::read(&json!({
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": ["<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "▁a", "ab"],
        "tokenizer.ggml.token_type": [3, 6, 6, 1, 1, 1, 1, 1],
        "tokenizer.ggml.scores": [0, 0, 0, -9, -9, -9, -2, -1],
        "tokenizer.ggml.bos_token_id": 0,
    }));
    let text = text.unwrap();
    let tokens = text.encode("ab aé", false).unwrap();
    assert_eq!(tokens, [0, 3, 7, 6, 1, 2]);
    assert_eq!(pieces(&text, &tokens).concat(), "ab aé");
}

#[test]
fn a_folder_gives_its_template_and_every_end_token() {
    let (folder, original) = (tempfile::tempdir().unwrap(), gguf::read(&byte_level("llama-bpe")));
    let template =
        "{{ bos_token }}{% for turn in messages %}\n{{ turn.content.strip() }}{% endfor %}";
    let settings =
        json!({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": template});
    for (file, contents) in [
        ("tokenizer.json", original.unwrap().tokenizer.to_string(false).unwrap()),
        ("tokenizer_config.json", settings.to_string()),
        ("config.json", json!({"eos_token_id": 5}).to_string()),
        ("generation_config.json", json!({"eos_token_id": [6, 7]}).to_string()),
    ] {
        fs::write(folder.path().join(file), format!("\u{feff}{contents}")).unwrap();
    }
    let text = Text::of_folder(folder.path()).unwrap();
    assert_eq!(text.end_tokens, [1, 5, 6, 7]);
    assert_eq!(text.encode(" a ", true).unwrap(), [0, 2]);
    assert_eq!(text.encode(" a ", false).unwrap(), [0, 4, 3]);
    assert_eq!(text.render(template, "{{ 1 }} <&>").unwrap(), "<s>{{ 1 }} <&>");

    let refusal = "{{ raise_exception('no system turn') }}";
    fs::write(folder.path().join("chat_template.jinja"), refusal).unwrap();
    let error = Text::of_folder(folder.path()).unwrap().encode("a", true).unwrap_err().to_string();
    assert!(error.contains("no system turn") && error.contains("--raw"), "{error}");
}

#[test]
fn a_gguf_file_ends_at_special_tokens_that_it_does_not_name() {
    let mut metadata = byte_level("llama-bpe");
    metadata["tokenizer.ggml.merges"] = json!([]);
    metadata["tokenizer.ggml.tokens"] = json!([
        "<s>",
        "</s>",
        "<|eot_id|>",
        "<|end_of_text|>",
        "<|eom_id|>",
        "<|im_end|>",
        "<|endoftext|>",
        "<|im_start|>",
    ]);
    metadata["tokenizer.ggml.token_type"] = json!([3, 3, 3, 3, 3, 4, 3, 3]);
    assert_eq!(gguf::read(&metadata).unwrap().end_tokens, [1, 2, 3, 4, 5, 6]);
    metadata["tokenizer.ggml.token_type"] = json!([3, 3, 3, 1, 1, 1, 1, 1]);
    assert_eq!(gguf::read(&metadata).unwrap().end_tokens, [1, 2]);
}

#[test]
fn a_gguf_chat_has_one_start_token_if_the_file_asks_for_it() {
    for (template, adds_first, expected) in
        [("a", true, &[0, 2][..]), ("{{ bos_token }}a", true, &[0, 2]), ("a", false, &[2])]
    {
        let mut metadata = byte_level("smollm");
        metadata["tokenizer.chat_template"] = template.into();
        metadata["tokenizer.ggml.add_bos_token"] = adds_first.into();
        assert_eq!(gguf::read(&metadata).unwrap().encode("", true).unwrap(), expected);
    }
}

#[test]
fn a_template_reads_the_same_however_it_was_saved() {
    let text = gguf::read(&byte_level("smollm")).unwrap();
    let template = "{% if true %}\na\n{{ '1\n' + messages[0].content }}{% endif %}\n";
    for (mark, end) in [("", "\n"), ("", "\r\n"), ("", "\r"), ("\u{feff}", "\r\n")] {
        let saved = format!("{mark}{}", template.replace('\n', end));
        assert_eq!(text.render(&saved, "b\r\n").unwrap(), "a\n1\nb\r\n", "{saved:?}");
    }
}

#[test]
fn a_template_is_told_the_date() {
    let text = gguf::read(&byte_level("smollm")).unwrap();
    let before = ZonedDateTime::now().date().to_string();
    let told = text.render("{{ strftime_now('%Y-%m-%d') }}", "").unwrap();
    assert!(told == before || told == ZonedDateTime::now().date().to_string(), "{told}");
    assert!(text.render("{{ strftime_now('%') }}", "").is_err());
}

#[test]
fn a_stray_byte_is_printed_as_a_replacement_character() {
    let text = gguf::read(&json!({
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": ["▁Hi", "<0x0A>", "<0xF0>", "<0x9F>", "▁there", "▁"],
    }));
    let printed = pieces(&text.unwrap(), &[0, 1, 2, 3, 4, 4, 1, 3, 5, 0]).concat();
    assert_eq!(printed, "Hi\n\u{fffd}\u{fffd} there there\n\u{fffd}  Hi");
}

#[test]
fn a_missing_or_damaged_tokenizer_names_its_remedy() {
    let folder = tempfile::tempdir().unwrap();
    for (file, remedy) in [("tokenizer.model", "save_pretrained"), ("tokenizer.json", "delete it")]
    {
        fs::write(folder.path().join(file), "{").unwrap();
        let error = Text::of_folder(folder.path()).err().unwrap().to_string();
        assert!(error.contains(remedy), "{error}");
    }
}
