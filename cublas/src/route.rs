//! The routes of a product, which are the ways to hand it to cuBLAS. A route says which tensors are
//! first copied into another layout ("repacked"), and how much of the epilogue cuBLAS applies
//! itself ("fuses").

use cutwater_core::{Activation, DType, DType::*, Layout, Result};
use cutwater_planning::{Operand, Settings, Staging};

use crate::{
    batch::{Axis, LARGEST, merged},
    problem::{BIAS, OUTPUT_SCALE, Problem, Product, RESIDUAL, SCALES, is_fp8},
};

pub(crate) const WIDE: usize = Operand::WIDE_ALIGNMENT;
/// Rows of 1 KiB or more are rounded up to whole cache lines.
const LINE: usize = 128;
/// The cost of a launch in arithmetic operations: as many as a misaligned kernel could do on a
/// large GPU in the time that it takes to start a kernel.
const OPERATIONS_PER_LAUNCH: f64 = 1.5e8;

/// Which tensors a route copies, and into what layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packing {
    /// Only what cuBLAS cannot address is copied.
    Own,
    /// Rows are copied as needed to give each an aligned start and an aligned length, padded with
    /// zeroes. cuBLAS's fast kernels need both.
    Padded,
    /// Tensors are copied as needed so that one stride steps through each one's whole batch, which
    /// then takes a single launch.
    Gathered,
}

/// A matrix in cuBLAS's column-major terms. Each of its `columns` is a *run* of `rows` elements
/// that are adjacent in memory, and the runs start `leading` elements apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ColumnMajor {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) leading: usize,
    /// Which of the layout's last two axes the runs lie along.
    pub(crate) dense_axis: usize,
}

impl ColumnMajor {
    /// Describes the matrix in the last two axes of `layout`, cut down to `sizes`. Its runs lie
    /// along the first of `axes` that is dense, with a leading dimension that cuBLAS takes. `None`
    /// if no axis is.
    fn of(layout: &Layout, sizes: [usize; 2], axes: &[usize]) -> Option<Self> {
        let strides = &layout.strides()[layout.shape().len() - 2..];
        axes.iter().find_map(|&dense_axis| {
            let (rows, columns) = (sizes[dense_axis], sizes[1 - dense_axis]);
            // The stride of an axis of size 1 is never taken, so it may be anything.
            let leading = if columns == 1 { rows } else { strides[1 - dense_axis] };
            let is_dense = rows == 1 || strides[dense_axis] == 1;
            (is_dense && (rows..=LARGEST).contains(&leading)).then_some(Self {
                rows,
                columns,
                leading,
                dense_axis,
            })
        })
    }
}

/// Where cuBLAS finds C, the matrix that is multiplied by beta and added to the product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addend {
    None,
    /// In the output, where it is already.
    InPlace,
    /// In the residual, which has the layout of the output.
    Residual,
    /// Where cuBLAS writes, after we have copied it there.
    Copied,
}

/// The part of the epilogue that cuBLAS does. An activation that it lacks follows in a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fusion {
    pub(crate) addend: Addend,
    /// The bias and the three scales, where there are such.
    pub(crate) vectors: [Option<Staging>; 4],
    /// If the factors have a scale for each row and each column: which of `vectors` runs along the
    /// output's columns, and which along its rows.
    pub(crate) outer_scales: Option<[usize; 2]>,
    pub(crate) activation: Option<Activation>,
}

pub(crate) const VECTORS: [usize; 4] = [BIAS, SCALES[0], SCALES[1], OUTPUT_SCALE];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    /// Left, right and output.
    pub(crate) tensors: [Staging; 3],
    pub(crate) matrices: [ColumnMajor; 3],
    /// The batch axis that one call of cuBLAS covers.
    pub(crate) batch: Axis<3>,
    /// The other batch axes. We loop over them, with a call of cuBLAS for each position.
    pub(crate) loops: Vec<Axis<3>>,
    /// `None` where cuBLAS only sums, in the accumulator's type, and a kernel does all the rest.
    pub(crate) fusion: Option<Fusion>,
}

