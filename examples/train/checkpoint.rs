//! A run's state as a safetensors file, which is replaced whole or not at all.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{ErrorKind, Read},
    path::{Path, PathBuf},
};

use safetensors::{
    Dtype, SafeTensors, serialize_to_file,
    tensor::{Metadata, TensorView},
};
use serde_json::{Value, json};

use crate::{Outcome, shape::Shape};

/// The metadata has this one key. Several would be written in any order, and equal checkpoints
/// should be equal files.
const KEY: &str = "cutwater-train";
const VERSION: u64 = 1;
const LONGEST_HEADER: u64 = 1 << 24;
const FOREIGN: &str = "it is cut, or is no checkpoint of this program";

#[derive(PartialEq, Eq)]
pub struct Checkpoint {
    pub shape: Shape,
    /// The number of steps taken.
    pub step: u64,
    /// The bytes of each parameter and of its two moments, and last AdamW's count.
    pub tensors: Vec<Vec<u8>>,
}

impl Checkpoint {
    /// Returns `None` if there is no such file yet. Fails if there is no saving to it.
    pub fn open(path: &Path, shape: Shape) -> Outcome<Option<Self>> {
        let name = path.display();
        tempfile::tempfile_in(folder_of(path)).map_err(|fault| {
            format!("cannot save to {name}: {fault}; choose a folder that can be written")
        })?;
        if fs::metadata(path).is_err_and(|fault| fault.kind() == ErrorKind::NotFound) {
            // `Path` overlooks a last `/` or `/.`, and the system does not.
            let file = path.file_name().map(OsStr::as_encoded_bytes);
            if !file.is_some_and(|file| path.as_os_str().as_encoded_bytes().ends_with(file)) {
                Err(format!("cannot save to {name}: it names a folder; give a file's name"))?;
            }
            return Ok(None);
        }
        Ok(Some(Self::read(path, shape).map_err(|fault| {
            format!("cannot resume from {name}: {fault}. To start anew, give another --checkpoint")
        })?))
    }

    pub fn save(&self, path: &Path) -> Outcome {
        Ok(self
            .write(path)
            .map_err(|fault| format!("cannot save to {}: {fault}", path.display()))?)
    }

    fn read(path: &Path, shape: Shape) -> Outcome<Self> {
        // The header comes first, so that a large foreign file is refused at once.
        let facts = facts(path)?;
        if facts["version"] != VERSION {
            return Err(
                format!("its format has version {}, not {VERSION}", facts["version"]).into()
            );
        }
        let (saved, step) = facts["shape"].as_str().zip(facts["step"].as_u64()).ok_or(FOREIGN)?;
        if saved != shape.to_string() {
            return Err(format!("it has {saved}, and the options say {shape}").into());
        }
        let bytes = fs::read(path)?;
        let file = SafeTensors::deserialize(&bytes).map_err(|_| FOREIGN)?;
        let tensor = |(name, dtype, sizes): (String, _, Vec<usize>)| match file.tensor(&name) {
            Ok(found) if found.dtype() == dtype && found.shape() == sizes => {
                Ok(found.data().to_vec())
            }
            _ => Err(format!("it has no tensor {name} of {dtype} {sizes:?}")),
        };
        Ok(Self { shape, step, tensors: contents(shape).map(tensor).collect::<Result<_, _>>()? })
    }

    fn write(&self, path: &Path) -> Outcome {
        let mut views = Vec::new();
        for ((name, dtype, sizes), bytes) in contents(self.shape).zip(&self.tensors) {
            views.push((name, TensorView::new(dtype, sizes, bytes)?));
        }
        let facts = json!({"version": VERSION, "shape": self.shape.to_string(), "step": self.step});
        // Whatever a kill leaves in this folder goes with the next save.
        let mut staging = path.as_os_str().to_owned();
        staging.push(".saving");
        let staging = PathBuf::from(staging);
        let staged = staging.join("whole");
        fs::create_dir_all(&staging)?;
        serialize_to_file(views, Some([(KEY.into(), facts.to_string())].into()), &staged)?;
        // Without this, a power cut could keep the renaming and lose the contents.
        File::options().write(true).open(&staged)?.sync_all()?;
        fs::rename(&staged, path)?;
        Ok(fs::remove_dir_all(&staging)?)
    }
}

