//! Batches of bytes from a file, which may be larger than memory.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
    path::{Path, PathBuf},
};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::Outcome;

pub struct Corpus {
    path: PathBuf,
    file: File,
    len: u64,
    context: usize,
}

/// Sequences one after another, and for each of their tokens the one that follows it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub inputs: Vec<u32>,
    pub targets: Vec<u32>,
}

impl Corpus {
    pub fn open(path: &Path, context: usize) -> Outcome<Self> {
        let name = path.display();
        let unreadable = |fault| format!("cannot read {name}: {fault}");
        let facts = fs::metadata(path).map_err(unreadable)?;
        let fault = match facts.len() {
            _ if !facts.is_file() => "is no regular file; give a text file".into(),
            0 => "is empty; give a file with some text".into(),
            len if len <= context as u64 => format!(
                "has {len} bytes, and a context of {context} needs {}; give a longer file or a \
                 smaller --context",
                context + 1
            ),
            len => {
                let file = File::open(path).map_err(unreadable)?;
                return Ok(Self { path: path.into(), file, len, context });
            }
        };
        Err(format!("{name} {fault}").into())
    }

    /// Some of a step's sequences. Each depends only on the seed, the step and its own number, so
    /// a resumed run sees the same ones, and so do any number of ranks together.
    pub fn batch(&self, seed: u64, step: u64, sequences: Range<usize>) -> Outcome<Batch> {
        let mut key = [0; 32];
        key[..16].copy_from_slice([seed, step].map(u64::to_le_bytes).as_flattened());
        let (mut random, mut batch) = (StdRng::from_seed(key), Batch::default());
        let starts =
            (0..sequences.end).map(|_| random.random_range(0..self.len - self.context as u64));
        for start in starts.skip(sequences.start) {
            let tokens = self.tokens(start, self.context + 1)?;
            batch.inputs.extend(&tokens[..self.context]);
            batch.targets.extend(&tokens[1..]);
        }
        Ok(batch)
    }

    pub fn tokens(&self, start: u64, len: usize) -> Outcome<Vec<u32>> {
        let (mut file, mut bytes) = (&self.file, vec![0; len]);
        let read = file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut bytes));
        read.map_err(|fault: io::Error| format!("cannot read {}: {fault}", self.path.display()))?;
        Ok(bytes.into_iter().map(u32::from).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_depends_on_its_seed_and_step_and_splits_among_ranks() -> Outcome {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, Vec::from_iter(0..=255))?;
        let corpus = Corpus::open(file.path(), 4)?;
        let whole = corpus.batch(1, 2, 0..6)?;
        assert_eq!(whole.targets, Vec::from_iter(whole.inputs.iter().map(|byte| byte + 1)));
        assert_ne!(corpus.batch(1, 3, 0..6)?, whole);
        assert_ne!(corpus.batch(2, 2, 0..6)?, whole);
        let halves = [corpus.batch(1, 2, 0..3)?.inputs, corpus.batch(1, 2, 3..6)?.inputs];
        assert_eq!(halves.concat(), whole.inputs);
        Ok(())
    }

    #[test]
    fn the_shortest_file_is_one_sequence() -> Outcome {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, [7, 8, 9])?;
        let batch = Corpus::open(file.path(), 2)?.batch(0, 0, 0..2)?;
        assert_eq!(batch, Batch { inputs: vec![7, 8, 7, 8], targets: vec![8, 9, 8, 9] });
        Ok(())
    }
}