/// Each distinct route with its stored name, the one that should be fastest first.
pub(crate) fn routes(
    problem: &Problem,
    product: Product,
    settings: Settings,
) -> Vec<(String, Route)> {
    use Packing::*;
    let route = |packing, fuses| Route::new(problem, product, packing, fuses).ok().flatten();
    let any = |packing| route(packing, true).or_else(|| route(packing, false));
    let packings: &[_] = match any(Own).zip(any(Padded)) {
        // With 8 bits, cuBLAS offers kernels for misaligned data and then refuses to run them.
        Some((own, _)) if problem.dtype().size() == 1 && own.has_short_launches(problem) => {
            &[Gathered, Padded]
        }
        _ if problem.dtype().size() == 1 => &[Padded],
        Some((own, _)) if own.has_short_launches(problem) => &[Gathered, Own, Padded],
        _ if !has_tensor_cores(problem, settings) => &[Own],
        Some((own, padded)) if own == padded || !padded.pays(problem, &own) => &[Own, Padded],
        _ => &[Padded, Own],
    };
    let has_epilogue =
        product != Product::default() || problem.inputs[RESIDUAL..].iter().any(Option::is_some);
    let mut all = Vec::<(String, Route)>::new();
    for &packing in packings {
        let fused = route(packing, true);
        let in_steps = route(packing, false).filter(|_| has_epilogue || fused.is_none());
        let name = match packing {
            Own => "own",
            Padded => "padded",
            Gathered => "gathered",
        };
        for (suffix, route) in [("", fused), (" in steps", in_steps)] {
            let route = route.filter(|route| all.iter().all(|known| known.1 != *route));
            all.extend(route.map(|route| (format!("{name}{suffix}"), route)));
        }
    }
    all
}

pub(crate) fn has_tensor_cores(problem: &Problem, settings: Settings) -> bool {
    problem.dtype().size() <= 2 || problem.dtype() == F32 && settings.tf32
}

/// Whether each matrix, cut down to `sizes`, is dense along `dense_axis`, with runs whose starts
/// and lengths are multiples of [`WIDE`] bytes.
pub(crate) fn is_wide(operand: Operand, sizes: [usize; 2], dense_axis: usize) -> bool {
    ColumnMajor::of(&operand.layout, sizes, &[dense_axis])
        .is_some_and(|stored| width(operand, stored) >= WIDE)
}

/// The most bytes that a kernel can move at once throughout a tensor.
fn width(operand: Operand, stored: ColumnMajor) -> usize {
    let run = stored.rows * operand.layout.dtype().size();
    1 << (alignment(operand, Some(stored)) | run).trailing_zeros()
}

/// Stages an output, whose matrices have `sizes`, through a row-major temporary with aligned rows.
pub(crate) fn with_aligned_rows(output: Operand, sizes: [usize; 2]) -> Result<Staging> {
    repacked(output, output.layout.dtype(), sizes, 1, Packing::Padded)
}

/// A power of two that divides the address of every run of every matrix.
fn alignment(Operand { layout, alignment }: Operand, stored: Option<ColumnMajor>) -> usize {
    let depth = layout.shape().len() - 2;
    let batch =
        (0..depth).filter(|&axis| layout.shape()[axis] > 1).map(|axis| layout.strides()[axis]);
    let steps =
        batch.chain(stored.filter(|matrix| matrix.columns > 1).map(|matrix| matrix.leading));
    1 << steps.fold(alignment, |bits, step| bits | (step * layout.dtype().size())).trailing_zeros()
}

