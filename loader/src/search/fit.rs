//! Which versions suit the driver, the GPUs and each other.

use super::{
    choice::Drawback,
    findings::{Family, Prospect},
    order::{Origin, Reach},
    prospects::BUILTINS,
    state::{Hardware, Search},
};
use crate::{Gpu, Library, Version, refusal::Refusal};

/// The oldest compute capability that each CUDA major runs on.
const OLDEST_GPU: &[(u32, (u32, u32))] = &[(11, (3, 5)), (12, (5, 0)), (13, (7, 5))];

/// The oldest compute capability that cuDNN runs on, from each of these versions on.
const OLDEST_GPU_OF_CUDNN: &[(Version, (u32, u32))] =
    &[(Version::new(9, 0, 0), (5, 0)), (Version::new(9, 11, 0), (7, 5))];

/// The oldest compute capability that NVIDIA's builds of NCCL have code for, from this version on.
const OLDEST_GPU_OF_NCCL: (Version, (u32, u32)) = (Version::new(2, 28, 0), (6, 0));

/// A major and a minor.
pub(super) type Release = (u32, u32);

/// For each compute capability, the first CUDA and the first cuDNN whose support matrix has it.
const FIRST_RELEASES: &[((u32, u32), [Release; 2])] = &[
    ((8, 0), [(11, 0), (8, 0)]),
    ((8, 9), [(11, 8), (8, 6)]),
    ((9, 0), [(11, 8), (8, 6)]),
    ((10, 0), [(12, 8), (9, 7)]),
    ((10, 3), [(12, 9), (9, 11)]),
    ((11, 0), [(13, 0), (9, 12)]),
    ((12, 0), [(12, 8), (9, 7)]),
    ((12, 1), [(12, 9), (9, 11)]),
];

/// A column of [`FIRST_RELEASES`].
#[derive(Clone, Copy)]
enum Product {
    Cuda,
    Cudnn,
}

impl Product {
    /// The drawback of a `release` that is older than `gpu`. It is a lesser one if the release
    /// supports earlier GPUs of the same major, because their machine code also runs on later ones.
    fn drawback(self, release: Release, gpu: (u32, u32)) -> Option<Drawback> {
        let predates = |gpu| {
            let row = FIRST_RELEASES.iter().rfind(|(capability, _)| *capability <= gpu);
            row.is_some_and(|(_, first)| release < first[self as usize])
        };
        if predates((gpu.0, 0)) {
            Some(Drawback::OlderThanGpu)
        } else {
            predates(gpu).then_some(Drawback::OlderThanModel)
        }
    }
}

impl Hardware {
    pub(crate) fn new(cuda: Version, gpus: &[Gpu]) -> Self {
        Self {
            cuda,
            capabilities: gpus
                .iter()
                .map(|gpu| gpu.compute_capability)
                .map(|gpu| (gpu.major, gpu.minor))
                .collect(),
        }
    }
}

fn oldest_gpu_of_cuda(major: u32) -> (u32, u32) {
    OLDEST_GPU.iter().rfind(|(first, _)| *first <= major).map_or((0, 0), |(_, gpu)| *gpu)
}

fn oldest_gpu_of_cudnn(version: Version) -> (u32, u32) {
    OLDEST_GPU_OF_CUDNN.iter().rfind(|(first, _)| *first <= version).map_or((0, 0), |(_, gpu)| *gpu)
}