/// The name, type and sizes of each of a checkpoint's tensors.
fn contents(shape: Shape) -> impl Iterator<Item = (String, Dtype, Vec<usize>)> {
    let with_moments = |(name, sizes): (String, Vec<usize>)| {
        ["", "adamw.mean.", "adamw.square."]
            .map(|prefix| (format!("{prefix}{name}"), Dtype::F32, sizes.clone()))
    };
    let count = ("adamw.steps".into(), Dtype::I64, vec![1]);
    shape.parameters().into_iter().flat_map(with_moments).chain([count])
}

fn facts(path: &Path) -> Outcome<Value> {
    if !fs::metadata(path)?.is_file() {
        return Err("it is no regular file".into());
    }
    let (mut file, mut len) = (File::open(path)?, [0; 8]);
    file.read_exact(&mut len).map_err(|_| FOREIGN)?;
    let mut header = Vec::new();
    file.take(u64::from_le_bytes(len).min(LONGEST_HEADER)).read_to_end(&mut header)?;
    let header: Metadata = serde_json::from_slice(&header).map_err(|_| FOREIGN)?;
    let facts = header.metadata().as_ref().and_then(|entries| entries.get(KEY));
    Ok(facts.and_then(|text| serde_json::from_str(text).ok()).ok_or(FOREIGN)?)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SHAPE: Shape = Shape { layers: 1, width: 8, heads: 1, vocabulary: 3, context: 2 };

    fn example(step: u64) -> Checkpoint {
        let bytes = |(place, (_, dtype, sizes)): (usize, (_, Dtype, Vec<usize>))| {
            vec![place as u8 + step as u8; sizes.iter().product::<usize>() * dtype.bitsize() / 8]
        };
        Checkpoint { shape: SHAPE, step, tensors: contents(SHAPE).enumerate().map(bytes).collect() }
    }

    #[test]
    fn a_save_replaces_the_last_and_clears_what_a_kill_left() -> Outcome {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("run");
        assert!(Checkpoint::open(&path, SHAPE)?.is_none());
        example(1).save(&path)?;
        fs::create_dir(folder.path().join("run.saving"))?;
        fs::write(folder.path().join("run.saving/.tmp"), "half")?;
        assert!(Checkpoint::open(&path, SHAPE)? == Some(example(1)));
        example(2).save(&path)?;
        assert!(Checkpoint::open(&path, SHAPE)? == Some(example(2)));
        assert_eq!(fs::read_dir(&folder)?.count(), 1);
        Ok(())
    }

    #[test]
    fn other_files_are_refused() -> Outcome {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("run");
        example(1).save(&path)?;
        let whole = fs::read(&path)?;
        let changed = |from: &str, to: &str| {
            let at = whole.windows(from.len()).position(|bytes| bytes == from.as_bytes()).unwrap();
            [&whole[..at], to.as_bytes(), &whole[at + from.len()..]].concat()
        };
        for (bytes, words) in [
            (Vec::new(), FOREIGN),
            (whole[..100].to_vec(), FOREIGN),
            (whole[..whole.len() - 1].to_vec(), FOREIGN),
            (b"Some text, given by mistake".to_vec(), FOREIGN),
            (changed(KEY, "someone-else's"), FOREIGN),
            (changed(r#"version\":1"#, r#"version\":2"#), "version 2"),
            (changed("heads 1", "heads 2"), "it has layers 1, width 8, heads 2"),
            (changed("adamw.steps", "adamw.stops"), "no tensor adamw.steps"),
        ] {
            fs::write(&path, &bytes)?;
            let error = Checkpoint::open(&path, SHAPE).err().ok_or(words)?.to_string();
            assert!(error.contains(words), "{words:?} is not in: {error}");
            assert_eq!(fs::read(&path)?, bytes);
        }
        Ok(())
    }
}