impl Route {
    /// The route with this packing. If `fuses` is set, cuBLAS is to apply the epilogue, and the
    /// result is `None` if it cannot.
    fn new(
        problem: &Problem,
        product: Product,
        packing: Packing,
        fuses: bool,
    ) -> Result<Option<Self>> {
        let [m, n, k] = [0, 1, 2];
        let operands = [problem.factors[0], problem.factors[1], problem.output];
        let (mut sizes, axes) = (problem.sizes(), [[m, k], [k, n], [m, n]]);
        // The 8-bit kernels need both factors dense along k.
        let choices = if problem.dtype().size() == 1 { 1 } else { 2 };
        let orders: [&[usize]; 3] = [&[1, 0][..choices], &[0, 1][..choices], &[1]];
        let own = [0, 1, 2].map(|tensor| {
            ColumnMajor::of(
                &operands[tensor].layout,
                axes[tensor].map(|axis| sizes[axis]),
                orders[tensor],
            )
        });
        let dense_axes =
            [0, 1, 2].map(|tensor| own[tensor].map_or(orders[tensor][0], |own| own.dense_axis));
        if packing == Packing::Padded || packing == Packing::Gathered && problem.dtype().size() <= 2
        {
            for axis in [0, 1, 2].map(|tensor| axes[tensor][dense_axes[tensor]]) {
                sizes[axis] = sizes[axis].next_multiple_of(WIDE / problem.dtype().size());
            }
        }
        let told = axes.map(|pair| pair.map(|axis| sizes[axis]));

        let stage = |tensor: usize| {
            let (operand, is_output) = (operands[tensor], tensor == 2);
            let dtype =
                if is_output && !fuses { problem.accumulator() } else { operand.layout.dtype() };
            let adds_output =
                is_output && !fuses && product.adds && problem.inputs[RESIDUAL].is_none();
            let suits = own[tensor].is_some()
                && dtype == operand.layout.dtype()
                && !adds_output
                && operand.layout.shape()[problem.depth()..] == told[tensor]
                && (packing == Packing::Own || alignment(operand, own[tensor]) >= WIDE)
                && (packing != Packing::Gathered || has_one_batch_stride(&operand.layout));
            if suits {
                return Ok(Staging::direct(operand));
            }
            repacked(operand, dtype, told[tensor], dense_axes[tensor], packing)
        };
        let tensors = [stage(0)?, stage(1)?, stage(2)?];
        let stored = [0, 1, 2].map(|tensor| {
            ColumnMajor::of(tensors[tensor].layout(), told[tensor], &[dense_axes[tensor]])
        });
        let [Some(left), Some(right), Some(output)] = stored else { return Ok(None) };

        let mut loops = merged((0..problem.depth()).map(|axis| Axis {
            size: problem.output.layout.shape()[axis],
            strides:
                tensors.each_ref().map(Staging::layout).map(|layout| {
                    if layout.shape()[axis] == 1 { 0 } else { layout.strides()[axis] }
                }),
        }));
        let longest = (0..loops.len()).max_by_key(|&axis| loops[axis].size);
        let batch = longest.map_or(Axis::SINGLE, |axis| loops.remove(axis));
        let fusion =
            if fuses { Fusion::new(problem, product, &tensors[2], sizes[n])? } else { None };
        let matrices = [left, right, output];
        Ok((fusion.is_some() == fuses).then_some(Self { tensors, matrices, batch, loops, fusion }))
    }

    pub(crate) fn alignments(&self) -> [usize; 3] {
        [0, 1, 2]
            .map(|tensor| alignment(self.tensors[tensor].operand(), Some(self.matrices[tensor])))
    }

    pub(crate) fn stagings(&self) -> impl Iterator<Item = &Staging> {
        self.tensors
            .iter()
            .chain(self.fusion.iter().flat_map(|fusion| fusion.vectors.iter().flatten()))
    }

    /// The bytes of the repacked matrices.
    pub(crate) fn repacked_bytes(&self) -> usize {
        let layouts =
            self.tensors.iter().filter(|staging| !staging.is_direct()).map(Staging::layout);
        layouts.fold(0, |sum, layout| sum.saturating_add(layout.extent() * layout.dtype().size()))
    }

    fn has_short_launches(&self, problem: &Problem) -> bool {
        let launches = self.loops.iter().map(|axis| axis.size as f64).product::<f64>();
        launches > 4.0 && problem.operations() / launches < 16.0 * OPERATIONS_PER_LAUNCH
    }