impl Search<'_> {
    fn capabilities(&self) -> impl Iterator<Item = (u32, u32)> {
        self.hardware.iter().flat_map(|hardware| hardware.capabilities.iter().copied())
    }

    fn check_any_gpu_from(&self, oldest: (u32, u32), what: String) -> Result<(), Refusal> {
        match self.capabilities().max() {
            Some(gpu) if gpu < oldest => Err(Refusal::GpuTooOld { what, gpu }),
            _ => Ok(()),
        }
    }

    pub(super) fn check_cuda_fits(&self, major: u32) -> Result<(), Refusal> {
        match self.hardware {
            Some(Hardware { cuda: driver, .. }) if driver.major < major => {
                Err(Refusal::NewerThanDriver { major, driver })
            }
            _ => self.check_any_gpu_from(oldest_gpu_of_cuda(major), format!("CUDA {major}")),
        }
    }

    pub(super) fn check_cudnn_fits(&self, version: Version) -> Result<(), Refusal> {
        self.check_any_gpu_from(oldest_gpu_of_cudnn(version), format!("cuDNN {version}"))
    }

    /// How a library that runs on at least one of the GPUs falls short on any.
    pub(super) fn gpu_drawback(&self, major: u32, minor: Option<u32>) -> Option<Drawback> {
        let release = (major, minor.unwrap_or(u32::MAX));
        self.age_drawback(Product::Cuda, release).max(self.drops_a_gpu(oldest_gpu_of_cuda(major)))
    }

    pub(super) fn cudnn_drawback(&self, (major, minor): Release) -> Option<Drawback> {
        let oldest = oldest_gpu_of_cudnn(Version::new(major, minor, 0));
        self.age_drawback(Product::Cudnn, (major, minor)).max(self.drops_a_gpu(oldest))
    }

    pub(super) fn nccl_drawback(&self, version: Version) -> Option<Drawback> {
        let (since, oldest) = OLDEST_GPU_OF_NCCL;
        self.drops_a_gpu(oldest).filter(|_| version >= since)
    }

    fn age_drawback(&self, product: Product, release: Release) -> Option<Drawback> {
        self.capabilities().filter_map(|gpu| product.drawback(release, gpu)).max()
    }

    fn drops_a_gpu(&self, oldest: (u32, u32)) -> Option<Drawback> {
        self.capabilities().any(|gpu| gpu < oldest).then_some(Drawback::DropsAGpu)
    }

    /// The minor version of the CUDA release that a copy of NVRTC or cuBLAS belongs to. The file
    /// names in a Python wheel lack it, but that of NVRTC's builtins library in the same install
    /// always has it.
    fn cuda_minor(&self, prospect: &Prospect, family: &Family) -> Option<u32> {
        match family.main.release[..] {
            // cuBLAS 11 had minors of its own, and 11.11 came with CUDA 11.8.
            [11, minor, _, _] => Some(minor.saturating_sub(3)),
            [_, minor, _, ..] => Some(minor),
            _ => {
                let folders = prospect.place.folders.iter().map(|folder| self.libraries_in(folder));
                let files: Vec<_> = folders.collect();
                let builtins = files.iter().flat_map(|files| files.iter()).map(|file| &file.name);
                builtins
                    .filter(|name| name.is(BUILTINS) && name.major() == Some(family.major))
                    .filter_map(|name| name.numbers.get(1).copied())
                    .max()
            }
        }
    }

    /// What speaks against a copy of NVRTC or cuBLAS, whichever others are chosen.
    pub(super) fn own_drawback(&self, prospect: &Prospect, family: &Family) -> Option<Drawback> {
        if prospect.place.origin.is_binding() {
            return None;
        }
        if family.is_stray {
            return Some(Drawback::Stray);
        }
        self.gpu_drawback(family.major, self.cuda_minor(prospect, family))
    }

    /// The CUDA major that all the libraries should share, if there is any choice.
    ///
    /// The first good NVRTC or cuBLAS in the search order sets it. cuDNN is the hardest to match,
    /// so it decides instead if it comes no later, or if nobody asked for that first one.
    /// The fallbacks have a say only if nothing else has one, and the last resorts after them.
    pub(super) fn preferred_major(&self) -> Option<u32> {
        self.reaching(Reach::Main, || self.major_within(Reach::Main))
            .or_else(|| self.major_within(Reach::Fallbacks))
            .or_else(|| self.major_within(Reach::LastResorts))
    }

    fn major_within(&self, reach: Reach) -> Option<u32> {
        let [nvrtc, cublas] =
            [Library::Nvrtc, Library::CublasLt].map(|library| self.prospects(library));
        let good = |prospects: &[Prospect]| -> Vec<_> {
            let summary = |prospect: &Prospect| {
                let family = prospect.family.as_ref().ok()?;
                let is_good = self.own_drawback(prospect, family).is_none();
                is_good.then_some((prospect.place.rank, prospect.place.origin, family.major))
            };
            prospects.iter().filter(|it| it.place.reach <= reach).filter_map(summary).collect()
        };
        let (nvrtc, cublas) = (good(&nvrtc), good(&cublas));
        let &(rank, origin, major) = cublas.iter().chain(&nvrtc).min_by_key(|(rank, ..)| *rank)?;
        if cublas.iter().all(|summary| summary.2 == major) {
            return Some(major);
        }
        let cudnns = self.prospects(Library::Cudnn);
        let usable = cudnns
            .iter()
            .filter(|cudnn| cudnn.place.rank <= rank || matches!(origin, Origin::Usual(_)))
            .filter_map(|cudnn| self.appraise_cudnn(cudnn, cudnn.family.as_ref().ok()?).ok())
            .filter(|(wanted, _)| cublas.iter().any(|copy| copy.2 == *wanted));
        // One that falls short on a GPU may lose to a later one. Asking each costs a process.
        let mut lesser = Vec::new();
        for (wanted, drawback) in usable {
            match drawback {
                None => return Some(wanted),
                Some(drawback) => lesser.push((wanted, drawback)),
            }
        }
        Some(lesser.iter().min_by_key(|(_, drawback)| drawback).map_or(major, |best| best.0))
    }
}
