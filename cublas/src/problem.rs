//! Checks the layouts of a product, and restates it in cuBLAS's column-major terms.

use cutwater_core::{DType, Layout, Result, error, internal};

/// cuBLAS counts sizes and leading dimensions in 32 bits.
const LARGEST: usize = i32::MAX as usize;

/// A column-major matrix as it lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stored {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    /// The distance between columns.
    pub(crate) leading: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Operand {
    pub(crate) stored: Stored,
    pub(crate) transposed: bool,
}

/// `output = left × right`, all column-major.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Product {
    pub(crate) dtype: DType,
    pub(crate) left: Operand,
    pub(crate) right: Operand,
    pub(crate) output: Stored,
    /// Whether `left` is the caller's B. A row-major C is the column-major Cᵀ = Bᵀ × Aᵀ.
    pub(crate) swapped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Problem {
    /// The output has no elements.
    Nothing,
    /// Each element is a sum of no terms.
    Zeroes(Stored),
    Product(Product),
}

/// The shape of `a × b`.
pub(crate) fn output_shape(a: &Layout, b: &Layout) -> Result<[usize; 2]> {
    match (a.shape(), b.shape()) {
        (&[m, k], &[same_k, n]) if k == same_k => Ok([m, n]),
        (a, b) => Err(error!(
            InvalidArgument,
            "cannot multiply shapes {a:?} and {b:?}; they must be [m, k] and [k, n], and \
             `Layout::permute` transposes"
        )),
    }
}

impl Problem {
    pub(crate) fn new(a: &Layout, b: &Layout, c: &Layout) -> Result<Self> {
        let shape = output_shape(a, b)?;
        if c.shape() != shape {
            return Err(error!(
                InvalidArgument,
                "C is {c}, but the product has shape {shape:?}; make them agree"
            ));
        }
        let dtype = a.dtype();
        if !matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
            || [b, c].iter().any(|x| x.dtype() != dtype)
        {
            let (b, c) = (b.dtype(), c.dtype());
            return Err(error!(
                Unsupported,
                "cannot multiply {dtype} by {b} into {c}; use one of f32, f16 and bf16 for all three"
            ));
        }
        if c.extent() == 0 {
            return Ok(Self::Nothing);
        }
        internal::check_output("C", c)?;
        let Operand { stored: output, transposed: swapped } = operand("C", c)?;
        if a.extent() == 0 {
            return Ok(Self::Zeroes(output));
        }
        let (a, b) = (operand("A", a)?, operand("B", b)?);
        let flip = |x: Operand| Operand { transposed: !x.transposed, ..x };
        let (left, right) = if swapped { (flip(b), flip(a)) } else { (a, b) };
        Ok(Self::Product(Product { dtype, left, right, output, swapped }))
    }
}

/// The size and the stride of each axis of a matrix.
fn axes(matrix: &Layout) -> [(usize, usize); 2] {
    [0, 1].map(|axis| (matrix.shape()[axis], matrix.strides()[axis]))
}

fn operand(role: &str, matrix: &Layout) -> Result<Operand> {
    // The stride of an axis of size 1 is never taken, so it may be anything.
    let column_major = |(rows, step), (columns, stride)| {
        let leading = if columns == 1 { rows } else { stride };
        ((rows == 1 || step == 1) && leading >= rows).then_some(Stored { rows, columns, leading })
    };
    let [first, second] = axes(matrix);
    let row_major = column_major(second, first).map(|stored| Operand { stored, transposed: true });
    let Some(operand) = row_major
        .or(column_major(first, second).map(|stored| Operand { stored, transposed: false }))
    else {
        return Err(error!(
            Unsupported,
            "{role} is {matrix}, but cuBLAS needs one stride of 1 and the other at least a row or \
             column long; copy it to a contiguous buffer"
        ));
    };
    if operand.stored.leading.max(operand.stored.columns) > LARGEST {
        return Err(error!(
            Unsupported,
            "{role} is {matrix}, but sizes and strides end at {LARGEST}; split the product"
        ));
    }
    Ok(operand)
}

