//! The GPUs that the driver offers.

/// One GPU, as the driver describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    /// The product name. Empty if the driver gives none.
    pub name: String,
    /// The compute capability, such as `(9, 0)`.
    pub compute_capability: (u32, u32),
    /// The size of its memory in bytes. 0 if the driver gives none.
    pub memory: u64,
}
