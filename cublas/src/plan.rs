//! Finding a plan for a product, and running it.
#![allow(unsafe_code)]

use std::sync::Arc;

use cutwater_core::{ComputeCapability, Device, ErrorKind, Result, Stream, error};
use cutwater_kernels::internal::require_kernels;
use cutwater_loader::Library;
use cutwater_planning::{
    Call, LEAST_PART_BYTES, Operation, Platform, Request, Search, Settings, Staging, Sums,
    blame_full_gpu,
};

use crate::{
    accumulation::{Accumulation, Method},
    call::{Coefficients, epilogue},
    defects::{DEFECTS, Workaround},
    descriptor, envelope,
    few_rows::Thin,
    launch::Launch,
    matmul::{Algorithm, Matmul},
    problem::{Dimension, Problem, Product, is_fp8, terms_per_sum},
    route::{Addend, Fusion, Route, routes},
    split::{Split, middle},
};

#[derive(Debug)]
pub(crate) struct Plan {
    product: Product,
    work: Work,
}

#[derive(Debug)]
enum Work {
    /// The output is empty or k is 0, which leaves only the epilogue.
    NoSums,
    /// Two products, each of which writes a part of the output.
    Split(Box<Split>),
    /// The sums come from two products over parts of k, or from our own kernel.
    Accumulation(Box<Accumulation>),
    /// Our own kernel takes a product of a few rows.
    FewRows(Box<Thin>),
    /// cuBLAS takes the whole product, by one route.
    Whole(Arc<Problem>, Arc<Matmul>, Algorithm),
}

impl Operation for Product {
    type Plan = Plan;
    type Coefficients = Coefficients;
    const LIBRARY: Library = Library::CublasLt;

    fn search(request: &Request<Self>, device: &Device, search: &mut Search<Plan>) -> Result<()> {
        let &Request { operation: product, settings, .. } = request;
        let Some(problem) = Problem::new(&request.inputs, request.outputs[0])?.map(Arc::new) else {
            search.only("no sums", Plan { product, work: Work::NoSums });
            return Ok(());
        };
        let generation = device.properties().compute_capability;
        if is_fp8(problem.dtype()) && generation < ComputeCapability::new(8, 9) {
            return Err(error!(
                Unsupported,
                "it needs compute capability 8.9, and {device} has {generation}; use f16 or bf16"
            ));
        }
        let workarounds =
            Platform::of(device, Self::LIBRARY)?.workarounds(DEFECTS, &*problem, settings);
        let planner = Planner { device, problem, product, settings, workarounds };
        planner.offer_few_rows(search);
        if !planner.workarounds.contains(&Workaround::OwnKernel) {
            planner.offer_cublas(search)?;
        }
        search.last_resort(|| planner.accumulated(Method::OwnKernel));
        Ok(())
    }

    fn terms_per_sum(request: &Request<Self>, place: usize) -> usize {
        terms_per_sum(&request.inputs, place)
    }

    unsafe fn run(
        &Plan { product, ref work }: &Plan,
        stream: &Stream,
        settings: Settings,
        Call { inputs, outputs, coefficients }: Call<'_, '_, '_, Self>,
    ) -> Result<()> {
        let output = &mut *outputs[0];
        match work {
            Work::NoSums => epilogue(product, inputs, coefficients).run(stream, Sums::Zero, output),
            Work::Split(split) => {
                split.run(stream, (product, settings), inputs, output, coefficients)
            }
            Work::Accumulation(sums) => {
                sums.run(stream, (product, settings), inputs, output, coefficients)
            }
            Work::FewRows(thin) => thin.run(stream, inputs, output, coefficients),
            Work::Whole(problem, matmul, algorithm) => {
                let launch = Launch { stream, problem, matmul, algorithm };
                // SAFETY: the caller vouches that the plan is for these tensors.
                unsafe { launch.run(product, inputs, output, coefficients) }
            }
        }
    }
}

struct Planner<'a> {
    device: &'a Device,
    problem: Arc<Problem>,
    product: Product,
    settings: Settings,
    workarounds: Vec<Workaround>,
}

