//! Finds, checks and opens the CUDA libraries at run time.

mod error;
mod library;
mod registry;
mod symbol;

pub use error::{Error, ErrorKind};
pub use library::{Library, Version};
pub use registry::{Loaded, load, supply};
#[doc(hidden)]
pub use symbol::Symbol;
