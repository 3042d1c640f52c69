//! The CUDA driver API, resolved at run time. Nothing is linked, and this crate works alone.
//!
//! Each function has the exact name that the driver exports and is looked up once, at its first
//! call. The C header hides these names behind macros: its `cuMemAlloc` is [`cuMemAlloc_v2`],
//! while [`cuMemAlloc`] here is the old 32-bit form. To run on old drivers, call the oldest
//! variant that does the job.
//!
//! A function returns `Err` when the driver or the symbol is missing, and otherwise `Ok` with the
//! driver's own status. No argument is checked. C enums are integer newtypes, so a value newer
//! than these bindings is still a valid value. Start structs from `Default`, which is all zeroes.
//!
//! ```
//! use cutwater_cuda_sys::{CUresult, cuDriverGetVersion};
//!
//! let mut version = 0;
//! // SAFETY: the pointer is valid for one `int`.
//! match unsafe { cuDriverGetVersion(&mut version) } {
//!     Ok(CUresult::CUDA_SUCCESS) => println!("CUDA {version}"),
//!     Ok(status) => println!("the driver answered {status:?}"),
//!     Err(missing) => println!("{missing}"),
//! }
//! ```

use core::{ffi::c_void, ptr::without_provenance_mut};

#[rustfmt::skip]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, missing_debug_implementations, missing_docs)]
#[allow(non_camel_case_types, non_snake_case, non_upper_case_globals, unsafe_code)]
mod generated {
    include!("generated/types.rs");
    include!("generated/functions.rs");
}

pub use cutwater_loader as loader;
pub use generated::*;

// The header defines the rest through casts, which bindgen does not translate.

/// The legacy default stream.
pub const CU_STREAM_LEGACY: CUstream = without_provenance_mut(1);
/// The calling thread's default stream.
pub const CU_STREAM_PER_THREAD: CUstream = without_provenance_mut(2);
/// Ends the `extra` list of a launch.
pub const CU_LAUNCH_PARAM_END: *mut c_void = marker(CU_LAUNCH_PARAM_END_AS_INT);
/// In the `extra` list of a launch, precedes the address of the packed arguments.
pub const CU_LAUNCH_PARAM_BUFFER_POINTER: *mut c_void =
    marker(CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT);
/// In the `extra` list of a launch, precedes the address of the arguments' size.
pub const CU_LAUNCH_PARAM_BUFFER_SIZE: *mut c_void = marker(CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT);
/// Stands for the host where a device is expected.
pub const CU_DEVICE_CPU: CUdevice = -1;
/// Stands for no device.
pub const CU_DEVICE_INVALID: CUdevice = -2;

const fn marker(value: u32) -> *mut c_void {
    without_provenance_mut(value as usize)
}