    /// Whether this padded route should beat `own`, the route with the fewest copies: its faster
    /// kernel has to save more time than its extra copies take.
    fn pays(&self, problem: &Problem, own: &Self) -> bool {
        // The wider the loads that `own` is left with, the less there is to gain.
        let widths = own
            .tensors
            .iter()
            .zip(own.matrices)
            .map(|(staging, stored)| width(staging.operand(), stored));
        let operations_per_byte = if widths.min() <= Some(2) { 60.0 } else { 200.0 };
        let bytes = self.repacked_bytes().saturating_sub(own.repacked_bytes());
        let copies = self
            .tensors
            .iter()
            .zip(&own.tensors)
            .filter(|(new, old)| new.is_direct() != old.is_direct());
        problem.operations()
            > operations_per_byte * bytes as f64 + OPERATIONS_PER_LAUNCH * copies.count() as f64
    }
}

fn has_one_batch_stride(layout: &Layout) -> bool {
    let (shape, strides) = (layout.shape(), layout.strides());
    (1..shape.len() - 2)
        .all(|axis| strides[axis].checked_mul(shape[axis]) == Some(strides[axis - 1]))
}

/// A dense copy with matrices of at least `sizes`.
fn repacked(
    operand: Operand,
    dtype: DType,
    mut sizes: [usize; 2],
    dense_axis: usize,
    packing: Packing,
) -> Result<Staging> {
    let own = operand.layout;
    let depth = own.shape().len() - 2;
    let mut shape = own.shape().to_vec();
    // A matrix that is only repeated along a batch axis is copied once.
    if packing != Packing::Gathered || has_one_batch_stride(&own) {
        (0..depth).filter(|&axis| own.strides()[axis] == 0).for_each(|axis| shape[axis] = 1);
    }
    let layout = Layout::strided(own.dtype(), &shape, own.strides())?;
    let grain = if sizes[dense_axis] * dtype.size() >= 8 * LINE { LINE } else { WIDE };
    if packing != Packing::Own || sizes[dense_axis] * dtype.size() >= LINE {
        sizes[dense_axis] = sizes[dense_axis].next_multiple_of(grain / dtype.size());
    }
    shape[depth..].copy_from_slice(&[sizes[1 - dense_axis], sizes[dense_axis]]);
    let axes: Vec<_> = (0..depth).chain([depth + 1 - dense_axis, depth + dense_axis]).collect();
    let temporary = Layout::contiguous(dtype, &shape)?.permute(&axes)?;
    Ok(Staging::through(Operand { layout, ..operand }, temporary))
}

