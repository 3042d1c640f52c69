//! The problems that cuBLAS is trusted with. It accepts larger ones, and some of its kernels then
//! write to other buffers or read the wrong elements.

use cutwater_core::Layout;

use crate::{
    problem::{Dimension, Problem},
    route::{ColumnMajor, Route},
};

/// The most elements from the start of a tensor to its end. Some kernels keep offsets in signed
/// 32-bit numbers; the margin is for the tiles that reach past a matrix's edge.
pub(crate) const MOST_SPAN: usize = (1 << 31) - (1 << 20);
/// Kernels also step through a tile's rows by offsets in bytes, so for this many adjacent rows
/// `MOST_SPAN` counts bytes. No tile has more than half as many. With an epilogue it counts bytes
/// for the whole matrix.
const TILE_ROWS: usize = 512;
/// The most matrices in one call. Kernels give each matrix its own layer of the launch grid, and
/// CUDA allows no more layers than this.
pub(crate) const MOST_BATCH: usize = 65_535;
/// The longest side of an output that cuBLAS applies a bias, a scale or an activation to. This is a
/// precaution, for kernels that give each tile of 8 its own row of the launch grid.
const MOST_FUSED_SIDE: usize = 65_535 * 8;
/// The same for the distance between a matrix's rows. With 14,913,081, which also brought the matrix to
/// 2³¹ bytes, cuBLAS 13.1 left the bias and the activation out and reported nothing.
const MOST_FUSED_LEADING: usize = 1 << 22;

/// Whether `route` leaves cuBLAS an epilogue that no halving would bring inside the envelope.
pub(crate) fn forbids_fusion(route: &Route) -> bool {
    let is_far = |matrix: &ColumnMajor| matrix.columns > 1 && matrix.leading > MOST_FUSED_LEADING;
    has_fused_epilogue(route) && route.matrices.iter().any(is_far)
}

fn has_fused_epilogue(route: &Route) -> bool {
    route.fusion.as_ref().is_some_and(|fusion| {
        fusion.activation.is_some() || fusion.vectors.iter().any(Option::is_some)
    })
}

/// The dimension to halve if `route` would give cuBLAS a problem outside the envelope.
pub(crate) fn excess(problem: &Problem, route: &Route) -> Option<Dimension> {
    if route.batch.size > MOST_BATCH {
        return batch(problem).max_by_key(|&dimension| problem.size(dimension));
    }
    excess_span(problem, route)
        .or_else(|| excess_tile(problem, route))
        .or_else(|| excess_fusion(problem, route))
}

fn batch(problem: &Problem) -> impl Iterator<Item = Dimension> + use<> {
    (0..problem.depth()).map(Dimension::Output)
}

/// The dimensions of the left, right and output matrices.
fn matrices(problem: &Problem) -> [[Dimension; 2]; 3] {
    let (m, n, k) = (problem.rows(), problem.columns(), Dimension::Sum);
    [[m, k], [k, n], [m, n]]
}

fn excess_span(problem: &Problem, route: &Route) -> Option<Dimension> {
    let mut tensors = route.tensors.iter().zip(matrices(problem));
    let (staging, matrix) = tensors.find(|(tensor, _)| tensor.layout().extent() > MOST_SPAN)?;
    let layout: &Layout = staging.layout();
    let gain = |&(axis, dimension): &(usize, Dimension)| match staging.is_direct() {
        true => (layout.shape()[axis] - 1) * layout.strides()[axis],
        // A copy has no gaps, so halving any axis shrinks it. Padding does not count towards an
        // axis's size, since halving does not remove it.
        false => layout.shape()[axis].min(problem.size(dimension)),
    };
    batch(problem).chain(matrix).enumerate().max_by_key(gain).map(|(_, dimension)| dimension)
}

fn excess_tile(problem: &Problem, route: &Route) -> Option<Dimension> {
    let most_rows = if has_fused_epilogue(route) { usize::MAX } else { TILE_ROWS };
    matrices(problem).into_iter().enumerate().find_map(|(place, matrix)| {
        let ColumnMajor { columns, leading, dense_axis, .. } = route.matrices[place];
        let size = route.tensors[place].layout().dtype().size();
        let is_past = columns > 1 && columns.min(most_rows) * leading * size > MOST_SPAN;
        // Rows that are only padding cannot be halved, but shorter rows lie closer together.
        let [across, along] = [matrix[1 - dense_axis], matrix[dense_axis]];
        is_past.then(|| if problem.size(across) > 1 { across } else { along })
    })
}

fn excess_fusion(problem: &Problem, route: &Route) -> Option<Dimension> {
    let mut sides = [problem.rows(), problem.columns()].into_iter();
    sides.find(|&side| has_fused_epilogue(route) && problem.size(side) > MOST_FUSED_SIDE)
}