#[cfg(test)]
mod tests {
    use cutwater_core::ErrorKind::*;
    use cutwater_testing::{
        assert_refused, random_indices,
        reference::{indices, offset},
    };

    use super::*;

    fn matrix(shape: [usize; 2], strides: [usize; 2]) -> Layout {
        Layout::strided(DType::F32, &shape, &strides).unwrap()
    }

    fn dense(rows: usize, columns: usize) -> Layout {
        matrix([rows, columns], [columns, 1])
    }

    /// Whatever is accepted, cuBLAS must address exactly the elements that the layouts name.
    #[test]
    fn the_column_major_form_addresses_the_same_elements() {
        let mut accepted = 0;
        for [m, n, k, strides @ ..] in random_indices(1, [3, 3, 3, 5, 5, 5, 5, 5, 5]).take(100_000)
        {
            let [m, n, k] = [m + 1, n + 1, k + 1];
            let a = matrix([m, k], [strides[0], strides[1]]);
            let b = matrix([k, n], [strides[2], strides[3]]);
            let c = matrix([m, n], [strides[4], strides[5]]);
            let Ok(Problem::Product(product)) = Problem::new(&a, &b, &c) else { continue };
            accepted += 1;
            let output = Operand { stored: product.output, transposed: false };
            let [first, second] = if product.swapped { [b, a] } else { [a, b] };
            for (layout, Operand { stored, transposed }) in
                [(first, product.left), (second, product.right), (c, output)]
            {
                assert!(stored.leading >= stored.rows);
                assert_eq!(stored.rows * stored.columns, layout.shape().iter().product::<usize>());
                for [i, j] in indices(&layout) {
                    let (row, column) = if transposed != product.swapped { (j, i) } else { (i, j) };
                    assert!(row < stored.rows && column < stored.columns, "{layout}");
                    assert_eq!(row + column * stored.leading, offset(&layout, &[i, j]), "{layout}");
                }
            }
        }
        assert!(accepted > 5000, "{accepted}");
    }

    #[test]
    fn empty_products_need_no_multiplication() {
        assert_eq!(
            Problem::new(&dense(0, 3), &dense(3, 2), &dense(0, 2)).unwrap(),
            Problem::Nothing
        );
        let zeroes = Problem::new(&dense(3, 0), &dense(0, 2), &matrix([3, 2], [5, 1])).unwrap();
        assert_eq!(zeroes, Problem::Zeroes(Stored { rows: 2, columns: 3, leading: 5 }));
    }

    #[test]
    fn bad_layouts_are_refused_with_their_numbers() {
        let (a, b, c) = (dense(2, 3), dense(3, 4), dense(2, 4));
        assert_refused(Problem::new(&a, &c, &c), InvalidArgument, &["[2, 3]", "[2, 4]"]);
        assert_refused(Problem::new(&a, &b, &b), InvalidArgument, &["[3, 4]", "[2, 4]"]);
        assert_refused(
            Problem::new(&a, &b, &matrix([2, 4], [3, 1])),
            InvalidArgument,
            &["share memory"],
        );
        assert_refused(
            Problem::new(&a, &b, &matrix([2, 4], [0, 1])),
            InvalidArgument,
            &["share memory"],
        );
        assert_refused(
            Problem::new(&matrix([2, 3], [6, 2]), &b, &c),
            Unsupported,
            &["A is", "[6, 2]"],
        );
        assert_refused(
            Problem::new(&a, &matrix([3, 4], [1 << 31, 1]), &c),
            Unsupported,
            &["B is", "2147483647"],
        );
        let halves = Layout::contiguous(DType::F16, &[3, 4]).unwrap();
        assert_refused(Problem::new(&a, &halves, &c), Unsupported, &["f32 by f16"]);
        let vector = Layout::contiguous(DType::F32, &[3]).unwrap();
        assert_refused(Problem::new(&a, &vector, &c), InvalidArgument, &["[3]"]);
    }
}
