//! The shapes that indexed copies take, in either direction.

use cutwater_core::{Layout, Result, Tensor, error};

use crate::lines::{Shape, check_indices, len_of_axis};

/// More than any GPU holds. Strides of 0 can describe far more, which would run for years.
const MOST_ELEMENTS: u64 = 1 << 38;

/// The table's shape, with that of the indices in the place of `axis`.
pub(crate) fn of_slices(role: &str, table: &Layout, axis: usize, keys: &Layout) -> Result<Shape> {
    len_of_axis(role, table, axis)?;
    check_indices(keys)?;
    let (before, after) = (&table.shape()[..axis], &table.shape()[axis + 1..]);
    Ok([before, keys.shape(), after].into_iter().flatten().copied().collect())
}

/// Checks that each index has a line of the table to choose from.
pub(super) fn check_elements(role: &str, table: &Layout, axis: usize, keys: &Layout) -> Result<()> {
    len_of_axis(role, table, axis)?;
    check_indices(keys)?;
    let fits = |other: usize| other == axis || keys.shape()[other] <= table.shape()[other];
    if keys.shape().len() == table.shape().len() && (0..table.shape().len()).all(fits) {
        return Ok(());
    }
    Err(error!(
        InvalidArgument,
        "the indices are {keys} and {role} is {table}; give the indices as many axes, and no \
         greater size except along axis {axis}"
    ))
}

/// What is written through indices, repeated to fill the `shape` that they name.
pub(crate) fn broadcast_source<'a>(source: &Tensor<'a>, shape: &[usize]) -> Result<Tensor<'a>> {
    if shape.iter().fold(1u64, |all, &size| all.saturating_mul(size as u64)) > MOST_ELEMENTS {
        return Err(error!(
            InvalidArgument,
            "the indices name the shape {shape:?}, with more than 2^38 elements; leave out the axes \
             that only repeat them"
        ));
    }
    source.broadcast(shape).map_err(|_| {
        error!(
            InvalidArgument,
            "the source is {}; give it the shape {shape:?}, or one that broadcasts to that",
            source.layout()
        )
    })
}
