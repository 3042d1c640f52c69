//! The winners of autotuning, on disk. Whatever goes wrong with the files only costs a race.
//!
//! Format 1 is a text file in `tuning/v1` for each kind of GPU and version of a library. A line is
//! a problem, ` => ` and its winner, and the last line for a problem counts. Lines are appended
//! whole, so processes need no lock.

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use cutwater_loader::Library;

use crate::{
    Device, Result,
    user_files::{self, private},
};

/// Room for some 300,000 problems.
const MOST_BYTES: u64 = 64 << 20;
const ARROW: &str = " => ";

/// `None` where nothing is kept.
pub(super) struct Results(Option<PathBuf>);

impl Results {
    pub(super) fn of(device: &Device, library: Library) -> Result<Self> {
        let gpu = device.properties();
        // Work that needs no library is planned without it, and other work reports its absence.
        let version = cutwater_loader::load(library).ok().map(|it| it.version());
        let name = version.map(|it| format!("{} {} {library} {it}", gpu.name, gpu.multiprocessors));
        Ok(Self(user_files::folder()?.zip(name).map(|(folder, name)| path(&folder, &name))))
    }

    pub(super) fn winner(&self, problem: &str) -> Option<String> {
        let path = self.0.as_ref()?;
        let bytes = read(path).inspect_err(|fault| log::debug!("{}: {fault}", path.display()));
        String::from_utf8_lossy(&bytes.ok()?).lines().rev().find_map(|line| {
            let (stored, winner) = line.trim_start_matches('\u{feff}').split_once(ARROW)?;
            (stored.trim() == problem).then(|| winner.trim().into())
        })
    }

    pub(super) fn keep(&self, problem: &str, winner: &str) {
        // The break in front ends any line that a crash or an editor left open.
        if let Some(path) = &self.0
            && let Err(fault) = append(path, &format!("\n{problem}{ARROW}{winner}"))
        {
            log::warn!(
                "a tuning result is not kept in {}: {fault}; delete the file, or set CUTWATER_CACHE \
                 to a folder of your own",
                path.display()
            );
        }
    }
}

fn path(folder: &Path, name: &str) -> PathBuf {
    let name = name.replace(|it: char| !it.is_ascii_alphanumeric() && it != '.', "-");
    folder.join("tuning").join("v1").join(name + ".txt")
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    private::file().read(true).open(path)?.take(MOST_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn append(path: &Path, line: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), private::create_folder)?;
    let mut file = private::file().append(true).create(true).open(path)?;
    if file.metadata()?.len() + line.len() as u64 > MOST_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    file.write_all(line.as_bytes())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_last_winner_counts_however_the_file_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        let file = path(folder.path(), "NVIDIA H100/../80GB 132 cuDNN 9.14.0");
        assert!(file.ends_with("tuning/v1/NVIDIA-H100-..-80GB-132-cuDNN-9.14.0.txt"));
        let results = Results(Some(file.clone()));
        assert_eq!(results.winner("a"), None);
        results.keep("a", "direct: 1");
        assert_eq!(results.winner("a").unwrap(), "direct: 1");

        let edited = ["\u{feff}a => padded: 2 \r\nb => direct: 3\r\n".as_bytes(), b"\xff\nc => to"];
        fs::write(&file, edited.concat()).unwrap();
        results.keep("b", "direct: 4");
        assert_eq!(["a", "b"].map(|it| results.winner(it).unwrap()), ["padded: 2", "direct: 4"]);
    }
}
