//! The bindings against the real cuBLASLt, with no GPU.
#![allow(unsafe_code)]

use std::{process::ExitCode, ptr};

use cutwater_cublas::sys::{self, cublasStatus_t};
use cutwater_testing::{Library, Need, Outcome, Suite, tests};

fn main() -> ExitCode {
    Suite::from_args()
        .needing(&[Need::Library(Library::CublasLt)], tests![a_descriptor_keeps_its_attribute])
        .needing(&[Need::Library(Library::Cublas)], tests![cublas_reports_the_loaders_version])
        .run()
}

fn a_descriptor_keeps_its_attribute() -> Outcome {
    let (mut layout, mut leading, mut written) = (ptr::null_mut(), 0i64, 0);
    let attribute = sys::cublasLtMatrixLayoutAttribute_t::CUBLASLT_MATRIX_LAYOUT_LD;
    // SAFETY: each pointer is valid for its value, and the descriptor is used while it lives.
    let statuses = unsafe {
        [
            sys::cublasLtMatrixLayoutCreate(&mut layout, sys::cudaDataType::CUDA_R_16BF, 3, 5, 7)?,
            sys::cublasLtMatrixLayoutGetAttribute(
                layout,
                attribute,
                (&raw mut leading).cast(),
                8,
                &mut written,
            )?,
            sys::cublasLtMatrixLayoutDestroy(layout)?,
        ]
    };
    assert_eq!((statuses, leading, written), ([cublasStatus_t::CUBLAS_STATUS_SUCCESS; 3], 7, 8));
    Ok(())
}

fn cublas_reports_the_loaders_version() -> Outcome {
    let mut major = 0;
    // SAFETY: the pointer is valid for one `int`.
    let status =
        unsafe { sys::cublasGetProperty(sys::libraryPropertyType::MAJOR_VERSION, &mut major) }?;
    assert_eq!(status, cublasStatus_t::CUBLAS_STATUS_SUCCESS);
    assert_eq!(major as u32, sys::loader::load(Library::Cublas)?.version().major);
    Ok(())
}
