//! The tensors that belong to one weight.

use cutwater_core::{
    DType::*, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error, internal,
};

use super::check_not_negative;
use crate::{
    copy,
    lines::is_integer,
    temporary::rearranged,
    tensor::{check_dtype, check_shape},
};

/// Places among a parameter's outputs. The moments lie between these two.
pub(super) const WEIGHT: usize = 0;
pub(super) const COPY: usize = 3;

/// One weight of a model with its gradient and its state, lent to [`AdamW`](crate::AdamW) or
/// [`Sgd`](crate::Sgd).
///
/// All its tensors have one shape. Any that has gaps, or another order of axes than the weight, goes
/// through a temporary copy.
#[derive(Debug)]
#[must_use]
pub struct Parameter<'a> {
    pub(super) gradient: Tensor<'a>,
    pub(super) outputs: [Option<TensorMut<'a>>; 4],
    moments: usize,
    pub(super) weight_decay: Option<f32>,
    pub(super) rate_factor: f32,
}

/// Dense stand-ins for those of a parameter's tensors that the kernels cannot take as they lie.
#[derive(Default)]
pub(super) struct Temporaries {
    gradient: Option<TensorBuf>,
    outputs: [Option<TensorBuf>; 4],
}

impl<'a> Parameter<'a> {
    /// The `gradient` has any floating-point type, and the master `weight` and the `moments` are f32.
    ///
    /// AdamW has two moments, the running means of the gradient and of its square. SGD has one, the
    /// velocity, or none if it has no momentum. They start as zeroes.
    pub fn new<const N: usize>(
        gradient: Tensor<'a>,
        weight: TensorMut<'a>,
        moments: [TensorMut<'a>; N],
    ) -> Self {
        let mut moments = moments.into_iter();
        let outputs = [Some(weight), moments.next(), moments.next(), None];
        Self { gradient, outputs, moments: N, weight_decay: None, rate_factor: 1.0 }
    }

    /// Also writes the new weight, rounded to nearest, to a tensor of f16 or bf16.
    pub fn copy(mut self, copy: TensorMut<'a>) -> Self {
        self.outputs[COPY] = Some(copy);
        self
    }

    /// Takes the place of the optimizer's weight decay.
    pub fn weight_decay(self, weight_decay: f32) -> Self {
        Self { weight_decay: Some(weight_decay), ..self }
    }

    /// Multiplies the learning rate.
    #[doc(alias = "param_group", alias = "lr_scale")]
    pub fn rate_factor(self, rate_factor: f32) -> Self {
        Self { rate_factor, ..self }
    }

    fn weight(&self) -> &Layout {
        self.outputs[WEIGHT].as_ref().expect("`new` takes a weight").layout()
    }

    pub(super) fn check(&self, stream: &Stream, moments: usize) -> Result<()> {
        if self.moments != moments {
            return Err(error!(
                InvalidArgument,
                "it has {} moments; give it {moments}, as AdamW takes 2, SGD with momentum 1 and SGD \
                 without it 0",
                self.moments
            ));
        }
        check_not_negative("the weight decay", self.weight_decay.unwrap_or(0.0))?;
        check_not_negative("the rate's factor", self.rate_factor)?;
        let (shape, gradient) = (self.weight().shape(), self.gradient.layout());
        if is_integer(gradient.dtype()) {
            return Err(error!(
                Unsupported,
                "the gradient is {gradient}, but must have a floating-point type; `copy` converts"
            ));
        }
        check_shape("the gradient", gradient, shape)?;
        internal::check_device(stream, self.gradient.memory().device())?;
        let roles = ["the weight", "the first moment", "the second moment", "the copy"];
        for (place, (role, output)) in roles.into_iter().zip(&self.outputs).enumerate() {
            let Some(output) = output else { continue };
            let layout = output.layout();
            if place != COPY {
                check_dtype(role, layout, F32)?;
            } else if !matches!(layout.dtype(), F16 | BF16) {
                return Err(error!(Unsupported, "{role} is {layout}; make it f16 or bf16"));
            }
            check_shape(role, layout, shape)?;
            internal::check_device(stream, output.memory().device())?;
        }
        Ok(())
    }

    /// Queues copies of the tensors that are not dense in the weight's order of axes. The 16-bit
    /// copy is among them, since a skipped step must leave it as it was.
    pub(super) fn stage(&self, stream: &Stream) -> Result<Temporaries> {
        let mut temporaries = Temporaries::default();
        let dense = internal::dense_like(F32, self.weight())?;
        let stand_in = |tensor: &Tensor<'_>| {
            let (layout, shape) = (tensor.layout(), dense.shape());
            let agrees = |axis| shape[axis] == 1 || layout.strides()[axis] == dense.strides()[axis];
            if dense.extent() == 0 || (0..shape.len()).all(agrees) {
                return Ok(None);
            }
            rearranged(stream, tensor, Layout::strided(layout.dtype(), shape, dense.strides())?)
                .map(Some)
        };
        temporaries.gradient = stand_in(&self.gradient)?;
        for (temporary, output) in temporaries.outputs.iter_mut().zip(&self.outputs) {
            if let Some(output) = output {
                *temporary = stand_in(&output.as_tensor())?;
            }
        }
        Ok(temporaries)
    }

    /// The same parameter with the stand-ins in their places.
    pub(super) fn dense<'b>(&'b mut self, staged: &'b mut Temporaries) -> Result<Parameter<'b>> {
        let gradient = staged.gradient.as_ref().map_or(self.gradient.clone(), TensorBuf::as_tensor);
        let mut outputs = self.outputs.each_mut().map(|own| own.as_mut().map(TensorMut::reborrow));
        for (output, temporary) in outputs.iter_mut().zip(&mut staged.outputs) {
            if let Some(temporary) = temporary {
                *output = Some(temporary.as_tensor_mut()?);
            }
        }
        let (moments, weight_decay, rate_factor) =
            (self.moments, self.weight_decay, self.rate_factor);
        Ok(Parameter { gradient, outputs, moments, weight_decay, rate_factor })
    }

    /// Queues the copies back from the stand-ins.
    pub(super) fn unstage(&mut self, stream: &Stream, staged: &Temporaries) -> Result<()> {
        for (output, temporary) in self.outputs.iter_mut().zip(&staged.outputs) {
            if let (Some(output), Some(temporary)) = (output, temporary) {
                copy(stream, &temporary.as_tensor(), output)?;
            }
        }
        Ok(())
    }
}
