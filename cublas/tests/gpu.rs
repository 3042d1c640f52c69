//! Products on a real GPU, against f64.

use std::{process::ExitCode, thread};

use cutwater_core::{DType, Device, ErrorKind::InvalidArgument, Layout, Stream, bf16, f16};
use cutwater_cublas::{Gemm, GemmPlan};
use cutwater_testing::{
    Float, Library, Need, Outcome, Suite, assert_refused, check_on_gpu, random_indices,
    reference::{self, Tensor},
    tests,
};

fn main() -> ExitCode {
    let tests = tests![
        random_layouts_and_alignments::<f32>,
        random_layouts_and_alignments::<f16>,
        random_layouts_and_alignments::<bf16>,
        large_and_long_products::<f32>,
        large_and_long_products::<f16>,
        large_and_long_products::<bf16>,
        empty_products_succeed,
        one_plan_serves_threads_and_streams,
        untyped_bytes_work_and_wrong_buffers_do_not,
    ];
    Suite::from_args().needing(&[Need::Gpu, Need::Library(Library::CublasLt)], tests).run()
}

/// Row-major for an even `style` and column-major for an odd one; higher styles leave gaps.
fn matrix(dtype: DType, [rows, columns]: [usize; 2], style: usize) -> Layout {
    let gap = [0, 3, 8][style / 2];
    let strides = if style.is_multiple_of(2) { [columns + gap, 1] } else { [1, rows + gap] };
    Layout::strided(dtype, &[rows, columns], &strides).unwrap()
}

struct Case<T> {
    a: Tensor<T>,
    b: Tensor<T>,
    plan: GemmPlan,
}

impl<T: Float> Case<T> {
    fn new([m, n, k]: [usize; 3], styles: [usize; 3]) -> cutwater_core::Result<Self> {
        let a = Tensor::random(1, matrix(T::DTYPE, [m, k], styles[0]));
        let b = Tensor::random(2, matrix(T::DTYPE, [k, n], styles[1]));
        let plan = Gemm::new(a.layout, b.layout)
            .output(matrix(T::DTYPE, [m, n], styles[2]))
            .plan(&Device::new(0)?)?;
        Ok(Self { a, b, plan })
    }

    fn check(&self, stream: &Stream, skews: [usize; 3]) -> Outcome {
        let Self { a, b, plan } = self;
        let expected = |index| reference::gemm(a, b, index);
        check_on_gpu(
            stream,
            [a, b],
            plan.output(),
            skews,
            |a, b, c| plan.run(stream, a, b, c),
            expected,
        )
    }
}

fn random_layouts_and_alignments<T: Float>() -> Outcome {
    const SIZES: [usize; 10] = [1, 2, 3, 8, 16, 17, 31, 64, 72, 129];
    let stream = Device::new(0)?.stream()?;
    for [m, n, k, a, b, c, skews @ ..] in
        random_indices(7, [10, 10, 10, 6, 6, 6, 9, 9, 9]).take(120)
    {
        let case = Case::<T>::new([m, n, k].map(|choice| SIZES[choice]), [a, b, c])?;
        case.check(&stream, [0; 3])?;
        case.check(&stream, skews)?;
    }
    Ok(())
}

/// These reach the tiled and the split-k kernels, each at every alignment.
fn large_and_long_products<T: Float>() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    for sizes in [[512, 768, 1024], [16, 24, 16384], [1, 2048, 2048], [1001, 257, 515]] {
        let case = Case::<T>::new(sizes, [0, 1, 0])?;
        for skews in [[0, 0, 0], [1, 0, 0], [0, 2, 0], [0, 0, 1], [4, 4, 4], [8, 8, 8]] {
            case.check(&stream, skews)?;
        }
    }
    Ok(())
}

fn empty_products_succeed() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    for sizes in [[0, 5, 7], [5, 0, 7], [5, 7, 0], [1, 1, 0], [0, 0, 0]] {
        (0..6).try_for_each(|style| {
            Case::<bf16>::new(sizes, [0, 0, style])?.check(&stream, [0, 0, 1])
        })?;
    }
    Ok(())
}

fn one_plan_serves_threads_and_streams() -> Outcome {
    let (gpu, case) = (Device::new(0)?, Case::<f16>::new([16, 24, 4096], [0, 1, 0])?);
    let shared = gpu.stream()?;
    thread::scope(|scope| {
        for stream in [shared.clone(), shared.clone(), gpu.stream().unwrap(), gpu.stream().unwrap()]
        {
            let case = &case;
            scope.spawn(move || (0..9).for_each(|skew| case.check(&stream, [skew; 3]).unwrap()));
        }
    });
    Ok(())
}

fn untyped_bytes_work_and_wrong_buffers_do_not() -> Outcome {
    let gpu = Device::new(0)?;
    let stream = gpu.stream()?;
    let square = Layout::contiguous(DType::F32, &[2, 2])?;
    let plan = Gemm::new(square, square).plan(&gpu)?;
    let (a, mut c) = (stream.upload(&[1f32, 2.0, 3.0, 4.0])?, stream.zeros::<u8>(17)?);
    plan.run(&stream, &a.cast::<u8>()?, &a, &mut c)?;
    assert_eq!(stream.download(&c.slice(..16)?.cast::<f32>()?)?, [7.0, 10.0, 15.0, 22.0]);

    assert_refused(
        plan.run(&stream, &a.slice(1..)?, &a, &mut c),
        InvalidArgument,
        &["A is", "needs 4", "holds 3"],
    );
    assert_refused(
        plan.run(&stream, &a, &a.cast::<i32>()?, &mut c),
        InvalidArgument,
        &["B is", "holds i32"],
    );
    assert_refused(
        plan.run(&stream, &a, &a, &mut c.slice_mut(1..)?),
        InvalidArgument,
        &["C is", "multiple of 4"],
    );
    Ok(())
}
