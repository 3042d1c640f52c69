//! The bindings against the real cuDNN, with no GPU.
#![allow(unsafe_code)]

use std::{ffi::CStr, process::ExitCode, ptr};

use cutwater_cudnn::sys::{self, cudnnBackendDescriptorType_t, cudnnStatus_t};
use cutwater_testing::{Library, Need, Outcome, Suite, tests};

fn main() -> ExitCode {
    Suite::from_args()
        .needing(&[Need::Library(Library::Cudnn)], tests![an_unfinished_descriptor_is_refused])
        .run()
}

fn an_unfinished_descriptor_is_refused() -> Outcome {
    let (kind, mut tensor) =
        (cudnnBackendDescriptorType_t::CUDNN_BACKEND_TENSOR_DESCRIPTOR, ptr::null_mut());
    // SAFETY: the descriptor is used while it lives, and the name is a static C string.
    unsafe {
        assert_eq!(
            sys::cudnnBackendCreateDescriptor(kind, &mut tensor)?,
            cudnnStatus_t::CUDNN_STATUS_SUCCESS
        );
        let name = CStr::from_ptr(sys::cudnnGetErrorString(sys::cudnnBackendFinalize(tensor)?)?)
            .to_str()?;
        assert!(name.starts_with("CUDNN_STATUS_BAD_PARAM"), "{name}");
        assert_eq!(
            sys::cudnnBackendDestroyDescriptor(tensor)?,
            cudnnStatus_t::CUDNN_STATUS_SUCCESS
        );
    }
    Ok(())
}
