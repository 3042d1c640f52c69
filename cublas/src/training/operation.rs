//! What a product for training does besides a plain one's work, and the checks of its operands.

use std::fmt;

use cutwater_core::{Activation, DType::*, Layout, Result, error};
use cutwater_kernels::internal::check_shape;
use cutwater_planning::Request;

use crate::problem::{A, INPUTS, Problem, Product};

/// The place of the input that only an activation's gradient has. Tuning results store it.
pub(super) const PRE_ACTIVATION: usize = INPUTS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Training {
    pub(super) product: Product,
    pub(super) extra: Extra,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Extra {
    /// The second output gets what the activation is given.
    PreActivation,
    /// The product is multiplied by the activation's slopes. Any second output gets the sum of the
    /// result's rows, and beta is for that alone.
    ActivationGradient(Activation),
    /// The second output gets the sums of A along k.
    BiasGradient,
}

impl fmt::Display for Training {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let product = self.product;
        match self.extra {
            Extra::PreActivation => write!(f, "{product} for training"),
            Extra::ActivationGradient(of) => write!(f, "{product} with the gradient of {of}"),
            Extra::BiasGradient => write!(f, "{product} with a bias's gradient"),
        }
    }
}

/// Checks all the operands, and returns the product into the first output as [`Problem::new`] does.
pub(super) fn check(request: &Request<Training>) -> Result<Option<Problem>> {
    let Request { operation, inputs, outputs, .. } = request;
    let problem = Problem::new(&inputs[..INPUTS], outputs[0])?;
    let shape = outputs[0].layout.shape();
    let pre_activation = inputs.get(PRE_ACTIVATION).copied().flatten();
    let second = outputs.get(1).copied();
    let (pre_activation, bias_gradient, bias_shape) = match operation.extra {
        Extra::PreActivation => (second, None, shape),
        Extra::ActivationGradient(_) => (pre_activation, second, &shape[shape.len().max(1) - 1..]),
        Extra::BiasGradient => (None, second, &shape[..1]),
    };
    let of_gradient =
        |operand: Option<_>| operand.filter(|_| operation.extra != Extra::PreActivation);
    for (role, operand, shape) in [
        ("a factor", of_gradient(inputs[A]), None),
        ("the output", of_gradient(Some(outputs[0])), None),
        ("the value before the activation", pre_activation, Some(shape)),
        ("the bias's gradient", bias_gradient, Some(bias_shape)),
    ] {
        let Some(operand) = operand else { continue };
        check_wide_float(role, &operand.layout)?;
        shape.map_or(Ok(()), |shape| check_shape(role, &operand.layout, shape))?;
    }
    // In steps the output is computed from what is kept.
    let output = outputs[0].layout.dtype();
    if let (Extra::PreActivation, Some(kept)) = (operation.extra, second.map(|own| own.layout))
        && kept.dtype() != output
        && kept.dtype().size() <= output.size()
    {
        return Err(error!(
            Unsupported,
            "the value before the activation is {kept}, and the output {output}; give it the \
             output's type or a wider one"
        ));
    }
    Ok(problem)
}

fn check_wide_float(role: &str, layout: &Layout) -> Result<()> {
    match layout.dtype() {
        F64 | F32 | F16 | BF16 => Ok(()),
        _ => Err(error!(
            Unsupported,
            "{role} is {layout}, but must be f64, f32, f16 or bf16; `copy` converts"
        )),
    }
}
