//! The gradients of LayerNorm and RMSNorm.

mod finish;
mod launch;
mod plan;
pub(crate) mod samples;

use cutwater_core::{AsTensor, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, internal};
use plan::{ROLES, Wanted};
use smallvec::SmallVec;

use crate::{
    Norm,
    rows::{
        Statistic, check_statistics,
        operands::{Operand, with_dense_rows},
    },
    tensor::{check_float, check_shape, contiguous},
};

/// The tensors that [`Norm::gradients`] writes. Each is f32, f16 or bf16, and all but the first are
/// optional.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, Tensor, TensorMut}, cutwater_kernels::{Norm, NormGradients}};
/// # fn f(stream: &Stream, [x, weight, statistics, dy]: [Tensor; 4], outputs: [TensorMut; 3]) -> Result<()> {
/// # let [mut residual_gradient, mut weight_gradient, mut bias_gradient] = outputs;
/// let into = NormGradients::added_to(&mut residual_gradient)
///     .weight(&mut weight_gradient)
///     .bias(&mut bias_gradient);
/// Norm::layer(1e-5).weight(&weight).gradients(stream, [&x, &statistics], &dy, into)
/// # }
/// ```
#[derive(Debug)]
#[must_use]
pub struct NormGradients<'a> {
    input: TensorMut<'a>,
    addend: Addend<'a>,
    copy: Option<TensorMut<'a>>,
    /// In the order of `VECTORS`.
    vectors: [Option<TensorMut<'a>>; 3],
    accumulates: bool,
}

/// What is added to the input's gradient.
#[derive(Debug)]
enum Addend<'a> {
    Nothing,
    Previous,
    Tensor(&'a Tensor<'a>),
}

const VECTORS: [&str; 3] =
    ["the weight's gradient", "the bias's gradient", "the column sums' tensor"];

impl<'a> NormGradients<'a> {
    /// The input's gradient, in the input's shape.
    pub fn new(input_gradient: &'a mut TensorMut<'_>) -> Self {
        let (input, vectors) = (input_gradient.reborrow(), [None, None, None]);
        Self { input, addend: Addend::Nothing, copy: None, vectors, accumulates: false }
    }

    /// As [`new`](Self::new), and adds the gradient that reaches the input by another way, as along
    /// a residual connection.
    pub fn with_residual(
        residual_gradient: &'a Tensor<'a>,
        input_gradient: &'a mut TensorMut<'_>,
    ) -> Self {
        Self { addend: Addend::Tensor(residual_gradient), ..Self::new(input_gradient) }
    }

    /// [`with_residual`](Self::with_residual) in place.
    pub fn added_to(residual_gradient: &'a mut TensorMut<'_>) -> Self {
        Self { addend: Addend::Previous, ..Self::new(residual_gradient) }
    }

    /// The weight's gradient, a vector of a row's length.
    pub fn weight(self, gradient: &'a mut TensorMut<'_>) -> Self {
        self.vector(0, gradient)
    }

    /// The bias's gradient, a vector of a row's length.
    pub fn bias(self, gradient: &'a mut TensorMut<'_>) -> Self {
        self.vector(1, gradient)
    }

    /// The sum over all rows of the input's gradient, with the residual's, before it is rounded. If a
    /// linear layer's output was added into the input, this is the gradient of that layer's bias.
    pub fn column_sums(self, sums: &'a mut TensorMut<'_>) -> Self {
        self.vector(2, sums)
    }

    /// The input's gradient again, with the residual's, for a second type: f32 for a residual stream,
    /// say, and this copy in bf16 for the products that come next.
    pub fn copy(self, copy: &'a mut TensorMut<'_>) -> Self {
        Self { copy: Some(copy.reborrow()), ..self }
    }

    /// Adds to what the three vectors hold, where otherwise they are overwritten.
    pub fn accumulate(self, accumulates: bool) -> Self {
        Self { accumulates, ..self }
    }

    fn vector(mut self, place: usize, vector: &'a mut TensorMut<'_>) -> Self {
        self.vectors[place] = Some(vector.reborrow());
        self
    }
}

