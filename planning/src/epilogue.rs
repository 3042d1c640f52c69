//! The epilogue as a kernel of ours, for when the library cannot apply it. The epilogue is what
//! follows the sums of a product or a convolution: scales, residual, bias and activation.

use cutwater_core::{Activation, DType, Layout, Result, Stream, Tensor, TensorMut, error};
use cutwater_kernels::{
    Expr, Float,
    internal::{byte_len, is_dense},
    map,
};

use crate::staging::transfer;

/// `output_scale × activation(alpha × scales × sums + beta × residual + bias)`. With no residual,
/// beta scales what the output held.
#[derive(Clone, Copy, Debug)]
pub struct Epilogue<'a> {
    pub alpha: f64,
    pub scales: [Option<&'a Tensor<'a>>; 2],
    pub beta: f64,
    pub residual: Option<&'a Tensor<'a>>,
    pub bias: Option<&'a Tensor<'a>>,
    pub activation: Option<Activation>,
    pub output_scale: Option<&'a Tensor<'a>>,
}

/// Where the epilogue finds the sums.
#[derive(Clone, Copy, Debug)]
pub enum Sums<'a> {
    /// They have no terms, and so are all 0.
    Zero,
    /// In the output, which the epilogue overwrites.
    InOutput,
    /// In a separate tensor.
    Apart(&'a Tensor<'a>),
}

impl<'a> Epilogue<'a> {
    pub const NOTHING: Self = Self {
        alpha: 1.0,
        scales: [None; 2],
        beta: 0.0,
        residual: None,
        bias: None,
        activation: None,
        output_scale: None,
    };

    /// Queues the epilogue of `sums` into `output`. No kernel is needed if there is nothing to
    /// apply, and the output is dense and has the layout of the sums.
    pub fn run(&self, stream: &Stream, sums: Sums<'a>, output: &mut TensorMut<'_>) -> Result<()> {
        let layout = *output.layout();
        let adds = self.beta != 0.0 || self.bias.is_some();
        let scales = self.alpha != 1.0 || self.scales.iter().any(Option::is_some);
        let transforms = self.activation.is_some() || self.output_scale.is_some();
        let apart = if let Sums::Apart(sums) = sums { Some(sums) } else { None };
        let mut read = [apart, self.residual, self.bias].into_iter().flatten();
        // An i32 output is computed in f64 too, since f64 holds every i32 exactly.
        let is_wide = matches!(layout.dtype(), DType::F64 | DType::I32)
            || read.any(|tensor| tensor.layout().dtype() == DType::F64);
        match sums {
            Sums::Zero if !adds && is_dense(&layout) => {
                stream.zero(&mut *output.memory_mut().slice_mut(..byte_len(&layout))?)
            }
            Sums::InOutput if !(adds || scales || transforms) => Ok(()),
            Sums::Apart(sums) if !(adds || scales || transforms) => transfer(stream, sums, output),
            _ if is_wide => map(stream, self.expression(sums, |number| number)?, output),
            _ => map(stream, self.expression(sums, |number| number as f32)?, output),
        }
    }

    fn expression<T: Float>(&self, sums: Sums<'a>, narrow: fn(f64) -> T) -> Result<Expr<'a, T>> {
        let times = |value: Expr<'a, T>, factor: f64| {
            if factor == 1.0 { value } else { value * narrow(factor) }
        };
        let sums = match sums {
            Sums::Zero => Expr::from(narrow(0.0)),
            Sums::InOutput => Expr::previous(),
            Sums::Apart(sums) => Expr::load(sums),
        };
        let scales = self.scales.into_iter().flatten().map(Expr::load);
        let mut value = scales.fold(times(sums, self.alpha), |value, scale| value * scale);
        if self.beta != 0.0 {
            value = value + times(self.residual.map_or_else(Expr::previous, Expr::load), self.beta);
        }
        if let Some(bias) = self.bias {
            value = value + Expr::load(bias);
        }
        if let Some(activation) = self.activation {
            value = activated(value, activation)?;
        }
        Ok(self.output_scale.into_iter().fold(value, |value, scale| value * Expr::load(scale)))
    }
}

/// `activation(value)`, as an epilogue applies it.
pub fn activated<T: Float>(value: Expr<'_, T>, activation: Activation) -> Result<Expr<'_, T>> {
    // GELU and SiLU give NaN for −∞, to which a sum in f16 can overflow. So their input is
    // raised to a finite number, which is low enough to give 0.
    let bounded = || value.clone().max(Expr::from(-1e4f32).cast::<T>());
    Ok(match activation {
        Activation::Relu => value.relu(),
        Activation::Gelu => bounded().gelu(),
        Activation::GeluTanh => bounded().gelu_tanh(),
        Activation::Silu => bounded().silu(),
        other => return Err(error!(Unsupported, "no kernel applies {other}; use `map`")),
    })
}

/// A term of an epilogue, repeated to the output's shape.
pub fn broadcast_term(role: &str, term: &Layout, output: &Layout) -> Result<Layout> {
    term.broadcast(output.shape()).map_err(
        |error| error!(InvalidArgument, from error, "{role} does not fit the output: {error}"),
    )
}
