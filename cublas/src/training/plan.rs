//! Finding a plan for a product for training, and running it.
#![allow(unsafe_code)]

use cutwater_core::{DType, Device, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error};
use cutwater_kernels::{
    Reduction,
    internal::{apply_activation_gradient, require_kernels},
    reduce,
};
use cutwater_loader::Library;
use cutwater_planning::{Call, Epilogue, Operation, Request, Search, Settings, Sums, run_part};

use super::{
    fused::Fused,
    operation::{self, Extra, PRE_ACTIVATION, Training},
};
use crate::{
    call::{Coefficients, Inputs},
    problem::{A, INPUTS, OUTPUT_SCALE, Product, RESIDUAL, terms_per_sum},
};

pub(super) struct Plan {
    operation: Training,
    /// With none, a plain product runs, and kernels of ours do the rest.
    fused: Option<Fused>,
}

impl Operation for Training {
    type Plan = Plan;
    type Coefficients = Coefficients;
    const LIBRARY: Library = Library::CublasLt;

    fn search(request: &Request<Self>, device: &Device, search: &mut Search<Plan>) -> Result<()> {
        let (problem, operation) = (operation::check(request)?, request.operation);
        require_kernels()?;
        let plan = |fused| Ok(Plan { operation, fused });
        search.route("in steps", || Ok([("plain product".into(), None)]), plan);
        if let Some(problem) = problem.filter(|_| search.allows_fusion()) {
            let breadth = search.breadth();
            let list = || Fused::candidates(request, problem, device, breadth);
            search.route("fused", list, |fused| plan(Some(fused)));
        }
        Ok(())
    }

    fn terms_per_sum(request: &Request<Self>, place: usize) -> usize {
        terms_per_sum(&request.inputs, place)
    }

    unsafe fn run(
        Plan { operation: Training { product, extra }, fused }: &Plan,
        stream: &Stream,
        settings: Settings,
        Call { inputs, outputs, coefficients }: Call<'_, '_, '_, Self>,
    ) -> Result<()> {
        let missing = || error!(Other, "a tensor is missing");
        let (output, rest) = outputs.split_first_mut().ok_or_else(missing)?;
        let (second, given) = (rest.first_mut(), &inputs[..INPUTS]);
        let multiply = |product, inputs: &Inputs<'_>, output: &mut TensorMut<'_>| {
            run_part(
                stream,
                product,
                settings,
                Call { inputs, outputs: &mut [output], coefficients },
            )
        };
        match (*extra, fused) {
            (Extra::PreActivation, None) => {
                let kept = second.ok_or_else(missing)?;
                let held = output.as_tensor();
                let mut terms: [_; INPUTS] = std::array::from_fn(|place| given[place]);
                terms[RESIDUAL] = terms[RESIDUAL].or(product.adds.then_some(&held));
                terms[OUTPUT_SCALE] = None;
                multiply(Product { activation: None, ..*product }, &terms, kept)?;
                let (activation, output_scale) = (product.activation, given[OUTPUT_SCALE]);
                let rest = Epilogue { activation, output_scale, ..Epilogue::NOTHING };
                rest.run(stream, Sums::Apart(&kept.as_tensor()), output)
            }
            (Extra::PreActivation, Some(fused)) => {
                let kept = second.ok_or_else(missing)?.memory_mut().write();
                // SAFETY: the caller vouches that the plan is for these tensors.
                unsafe { fused.run(stream, given, output, kept, coefficients) }
            }
            (Extra::ActivationGradient(activation), _) => {
                let kept = inputs[PRE_ACTIVATION].ok_or_else(missing)?;
                let mut partial_sums = None;
                if let Some(fused) = fused {
                    // SAFETY: as above.
                    unsafe {
                        fused.run(stream, given, output, kept.memory().read(), coefficients)
                    }?;
                } else {
                    multiply(*product, given, output)?;
                    partial_sums = apply_activation_gradient(
                        stream,
                        activation,
                        kept,
                        output,
                        second.is_some(),
                    )?;
                }
                let terms = partial_sums.as_ref().map_or(output.as_tensor(), TensorBuf::as_tensor);
                let coefficients = Coefficients { alpha: 1.0, ..coefficients };
                second.map_or(Ok(()), |sums| sum_rows(stream, &terms, coefficients, sums))
            }
            (Extra::BiasGradient, None) => {
                multiply(*product, given, output)?;
                let upstream = given[A].ok_or_else(missing)?.t()?;
                sum_rows(stream, &upstream, coefficients, second.ok_or_else(missing)?)
            }
            (Extra::BiasGradient, Some(fused)) => {
                let sums = second.ok_or_else(missing)?;
                let is_ready = Fused::can_write_sums(sums);
                write_scaled(stream, DType::F32, is_ready, coefficients, sums, |sums| {
                    // SAFETY: as above, and the sums are dense, aligned and of f32.
                    unsafe {
                        fused.run(stream, given, output, sums.memory_mut().write(), coefficients)
                    }
                })
            }
        }
    }
}

/// Queues `sums = alpha × the sum of the rows of terms + beta × sums`.
fn sum_rows(
    stream: &Stream,
    terms: &Tensor<'_>,
    coefficients: Coefficients,
    sums: &mut TensorMut<'_>,
) -> Result<()> {
    let dtype = if terms.layout().dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let mut row = terms.layout().shape().to_vec();
    row.iter_mut().rev().skip(1).for_each(|size| *size = 1);
    write_scaled(stream, dtype, true, coefficients, sums, |sums| {
        reduce(stream, Reduction::Sum, terms, &mut sums.reborrow().reshape(&row)?)
    })
}

/// Queues `output = alpha × what write gives + beta × output`. Unless the output `suits` it and the
/// coefficients change nothing, `write` is given a temporary of `dtype`.
fn write_scaled(
    stream: &Stream,
    dtype: DType,
    suits: bool,
    Coefficients { alpha, beta }: Coefficients,
    output: &mut TensorMut<'_>,
    write: impl FnOnce(&mut TensorMut<'_>) -> Result<()>,
) -> Result<()> {
    if suits && alpha == 1.0 && beta == 0.0 {
        return write(output);
    }
    let mut sums = TensorBuf::alloc(stream, Layout::contiguous(dtype, output.layout().shape())?)?;
    write(&mut sums.as_tensor_mut()?)?;
    Epilogue { alpha, beta, ..Epilogue::NOTHING }.run(
        stream,
        Sums::Apart(&sums.as_tensor()),
        output,
    )
}
