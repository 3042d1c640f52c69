//! Finds what a program includes.
//!
//! NVRTC does not say which files it read, so the includes are followed here first, in every branch
//! of every `#if`. That gives the cache its inputs, and finds the files that NVRTC would misread.

mod attributes;
mod blame;
mod chain;
mod computed;
mod cuda;
mod folders;
mod graph;
mod handover;
mod host_libraries;
mod prelude;
mod scan;
mod standard;

use cutwater_core::Result;

use crate::{
    dialect::{Dialect, Fallbacks},
    inputs::Inputs,
    source::Source,
};
pub(crate) use computed::ComputedIncludes;
pub(crate) use cuda::Package;
pub(crate) use folders::Folders;
pub(crate) use handover::Sources;
pub(crate) use host_libraries::is_of_host_library;
pub(crate) use prelude::{NAME as PRELUDE, clashing_name};
pub(crate) use standard::{FINGERPRINT, has_stand_in};

/// What to give NVRTC from memory, and what it may read from disk.
pub(crate) fn gather(
    source: &Source,
    folders: &Folders,
    dialect: Dialect,
    fallbacks: &Fallbacks,
    computed: &mut ComputedIncludes,
) -> Result<(Sources, Inputs)> {
    let (files, summary, inputs) = graph::follow(source, folders, dialect, fallbacks, computed)?;
    Ok((handover::prepare(files, summary)?, inputs))
}
