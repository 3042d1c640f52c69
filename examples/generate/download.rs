//! Finds a checkpoint on disk, or fetches it from the hub.

use std::path::{Path, PathBuf};

use cutwater_hub::Repository;
use cutwater_llama::{
    Outcome,
    checkpoint::{folder_config, read_json, shards},
};

use crate::text::NO_TOKENIZER;

pub(crate) fn locate(model: &Path) -> Outcome<PathBuf> {
    if model.exists() {
        return Ok(model.into());
    }
    let name = model.to_string_lossy();
    let name = name.trim_end_matches('/');
    match name.splitn(3, '/').collect::<Vec<_>>()[..] {
        [owner, model, file] if file.ends_with(".gguf") => {
            Repository::new(&format!("{owner}/{model}"))?.fetch(file)
        }
        [_, model] if !model.ends_with(".gguf") => {
            Ok(fetch_folder(name).map_err(|fault| format!("cannot use {name}: {fault}"))?)
        }
        _ => Err(format!(
            "{name} does not exist; give a folder, a GGUF file, or on the hub OWNER/MODEL or \
             OWNER/MODEL/FILE.gguf"
        ))?,
    }
}

fn fetch_folder(name: &str) -> Outcome<PathBuf> {
    let repository = Repository::new(name)?;
    // Another architecture is refused before its weights are fetched.
    folder_config(&read_json(&repository.fetch("config.json")?)?)?;
    repository.fetch_optional("tokenizer.json")?.ok_or(NO_TOKENIZER)?;
    for file in ["tokenizer_config.json", "generation_config.json", "chat_template.jinja"] {
        repository.fetch_optional(file)?;
    }
    if repository.fetch_optional("model.safetensors")?.is_none() {
        repository.fetch_optional("model.safetensors.index.json")?;
    }
    for file in shards(repository.folder())? {
        repository.fetch(&file)?;
    }
    Ok(repository.folder().into())
}
