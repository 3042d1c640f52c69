//! Convolutions on a real GPU, against f64.

use std::{process::ExitCode, thread};

use cutwater_core::{DType, Device, ErrorKind::InvalidArgument, Layout, Stream, bf16, f16};
use cutwater_cudnn::{Convolution, ConvolutionPlan};
use cutwater_testing::{
    Float, Library, Need, Outcome, Suite, assert_refused, check_on_gpu, random_indices,
    reference::{self, Tensor, Window},
    tests,
};

const PLAIN: Window = Window { stride: [1; 2], padding: [0; 2], dilation: [1; 2] };

fn main() -> ExitCode {
    let tests = tests![
        random_shapes_and_alignments::<f32>,
        random_shapes_and_alignments::<f16>,
        random_shapes_and_alignments::<bf16>,
        network_sized_layers::<f32>,
        network_sized_layers::<f16>,
        network_sized_layers::<bf16>,
        empty_convolutions_succeed,
        one_plan_serves_threads_and_streams,
        untyped_bytes_work_and_wrong_buffers_do_not,
    ];
    Suite::from_args().needing(&[Need::Gpu, Need::Library(Library::Cudnn)], tests).run()
}

struct Case<T> {
    input: Tensor<T>,
    filter: Tensor<T>,
    window: Window,
    plan: ConvolutionPlan,
}

impl<T: Float> Case<T> {
    fn new(
        input: [usize; 4],
        filter: [usize; 4],
        window: Window,
        channels_last: bool,
    ) -> cutwater_core::Result<Self> {
        let pack = if channels_last { Layout::channels_last } else { Layout::contiguous };
        let input = Tensor::random(1, pack(T::DTYPE, &input)?);
        let filter = Tensor::random(2, pack(T::DTYPE, &filter)?);
        let plan = Convolution::new(input.layout, filter.layout)
            .stride(&window.stride)
            .padding(&window.padding)
            .dilation(&window.dilation)
            .plan(&Device::new(0)?)?;
        Ok(Self { input, filter, window, plan })
    }

    fn check(&self, stream: &Stream, skews: [usize; 3]) -> Outcome {
        let Self { input, filter, window, plan } = self;
        let expected = |index| reference::convolution(input, filter, *window, index);
        check_on_gpu(
            stream,
            [input, filter],
            plan.output(),
            skews,
            |x, w, y| plan.run(stream, x, w, y),
            expected,
        )
    }
}

fn random_shapes_and_alignments<T: Float>() -> Outcome {
    const CHANNELS: [usize; 6] = [1, 3, 4, 8, 17, 32];
    let stream = Device::new(0)?.stream()?;
    let choices = random_indices(7, [3, 6, 6, 2, 9, 9, 9])
        .zip(random_indices(8, [4, 4, 3, 3, 4, 4, 2, 2, 12, 12]));
    for ([batch, channels, features, order, skews @ ..], [r, s, u, v, p, q, d, e, h, w]) in
        choices.take(40)
    {
        let window = Window { stride: [u + 1, v + 1], padding: [p, q], dilation: [d + 1, e + 1] };
        // Large enough for the filter's reach.
        let input = [batch + 1, CHANNELS[channels], h + r * (d + 1) + 1, w + s * (e + 1) + 1];
        let case = Case::<T>::new(
            input,
            [CHANNELS[features], CHANNELS[channels], r + 1, s + 1],
            window,
            order == 1,
        )?;
        case.check(&stream, [0; 3])?;
        case.check(&stream, skews)?;
    }
    Ok(())
}

fn network_sized_layers<T: Float>() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    for (channels, side, features, taps, stride) in
        [(3, 96, 32, 7, 2), (64, 28, 64, 3, 1), (128, 14, 256, 1, 1), (256, 7, 128, 3, 2)]
    {
        let window = Window { stride: [stride; 2], padding: [taps / 2; 2], ..PLAIN };
        for channels_last in [false, true] {
            Case::<T>::new(
                [8, channels, side, side],
                [features, channels, taps, taps],
                window,
                channels_last,
            )?
            .check(&stream, [0; 3])?;
        }
    }
    Ok(())
}

fn empty_convolutions_succeed() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let padded = Window { padding: [2; 2], ..PLAIN };
    for (input, filter) in [
        ([0, 3, 5, 5], [4, 3, 3, 3]),
        ([2, 3, 5, 5], [0, 3, 3, 3]),
        ([2, 0, 5, 5], [4, 0, 3, 3]),
        ([2, 3, 0, 5], [4, 3, 3, 3]),
    ] {
        Case::<f16>::new(input, filter, padded, true)?.check(&stream, [0, 0, 1])?;
    }
    Ok(())
}

fn one_plan_serves_threads_and_streams() -> Outcome {
    let (gpu, case) =
        (Device::new(0)?, Case::<f16>::new([2, 16, 9, 9], [8, 16, 3, 3], PLAIN, false)?);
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
    let square = Layout::contiguous(DType::F32, &[1, 1, 2, 2])?;
    let plan = Convolution::new(square, square).plan(&gpu)?;
    let (x, mut y) = (stream.upload(&[1f32, 2.0, 3.0, 4.0])?, stream.zeros::<u8>(8)?);
    plan.run(&stream, &x.cast::<u8>()?, &x, &mut y.slice_mut(4..)?)?;
    assert_eq!(stream.download(&y.cast::<f32>()?)?, [0.0, 30.0]);

    assert_refused(
        plan.run(&stream, &x, &x.slice(1..)?, &mut y),
        InvalidArgument,
        &["the filter", "needs 4"],
    );
    assert_refused(
        plan.run(&stream, &x.cast::<f16>()?, &x, &mut y),
        InvalidArgument,
        &["the input", "holds f16"],
    );
    assert_refused(
        plan.run(&stream, &x, &x, &mut y.slice_mut(..3)?),
        InvalidArgument,
        &["the output", "holds 0"],
    );
    Ok(())
}
