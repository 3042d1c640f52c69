//! Finding a plan for a product, and running it.
#![allow(unsafe_code)]

use std::{fmt, sync::Arc};

use cutwater_core::{
    Activation, ComputeCapability, Device, PlanOptions, Result, Slice, Stream, Tensor, TensorMut,
    error,
    internal::planning::{Call, Operation, Request, Search},
};
use cutwater_kernels::{
    copy,
    internal::{Epilogue, Staging, Sums, require_kernels},
};
use cutwater_loader::Library;

use crate::{
    descriptor,
    matmul::{Addresses, Algorithm, Matmul},
    problem::{BIAS, OUTPUT_SCALE, Problem, RESIDUAL, SCALES, is_fp8},
    route::{Addend, Fusion, Route, VECTORS, routes},
    split::Split,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Product {
    /// Whether beta is not 0.
    pub(crate) adds: bool,
    /// Whether i8 meets an alpha or a beta that cuBLAS does not take with it.
    pub(crate) scales_integers: bool,
    pub(crate) activation: Option<Activation>,
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.scales_integers { "scaled product" } else { "product" })?;
        f.write_str(if self.adds { " + C" } else { "" })?;
        self.activation.map_or(Ok(()), |activation| write!(f, " with {activation}"))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Factors {
    pub(crate) alpha: f64,
    pub(crate) beta: f64,
    /// For the parts of a product that is split.
    pub(crate) options: PlanOptions,
}

impl Default for Factors {
    fn default() -> Self {
        Self { alpha: 1.0, beta: 1.0, options: PlanOptions::new() }
    }
}

#[derive(Debug)]
pub(crate) struct Plan {
    product: Product,
    work: Work,
}

#[derive(Debug)]
enum Work {
    NoSums,
    Split(Box<Split>),
    Whole(Arc<Problem>, Arc<Matmul>, Algorithm),
}

type Inputs<'a> = [Option<&'a Tensor<'a>>];

impl Operation for Product {
    type Plan = Plan;
    type Factors = Factors;
    const LIBRARY: Library = Library::CublasLt;

    fn search(request: &Request<Self>, device: &Device, search: &mut Search<Plan>) -> Result<()> {
        let &Request { operation: product, settings, .. } = request;
        let Some(problem) = Problem::new(&request.inputs, request.outputs[0])?.map(Arc::new) else {
            search.only(Plan { product, work: Work::NoSums });
            return Ok(());
        };
        let generation = device.properties().compute_capability;
        if is_fp8(problem.dtype()) && generation < ComputeCapability::new(8, 9) {
            return Err(error!(
                Unsupported,
                "it needs compute capability 8.9, and {device} has {generation}; use f16 or bf16"
            ));
        }
        let (handle, routes) = (descriptor::handle(device)?, routes(&problem, product, settings));
        let split = |split| Plan { product, work: Work::Split(Box::new(split)) };
        if let Some(trimmed) = Split::trimmed(&problem, settings) {
            search.route("trimmed", || Ok([("in two".into(), trimmed)]), |it| Ok(split(it)));
        } else if let Some((_, best)) = routes.first()
            && best.repacked_bytes() > settings.workspace_limit
            && let Some(halves) = Split::halves(&problem, best, settings)
        {
            search.only(split(halves));
            return Ok(());
        }
        for (name, route) in routes {
            let breadth = search.breadth();
            let list = || {
                let room = settings.room_after(Staging::total_bytes(route.stagings())?)?;
                let is_finished = |it: &Fusion| {
                    it.addend != Addend::Copied && it.activation == product.activation
                };
                if !route.fusion.as_ref().is_some_and(is_finished) {
                    require_kernels()?;
                }
                let matmul = Arc::new(Matmul::new(handle, &problem, route, settings.tf32)?);
                let algorithms = matmul.algorithms(device, room, breadth)?.into_iter();
                Ok(algorithms.map(move |(name, algorithm)| (name, (matmul.clone(), algorithm))))
            };
            search.route(&name, list, |(matmul, algorithm)| {
                Ok(Plan { product, work: Work::Whole(problem.clone(), matmul, algorithm) })
            });
        }
        Ok(())
    }

    unsafe fn run(plan: &Plan, stream: &Stream, call: Call<'_, '_, '_, Self>) -> Result<()> {
        let Call { inputs, outputs, factors } = call;
        let output = &mut *outputs[0];
        match &plan.work {
            Work::NoSums => plan.epilogue(inputs, factors).run(stream, Sums::Zero, output),
            Work::Split(split) => split.run(stream, plan.product, inputs, output, factors),
            Work::Whole(problem, matmul, algorithm) => {
                let launch = Launch { stream, problem, matmul, algorithm };
                // SAFETY: the caller vouches that the plan is for these tensors.
                unsafe { launch.run(plan, inputs, output, factors) }
            }
        }
    }
}

impl Plan {
    fn epilogue<'a>(&self, inputs: &Inputs<'a>, factors: Factors) -> Epilogue<'a> {
        Epilogue {
            alpha: factors.alpha,
            scales: SCALES.map(|place| inputs[place]),
            beta: if self.product.adds { factors.beta } else { 0.0 },
            residual: inputs[RESIDUAL],
            bias: inputs[BIAS],
            activation: self.product.activation,
            output_scale: inputs[OUTPUT_SCALE],
        }
    }
}

