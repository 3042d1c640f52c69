//! Products that run as two, each of which gets a plan of its own.

use std::{ops::Range, sync::Arc};

use cutwater_core::{
    Layout, Result, Stream, Tensor, TensorMut,
    internal::planning::{self, Call, Settings},
};
use cutwater_kernels::internal::{Staging, require_kernels};

use crate::{
    plan::{Factors, Product},
    problem::{A, B, INPUTS, Problem, RESIDUAL},
    route::{self, Route, WIDE},
};

/// Halves meet at a multiple of this, which keeps each aligned and its tiles whole.
const GRAIN: usize = 256;
/// Pieces that must fit less memory than this are too small to be fast.
const LEAST_PIECE_BYTES: usize = 1 << 20;
/// A smaller factor is copied faster than a second product starts.
const LEAST_TRIMMED_BYTES: usize = 8 << 20;

#[derive(Debug)]
pub(crate) struct Split {
    problem: Arc<Problem>,
    /// An axis of the output, and where the second part starts on it.
    axis: usize,
    middle: usize,
    output: Staging,
    /// For the parts.
    settings: Settings,
}

impl Split {
    /// For a product whose copies pass the workspace limit. `None` where even the smallest pieces
    /// would.
    pub(crate) fn halves(
        problem: &Arc<Problem>,
        route: &Route,
        settings: Settings,
    ) -> Option<Self> {
        let (shape, depth) = (problem.output.layout.shape(), problem.depth());
        let ([m, n, k], [left, right, sums]) =
            (problem.sizes(), route.tensors.map(|it| !it.is_direct()));
        let least_rows = usize::from(left) * m.min(GRAIN) + usize::from(right) * n.min(GRAIN);
        let smallest = least_rows * k * problem.dtype().size() + LEAST_PIECE_BYTES;
        let shrinking =
            [(depth, left || sums), (depth + 1, right || sums)].into_iter().filter(|it| it.1);
        let longer = shrinking.map(|(axis, _)| axis).max_by_key(|&axis| shape[axis])?;
        let (axis, grain) = if depth > 0 { (0, 1) } else { (longer, GRAIN) };
        let (middle, output) =
            ((shape[axis] / 2).next_multiple_of(grain), Staging::direct(problem.output));
        (smallest <= settings.workspace_limit && middle < shape[axis] && require_kernels().is_ok())
            .then(|| Self { problem: problem.clone(), axis, middle, output, settings })
    }

    /// For a large right factor that is aligned but for its number of columns. The few odd ones are
    /// multiplied apart, so that the rest need no copy.
    pub(crate) fn trimmed(problem: &Arc<Problem>, settings: Settings) -> Option<Self> {
        let ([m, n, k], size, depth) = (problem.sizes(), problem.dtype().size(), problem.depth());
        let (right, middle) = (problem.factors[1], n - n % (WIDE / size));
        let suits = route::has_tensor_cores(problem, settings)
            && (GRAIN..n).contains(&middle)
            && n * k * size >= LEAST_TRIMMED_BYTES
            && route::is_wide(right, [k, n], 0);
        let output = match route::is_wide(problem.output, [m, middle], 1) {
            true => Staging::direct(problem.output),
            false => route::with_aligned_rows(problem.output, [m, n]).ok()?,
        };
        let workspace_limit = settings.room_after(Staging::total_bytes([&output]).ok()?).ok()?;
        let settings = Settings { workspace_limit, ..settings };
        suits.then(|| Self { problem: problem.clone(), axis: depth + 1, middle, output, settings })
    }

    pub(crate) fn run(
        &self,
        stream: &Stream,
        product: Product,
        given: &[Option<&Tensor<'_>>],
        output: &mut TensorMut<'_>,
        factors: Factors,
    ) -> Result<()> {
        let restated = self.problem.restate(given)?;
        let mut inputs = restated.each_ref().map(Option::as_ref);
        [inputs[A], inputs[B]] = self.problem.order.map(|place| inputs[place]);
        let options =
            factors.options.tf32(self.settings.tf32).workspace_limit(self.settings.workspace_limit);
        let factors = Factors { options, ..factors };
        let Some(mut stand_in) = self.output.stand_in(stream, output)? else {
            return self.run_parts(
                stream,
                product,
                inputs,
                &mut self.output.own_output(output)?,
                factors,
            );
        };
        let previous = Tensor::new(output.memory(), self.problem.output.layout)?;
        inputs[RESIDUAL] = inputs[RESIDUAL].or(product.adds.then_some(&previous));
        let target = &mut TensorMut::new(&mut stand_in, self.output.cropped()?)?;
        self.run_parts(stream, product, inputs, target, factors)?;
        self.output.deliver(stream, Some(&stand_in), output)
    }

    fn run_parts(
        &self,
        stream: &Stream,
        product: Product,
        inputs: [Option<&Tensor<'_>>; INPUTS],
        output: &mut TensorMut<'_>,
        factors: Factors,
    ) -> Result<()> {
        let (axis, depth) = (self.axis, self.problem.depth());
        for part in [0..self.middle, self.middle..output.layout().shape()[axis]] {
            let view = |(place, tensor): (usize, &Tensor<'_>)| {
                // The left factor has no part in n, nor the right one in m.
                match [(A, depth + 1), (B, depth)].contains(&(place, axis)) {
                    true => Ok((0, *tensor.layout())),
                    false => narrowed(tensor.layout(), axis, &part),
                }
            };
            let mut views = [const { None }; INPUTS];
            for (place, tensor) in
                inputs.iter().enumerate().filter_map(|(place, it)| Some((place, (*it)?)))
            {
                let (start, layout) = view((place, tensor))?;
                views[place] = Some((tensor.memory().slice(start..)?, layout));
            }
            let tensors = views
                .iter()
                .map(|it| it.as_ref().map(|(view, layout)| Tensor::new(view, *layout)).transpose());
            let tensors = tensors.collect::<Result<Vec<_>>>()?;
            let (start, layout) = narrowed(output.layout(), axis, &part)?;
            let mut memory = output.memory_mut().slice_mut(start..)?;
            let call = Call {
                inputs: &tensors.iter().map(Option::as_ref).collect::<Vec<_>>(),
                outputs: &mut [&mut TensorMut::new(&mut memory, layout)?],
                factors,
            };
            planning::run(stream, product, factors.options, call)?;
        }
        Ok(())
    }
}

/// Where a part of an axis starts in bytes, and its layout.
fn narrowed(layout: &Layout, axis: usize, part: &Range<usize>) -> Result<(usize, Layout)> {
    let mut shape = layout.shape().to_vec();
    shape[axis] = part.len();
    let start = part.start * layout.strides()[axis] * layout.dtype().size();
    Ok((start, Layout::strided(layout.dtype(), &shape, layout.strides())?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::problem::tests::{dense, problem};

    #[test]
    fn only_a_large_factor_with_odd_columns_is_trimmed() {
        let settings =
            Settings { autotune: false, repeatable: false, tf32: false, workspace_limit: 1 << 30 };
        let middle = |n: usize, k| {
            let weight = dense(&[n, k]).permute(&[1, 0]).unwrap();
            let problem = problem(dense(&[1, k]), weight, dense(&[1, n])).unwrap().unwrap();
            Split::trimmed(&Arc::new(problem), settings).map(|split| split.middle)
        };
        assert_eq!(middle(30_003, 512), Some(30_000));
        assert_eq!([middle(30_000, 512), middle(30_003, 513), middle(1003, 512)], [None; 3]);
    }
}