impl Norm<'_> {
    /// Queues all gradients in one pass, from that of the output, and from the input and the
    /// statistics of [`run_for_training`](Self::run_for_training). Where a residual was added, the
    /// input is the sum, and both its terms have the input's gradient.
    ///
    /// The same call gives the same bits each time on one model of GPU.
    #[doc(alias = "backward")]
    pub fn gradients(
        &self,
        stream: &Stream,
        [input, statistics]: [&Tensor<'_>; 2],
        output_gradient: &Tensor<'_>,
        gradients: NormGradients<'_>,
    ) -> Result<()> {
        let NormGradients { input: gradient, addend, copy, vectors, accumulates } = gradients;
        let (len, shape) = (self.0.check(input.layout())?, input.layout().shape());
        check_statistics(statistics.layout(), input.layout())?;
        let residual = if let Addend::Tensor(residual) = addend { Some(residual) } else { None };
        let check = |role: &str, layout: Option<&Layout>, shape: &[usize]| {
            layout.map_or(Ok(()), |it| {
                check_float(role, it).and_then(|()| check_shape(role, it, shape))
            })
        };
        check("the output's gradient", Some(output_gradient.layout()), shape)?;
        check("the residual's gradient", residual.map(Tensor::layout), shape)?;
        check("the input's gradient", Some(gradient.layout()), shape)?;
        check("the copy", copy.as_ref().map(TensorMut::layout), shape)?;
        internal::check_device(stream, gradient.memory().device())?;
        for (role, vector) in VECTORS.into_iter().zip(&vectors) {
            check(role, vector.as_ref().map(TensorMut::layout), &[len])?;
            // The last launch would refuse it only after the first had changed the residual's gradient.
            vector
                .iter()
                .try_for_each(|it| internal::check_device(stream, it.memory().device()))?;
        }

        let wanted = Wanted {
            is_centred: self.0.statistic == Statistic::LayerNorm,
            is_in_place: matches!(addend, Addend::Previous),
            sums: vectors.each_ref().map(Option::is_some),
        };
        let mut vectors: SmallVec<[_; 3]> = vectors.into_iter().flatten().collect();
        let mut finish = |partials| match vectors.is_empty() || len == 0 {
            true => Ok(()),
            false => finish::run(stream, &partials, &mut vectors, accumulates),
        };
        if input.layout().extent() == 0 {
            return finish(stream.alloc(0)?);
        }
        let operands = [
            if wanted.is_in_place {
                Operand::Updated(gradient)
            } else {
                Operand::Written(gradient)
            },
            Operand::Read(input.clone()),
            Operand::Read(output_gradient.clone()),
            Operand::read(residual),
            copy.map_or(Operand::Absent, Operand::Written),
            Operand::read(self.0.weight),
            Operand::Read(statistics.clone()),
        ];
        with_dense_rows(stream, ROLES, operands, |problem, operands| {
            finish(launch::run(stream, problem, operands, wanted)?)
        })
    }

    /// [`gradients`](Self::gradients) into new, contiguous tensors: those of the input, the weight and
    /// the bias, each of its own tensor's type. Where the norm lacks one, the input's type stands in.
    pub fn eval_gradients(
        &self,
        stream: &Stream,
        saved: [&dyn AsTensor; 2],
        output_gradient: &dyn AsTensor,
    ) -> Result<[TensorBuf; 3]> {
        let [input, statistics] = saved.map(AsTensor::as_input);
        let len = self.0.check(input.layout())?;
        let [weight, bias] = [self.0.weight, self.0.bias].map(|vector| {
            let dtype = vector.map_or(input.layout(), Tensor::layout).dtype();
            TensorBuf::alloc(stream, Layout::contiguous(dtype, &[len])?)
        });
        let (mut weight, mut bias) = (weight?, bias?);
        let gradient = internal::new_output(stream, contiguous(input.layout())?, |gradient| {
            let (weight, bias) = (&mut weight.as_tensor_mut()?, &mut bias.as_tensor_mut()?);
            let into = NormGradients::new(gradient).weight(weight).bias(bias);
            self.gradients(stream, [&input, &statistics], &output_gradient.as_input(), into)
        })?;
        Ok([gradient, weight, bias])
    }
}
