//! Finding a plan for a product for training, and running it.
//!
//! cuBLASLt has epilogues for these, but none is used. On Hopper those for GELU are slower than our
//! own product, and its gradient is NaN for vast values. Those that sum a bias's gradient are slower
//! than a separate pass.
#![allow(unsafe_code)]

use cutwater_core::{DType, Device, Layout, Result, Stream, Tensor, TensorBuf, TensorMut, error};
use cutwater_kernels::{
    Reduction,
    internal::{ActivatedProduct, apply_activation_gradient, require_kernels},
    reduce,
};
use cutwater_loader::Library;
use cutwater_planning::{Call, Epilogue, Operation, Request, Search, Settings, Sums, run_part};

use super::{
    operation::{self, Extra, PRE_ACTIVATION, Training},
    own,
};
use crate::{
    call::{Coefficients, Inputs},
    problem::{A, B, BIAS, INPUTS, OUTPUT_SCALE, Product, RESIDUAL, terms_per_sum},
};

pub(super) struct Plan {
    operation: Training,
    /// With none, a plain product runs, and other kernels do the rest.
    own: Option<ActivatedProduct>,
}

impl Operation for Training {
    type Plan = Plan;
    type Coefficients = Coefficients;
    const LIBRARY: Library = Library::CublasLt;

    fn search(request: &Request<Self>, device: &Device, search: &mut Search<Plan>) -> Result<()> {
        let (problem, operation) = (operation::check(request)?, request.operation);
        require_kernels()?;
        let plan = |own| Ok(Plan { operation, own });
        if search.allows_fusion()
            && let Some(own) = problem.and_then(|problem| own::product(request, &problem, device))
            && (own.pays() || !search.is_untimed())
        {
            let list = || Ok([("own kernel".into(), Some(own.compiled(device)?))]);
            search.route("overlapped", list, plan);
        }
        search.route("in steps", || Ok([("plain product".into(), None)]), plan);
        Ok(())
    }

    fn terms_per_sum(request: &Request<Self>, place: usize) -> usize {
        terms_per_sum(&request.inputs, place)
    }

    unsafe fn run(
        Plan { operation: Training { product, extra }, own }: &Plan,
        stream: &Stream,
        settings: Settings,
        Call { inputs, outputs, coefficients }: Call<'_, '_, '_, Self>,
    ) -> Result<()> {
        let missing = || error!(Other, "a tensor is missing");
        let ([output, rest @ ..], Some(a), Some(b)) = (outputs, inputs[A], inputs[B]) else {
            return Err(missing());
        };
        let (second, given) = (rest.first_mut(), &inputs[..INPUTS]);
        let (factors, alpha) = ([a.memory(), b.memory()], coefficients.alpha as f32);
        let multiply = |product, inputs: &Inputs<'_>, output: &mut TensorMut<'_>| {
            run_part(
                stream,
                product,
                settings,
                Call { inputs, outputs: &mut [output], coefficients },
            )
        };
        match (*extra, own) {
            (Extra::PreActivation, Some(own)) => {
                let (bias, kept) = (given[BIAS].map(Tensor::memory), second.ok_or_else(missing)?);
                own.forward(stream, factors, alpha, bias, output.memory_mut(), kept.memory_mut())
            }
            (Extra::PreActivation, None) => {
                let (kept, held) = (second.ok_or_else(missing)?, output.as_tensor());
                let mut terms: [_; INPUTS] = std::array::from_fn(|place| given[place]);
                terms[RESIDUAL] = terms[RESIDUAL].or(product.adds.then_some(&held));
                terms[OUTPUT_SCALE] = None;
                multiply(Product { activation: None, ..*product }, &terms, kept)?;
                let (activation, output_scale) = (product.activation, given[OUTPUT_SCALE]);
                let rest = Epilogue { activation, output_scale, ..Epilogue::NOTHING };
                rest.run(stream, Sums::Apart(&kept.as_tensor()), output)
            }
            (Extra::ActivationGradient(activation), _) => {
                let (kept, wants_sums) =
                    (inputs[PRE_ACTIVATION].ok_or_else(missing)?, second.is_some());
                let partial_sums = if let Some(own) = own {
                    own.backward(
                        stream,
                        factors,
                        alpha,
                        kept.memory(),
                        output.memory_mut(),
                        wants_sums,
                    )?
                } else {
                    multiply(*product, given, output)?;
                    apply_activation_gradient(stream, activation, kept, output, wants_sums)?
                };
                let terms = partial_sums.as_ref().map_or(output.as_tensor(), TensorBuf::as_tensor);
                let coefficients = Coefficients { alpha: 1.0, ..coefficients };
                second.map_or(Ok(()), |sums| sum_rows(stream, &terms, coefficients, sums))
            }
            (Extra::BiasGradient, _) => {
                multiply(*product, given, output)?;
                sum_rows(stream, &a.t()?, coefficients, second.ok_or_else(missing)?)
            }
        }
    }
}

/// Queues `sums = alpha × the sum of the rows of terms + beta × sums`.
fn sum_rows(
    stream: &Stream,
    terms: &Tensor<'_>,
    Coefficients { alpha, beta }: Coefficients,
    sums: &mut TensorMut<'_>,
) -> Result<()> {
    let mut row = terms.layout().shape().to_vec();
    row.iter_mut().rev().skip(1).for_each(|size| *size = 1);
    let sums = &mut sums.reborrow().reshape(&row)?;
    if alpha == 1.0 && beta == 0.0 {
        return reduce(stream, Reduction::Sum, terms, sums);
    }
    let dtype = if terms.layout().dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let mut new = TensorBuf::alloc(stream, Layout::contiguous(dtype, &row)?)?;
    reduce(stream, Reduction::Sum, terms, &mut new.as_tensor_mut()?)?;
    Epilogue { alpha, beta, ..Epilogue::NOTHING }.run(stream, Sums::Apart(&new.as_tensor()), sums)
}
