//! Adding slices to those that indices name, in a fixed order.

mod launch;
mod plan;
pub(crate) mod samples;
mod sorting;

use cutwater_core::{
    AsTensor, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};

use crate::{
    gather::shapes::{broadcast_source, of_slices},
    lines::{check_holds_sums, is_integer},
    temporary::copy_of,
    tensor::count,
};

/// The sort gives their positions as u32.
const MOST_INDICES: usize = 1 << 32;

/// Queues `target[.., indices[i], ..] += source[.., i, ..]` along `axis`. It is the gradient of
/// [`index_select`](crate::index_select), and along axis 0 that of [`gather`](crate::gather).
///
/// The indices have any shape and integer type. The source broadcasts to the target's shape, with that of
/// the indices in the place of `axis`. An index that is negative or past the axis's end adds nothing.
///
/// The target is f16, bf16, f32 or f64, or both it and the source are integers. Floats are added in f32,
/// or in f64 if either tensor is, and rounded to the target's type once. Integers wrap.
///
/// The order of the additions depends on the indices alone, so a call gives the same bits each time.
#[doc(alias = "embedding_backward", alias = "segment_sum", alias = "bincount")]
pub fn index_add(
    stream: &Stream,
    source: &Tensor<'_>,
    axis: usize,
    indices: &Tensor<'_>,
    target: &mut TensorMut<'_>,
) -> Result<()> {
    IndexAdd::new(axis).run(stream, source, indices, target)
}

/// [`index_add`] into a new, contiguous copy of `target`.
pub fn eval_index_add(
    stream: &Stream,
    source: &dyn AsTensor,
    axis: usize,
    indices: &dyn AsTensor,
    target: &dyn AsTensor,
) -> Result<TensorBuf> {
    IndexAdd::new(axis).eval(stream, source, indices, target)
}

/// [`index_add`] with a factor on the source.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct IndexAdd {
    axis: usize,
    alpha: f64,
}

impl IndexAdd {
    /// Along `axis`, with a factor of 1.
    pub fn new(axis: usize) -> Self {
        Self { axis, alpha: 1.0 }
    }

    /// Multiplies each sum of the source's slices before it is added. For a target of integers it must be
    /// a whole number.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Queues `target[.., indices[i], ..] += alpha * source[.., i, ..]`.
    pub fn run(
        &self,
        stream: &Stream,
        source: &Tensor<'_>,
        indices: &Tensor<'_>,
        target: &mut TensorMut<'_>,
    ) -> Result<()> {
        let shape = of_slices("the target", target.layout(), self.axis, indices.layout())?;
        self.check_types(source.layout(), target.layout())?;
        if count(indices.layout()) > MOST_INDICES {
            return Err(error!(
                InvalidArgument,
                "the indices are {}, with more than 2^32 elements; add them in parts",
                indices.layout()
            ));
        }
        let source = broadcast_source(source, &shape)?;
        internal::check_device(stream, target.memory().device())?;
        if source.layout().extent() == 0 || target.layout().extent() == 0 {
            return Ok(());
        }
        launch::run(stream, [&source, indices], self.axis, self.alpha, target)
    }

    /// [`run`](Self::run) into a new, contiguous copy of `target`.
    pub fn eval(
        &self,
        stream: &Stream,
        source: &dyn AsTensor,
        indices: &dyn AsTensor,
        target: &dyn AsTensor,
    ) -> Result<TensorBuf> {
        let mut result = copy_of(stream, &target.as_input())?;
        self.run(stream, &source.as_input(), &indices.as_input(), &mut result.as_tensor_mut()?)?;
        Ok(result)
    }

    fn check_types(&self, source: &Layout, target: &Layout) -> Result<()> {
        check_holds_sums("the target", source, target)?;
        if is_integer(target.dtype()) && self.alpha as i64 as f64 != self.alpha {
            return Err(error!(
                InvalidArgument,
                "alpha is {} and the target is {target}; use a whole number that i64 holds, or a \
                 target of floats",
                self.alpha
            ));
        }
        Ok(())
    }
}