struct Launch<'a> {
    stream: &'a Stream,
    problem: &'a Problem,
    matmul: &'a Matmul,
    algorithm: &'a Algorithm,
}

impl Launch<'_> {
    /// # Safety
    ///
    /// The tensors have the layouts and the alignments that the problem was made from.
    unsafe fn run(
        &self,
        plan: &Plan,
        given: &Inputs<'_>,
        output: &mut TensorMut<'_>,
        factors: Factors,
    ) -> Result<()> {
        let (stream, Route { tensors: [.., sums], fusion, .. }) = (self.stream, &self.matmul.route);
        let restated = self.problem.restate(given)?;
        let terms = restated.each_ref().map(Option::as_ref);
        let mut stand_in = sums.stand_in(stream, output)?;
        let (output, cropped) = (&mut sums.own_output(output)?, sums.cropped()?);
        if fusion.as_ref().is_some_and(|fusion| fusion.addend == Addend::Copied) {
            match (&mut stand_in, terms[RESIDUAL]) {
                (Some(memory), residual) => {
                    let target = &mut TensorMut::new(memory, cropped)?;
                    copy(stream, residual.unwrap_or(&output.as_tensor()), target)?;
                }
                (None, residual) => residual.map_or(Ok(()), |it| copy(stream, it, output))?,
            }
        }
        let target = stand_in.as_deref_mut().unwrap_or(output.memory_mut());
        let numbers = if fusion.is_some() { [factors.alpha, factors.beta] } else { [1.0, 0.0] };
        // SAFETY: the target is what the route says, and the caller vouches for the rest.
        unsafe { self.multiply(given, target, numbers) }?;

        let rest = match fusion {
            Some(fusion) if fusion.activation.is_some() => Epilogue::NOTHING,
            Some(_) => Epilogue { activation: plan.product.activation, ..Epilogue::NOTHING },
            None => plan.epilogue(&terms, factors),
        };
        let apart = stand_in.as_ref().map(|memory| Tensor::new(memory, cropped)).transpose()?;
        rest.run(stream, apart.as_ref().map_or(Sums::InOutput, Sums::Apart), output)
    }

    /// # Safety
    ///
    /// As for `run`, and `target` holds the route's output at its alignment.
    unsafe fn multiply(
        &self,
        given: &Inputs<'_>,
        target: &mut Slice<u8>,
        numbers: [f64; 2],
    ) -> Result<()> {
        let Self { stream, problem, matmul, algorithm } = *self;
        let Route { tensors: [left, right, _], fusion, .. } = &matmul.route;
        let vectors = fusion.as_ref().map_or([None; 4], |fusion| fusion.vectors);
        let stagings = [Some(*left), Some(*right)].into_iter().chain(vectors);
        let mut staged = [const { None }; 6];
        for ((slot, staging), place) in
            staged.iter_mut().zip(stagings).zip(problem.order.into_iter().chain(VECTORS))
        {
            *slot = staging
                .zip(given[place])
                .map(|(it, tensor)| it.read(stream, tensor))
                .transpose()?;
        }
        let [left, right, vectors @ ..] =
            staged.each_ref().map(|it| it.as_ref().map_or(0, |it| it.as_raw()));
        let mut workspace = stream.alloc::<u8>(algorithm.workspace_bytes())?;
        let residual = given[RESIDUAL].map(Tensor::memory);
        let addresses = Addresses {
            tensors: [left, right, target.as_raw()],
            residual: residual.map_or(0, Slice::as_raw),
            vectors,
            workspace: workspace.as_raw(),
        };
        let read = staged.iter().flatten().map(|it| it.read()).chain(residual.map(Slice::read));
        let accesses: Vec<_> = read.chain([target.write(), workspace.write()]).collect();
        // SAFETY: each staging has checked its memory, all of it is declared, the borrows keep the
        // written parts apart, and the workspace is a whole buffer of the right size.
        stream.submit(accesses, |raw, _| unsafe {
            matmul.launch(algorithm, raw, addresses, numbers)
        })?
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::internal::planning::{Operand, Settings};

    use super::*;
    use crate::problem::{A, B, INPUTS, tests::dense};

    /// Users' tuning results of format 1 have these names.
    #[test]
    fn stored_names_stay_as_they_are() {
        let mut inputs = vec![None; INPUTS];
        inputs[A] = Some(Operand::aligned(dense(&[2, 3])));
        inputs[B] = Some(Operand { layout: dense(&[3, 4]), alignment: 2 });
        inputs[BIAS] = Some(Operand::aligned(dense(&[4])));
        let request = Request {
            operation: Product {
                adds: true,
                scales_integers: true,
                activation: Some(Activation::GeluTanh),
            },
            settings: Settings {
                autotune: false,
                repeatable: false,
                tf32: true,
                workspace_limit: 0,
            },
            inputs,
            outputs: vec![Operand::aligned(dense(&[2, 4]))],
        };
        assert_eq!(
            request.stored_name(),
            "scaled product + C with gelu_tanh tf32 0=bf16[2,3:3,1]@256 1=bf16[3,4:4,1]@2 \
             3=bf16[4:1]@256 out=bf16[2,4:4,1]@256"
        );
    }
}
