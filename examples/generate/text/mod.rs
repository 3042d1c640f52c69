//! From text to tokens and back: a checkpoint's tokenizer and chat template.

mod gguf;
#[cfg(test)]
mod tests;

use std::{error::Error, path::Path};

use cutwater_llama::{
    Outcome,
    checkpoint::{Checkpoint, read_json, read_text},
};
use jiff::{ZonedDateTime, fmt::strtime};
use minijinja::{Environment, ErrorKind, context, syntax::SyntaxConfig};
use serde_json::Value;
use tokenizers::Tokenizer;

/// A template that takes more instructions is stopped.
const FUEL: u64 = 1_000_000;
pub(crate) const NO_TOKENIZER: &str = "it has no tokenizer.json; load its tokenizer in \
    transformers and call save_pretrained, or use a GGUF file";

pub(crate) struct Text {
    tokenizer: Tokenizer,
    template: Option<String>,
    /// The first token and the last, as a template writes them.
    bounds: [String; 2],
    /// Starts a chat even if the template leaves it out, as in llama.cpp but not in transformers.
    chat_start: Option<u32>,
    /// Any of these ends an answer.
    pub(crate) end_tokens: Vec<u32>,
}

impl Text {
    pub(crate) fn open(path: &Path, checkpoint: &Checkpoint) -> Outcome<Self> {
        let text = checkpoint.metadata.as_ref().map_or_else(|| Self::of_folder(path), gguf::read);
        Ok(text
            .map_err(|fault| format!("cannot use the tokenizer of {}: {fault}", path.display()))?)
    }

    fn of_folder(folder: &Path) -> Outcome<Self> {
        let present = |file| Some(folder.join(file)).filter(|path| path.exists());
        let optional = |file| present(file).map_or(Ok(Value::Null), |path| read_json(&path));
        let described = read_text(&present("tokenizer.json").ok_or(NO_TOKENIZER)?)?;
        let mut tokenizer: Tokenizer = described.parse().map_err(|fault| {
            format!("tokenizer.json is damaged ({fault}); delete it and download it again")
        })?;
        // Either would change a prompt in silence.
        tokenizer.with_padding(None).with_truncation(None).map_err(local)?;

        let settings = optional("tokenizer_config.json")?;
        let template = match (present("chat_template.jinja"), &settings["chat_template"]) {
            (Some(file), _) => Some(read_text(&file)?),
            (None, Value::Array(named)) => {
                let default = named.iter().find(|one| one["name"] == "default");
                default.and_then(|one| one["template"].as_str()).map(String::from)
            }
            (None, only) => only.as_str().map(String::from),
        };
        let bounds = [&settings["bos_token"], &settings["eos_token"]]
            .map(|token| token.as_str().or(token["content"].as_str()).unwrap_or("").to_owned());
        let mut end_tokens = Vec::from_iter(tokenizer.token_to_id(&bounds[1]));
        for file in ["config.json", "generation_config.json"] {
            let ends = &optional(file)?["eos_token_id"];
            let several = ends.as_array().into_iter().flatten();
            end_tokens.extend(several.chain([ends]).filter_map(token_number));
        }
        Ok(Self { tokenizer, template, bounds, chat_start: None, end_tokens })
    }

    pub(crate) fn has_template(&self) -> bool {
        self.template.is_some()
    }

    /// In a chat the prompt is the user's turn.
    pub(crate) fn encode(&self, prompt: &str, is_chat: bool) -> Outcome<Vec<u32>> {
        let template = self.template.as_ref().filter(|_| is_chat);
        let chat = template.map(|template| self.render(template, prompt)).transpose();
        let chat = chat.map_err(|fault| format!("the chat template fails ({fault}); use --raw"))?;
        let tokens = self.tokenizer.encode(chat.as_deref().unwrap_or(prompt), chat.is_none());
        let tokens = tokens.map_err(local)?.get_ids().to_vec();
        let start = self.chat_start.filter(|start| chat.is_some() && tokens.first() != Some(start));
        Ok(start.into_iter().chain(tokens).collect())
    }

    /// With the settings that templates are written for, which are those of transformers.
    fn render(&self, template: &str, prompt: &str) -> Result<String, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.set_fuel(Some(FUEL));
        let failure = |message: String| minijinja::Error::new(ErrorKind::InvalidOperation, message);
        jinja.add_function("raise_exception", move |message| Err::<(), _>(failure(message)));
        jinja.add_function("strftime_now", move |format: String| {
            strtime::format(format, &ZonedDateTime::now())
                .map_err(|fault| failure(fault.to_string()))
        });
        // Jinja2 reads every kind of line end as `\n`, and minijinja does not.
        let template = template.replace("\r\n", "\n").replace('\r', "\n");
        let [bos_token, eos_token] = self.bounds.clone();
        let messages = vec![context!(role => "user", content => prompt)];
        jinja.render_str(
            template.trim_start_matches('\u{feff}'),
            context!(messages, bos_token, eos_token, add_generation_prompt => true),
        )
    }

    /// Gives the text that each token adds. A part of a character waits for the rest.
    pub(crate) fn pieces(&self) -> impl FnMut(u32) -> Outcome<String> {
        let (mut stream, mut waiting) = (self.tokenizer.decode_stream(true), Vec::new());
        move |token| {
            waiting.push(token);
            let piece = match stream.step(token) {
                Ok(None) => return Ok(String::new()),
                Ok(Some(piece)) => piece,
                // A stray byte spoils the bytes before it, which are printed already. Start anew.
                Err(_) => {
                    stream = self.tokenizer.decode_stream(true);
                    stream.step(token).map_err(local)?;
                    self.tokenizer.decode(&waiting, true).map_err(local)?
                }
            };
            waiting.clear();
            Ok(piece)
        }
    }
}

fn token_number(value: &Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}

/// `?` cannot drop the bounds of the tokenizer's errors.
fn local(error: tokenizers::Error) -> Box<dyn Error> {
    error
}
