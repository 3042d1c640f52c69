//! NVIDIA's wheels, pinned: the headers for the bindings and the real libraries for tests.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};

use crate::process;

/// A set of wheels that work together.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Generation {
    Cu11,
    Cu12,
    Cu13,
}

impl Generation {
    fn requirements(self) -> &'static [&'static str] {
        match self {
            Self::Cu11 => &[
                "nvidia-cuda-nvrtc-cu11==11.8.89",
                "nvidia-cuda-runtime-cu11==11.8.89",
                "nvidia-cublas-cu11==11.11.3.6",
                "nvidia-cudnn-cu11==8.9.6.50",
            ],
            Self::Cu12 => &[
                "nvidia-cuda-nvrtc-cu12==12.9.86",
                "nvidia-cuda-runtime-cu12==12.9.79",
                "nvidia-cublas-cu12==12.9.3.13",
                "nvidia-cudnn-cu12==9.29.0.40",
            ],
            Self::Cu13 => &[
                "nvidia-cuda-nvrtc==13.0.88",
                "nvidia-cuda-runtime==13.0.96",
                "nvidia-cuda-crt==13.0.88",
                "nvidia-cuda-cccl==13.0.85",
                "nvidia-cuda-profiler-api==13.0.85",
                "nvidia-cublas==13.1.2.11",
                "nvidia-cudnn-cu13==9.19.1.2",
            ],
        }
    }

    /// Installs the wheels unless they are there already, and returns their folder.
    pub(crate) fn install(self) -> Result<PathBuf> {
        install(&format!("{self:?}").to_lowercase(), self.requirements())
    }
}

/// Where downloads are kept: `CUTWATER_DOWNLOADS`, or else `target/downloads`.
fn downloads() -> Result<PathBuf> {
    match env::var_os("CUTWATER_DOWNLOADS").filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(std::path::absolute(folder)?),
        None => Ok(process::target().join("downloads")),
    }
}

fn install(name: &str, pip_arguments: &[&str]) -> Result<PathBuf> {
    let folder = downloads()?.join(name);
    // Written last, so that an interrupted or outdated install is made again.
    let stamp = folder.join("pins.txt");
    let pins = pip_arguments.join("\n");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == pins) {
        return Ok(folder);
    }
    if folder.exists() {
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot clear {}", folder.display()))?;
    }
    eprintln!("Installing NVIDIA's wheels into {}", folder.display());
    process::output(
        process::command(if cfg!(windows) { "python" } else { "python3" })
            .args(["-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"])
            .args(["--only-binary=:all:", "--target"])
            .arg(&folder)
            .args(pip_arguments),
    )?;
    fs::write(&stamp, pins)?;
    Ok(folder)
}
