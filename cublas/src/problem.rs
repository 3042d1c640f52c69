//! Checks the layouts of a product, and restates it in a standard form, [`Problem`].

use std::fmt;

use cutwater_core::{Activation, DType, DType::*, Layout, Result, Tensor, error};
use cutwater_kernels::internal::check_shape;
use cutwater_planning::{Operand, broadcast_term};

use crate::batch::{Axis, LARGEST, merged};

// The index, or "place", of each input in a call. Tuning results store these, so they must not
// change.
pub(crate) const A: usize = 0;
pub(crate) const B: usize = 1;
pub(crate) const RESIDUAL: usize = 2;
pub(crate) const BIAS: usize = 3;
pub(crate) const SCALES: [usize; 2] = [4, 5];
pub(crate) const OUTPUT_SCALE: usize = 6;
pub(crate) const INPUTS: usize = 7;
const OUTPUT: usize = INPUTS;
const ROLES: [&str; INPUTS] =
    ["A", "B", "the residual", "the bias", "A's scale", "B's scale", "the output's scale"];

/// What a product does besides its sums, as far as its plan depends on that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Product {
    /// Whether beta is not 0.
    pub(crate) adds: bool,
    /// Whether the inputs are i8 and alpha or beta has a value that cuBLAS does not take for i8.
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

/// A direction in which a problem can be halved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dimension {
    /// An axis of the output.
    Output(usize),
    /// The terms of the sums: k.
    Sum,
}

/// A product in standard form: `output [.., m, n] = left [.., m, k] × right [.., k, n]`. Left and
/// right are its *factors*.
///
/// No size is 0. All tensors have the same batch axes, merged into as few as possible. If the
/// output's matrices are dense along either axis, they are row-major.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    /// The inputs, indexed as in the call. All but A and B are broadcast to the output's shape.
    pub(crate) inputs: [Option<Operand>; INPUTS],
    pub(crate) output: Operand,
    /// The indices of left and right among the inputs. They are B and A if the caller's output is
    /// column-major, since it is then computed as the row-major product Bᵀ × Aᵀ.
    pub(crate) order: [usize; 2],
    pub(crate) factors: [Operand; 2],
}

pub(crate) fn is_fp8(dtype: DType) -> bool {
    matches!(dtype, F8E4M3 | F8E5M2)
}

/// k for a factor, and 1 for any other input.
pub(crate) fn terms_per_sum(inputs: &[Option<Operand>], place: usize) -> usize {
    let k = inputs[A].and_then(|a| a.layout.shape().last().copied());
    k.filter(|_| [A, B].contains(&place)).unwrap_or(1)
}

/// Splits a factor's shape into its batch axes, k, and its other size, m or n, which a vector
/// lacks.
fn split(layout: &Layout, k_first: bool) -> Option<(&[usize], usize, Option<usize>)> {
    match *layout.shape() {
        [] => None,
        [k] => Some((&[], k, None)),
        [ref batch @ .., k, other] if k_first => Some((batch, k, Some(other))),
        [ref batch @ .., other, k] => Some((batch, k, Some(other))),
    }
}

/// The shape of `a × b`.
pub(crate) fn output_shape(a: &Layout, b: &Layout) -> Result<Vec<usize>> {
    let shape =
        split(a, false).zip(split(b, true)).and_then(|((left, k, m), (right, same_k, n))| {
            let size = |batch: &[usize], back: usize| *batch.iter().rev().nth(back).unwrap_or(&1);
            let shared = |back: usize| match [size(left, back), size(right, back)] {
                [1, size] | [size, 1] => Some(size),
                [size, same] => (size == same).then_some(size),
            };
            let batch = (0..left.len().max(right.len())).rev().map(shared);
            batch
                .chain([m, n].into_iter().flatten().map(Some))
                .collect::<Option<_>>()
                .filter(|_| k == same_k)
        });
    shape.ok_or_else(|| {
        error!(
            InvalidArgument,
            "cannot multiply shapes {:?} and {:?}; they must be [.., m, k] and [.., k, n] with \
             leading axes that broadcast, and `Tensor::t` transposes",
            a.shape(),
            b.shape()
        )
    })
}