impl Fusion {
    /// What cuBLAS can apply of the epilogue, or `None` if it must all be left to our kernel.
    /// `width` is n with any padding.
    fn new(
        problem: &Problem,
        product: Product,
        output: &Staging,
        width: usize,
    ) -> Result<Option<Self>> {
        let (input, dtype) = (problem.dtype(), problem.output.layout.dtype());
        let n = problem.sizes()[1];
        let is_native = dtype == problem.accumulator()
            || if is_fp8(input) { dtype != F64 } else { dtype == input && input != I8 };
        let residual = problem.inputs[RESIDUAL].filter(|_| product.adds);
        let addend = match residual {
            _ if !product.adds => Addend::None,
            None if output.is_direct() => Addend::InPlace,
            Some(residual)
                if residual.layout == *output.layout()
                    && residual.alignment >= output.operand().alignment.min(WIDE) =>
            {
                Addend::Residual
            }
            _ => Addend::Copied,
        };
        let adds_alike = !product.adds
            || !is_fp8(dtype) && residual.is_none_or(|residual| residual.layout.dtype() == dtype);
        // cuBLAS's tanh is accurate to only 11 bits, so its GELU is used for outputs of at most 16
        // bits.
        let activation = product.activation.filter(|&activation| {
            input != I8
                && (activation == Activation::Relu
                    || activation == Activation::GeluTanh && dtype.size() <= 2)
        });
        let is_late = activation != product.activation;
        if !is_native || !adds_alike || product.scales_integers || is_late && is_fp8(dtype) {
            return Ok(None);
        }

        let bias_type = if is_fp8(input) && dtype != F16 { BF16 } else { dtype };
        let (mut vectors, mut outer_scales) = ([None; 4], None);
        if let Some((order, stagings)) = self::outer_scales(problem, width) {
            [vectors[order[0]], vectors[order[1]]] = stagings.map(Some);
            outer_scales = Some(order);
        }
        for (vector, place) in vectors.iter_mut().zip(VECTORS).filter(|(own, _)| own.is_none()) {
            let Some(term @ Operand { layout, .. }) = problem.inputs[place] else { continue };
            let is_row = layout.extent() == n && (n == 1 || layout.strides().last() == Some(&1));
            let (suits, wanted, [len, told]) = match place {
                BIAS => (is_row && input != I8, bias_type, [n, width]),
                OUTPUT_SCALE => (layout.extent() == 1 && is_fp8(dtype), F32, [1, 1]),
                _ => (layout.extent() == 1 && is_fp8(input), F32, [1, 1]),
            };
            if !suits || layout.dtype() != wanted {
                return Ok(None);
            }
            let own = Operand { layout: Layout::contiguous(wanted, &[len])?, ..term };
            *vector = Some(Staging::exactly(own, Layout::contiguous(wanted, &[told])?));
        }
        Ok(Some(Self { addend, vectors, outer_scales, activation }))
    }
}

/// For an fp8 product of two matrices whose scales are not both single: the places in [`VECTORS`] of
/// the scale for each column and of that for each row, and how each becomes a vector of f32.
fn outer_scales(problem: &Problem, width: usize) -> Option<([usize; 2], [Staging; 2])> {
    let scales = [problem.inputs[SCALES[0]]?, problem.inputs[SCALES[1]]?];
    let is_single = scales.iter().all(|scale| scale.layout.extent() == 1);
    let output = problem.output.layout.dtype();
    if is_single || !is_fp8(problem.dtype()) || is_fp8(output) || problem.depth() > 0 {
        return None;
    }
    let along = |Operand { layout, alignment }: Operand, axis: usize, len: usize| {
        let (shape, strides) = (layout.shape(), layout.strides());
        let repeats = shape[1 - axis] == 1 || strides[1 - axis] == 0;
        let own = Layout::strided(layout.dtype(), &[shape[axis]], &[strides[axis]]).ok()?;
        // A whole number of the widest loads, so that none can reach past it.
        let wanted = Layout::contiguous(F32, &[len.next_multiple_of(WIDE / F32.size())]).ok()?;
        let suits = repeats && layout.dtype() == F32;
        suits.then(|| Staging::exactly(Operand { layout: own, alignment }, wanted))
    };
    [[1, 0], [0, 1]].into_iter().find_map(|[of_columns, of_rows]| {
        let stagings =
            [along(scales[of_columns], 1, width)?, along(scales[of_rows], 0, problem.sizes()[0])?];
        Some(([1 + of_columns, 1 + of_rows], stagings))
    })
}

#[cfg(test)]
mod tests {
    use cutwater_testing::sample::Choices;

    use super::*;
    use crate::{
        batch::offsets,
        problem::{
            A, B, INPUTS,
            tests::{dense, problem},
        },
    };

    fn all_routes(a: Layout, b: Layout, output: Layout) -> Vec<(String, Route)> {
        routes(&problem(a, b, output).unwrap().unwrap(), Product::default(), Settings::default())
    }

