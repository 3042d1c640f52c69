//! `add`, which the bundle runs with NVRTC and without.

use cutwater_core::{Device, ErrorKind::*, f16};
use cutwater_kernels::add;
use cutwater_testing::{Float, Outcome, assert_refused, random};

fn exact_sum<T: Float>(a: T, b: T) -> T {
    T::narrow(a.widen() + b.widen())
}

pub(crate) fn is_exact_at_any_length_and_alignment<T: Float>() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let lengths = (0..=17).chain([1023, 1024, 2047, 2048, 2049, 100_003]);
    let skews =
        [[0, 0, 0], [1, 1, 1], [3, 3, 3], [7, 7, 7], [1, 0, 0], [0, 2, 0], [0, 0, 5], [1, 2, 3]];
    for (len, [at_a, at_b, at_sum]) in lengths.flat_map(|len| skews.map(|skew| (len, skew))) {
        // The inputs end with their allocations, so that a sanitizer sees any over-read.
        let (a, b) = (random::<T>(1, at_a + len), random::<T>(2, at_b + len));
        let mut expected = random::<T>(3, at_sum + len + 8);
        let (gpu_a, gpu_b, mut sum) =
            (stream.upload(&a)?, stream.upload(&b)?, stream.upload(&expected)?);
        let window = at_sum..at_sum + len;
        add(
            &stream,
            &gpu_a.slice(at_a..)?,
            &gpu_b.slice(at_b..)?,
            &mut sum.slice_mut(window.clone())?,
        )?;
        expected.splice(window, (0..len).map(|i| exact_sum(a[at_a + i], b[at_b + i])));
        assert!(stream.download(&sum)? == expected, "length {len} at {:?}", [at_a, at_b, at_sum]);
    }
    Ok(())
}

pub(crate) fn keeps_special_values<T: Float>() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let values = [
        0.0,
        -0.0,
        1.0,
        T::EPSILON / 2.0,
        6e-8,
        1e-40,
        65504.0,
        3.38e38,
        f64::INFINITY,
        -f64::INFINITY,
        f64::NAN,
    ];
    let values = values.map(T::narrow);
    let (a, b): (Vec<T>, Vec<T>) = values.iter().flat_map(|&a| values.map(|b| (a, b))).unzip();
    let mut sum = stream.alloc(a.len())?;
    add(&stream, &*stream.upload(&a)?, &*stream.upload(&b)?, &mut sum)?;
    for ((a, b), actual) in a.into_iter().zip(b).zip(stream.download(&sum)?) {
        let (actual, expected) = (actual.widen(), exact_sum(a, b).widen());
        let same = actual.to_bits() == expected.to_bits() || actual.is_nan() && expected.is_nan();
        assert!(same, "{a:?} + {b:?} gave {actual}");
    }
    Ok(())
}

pub(crate) fn reaches_past_32_bit_indices() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let (len, tail) = ((1 << 32) + 1001, random::<f16>(1, 2002));
    let (mut a, mut sum) = (stream.zeros::<f16>(len)?, stream.zeros::<f16>(len)?);
    stream.upload_into(&tail, &mut a.slice_mut(len - tail.len()..)?)?;
    add(&stream, &a, &a, &mut sum)?;
    let doubled: Vec<_> = tail.iter().map(|&x| exact_sum(x, x)).collect();
    assert!(stream.download(&sum.slice(len - tail.len()..)?)? == doubled);
    assert!(stream.download(&sum.slice(..2002)?)? == [f16::ZERO; 2002]);
    Ok(())
}

pub(crate) fn refuses_what_it_cannot_do() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let (short, long, mut sum) = (stream.zeros::<f32>(3)?, stream.zeros(4)?, stream.zeros(4)?);
    assert_refused(add(&stream, &long, &short, &mut sum), InvalidArgument, &["4 and 3"]);
    let integers = long.cast::<i32>()?;
    assert_refused(add(&stream, &integers, &integers, &mut sum.cast_mut()?), Unsupported, &["i32"]);
    Ok(())
}
