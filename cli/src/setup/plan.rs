//! Which of NVIDIA's wheels fit a machine.

use std::{env::consts, path::Path};

use anyhow::{bail, ensure};
use cutwater::loader::{Library, Version};

/// A compute capability.
type Capability = (u32, u32);

struct Generation {
    cuda: u32,
    oldest_gpu: Capability,
    /// The newest that its libraries have code for, if newer GPUs exist.
    newest_gpu: Option<Capability>,
    /// NVRTC, cuBLAS, and the headers that kernels include.
    wheels: &'static [&'static str],
    /// Each with the oldest GPU that it runs on, the newest release first.
    cudnn: &'static [(Capability, &'static str)],
}

/// The newest first. Each version exists for Windows and both Linux processors, but for cuDNN on
/// aarch64 with CUDA 11.
const GENERATIONS: &[Generation] = &[
    Generation {
        cuda: 13,
        oldest_gpu: (7, 5),
        newest_gpu: None,
        wheels: &[
            "nvidia-cuda-nvrtc==13.0.88",
            "nvidia-cuda-runtime==13.0.96",
            "nvidia-cuda-crt==13.0.88",
            "nvidia-cuda-cccl==13.0.85",
            "nvidia-cublas==13.1.1.3",
        ],
        cudnn: &[((7, 5), "nvidia-cudnn-cu13==9.19.1.2")],
    },
    Generation {
        cuda: 12,
        oldest_gpu: (5, 0),
        newest_gpu: None,
        wheels: &[
            "nvidia-cuda-nvrtc-cu12==12.9.86",
            "nvidia-cuda-runtime-cu12==12.9.79",
            "nvidia-cuda-nvcc-cu12==12.9.86",
            "nvidia-cuda-cccl-cu12==12.9.27",
            "nvidia-cublas-cu12==12.9.2.10",
        ],
        cudnn: &[
            ((7, 5), "nvidia-cudnn-cu12==9.29.0.40"),
            ((5, 0), "nvidia-cudnn-cu12==9.10.2.21"),
        ],
    },
    Generation {
        cuda: 11,
        oldest_gpu: (3, 5),
        newest_gpu: Some((9, 0)),
        wheels: &[
            "nvidia-cuda-nvrtc-cu11==11.8.89",
            "nvidia-cuda-runtime-cu11==11.8.89",
            "nvidia-cuda-nvcc-cu11==11.8.89",
            "nvidia-cuda-cccl-cu11==11.8.89.post1",
            "nvidia-cublas-cu11==11.11.3.6",
        ],
        cudnn: &[((5, 0), "nvidia-cudnn-cu11==9.10.2.21"), ((3, 5), "nvidia-cudnn-cu11==8.9.4.25")],
    },
];

/// Takes `12`, and also `12.8` or `cu12`, of which only the major counts.
pub(super) fn parse_major(text: &str) -> Result<u32, String> {
    let major =
        text.trim().trim_start_matches("cu").split('.').next().and_then(|it| it.parse().ok());
    major
        .filter(|&major| GENERATIONS.iter().any(|it| it.cuda == major))
        .ok_or_else(|| "choose 11, 12 or 13".into())
}

/// The machine that the wheels are for.
pub(super) struct Target {
    /// The CUDA version that the driver supports, or why there is no driver.
    driver: Result<Version, String>,
    gpus: Vec<Capability>,
    is_arm: bool,
    is_jetson: bool,
}

impl Target {
    pub(super) fn this_machine() -> anyhow::Result<Self> {
        let (os, arch) = (consts::OS, consts::ARCH);
        ensure!(
            matches!((os, arch), ("linux", "x86_64" | "aarch64") | ("windows", "x86_64")),
            "NVIDIA has no CUDA packages for {os} on {arch}"
        );
        let driver = cutwater::loader::load(Library::Driver);
        Ok(Self {
            driver: driver.map(|driver| driver.version()).map_err(|error| error.to_string()),
            gpus: cutwater::loader::gpus().iter().map(|gpu| gpu.compute_capability).collect(),
            is_arm: arch == "aarch64",
            is_jetson: Path::new("/etc/nv_tegra_release").exists(),
        })
    }