    #[test]
    fn cublas_is_told_of_no_memory_that_a_tensor_lacks() {
        let mut choices = Choices::new(2);
        for _ in 0..2000 {
            let [p, q, m, n, k] = [(); 5].map(|()| choices.pick(&[1, 2, 7, 8, 9]));
            let (input, output) =
                choices.pick(&[(BF16, BF16), (F8E4M3, F16), (F32, F16), (I8, I32)]);
            let shapes = [(input, [p, q, m, k]), (input, [1, q, k, n]), (output, [p, q, m, n])];
            let [a, b, output] =
                shapes.map(|(dtype, shape)| choices.layout(dtype, &shape).unwrap());
            let routes = all_routes(a, b, output);
            assert!(!routes.is_empty(), "{a}, {b}, {output}");
            for (name, route) in routes {
                let axes = [&route.loops[..], &[route.batch]].concat();
                let last = offsets(&axes).last().unwrap();
                for (tensor, ColumnMajor { rows, columns, leading, .. }) in
                    route.matrices.into_iter().enumerate()
                {
                    let end = last[tensor] + (columns - 1) * leading + rows;
                    assert!(
                        end <= route.tensors[tensor].layout().extent(),
                        "{name}: {a}, {b}, {output}"
                    );
                }
            }
        }
    }

    #[test]
    fn odd_sizes_are_repacked_where_that_pays() {
        let first = |[m, n, k]: [usize; 3]| {
            let weight = dense(&[n, k]).permute(&[1, 0]).unwrap();
            let (name, route) = all_routes(dense(&[m, k]), weight, dense(&[m, n])).swap_remove(0);
            (name, route.tensors.map(|staging| !staging.is_direct()))
        };
        assert_eq!(first([2048, 30_001, 1024]), ("padded".into(), [false, true, true]));
        assert_eq!(first([2048, 2048, 1001]), ("padded".into(), [true, true, false]));
        assert_eq!(first([2047, 2048, 1024]).1, [false; 3]);
        assert_eq!(first([31, 33, 35]).1, [false; 3]);
        assert_eq!(first([1, 4096, 4097]).1, [false; 3]);
    }

    #[test]
    fn a_scale_for_each_row_and_column_is_left_to_cublas() {
        let first = |of_a: &[usize], of_b: &[usize]| {
            let factor = |shape: &[usize]| Layout::contiguous(F8E4M3, shape).unwrap();
            let mut inputs = [None; INPUTS];
            inputs[A] = Some(factor(&[32, 64]));
            inputs[B] = factor(&[48, 64]).permute(&[1, 0]).ok();
            [inputs[SCALES[0]], inputs[SCALES[1]]] =
                [of_a, of_b].map(|shape| Layout::contiguous(F32, shape).ok());
            let inputs = inputs.map(|input| input.map(Operand::aligned));
            let problem =
                Problem::new(&inputs, Operand::aligned(dense(&[32, 48]))).unwrap().unwrap();
            let (_, route) =
                routes(&problem, Product::default(), Settings::default()).swap_remove(0);
            route
                .fusion
                .map(|own| (own.outer_scales, own.vectors.iter().flatten().all(Staging::is_direct)))
        };
        assert_eq!(first(&[32, 1], &[48]), Some((Some([2, 1]), true)));
        assert_eq!(first(&[48], &[32, 1]), Some((Some([1, 2]), true)));
        assert_eq!(first(&[], &[48]), Some((Some([2, 1]), false)));
        assert_eq!(first(&[], &[]), Some((None, true)));
        assert_eq!(first(&[48], &[48]), None);
        assert_eq!(first(&[32, 48], &[]), None);
    }

    #[test]
    fn many_small_launches_are_gathered_into_one() {
        let heads = dense(&[32, 64, 12, 64]).permute(&[0, 2, 1, 3]).unwrap();
        let keys = heads.permute(&[0, 1, 3, 2]).unwrap();
        let routes = all_routes(heads, keys, dense(&[32, 12, 64, 64]));
        let launches =
            |(name, route): &(String, Route)| (name.clone(), offsets(&route.loops).count());
        let expected = [("gathered".into(), 1), ("own".into(), 12)];
        assert_eq!(routes.iter().map(launches).collect::<Vec<_>>(), expected);
    }
}
