//! What a library that loads may still be too old for. This table only reports the limits. The crate
//! that has each operation refuses it or works around them, but still tries a cuDNN before 8.9.

use std::ops::Range;

use cutwater_loader::{ComputeCapability, Library, Version};

struct Limit {
    library: Library,
    /// The first version without the limit.
    needs: Version,
    /// Compute capabilities, as the numbers in `sm_75` and `sm_120`.
    gpus: Range<u32>,
    /// What needs that version.
    operation: &'static str,
}

const fn limit(
    library: Library,
    [major, minor, patch]: [u32; 3],
    gpus: Range<u32>,
    operation: &'static str,
) -> Limit {
    Limit { library, needs: Version::new(major, minor, patch), gpus, operation }
}

const NEWEST: u32 = u32::MAX;

const LIMITS: &[Limit] = &[
    limit(Library::Driver, [11, 8, 0], 0..NEWEST, "`kernels::add` without NVRTC"),
    limit(Library::Driver, [12, 0, 0], 90..NEWEST, "a tensor map"),
    limit(Library::Nvrtc, [12, 0, 0], 90..NEWEST, "a tensor map, or a target such as sm_90a,"),
    limit(Library::CublasLt, [12, 1, 3], 89..90, "an fp8 product at full speed"),
    limit(Library::Cudnn, [8, 9, 0], 0..NEWEST, "convolution or attention"),
    limit(Library::Cudnn, [9, 10, 2], 80..120, "attention at full speed"),
    limit(Library::Cudnn, [9, 18, 1], 120..130, "attention at full speed"),
    limit(
        Library::Cudnn,
        [9, 16, 0],
        80..NEWEST,
        "attention's gradient at full speed for any key length",
    ),
    limit(Library::Cudnn, [9, 18, 1], 100..120, "attention's repeatable gradient through cuDNN"),
    limit(Library::Nccl, [2, 19, 0], 0..NEWEST, "a `Communicator`"),
];

/// With no GPU, as in an image build, the limits are those of an A100.
pub(super) fn of(library: Library, version: Version, gpus: &[ComputeCapability]) -> Vec<String> {
    let gpus = if gpus.is_empty() { &[ComputeCapability::new(8, 0)] } else { gpus };
    let applies = |limit: &&Limit| {
        limit.library == library
            && version < limit.needs
            && gpus.iter().any(|gpu| limit.gpus.contains(&(10 * gpu.major + gpu.minor)))
    };
    let describe = |limit: &Limit| format!("{} needs {} or later", limit.operation, limit.needs);
    LIMITS.iter().filter(applies).map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cudnn([major, minor, patch]: [u32; 3], gpus: &[(u32, u32)]) -> Vec<String> {
        let gpus: Vec<_> = gpus.iter().map(|gpu| ComputeCapability::new(gpu.0, gpu.1)).collect();
        of(Library::Cudnn, Version::new(major, minor, patch), &gpus)
    }

    #[test]
    fn a_limit_is_reported_only_below_its_version_and_on_its_gpus() {
        assert_eq!(cudnn([8, 6, 0], &[(7, 5)]), ["convolution or attention needs 8.9 or later"]);
        assert!(cudnn([8, 9, 0], &[(7, 5)]).is_empty());
        assert_eq!(cudnn([9, 10, 1], &[])[0], "attention at full speed needs 9.10.2 or later");
        assert!(cudnn([9, 18, 0], &[(9, 0)]).is_empty());
        let mixed = cudnn([9, 18, 0], &[(9, 0), (12, 0)]);
        assert_eq!(mixed, ["attention at full speed needs 9.18.1 or later"]);
        assert!(cudnn([9, 18, 1], &[(10, 0), (12, 0)]).is_empty());
    }
}