fn check_types([a, b, output]: [DType; 3]) -> Result<()> {
    let is_float = |dtype| matches!(dtype, F64 | F32 | F16 | BF16) || is_fp8(dtype);
    let is_pair = match (a, b) {
        (F8E5M2, F8E5M2) => false,
        _ => is_fp8(a) && is_fp8(b) || a == b && (is_float(a) || a == I8),
    };
    if is_pair && (is_float(output) || (a, output) == (I8, I32)) {
        return Ok(());
    }
    Err(error!(
        Unsupported,
        "cannot multiply {a} by {b} into {output}; give A and B one floating-point type or i8 (at \
         most one may be f8e5m2), and the output a floating-point type, or i32 for i8"
    ))
}

impl Problem {
    /// Checks a call's operands. `None` if there is nothing to sum: the output is empty, or k is 0.
    pub(crate) fn new(inputs: &[Option<Operand>], output: Operand) -> Result<Option<Self>> {
        let factor =
            |place: usize| inputs[place].ok_or_else(|| error!(Other, "a factor is missing"));
        let (a, b) = (factor(A)?.layout, factor(B)?.layout);
        let shape = output_shape(&a, &b)?;
        check_shape("the output", &output.layout, &shape)?;
        check_types([a, b, output.layout].map(|layout| layout.dtype()))?;

        // The stride of each tensor along each axis of the output, and along k.
        let mut axes: Vec<_> = shape.iter().map(|&size| Axis { size, ..Axis::SINGLE }).collect();
        let mut k = Axis { size: split(&a, false).map_or(0, |parts| parts.1), ..Axis::SINGLE };
        let terms = inputs.iter().chain([&Some(output)]).copied().collect::<Vec<_>>();
        for (place, term) in terms.iter().enumerate().skip(RESIDUAL) {
            let Some(Operand { layout, .. }) = term else { continue };
            let layout = broadcast_term(ROLES.get(place).unwrap_or(&""), layout, &output.layout)?;
            axes.iter_mut()
                .zip(layout.strides())
                .for_each(|(axis, &stride)| axis.strides[place] = stride);
        }
        if output.layout.extent() == 0 || k.size == 0 {
            return Ok(None);
        }
        let mut take =
            |factor: &Layout| axes.pop_if(|_| factor.shape().len() > 1).unwrap_or(Axis::SINGLE);
        let (mut n, mut m) = (take(&b), take(&a));
        for (place, factor, own, k_first) in [(A, a, &mut m, false), (B, b, &mut n, true)] {
            let taken = factor.shape().iter().zip(factor.strides());
            let mut strides =
                taken.map(|(&size, &stride)| if size == 1 { 0 } else { stride }).rev();
            let is_matrix = factor.shape().len() > 1;
            let matrix = if k_first && is_matrix { [own, &mut k] } else { [&mut k, own] };
            for (axis, stride) in matrix.into_iter().chain(axes.iter_mut().rev()).zip(&mut strides)
            {
                axis.strides[place] = stride;
            }
        }
        if axes.iter().chain([&m, &n, &k]).any(|axis| axis.size > LARGEST) {
            return Err(error!(
                Unsupported,
                "A is {a} and B is {b}, but sizes end at {LARGEST}; split the product"
            ));
        }
        Self::arranged(&terms, merged(axes), [m, n, k]).map(Some)
    }

    fn arranged(
        tensors: &[Option<Operand>],
        mut batch: Vec<Axis<{ INPUTS + 1 }>>,
        [mut m, mut n, k]: [Axis<{ INPUTS + 1 }>; 3],
    ) -> Result<Self> {
        // A batch axis along which one factor only repeats is merged into m or n where the strides
        // allow it, since one large product is faster than a batch.
        batch.retain(|axis| {
            let grow = |own: &mut Axis<{ INPUTS + 1 }>, shared: usize| {
                let joined = own.joined(axis).filter(|_| axis.strides[shared] == 0);
                joined.map(|both| *own = both).is_some()
            };
            !(grow(&mut m, B) || grow(&mut n, A))
        });
        let is_dense = |axis: &Axis<{ INPUTS + 1 }>| axis.size > 1 && axis.strides[OUTPUT] == 1;
        let (order, [m, n]) = if is_dense(&m) { ([B, A], [n, m]) } else { ([A, B], [m, n]) };
        let operand = |place: usize| {
            let matrix = match order.iter().position(|&factor| factor == place) {
                Some(0) => [m, k],
                Some(_) => [k, n],
                None => [m, n],
            };
            let axes = batch.iter().rev().chain(&matrix);
            let (shape, strides): (Vec<_>, Vec<_>) =
                axes.map(|axis| (axis.size, axis.strides[place])).unzip();
            let restated = |own: Operand| {
                Layout::strided(own.layout.dtype(), &shape, &strides)
                    .map(|layout| Operand { layout, ..own })
            };
            tensors[place].map(restated).transpose()
        };
        let all = (0..=INPUTS).map(operand).collect::<Result<Vec<_>>>()?;
        let (Some(left), Some(right), Some(output)) = (all[order[0]], all[order[1]], all[OUTPUT])
        else {
            return Err(error!(Other, "an operand is missing"));
        };
        Ok(Self {
            inputs: std::array::from_fn(|place| all[place]),
            output,
            order,
            factors: [left, right],
        })
    }

