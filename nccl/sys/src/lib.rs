//! NCCL, resolved at run time. Nothing is linked.
//!
//! Each function has its exact exported name and is looked up once, at its first call. It returns
//! `Err` when the library or the symbol is missing, and otherwise `Ok` with what the C function
//! returned. No argument is checked. C enums are integer newtypes.
//!
//! The declarations are those of NCCL 2.28, and the loader accepts 2.14 and later. A
//! [`ncclConfig_t`] starts with its own size, the magic number `0xcafebeef` and a version code;
//! [`NCCL_CONFIG_UNDEF_INT`] or a null pointer leaves a field at NCCL's default.

#[rustfmt::skip]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, missing_debug_implementations, missing_docs)]
#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, unsafe_code)]
mod generated {
    use cutwater_cuda_sys::CUstream_st;
    include!("generated/types.rs");
    include!("generated/functions.rs");
}

pub use cutwater_loader as loader;
pub use generated::*;
