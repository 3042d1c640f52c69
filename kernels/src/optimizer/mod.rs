//! Optimizers that update a whole list of tensors at once.

mod kernels;
mod parameter;
pub(crate) mod samples;
mod step;
mod table;

use cutwater_core::{Result, Stream, Tensor, TensorMut, error};
pub use parameter::Parameter;
use step::{Options, Rule, Step};

/// Adam with decoupled weight decay, by PyTorch's formulas and with its defaults.
///
/// ```no_run
/// # use {cutwater_core::{Result, Stream, Tensor, TensorMut}, cutwater_kernels::{AdamW, Parameter}};
/// # fn f<'a>(stream: &Stream, rate: Tensor, gradient: Tensor<'a>, tensors: [TensorMut<'a>; 6]) -> Result<()> {
/// # let [weight, mean, square, half, mut steps, mut norm] = tensors;
/// let mut parameters = [Parameter::new(gradient, weight, [mean, square]).copy(half)];
/// let adamw = AdamW::new().betas(0.9, 0.95).weight_decay(0.1).clip(1.0);
/// adamw.run(stream, &rate, &mut parameters, &mut steps, Some(&mut norm))
/// # }
/// ```
///
/// All its state is in your tensors, so a graph can replay a step, and a checkpoint is a copy of them.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[doc(alias = "Adam", alias = "optimizer")]
pub struct AdamW<'a> {
    betas: [f64; 2],
    epsilon: f32,
    options: Options<'a>,
}

impl AdamW<'_> {
    /// With betas of 0.9 and 0.999, an epsilon of 10⁻⁸ and a weight decay of 0.01.
    pub fn new() -> Self {
        Self { betas: [0.9, 0.999], epsilon: 1e-8, options: Options::new(0.01) }
    }

    /// The share of each moment that a step keeps, from 0 up to 1. They are f64, since f32 holds the
    /// rest of 0.999 to only five digits.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Self { betas: [first, second], ..self }
    }

    /// Added to the root of the second moment.
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    fn rule(&self) -> Result<Rule> {
        let Self { betas: kept, epsilon, .. } = *self;
        if !kept.iter().all(|beta| (0.0..1.0).contains(beta)) {
            return Err(error!(
                InvalidArgument,
                "the betas are {kept:?}; make each at least 0 and below 1"
            ));
        }
        check_not_negative("epsilon", epsilon)?;
        Ok(Rule { moments: 2, nesterov: false, kept, added: kept.map(|beta| 1.0 - beta), epsilon })
    }
}

/// Stochastic gradient descent with momentum, by PyTorch's formulas. It is used as [`AdamW`] is.
///
/// The weight decay is added to the gradient. The first step sets the velocity to that sum.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Sgd<'a> {
    momentum: f32,
    dampening: f32,
    nesterov: bool,
    options: Options<'a>,
}

impl Sgd<'_> {
    /// With no momentum and no weight decay.
    pub fn new() -> Self {
        Self { momentum: 0.0, dampening: 0.0, nesterov: false, options: Options::new(0.0) }
    }

    /// The share of the velocity that a step keeps. Above 0, each [`Parameter`] needs one moment.
    pub fn momentum(self, momentum: f32) -> Self {
        Self { momentum, ..self }
    }

    /// The share of the gradient that is kept out of the velocity.
    pub fn dampening(self, dampening: f32) -> Self {
        Self { dampening, ..self }
    }

    /// Moves by the gradient plus the momentum times the new velocity. It needs a momentum, and no
    /// dampening.
    pub fn nesterov(self, nesterov: bool) -> Self {
        Self { nesterov, ..self }
    }

    fn rule(&self) -> Result<Rule> {
        let Self { momentum, dampening, nesterov, .. } = *self;
        check_not_negative("the momentum", momentum)?;
        check_not_negative("the dampening", dampening)?;
        if nesterov && (momentum == 0.0 || dampening != 0.0) {
            return Err(error!(
                InvalidArgument,
                "Nesterov's method has a momentum of {momentum} and a dampening of {dampening}; give \
                 it a momentum above 0, and no dampening"
            ));
        }
        let (kept, added) = ([momentum.into(), 0.0], [1.0 - f64::from(dampening), 0.0]);
        Ok(Rule { moments: usize::from(momentum > 0.0), nesterov, kept, added, epsilon: 0.0 })
    }
}

/// Writes what the optimizers have in common once for both.
macro_rules! optimizers {
    ($($optimizer:ident),*) => {$(
        impl Default for $optimizer<'_> {
            fn default() -> Self {
                Self::new()
            }
        }

        impl<'a> $optimizer<'a> {
            /// For each [`Parameter`] that has none of its own.
            pub fn weight_decay(mut self, weight_decay: f32) -> Self {
                self.options.weight_decay = weight_decay;
                self
            }

            /// Multiplies every gradient as it is read, as by the reciprocal of the number of ranks.
            pub fn gradient_scale(mut self, scale: f32) -> Self {
                self.options.gradient_scale = scale;
                self
            }

            /// Divides every gradient by one f32 that is read on the GPU, so that it can change between
            /// replays.
            #[doc(alias = "GradScaler", alias = "unscale")]
            pub fn loss_scale(mut self, scale: &'a Tensor<'a>) -> Self {
                self.options.loss_scale = Some(scale);
                self
            }

            /// Shrinks the scaled gradients by `most_norm / (norm + 10⁻⁶)` if that is below 1. The norm is
            /// that of all of them together. Their tensors stay as they are.
            #[doc(alias = "clip_grad_norm", alias = "max_norm")]
            pub fn clip(mut self, most_norm: f32) -> Self {
                self.options.most_norm = most_norm;
                self
            }

            /// Whether a step is skipped if any gradient has an infinity or a NaN, as it is by default.
            /// Without this, clipping and a `norm` to report, the gradients are read only once.
            #[doc(alias = "found_inf")]
            pub fn skip_non_finite(mut self, skips: bool) -> Self {
                self.options.skips = skips;
                self
            }

            /// Queues one step of up to 2²⁰ parameters, and adds it to `steps`, one i64 that starts as 0.
            /// The learning `rate` is one f32.
            ///
            /// `norm`, one f32, gets the gradients' norm after their scales and before clipping. It stops
            /// at `f32::MAX`, so it is finite exactly when they all are, once rounded to f32. A skipped
            /// step writes nothing else.
            #[doc(alias = "step")]
            pub fn run(
                &self,
                stream: &Stream,
                rate: &Tensor<'_>,
                parameters: &mut [Parameter<'_>],
                steps: &mut TensorMut<'_>,
                norm: Option<&mut TensorMut<'_>>,
            ) -> Result<()> {
                Step { rule: self.rule()?, options: self.options, rate }.run(stream, parameters, steps, norm)
            }
        }
    )*};
}

optimizers!(AdamW, Sgd);

fn check_not_negative(role: &str, number: f32) -> Result<()> {
    if number.is_finite() && number >= 0.0 {
        return Ok(());
    }
    Err(error!(InvalidArgument, "{role} is {number}; make it finite, and at least 0"))
}