    /// The inputs of a call, with this problem's layouts.
    pub(crate) fn restate<'a>(
        &self,
        given: &[Option<&'a Tensor<'a>>],
    ) -> Result<[Option<Tensor<'a>>; INPUTS]> {
        let mut restated = [const { None }; INPUTS];
        for (slot, (tensor, own)) in restated.iter_mut().zip(given.iter().zip(&self.inputs)) {
            *slot = tensor
                .zip(own.as_ref())
                .map(|(tensor, own)| Tensor::new(tensor.memory(), own.layout))
                .transpose()?;
        }
        Ok(restated)
    }

    /// The number of batch axes.
    pub(crate) fn depth(&self) -> usize {
        self.output.layout.shape().len() - 2
    }

    /// m, n and k.
    pub(crate) fn sizes(&self) -> [usize; 3] {
        let [left, right] =
            self.factors.each_ref().map(|factor| &factor.layout.shape()[self.depth()..]);
        [left[0], right[1], left[1]]
    }

    pub(crate) fn rows(&self) -> Dimension {
        Dimension::Output(self.depth())
    }

    pub(crate) fn columns(&self) -> Dimension {
        Dimension::Output(self.depth() + 1)
    }

    pub(crate) fn size(&self, dimension: Dimension) -> usize {
        match dimension {
            Dimension::Output(axis) => self.output.layout.shape()[axis],
            Dimension::Sum => self.sizes()[2],
        }
    }

    pub(crate) fn longest_axis(&self) -> usize {
        let shape = self.output.layout.shape();
        (0..shape.len()).max_by_key(|&axis| shape[axis]).unwrap_or_default()
    }

    /// The type of the left factor. The right one's may differ, but has the same size.
    pub(crate) fn dtype(&self) -> DType {
        self.factors[0].layout.dtype()
    }

    /// The type that sums are kept in.
    pub(crate) fn accumulator(&self) -> DType {
        match self.dtype() {
            F64 => F64,
            I8 => I32,
            _ => F32,
        }
    }

    /// An estimate of the product's arithmetic operations. It rounds m and n up to whole tiles,
    /// because the tensor cores' kernels compute whole tiles for all but thin matrices.
    pub(crate) fn operations(&self) -> f64 {
        let [m, n, k] = self.sizes();
        let tiled = [m, n].map(|size| if size < 8 { size } else { size.next_multiple_of(128) });
        let batch = &self.output.layout.shape()[..self.depth()];
        batch.iter().chain(&tiled).fold(2.0 * k as f64, |product, &size| product * size as f64)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use cutwater_core::ErrorKind::*;
    use cutwater_testing::{assert_refused, sample::Choices};

    use super::*;
    use crate::batch::offsets;

    pub(crate) fn problem(a: Layout, b: Layout, output: Layout) -> Result<Option<Problem>> {
        let mut inputs = [None; INPUTS];
        [inputs[A], inputs[B]] = [a, b].map(|layout| Some(Operand::aligned(layout)));
        Problem::new(&inputs, Operand::aligned(output))
    }

    pub(crate) fn dense(shape: &[usize]) -> Layout {
        Layout::contiguous(BF16, shape).unwrap()
    }

    /// For each term of each sum, the offsets in A, B and the output, in order.
    fn terms(left: &Layout, right: &Layout, output: &Layout) -> Vec<[usize; 3]> {
        let (shape, depth) = (output.shape(), output.shape().len() - 2);
        let wide = |layout: &Layout| {
            layout
                .broadcast(&[&shape[..depth], &layout.shape()[layout.shape().len() - 2..]].concat())
                .unwrap()
        };
        let (left, right) = (wide(left), wide(right));
        let [l, r, o] = [&left, &right, output].map(Layout::strides);
        let mut axes: Vec<_> =
            (0..depth).map(|i| Axis { size: shape[i], strides: [l[i], r[i], o[i]] }).collect();
        axes.push(Axis { size: shape[depth], strides: [l[depth], 0, o[depth]] });
        axes.push(Axis { size: shape[depth + 1], strides: [0, r[depth + 1], o[depth + 1]] });
        axes.push(Axis { size: left.shape()[depth + 1], strides: [l[depth + 1], r[depth], 0] });
        offsets(&axes).collect()
    }

    #[test]
    fn the_one_form_multiplies_the_same_elements() {
        let (mut choices, mut folded) = (Choices::new(1), 0);
        for _ in 0..3000 {
            let [p, q, m, n, k] = [(); 5].map(|()| choices.pick(&[1, 2, 3]));
            let [a, b] = [[m, k], [k, n]].map(|matrix| {
                let shape = [&[choices.pick(&[1, p]), choices.pick(&[1, q])], &matrix[..]].concat();
                let skipped = choices.pick(&[0, 0, 1, 2]);
                choices.layout(F32, &shape[skipped..]).unwrap()
            });
            let output = choices.layout(F32, &output_shape(&a, &b).unwrap()).unwrap();
            let problem = problem(a, b, output).unwrap().unwrap();
            let [left, right] = problem.factors.map(|factor| factor.layout);
            let mut restated = terms(&left, &right, &problem.output.layout);
            restated.iter_mut().for_each(|term| term.swap(0, problem.order[0]));
            let mut original = terms(&a, &b, &output);
            original.sort_unstable();
            restated.sort_unstable();
            assert_eq!(original, restated, "{a}, {b}, {output}");
            folded += usize::from(problem.sizes()[..2].iter().product::<usize>() > m * n);
        }
        assert!(folded > 100, "{folded}");
    }

    #[test]
    fn shapes_follow_numpy() {
        let shape = |a, b| output_shape(&dense(a), &dense(b)).unwrap();
        assert_eq!(shape(&[5, 1, 2, 3], &[7, 3, 4]), [5, 7, 2, 4]);
        assert_eq!([shape(&[5, 2, 3], &[3]), shape(&[3], &[5, 3, 2])], [[5, 2]; 2]);
        assert_eq!(shape(&[3], &[3]), [0; 0]);
        assert_eq!(shape(&[0, 2, 3], &[1, 3, 4]), [0, 2, 4]);
    }

    #[test]
    fn a_batch_that_shares_its_weight_is_one_product() {
        for tokens in [1, 50] {
            let [x, y] = [64, 32].map(|width| dense(&[6, 4, tokens, width]));
            let problem = problem(x, dense(&[64, 32]), y).unwrap().unwrap();
            assert_eq!((problem.depth(), problem.sizes()), (0, [24 * tokens, 32, 64]));
        }
    }

    #[test]
    fn bad_layouts_are_refused_with_their_numbers() {
        let (a, b, c) = (dense(&[2, 3]), dense(&[3, 4]), dense(&[2, 4]));
        assert_refused(problem(a, c, c), InvalidArgument, &["[2, 3]", "[2, 4]"]);
        assert_refused(problem(a, b, b), InvalidArgument, &["[3, 4]", "[2, 4]"]);
        assert_refused(problem(dense(&[]), b, c), InvalidArgument, &["[]"]);
        let batches = problem(dense(&[5, 2, 3]), dense(&[6, 3, 4]), c);
        assert_refused(batches, InvalidArgument, &["[5, 2, 3]", "broadcast"]);
        let halves = Layout::contiguous(F16, &[3, 4]).unwrap();
        assert_refused(problem(a, halves, c), Unsupported, &["bf16 by f16"]);
        let long = dense(&[1 << 31]);
        assert_refused(problem(long, long, dense(&[])), Unsupported, &["2147483647"]);
        let mut inputs = [a, b, c, a].map(|layout| Some(Operand::aligned(layout))).to_vec();
        inputs.resize(INPUTS, None);
        let biased = Problem::new(&inputs, Operand::aligned(c));
        assert_refused(biased, InvalidArgument, &["the bias", "[2, 3]", "[2, 4]"]);
    }
}
