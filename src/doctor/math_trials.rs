//! A small job for each optional library. All but cuFFT go through the raw bindings.
#![allow(unsafe_code)]

use std::fmt::Debug;

use cutwater_core::Stream;

use super::outcome::Outcome;

fn expect<T: Debug + PartialEq>(actual: &[T], expected: &[T], job: &str) -> Outcome {
    match actual == expected {
        true => Ok(job.into()),
        false => Err(format!("{job}, but got {actual:?} in place of {expected:?}").into()),
    }
}

/// Calls a raw function. In each of these libraries the status 0 is success.
#[cfg(any(feature = "curand", feature = "cusolver", feature = "cusparse"))]
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        match sys::$function($($argument),*) {
            Ok(status) if status.0 == 0 => Outcome::Ok(String::new()),
            Ok(status) => Err(format!("{} gave status {}", stringify!($function), status.0).into()),
            Err(error) => Err(error.into()),
        }
    };
}

/// The results of the jobs in f32 are whole numbers, but for rounding.
#[cfg(any(feature = "cufft", feature = "cusolver"))]
fn to_thousandths(numbers: Vec<f32>) -> Vec<f32> {
    numbers.into_iter().map(|number| (number * 1000.0).round() / 1000.0).collect()
}

#[cfg(feature = "cufft")]
pub(super) fn transform(stream: &Stream) -> Outcome {
    let signal = stream.upload_tensor(&[1.0f32, 2.0, 3.0, 4.0], &[4])?;
    let spectrum = cutwater_cufft::Fft::forward_real().eval(stream, &signal)?;
    let terms = to_thousandths(stream.download_tensor(&spectrum)?);
    expect(&terms, &[10.0, 0.0, -2.0, 2.0, -2.0, 0.0], "transformed a signal")
}

/// cuRAND does not promise its numbers for a seed, so this checks how they are spread.
#[cfg(feature = "curand")]
pub(super) fn draw(stream: &Stream) -> Outcome {
    use cutwater_curand_sys as sys;

    const COUNT: usize = 1 << 16;
    let mut numbers = stream.zeros::<f32>(COUNT)?;
    let mut generator = std::ptr::null_mut();
    let drawn = stream.submit([numbers.write()], |raw, [address]| {
        // SAFETY: the context is current, and `address` has `COUNT` floats that this stream may write.
        unsafe {
            call!(curandCreateGenerator(
                &mut generator,
                sys::curandRngType::CURAND_RNG_PSEUDO_PHILOX4_32_10
            ))
            .inspect_err(|_| generator = std::ptr::null_mut())?;
            call!(curandSetStream(generator, raw.cast()))?;
            call!(curandGenerateUniform(generator, address as *mut f32, COUNT))
        }
    })?;
    // SAFETY: the generator is live, and is not used again.
    finish(stream, drawn, generator, |generator| unsafe {
        call!(curandDestroyGenerator(generator))
    })?;
    let numbers = stream.download(&numbers)?;
    // Each count's standard deviation is under a tenth of what this rounds away.
    let percent_in = |quarter: f32| {
        let count = numbers.iter().filter(|number| (*number * 4.0).ceil() == quarter).count();
        (count * 20 + COUNT / 2) / COUNT * 5
    };
    expect(&[1.0, 2.0, 3.0, 4.0].map(percent_in), &[25; 4], "drew evenly spread numbers")
}

#[cfg(feature = "cusolver")]
pub(super) fn factor(stream: &Stream) -> Outcome {
    use cutwater_cusolver_sys::{self as sys, cublas::cublasFillMode_t};

    const LOWER: cublasFillMode_t = cublasFillMode_t::CUBLAS_FILL_MODE_LOWER;
    let (mut matrix, mut fault) =
        (stream.upload(&[4.0f32, 6.0, 6.0, 25.0])?, stream.upload(&[-1])?);
    // Far more than a matrix of 2 × 2 needs.
    let mut workspace = stream.alloc::<f32>(1 << 20)?;
    let (mut handle, room) = (std::ptr::null_mut(), workspace.len());
    let accesses = [matrix.write(), workspace.write(), fault.write()];
    let factored = stream.submit(accesses, |raw, [matrix, workspace, fault]| {
        let (matrix, workspace, mut needed) = (matrix as *mut f32, workspace as *mut f32, 0);
        // SAFETY: the context is current, and this stream may write all three. The matrix is 2 × 2,
        // the fault is one `int`, and the workspace is checked against what cuSOLVER asks for.
        unsafe {
            call!(cusolverDnCreate(&mut handle)).inspect_err(|_| handle = std::ptr::null_mut())?;
            call!(cusolverDnSetStream(handle, raw.cast()))?;
            call!(cusolverDnSpotrf_bufferSize(handle, LOWER, 2, matrix, 2, &mut needed))?;
            if !usize::try_from(needed).is_ok_and(|needed| needed <= room) {
                return Err(format!("cuSOLVER asks for a workspace of {needed} floats").into());
            }
            call!(cusolverDnSpotrf(
                handle,
                LOWER,
                2,
                matrix,
                2,
                workspace,
                needed,
                fault as *mut i32
            ))
        }
    })?;
    // SAFETY: the handle is live, and is not used again.
    finish(stream, factored, handle, |handle| unsafe { call!(cusolverDnDestroy(handle)) })?;
    expect::<i32>(&stream.download(&fault)?, &[0], "looked for a bad pivot")?;
    // The matrix is in column-major order, and its upper triangle is no part of the result.
    let all = to_thousandths(stream.download(&matrix)?);
    expect(&[all[0], all[1], all[3]], &[2.0, 3.0, 4.0], "found a Cholesky factor")
}

#[cfg(feature = "cusparse")]
pub(super) fn compress(stream: &Stream) -> Outcome {
    use cutwater_cusparse_sys as sys;

    let (rows, mut starts) = (stream.upload(&[0i32, 0, 2, 2, 2])?, stream.upload(&[-1i32; 4])?);
    let mut handle = std::ptr::null_mut();
    let compressed = stream.submit([rows.read(), starts.write()], |raw, [rows, starts]| {
        let base = sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO;
        // SAFETY: the context is current. There are 5 sorted rows, each below 3, and this stream may
        // write the 3 + 1 starts.
        unsafe {
            call!(cusparseCreate(&mut handle)).inspect_err(|_| handle = std::ptr::null_mut())?;
            call!(cusparseSetStream(handle, raw.cast()))?;
            call!(cusparseXcoo2csr(handle, rows as *const i32, 5, 3, starts as *mut i32, base))
        }
    })?;
    // SAFETY: the handle is live, and is not used again.
    finish(stream, compressed, handle, |handle| unsafe { call!(cusparseDestroy(handle)) })?;
    expect(&stream.download(&starts)?, &[0, 2, 2, 5], "compressed the rows of a sparse matrix")
}

/// Destroys a job's handle, if it got one, once its work has finished and with its context current.
#[cfg(any(feature = "curand", feature = "cusolver", feature = "cusparse"))]
fn finish<T>(
    stream: &Stream,
    job: Outcome,
    handle: *mut T,
    destroy: impl FnOnce(*mut T) -> Outcome,
) -> Outcome {
    if handle.is_null() {
        return job;
    }
    stream.synchronize()?;
    job.and(stream.submit([], |_, []| destroy(handle))?)
}
