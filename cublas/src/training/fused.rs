//! Products for training that cuBLAS does in one call.
#![allow(unsafe_code)]

use std::sync::Arc;

use cutwater_core::{Access, Activation, DType, Device, Result, Stream, TensorMut};
use cutwater_kernels::internal::is_dense;
use cutwater_loader::Library;
use cutwater_planning::{Operand, Platform, Request};

use super::operation::{Extra, PRE_ACTIVATION, Training};
use crate::{
    call::{Coefficients, Inputs},
    descriptor, envelope,
    launch::Launch,
    matmul::{Algorithm, Matmul},
    problem::{A, Problem},
    route::{Auxiliary, Route, WIDE, routes},
};

pub(super) struct Fused {
    problem: Arc<Problem>,
    matmul: Arc<Matmul>,
    algorithm: Algorithm,
}

impl Fused {
    /// Up to `count` algorithms with their names. There are none outside the envelope.
    pub(super) fn candidates(
        request: &Request<Training>,
        problem: Problem,
        device: &Device,
        count: usize,
    ) -> Result<Vec<(String, Self)>> {
        let platform = Platform::of(device, Library::CublasLt)?;
        let route = route(request, &problem);
        let Some(route) = route.filter(|own| envelope::allows_auxiliary(platform, &problem, own))
        else {
            return Ok(Vec::new());
        };
        let matmul = Arc::new(Matmul::new(descriptor::handle(device)?, &problem, route, false)?);
        let algorithms = matmul.algorithms(device, request.settings.workspace_limit, count, &[])?;
        let problem = Arc::new(problem);
        let fused =
            |algorithm| Self { problem: problem.clone(), matmul: matmul.clone(), algorithm };
        Ok(algorithms.into_iter().map(|(name, algorithm)| (name, fused(algorithm))).collect())
    }

    pub(super) fn can_write_sums(sums: &TensorMut<'_>) -> bool {
        let is_aligned = sums.memory().as_raw().is_multiple_of(WIDE as u64);
        sums.layout().dtype() == DType::F32 && is_dense(sums.layout()) && is_aligned
    }

    /// # Safety
    ///
    /// The tensors are those of the request, and `auxiliary` is what the route's [`Auxiliary`] says.
    pub(super) unsafe fn run(
        &self,
        stream: &Stream,
        given: &Inputs<'_>,
        output: &mut TensorMut<'_>,
        auxiliary: Access<'_>,
        Coefficients { alpha, beta }: Coefficients,
    ) -> Result<()> {
        let Self { problem, matmul, algorithm } = self;
        let launch = Launch { stream, problem, matmul, algorithm };
        // SAFETY: the route writes the output where it lies, and the caller vouches for the rest.
        unsafe { launch.multiply(given, output.memory_mut(), Some(auxiliary), [alpha, beta]) }
    }
}

/// The plain product's best route with the auxiliary tensor added, if cuBLAS has such an epilogue.
fn route(request: &Request<Training>, problem: &Problem) -> Option<Route> {
    let Request { operation: Training { product, extra }, settings, inputs, outputs } = request;
    let (_, mut route) = routes(problem, *product, *settings).into_iter().next()?;
    let fusion = route.fusion.as_mut()?;
    let output = outputs[0].layout;
    let is_like_output = |kept: Operand| {
        kept.layout == output && kept.alignment >= WIDE && output.dtype() == problem.dtype()
    };
    let (auxiliary, suits) = match extra {
        Extra::PreActivation => {
            let is_gelu = fusion.activation == Some(Activation::GeluTanh);
            (Auxiliary::BeforeGelu, is_gelu && !product.adds && is_like_output(outputs[1]))
        }
        Extra::ActivationGradient(activation) => {
            let is_gelu = *activation == Activation::GeluTanh;
            (Auxiliary::GeluGradient, is_gelu && is_like_output(inputs[PRE_ACTIVATION]?))
        }
        Extra::BiasGradient => {
            (Auxiliary::Sums { of_left: problem.order[0] == A }, output.dtype() == DType::F32)
        }
    };
    fusion.auxiliary = Some(auxiliary);
    suits.then_some(route)
}
