//! The seeds of a call's dropout.
//!
//! Each head has one of its own, so that the parts of a halved call draw different masks. Our kernel
//! uses them all, and cuDNN the first of each part.

use cutwater_core::{DType, Layout, Result, Stream, Tensor, TensorBuf, View, internal::new_output};
use cutwater_kernels::{Draw, Expr, internal::seed_and_offset, map};

/// A head's seed, and its offset after it, each fill 16 bytes: cuDNN needs that alignment.
const WORDS: usize = 4;

/// Queues a table of i64, with the shape `[batch, heads, WORDS]`.
pub(super) fn table(stream: &Stream, draw: &Draw, [batch, heads]: [usize; 2]) -> Result<TensorBuf> {
    let [seed, offset] = seed_and_offset(draw)?;
    let own = Expr::<i64>::coordinate(0) * heads as i64 + Expr::coordinate(1) + &seed;
    let word = Expr::<i64>::coordinate(2).lt(WORDS as i64 / 2).select(own, &offset);
    new_output(stream, Layout::contiguous(DType::I64, &[batch, heads, WORDS])?, |table| {
        map(stream, word, table)
    })
}

/// The seed and the offset of the first head in a part of the table.
pub(super) fn first<'a>(table: &'a Tensor<'_>) -> Result<[View<'a, u8>; 2]> {
    let bytes = WORDS / 2 * size_of::<i64>();
    Ok([table.memory().slice(..bytes)?, table.memory().slice(bytes..2 * bytes)?])
}