impl Planner<'_> {
    fn plan(&self, work: Work) -> Plan {
        Plan { product: self.product, work }
    }

    /// Autotuning checks this plan against cuBLAS's plainest, and times it against the others.
    fn offer_few_rows(&self, search: &mut Search<Plan>) {
        if search.allows_fusion()
            && let Some(thin) = Thin::new(&self.problem, self.product, self.device)
        {
            let list = || Ok([("own kernel".into(), thin.compiled(self.device)?)]);
            search.route("few rows", list, |thin| Ok(self.plan(Work::FewRows(Box::new(thin)))));
        }
    }

    fn offer_cublas(&self, search: &mut Search<Plan>) -> Result<()> {
        let Self { problem, settings, .. } = self;
        let mut routes = routes(problem, self.product, *settings);
        routes.retain(|(_, route)| !envelope::forbids_fusion(route));
        if self.workarounds.contains(&Workaround::ScalesInSteps) {
            routes.retain(|(_, route)| {
                route.fusion.as_ref().is_none_or(|own| own.outer_scales.is_none())
            });
        }
        let split = |split| self.plan(Work::Split(Box::new(split)));
        if let Some(trimmed) = Split::trimmed(problem, *settings).filter(|_| search.allows_fusion())
        {
            search.route(
                "trimmed",
                || Ok([("in two".into(), trimmed)]),
                |trimmed| Ok(split(trimmed)),
            );
        } else if let Some((_, best)) = routes.first() {
            if let Some(dimension) = envelope::excess(problem, best) {
                search.halves(self.halves(dimension));
                return Ok(());
            } else if best.repacked_bytes() > settings.workspace_limit
                && let Some(halves) = Split::for_smaller_copies(problem, best, *settings)
            {
                search.only("halves", split(halves));
                return Ok(());
            }
        }
        let has_steps = routes.iter().any(|(_, route)| route.fusion.is_none());
        for (name, route) in routes {
            let is_wanted = search.allows_fusion() || !has_steps || route.fusion.is_none();
            if is_wanted && envelope::excess(problem, &route).is_none() {
                self.offer_route(search, &name, route)?;
            }
        }
        if search.needs_smaller_parts() {
            let longest = Dimension::Output(problem.longest_axis());
            let is_sum_longer = problem.size(Dimension::Sum) > problem.size(longest);
            search.halves(self.halves(if is_sum_longer { Dimension::Sum } else { longest }));
        }
        Ok(())
    }

    fn offer_route(&self, search: &mut Search<Plan>, name: &str, route: Route) -> Result<()> {
        let Self { device, problem, product, settings, .. } = self;
        let (handle, breadth) = (descriptor::handle(device)?, search.breadth());
        let skipped = self.workarounds.iter().filter_map(|workaround| match *workaround {
            Workaround::SkipAlgorithm(id) => Some(id),
            Workaround::OwnKernel | Workaround::ScalesInSteps => None,
        });
        let list = || {
            let room = settings.room_after(Staging::total_bytes(route.stagings())?)?;
            let is_finished = |fusion: &Fusion| {
                fusion.addend != Addend::Copied && fusion.activation == product.activation
            };
            if !route.fusion.as_ref().is_some_and(is_finished) {
                require_kernels()?;
            }
            let matmul = Arc::new(Matmul::new(handle, problem, route, settings.tf32)?);
            let algorithms =
                matmul.algorithms(device, room, breadth, &skipped.collect::<Vec<_>>())?;
            Ok(algorithms
                .into_iter()
                .map(move |(name, algorithm)| (name, (matmul.clone(), algorithm))))
        };
        let list = || list().map_err(|error| blame_full_gpu(device, error));
        search.route(name, list, |(matmul, algorithm)| {
            Ok(self.plan(Work::Whole(problem.clone(), matmul, algorithm)))
        });
        Ok(())
    }

    fn halves(&self, dimension: Dimension) -> Option<Result<Plan>> {
        let size = self.problem.size(dimension);
        (size > 1).then(|| match dimension {
            Dimension::Sum => self.accumulated(Method::Halves(middle(size))),
            Dimension::Output(axis) => Ok(self.halved(axis)),
        })
    }

    fn halved(&self, axis: usize) -> Plan {
        self.plan(Work::Split(Box::new(Split::halves(&self.problem, axis))))
    }

    /// A plan that collects the sums by `method`. If they do not fit the workspace limit, it is
    /// instead a plan that halves the output.
    fn accumulated(&self, method: Method) -> Result<Plan> {
        let Self { problem, settings, .. } = self;
        match Accumulation::new(problem, self.product, method, *settings) {
            Err(refusal)
                if refusal.kind() == ErrorKind::OutOfMemory
                    && settings.workspace_limit >= LEAST_PART_BYTES =>
            {
                Ok(self.halved(problem.longest_axis()))
            }
            accumulation => Ok(self.plan(Work::Accumulation(Box::new(accumulation?)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::Activation;
    use cutwater_planning::Operand;

    use super::*;
    use crate::problem::{A, B, BIAS, INPUTS, tests::dense};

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
            settings: Settings { tf32: true, ..Settings::default() },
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
