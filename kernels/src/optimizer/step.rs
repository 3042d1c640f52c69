//! Checks and queues one step of either optimizer.
#![allow(unsafe_code)]

use cutwater_core::{ByValue, DType, Layout, Result, Stream, Tensor, TensorMut, error, internal};

use super::{
    Parameter, check_not_negative,
    kernels::{FactorsKernel, SquaresKernel, UpdateKernel},
    table::Table,
};
use crate::{
    tensor::{check_dtype, count},
    variant::{Variant, grid},
};

const MOST_PARAMETERS: usize = 1 << 20;

/// The options that both optimizers have.
#[derive(Clone, Copy, Debug)]
pub(super) struct Options<'a> {
    pub(super) weight_decay: f32,
    /// Infinite for no clipping.
    pub(super) most_norm: f32,
    pub(super) gradient_scale: f32,
    pub(super) loss_scale: Option<&'a Tensor<'a>>,
    pub(super) skips: bool,
}

impl Options<'_> {
    pub(super) fn new(weight_decay: f32) -> Self {
        Self {
            weight_decay,
            most_norm: f32::INFINITY,
            gradient_scale: 1.0,
            loss_scale: None,
            skips: true,
        }
    }

    fn check(&self) -> Result<()> {
        check_not_negative("the weight decay", self.weight_decay)?;
        check_not_negative("the gradients' scale", self.gradient_scale)?;
        if self.most_norm.is_nan() || self.most_norm <= 0.0 {
            return Err(error!(
                InvalidArgument,
                "cannot clip the gradients to a norm of {}; give one above 0", self.most_norm
            ));
        }
        self.loss_scale
            .map_or(Ok(()), |scale| check_one("the loss scale", scale.layout(), DType::F32))
    }
}

/// How the moments follow the gradient. `factors.cuh` explains the numbers.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rule {
    pub(super) moments: usize,
    pub(super) nesterov: bool,
    pub(super) kept: [f64; 2],
    pub(super) added: [f64; 2],
    pub(super) epsilon: f32,
}

pub(super) struct Step<'a> {
    pub(super) rule: Rule,
    pub(super) options: Options<'a>,
    pub(super) rate: &'a Tensor<'a>,
}

impl Step<'_> {
    pub(super) fn run(
        &self,
        stream: &Stream,
        parameters: &mut [Parameter<'_>],
        steps: &mut TensorMut<'_>,
        norm: Option<&mut TensorMut<'_>>,
    ) -> Result<()> {
        self.options.check()?;
        check_one("the learning rate", self.rate.layout(), DType::F32)?;
        check_one("the count of steps", steps.layout(), DType::I64)?;
        norm.iter().try_for_each(|norm| check_one("the norm", norm.layout(), DType::F32))?;
        if parameters.len() > MOST_PARAMETERS {
            return Err(error!(
                InvalidArgument,
                "a step takes at most 2^20 parameters, not {}; keep several in one flat tensor",
                parameters.len()
            ));
        }
        for (number, parameter) in parameters.iter().enumerate() {
            parameter.check(stream, self.rule.moments).map_err(|error| {
                internal::caused_by(
                    error.clone(),
                    error.kind(),
                    format!("parameter {number}: {error}"),
                )
            })?;
        }

        let mut staged = parameters
            .iter()
            .map(|parameter| parameter.stage(stream))
            .collect::<Result<Vec<_>>>()?;
        let dense = parameters.iter_mut().zip(&mut staged).map(|(own, staged)| own.dense(staged));
        self.queue(stream, &mut dense.collect::<Result<Vec<_>>>()?, steps, norm)?;
        parameters.iter_mut().zip(&staged).try_for_each(|(own, staged)| own.unstage(stream, staged))
    }

    /// The parameters have been checked, and are dense.
    fn queue(
        &self,
        stream: &Stream,
        parameters: &mut [Parameter<'_>],
        steps: &mut TensorMut<'_>,
        norm: Option<&mut TensorMut<'_>>,
    ) -> Result<()> {
        let Self { rule: Rule { moments, nesterov, kept, added, epsilon }, options, rate } = *self;
        let (device, table) =
            (stream.device(), Table::upload(stream, parameters, options.weight_decay)?);
        // Compiled first, so that a failure cannot leave a step counted but not taken.
        let gradients = table.gradient_types.clone();
        let update = UpdateKernel { gradients, moments, nesterov }.kernel(&device)?;

        let needs_norm = options.skips || options.most_norm.is_finite() || norm.is_some();
        let mut sums = stream.alloc::<f64>(if needs_norm { table.chunks } else { 0 })?;
        if needs_norm {
            let kernel = SquaresKernel(table.gradient_types.clone()).kernel(&device)?;
            let gradients = parameters.iter().map(|parameter| parameter.gradient.memory().read());
            // SAFETY: a block reads its chunk of a gradient, which is dense and as long as its entry says,
            // and writes its own sum.
            unsafe {
                table.launch(stream, (kernel, SquaresKernel::THREADS), sums.write(), gradients)
            }?;
        }

        let mut factors = stream.alloc::<u32>(FactorsKernel::WORDS)?;
        let [epsilon, scale, most_norm] =
            [epsilon, options.gradient_scale, options.most_norm].map(f64::from);
        let arguments = (
            &mut factors,
            steps.memory_mut(),
            norm.map(TensorMut::memory_mut),
            rate.memory(),
            options.loss_scale.map(Tensor::memory),
            &sums,
            sums.len(),
            ByValue([kept[0], kept[1], added[0], added[1], epsilon, scale, most_norm]),
            options.skips,
        );
        let (kernel, grid) = (FactorsKernel.kernel(&device)?, grid(1, [FactorsKernel::THREADS, 1]));
        // SAFETY: it reads the sums up to their number. One thread then reaches the factors, and the one
        // element of each tensor, whose types were checked.
        unsafe { stream.launch(kernel, grid, arguments) }?;

        let tensors = parameters.iter_mut().flat_map(|Parameter { gradient, outputs, .. }| {
            let outputs = outputs.iter_mut().flatten().map(|output| output.memory_mut().write());
            outputs.chain([gradient.memory().read()])
        });
        // SAFETY: a parameter's tensors are dense, have its entry's length and types, and include as many
        // moments as the kernel takes. One thread has each element, and the borrows keep every output
        // apart from all the other tensors.
        unsafe { table.launch(stream, (update, UpdateKernel::THREADS), factors.read(), tensors) }
    }
}

/// Refuses all but a single element of `dtype`.
fn check_one(role: &str, layout: &Layout, dtype: DType) -> Result<()> {
    check_dtype(role, layout, dtype)?;
    if count(layout) == 1 {
        return Ok(());
    }
    Err(error!(InvalidArgument, "{role} is {layout}; give it just one element"))
}
