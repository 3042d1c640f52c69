//! Where compiled kernels and tuning results are kept, and how they are kept private.

mod location;
pub mod private;

pub use location::folder;
