//! Checks an operation of two tensors on a GPU.

use cutwater_core::{Layout, Slice, Stream};

use crate::{
    Expected, Float, Outcome, random_indices,
    reference::{Tensor, indices, offset},
};

/// Outputs larger than this have that many of their values compared, chosen at random.
const SAMPLES: usize = 2000;

/// Runs `operation` with each operand that many `skews` past an aligned address. Every element of
/// the output must be written, and the memory between and around the elements must not be.
pub fn check_on_gpu<T: Float, const N: usize>(
    stream: &Stream,
    inputs: [&Tensor<T>; 2],
    output: &Layout,
    skews: [usize; 3],
    operation: impl FnOnce(&Slice<T>, &Slice<T>, &mut Slice<T>) -> cutwater_core::Result<()>,
    expected: impl Fn([usize; N]) -> Expected,
) -> Outcome {
    let poison = T::narrow(f64::NAN);
    // The inputs end with their allocations, so that a sanitizer sees any over-read.
    let skewed = |input: usize| {
        stream.upload(&[&vec![poison; skews[input]][..], &inputs[input].data].concat())
    };
    let (first, second) = (skewed(0)?, skewed(1)?);
    let mut result = stream.upload(&vec![poison; skews[2] + output.extent() + 16])?;
    operation(
        &*first.slice(skews[0]..)?,
        &*second.slice(skews[1]..)?,
        &mut *result.slice_mut(skews[2]..)?,
    )?;
    let result = stream.download(&result)?;

    let case =
        format!("{} and {} into {output}, skewed by {skews:?}", inputs[0].layout, inputs[1].layout);
    let at = |index: [usize; N]| result[skews[2] + offset(output, &index)];
    let elements: usize = output.shape().iter().product();
    assert!(
        indices(output).all(|index| !at(index).widen().is_nan()),
        "an element is NaN or unwritten: {case}"
    );
    let written = result.iter().filter(|value| !value.widen().is_nan()).count();
    assert_eq!(written, elements, "memory outside the output was written: {case}");
    let check = |index| expected(index).check(at(index), (index, &case));
    if elements <= SAMPLES {
        indices(output).for_each(check);
    } else {
        random_indices(0, output.shape().try_into()?).take(SAMPLES).for_each(check);
    }
    Ok(())
}