#[cfg(test)]
mod tests {
    use cutwater_core::DType::BF16;
    use cutwater_planning::Settings;

    use super::*;
    use crate::{
        problem::{
            Product,
            tests::{dense, problem},
        },
        route::routes,
    };

    fn halved(a: Layout, b: Layout, output: Layout) -> Option<Dimension> {
        let problem = problem(a, b, output).unwrap().unwrap();
        excess(&problem, &routes(&problem, Product::default(), Settings::default())[0].1)
    }

    fn strided(shape: &[usize], strides: &[usize]) -> Layout {
        Layout::strided(BF16, shape, strides).unwrap()
    }

    #[test]
    fn a_span_past_32_bits_is_halved_along_the_axis_that_makes_it() {
        let [rows, sum] = [Dimension::Output(0), Dimension::Sum].map(Some);
        let far_outputs = strided(&[33, 1], &[150_994_944, 1]);
        assert_eq!(halved(dense(&[33, 5]), dense(&[5, 1]), far_outputs), rows);
        let far_rows = strided(&[3, 64], &[1_342_177_280, 1]);
        assert_eq!(halved(far_rows, dense(&[64, 32]), dense(&[3, 32])), rows);
        let long = 1_466_666_664;
        assert_eq!(halved(dense(&[1, 3]), dense(&[3, long]), dense(&[1, long])), sum);
        let far_matrices = strided(&[2, 8, 8], &[1 << 31, 8, 1]);
        assert_eq!(halved(dense(&[2, 8, 8]), far_matrices, dense(&[2, 8, 8])), rows);
    }

    #[test]
    fn the_rows_of_a_tile_span_under_31_bits_of_bytes() {
        let apart = |rows, stride| {
            halved(strided(&[rows, 64], &[stride, 1]), dense(&[64, 32]), dense(&[rows, 32]))
        };
        let most = MOST_SPAN / 4;
        assert_eq!([apart(2, most), apart(16, most / 8), apart(1000, most / 256)], [None; 3]);
        assert_eq!([apart(2, most + 8), apart(16, most / 8 + 8)], [Some(Dimension::Output(0)); 2]);
    }

    #[test]
    fn a_fused_epilogue_ends_at_the_grids_limit() {
        let relu =
            Product { activation: Some(cutwater_core::Activation::Relu), ..Product::default() };
        let halved = |product, [m, n]: [usize; 2]| {
            let problem = problem(dense(&[m, 8]), dense(&[8, n]), dense(&[m, n])).unwrap().unwrap();
            excess(&problem, &routes(&problem, product, Settings::default())[0].1)
        };
        let [most, more] = [MOST_FUSED_SIDE, MOST_FUSED_SIDE + 8];
        assert_eq!([halved(relu, [most, 8]), halved(Product::default(), [more, 8])], [None; 2]);
        let sides = [0, 1].map(|axis| Some(Dimension::Output(axis)));
        assert_eq!([halved(relu, [more, 8]), halved(relu, [8, more])], sides);

        let is_forbidden = |leading| {
            let far = strided(&[8, 64], &[leading, 1]);
            let problem = problem(dense(&[2, 8]), far, dense(&[2, 64])).unwrap().unwrap();
            forbids_fusion(&routes(&problem, relu, Settings::default())[0].1)
        };
        assert_eq!([MOST_FUSED_LEADING, MOST_FUSED_LEADING + 8].map(is_forbidden), [false, true]);
    }

    #[test]
    fn logits_and_their_gradients_run_as_two_products_with_no_copy() {
        let (width, vocabulary) = (4096, 128_256);
        let weight = dense(&[vocabulary, width]);
        let dimensions = |tokens| {
            let (x, logits) = (dense(&[tokens, width]), dense(&[tokens, vocabulary]));
            let transposed = |layout: Layout| layout.permute(&[1, 0]).unwrap();
            [
                halved(x, transposed(weight), logits),
                halved(logits, weight, x),
                halved(transposed(logits), x, weight),
            ]
        };
        let rows = Dimension::Output(0);
        assert_eq!(dimensions(32_768), [rows, rows, Dimension::Sum].map(Some));
        assert_eq!(dimensions(16_384), [None; 3]);
    }

    #[test]
    fn a_batch_ends_at_the_grids_limit() {
        let batch =
            |count| halved(dense(&[count, 8, 8]), dense(&[count, 8, 8]), dense(&[count, 8, 8]));
        assert_eq!([batch(65_535), batch(65_536)], [None, Some(Dimension::Output(0))]);
    }
}