    /// Why `generation` would not run on all of this machine.
    fn misfit(&self, generation: &Generation) -> Option<String> {
        let Generation { cuda, oldest_gpu, newest_gpu, .. } = *generation;
        let is_unsupported =
            |&&gpu: &&Capability| gpu < oldest_gpu || newest_gpu.is_some_and(|it| gpu > it);
        match (&self.driver, self.gpus.iter().find(is_unsupported)) {
            (Ok(driver), _) if driver.major < cuda => Some(format!(
                "CUDA {cuda} needs a newer driver: this one supports {driver} at most"
            )),
            (_, Some((major, minor))) => Some(format!(
                "CUDA {cuda} does not support the GPU of compute capability {major}.{minor}"
            )),
            // Jetson and Arm servers share their libraries only from CUDA 13 on.
            _ if self.is_jetson && cuda < 13 => Some(format!(
                "the CUDA {cuda} packages do not run on Jetson; run `sudo apt install nvidia-jetpack`"
            )),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) cuda: u32,
    /// As `name==version`.
    pub(super) wheels: Vec<&'static str>,
    /// Why not all of it will work on this machine.
    pub(super) warnings: Vec<String>,
}

impl Plan {
    /// A major chosen by hand is installed even if it does not fit: it may be for another machine.
    pub(super) fn new(target: &Target, cuda: Option<u32>) -> anyhow::Result<Self> {
        if let (Err(error), None) = (&target.driver, cuda) {
            bail!(
                "there is no driver to choose a CUDA version by. To install without one, as in an \
                 image build, add `--cuda 12` or `--cuda 13`.\n{error}"
            );
        }
        let is_wanted =
            |it: &&Generation| cuda.map_or(target.misfit(it).is_none(), |n| n == it.cuda);
        let Some(generation) = GENERATIONS.iter().find(is_wanted) else {
            let misfits: Vec<_> = GENERATIONS.iter().filter_map(|it| target.misfit(it)).collect();
            bail!(
                "no CUDA version fits this machine; `--cuda N` installs one anyway.\n  {}",
                misfits.join("\n  ")
            );
        };
        let mut plan = Self {
            cuda: generation.cuda,
            wheels: generation.wheels.to_vec(),
            warnings: target.misfit(generation).into_iter().collect(),
        };
        if target.is_arm && generation.cuda == 11 {
            plan.warnings.push("cuDNN is left out: it has no CUDA 11 package for aarch64".into());
        } else {
            let fits = |(oldest, _): &&(Capability, _)| target.gpus.iter().all(|gpu| gpu >= oldest);
            let cudnn = generation.cudnn.iter().find(fits).or(generation.cudnn.last());
            plan.wheels.extend(cudnn.map(|(_, wheel)| wheel));
        }
        Ok(plan)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(driver: u32, gpus: &[Capability]) -> Target {
        let driver = Ok(Version::new(driver, 2, 0));
        Target { driver, gpus: gpus.to_vec(), is_arm: false, is_jetson: false }
    }

    #[test]
    fn the_newest_packages_that_fit_the_driver_and_every_gpu_are_chosen() {
        let machines: [(u32, &[Capability], u32, &str); 8] = [
            (14, &[(12, 0)], 13, "nvidia-cudnn-cu13==9.19.1.2"),
            (13, &[(9, 0)], 13, "nvidia-cudnn-cu13==9.19.1.2"),
            (13, &[], 13, "nvidia-cudnn-cu13==9.19.1.2"),
            (13, &[(7, 0)], 12, "nvidia-cudnn-cu12==9.10.2.21"),
            (13, &[(8, 9), (6, 1)], 12, "nvidia-cudnn-cu12==9.10.2.21"),
            (12, &[(7, 5)], 12, "nvidia-cudnn-cu12==9.29.0.40"),
            (11, &[(8, 0)], 11, "nvidia-cudnn-cu11==9.10.2.21"),
            (11, &[(3, 7)], 11, "nvidia-cudnn-cu11==8.9.4.25"),
        ];
        for (driver, gpus, cuda, cudnn) in machines {
            let plan = Plan::new(&target(driver, gpus), None).unwrap();
            assert_eq!((plan.cuda, plan.wheels.last()), (cuda, Some(&cudnn)), "{driver} {gpus:?}");
            assert!(plan.warnings.is_empty());
        }
    }

    #[test]
    fn a_major_chosen_by_hand_is_installed_with_a_warning_if_it_does_not_fit() {
        let plan = Plan::new(&target(12, &[(8, 0)]), Some(13)).unwrap();
        assert_eq!(plan.cuda, 13);
        assert_eq!(plan.warnings, ["CUDA 13 needs a newer driver: this one supports 12.2 at most"]);
    }

    #[test]
    fn with_no_driver_the_major_has_to_be_given() {
        let target = Target { driver: Err("no driver".into()), ..target(0, &[]) };
        assert!(Plan::new(&target, None).unwrap_err().to_string().contains("--cuda 12"));
        assert_eq!(Plan::new(&target, Some(12)).unwrap().cuda, 12);
    }

    #[test]
    fn a_machine_that_nothing_fits_is_told_why() {
        let error = Plan::new(&target(11, &[(3, 0)]), None).unwrap_err().to_string();
        assert!(error.contains("compute capability 3.0"), "{error}");
        let orin = Target { is_arm: true, is_jetson: true, ..target(12, &[(8, 7)]) };
        assert!(Plan::new(&orin, None).unwrap_err().to_string().contains("nvidia-jetpack"));
    }

    #[test]
    fn cudnn_is_left_out_where_it_has_no_package() {
        let plan = Plan::new(&Target { is_arm: true, ..target(11, &[(8, 0)]) }, None).unwrap();
        assert!(!plan.wheels.iter().any(|wheel| wheel.contains("cudnn")));
        assert_eq!(plan.warnings.len(), 1);
    }

    #[test]
    fn a_major_is_understood_as_people_write_it() {
        for text in ["12", "12.8", " 12 ", "cu12"] {
            assert_eq!(parse_major(text), Ok(12));
        }
        for text in ["", "10", "128", "latest"] {
            assert!(parse_major(text).is_err(), "{text}");
        }
    }
}
