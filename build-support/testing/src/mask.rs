//! The mask of attention's dropout, which differs from library to library and so has to be observed.

use cutwater_core::{DType, Layout, Result, Stream, TensorBuf};

use crate::HostTensor;

/// Which weights attention keeps, as u8 of the shape `[batch, heads, queries, keys]`. Hidden ones
/// count as dropped.
///
/// `attend` is given contiguous inputs like these, with which its contiguous output shows the mask:
/// equal scores, and for values some columns of the identity matrix at a time.
pub fn observe_dropout(
    stream: &Stream,
    [queries, keys, values]: [&Layout; 3],
    attend: impl Fn([&TensorBuf; 3]) -> Result<TensorBuf>,
) -> Result<HostTensor> {
    let one = HostTensor::repeating(*values, [1.0].into_iter()).bytes;
    let filled = |like: &Layout, is_one: &dyn Fn(usize) -> bool| {
        let layout = Layout::contiguous(like.dtype(), like.shape())?;
        let element = |number| if is_one(number) { [one[0], one[1]] } else { [0; 2] };
        let bytes: Vec<_> = (0..layout.extent()).flat_map(element).collect();
        Ok::<_, cutwater_core::Error>(TensorBuf::new(stream.upload(&bytes)?, layout)?)
    };
    let (length, width) = (values.shape()[2], values.shape()[3]);
    let layout = Layout::contiguous(DType::U8, &[&queries.shape()[..3], &[length]].concat())?;
    let (zeroes, mut bytes) =
        ([queries, keys].map(|like| filled(like, &|_| false)), vec![0; layout.extent()]);
    let [queries, keys] = zeroes;
    let (queries, keys) = (queries?, keys?);
    for first in (0..length).step_by(width.max(1)) {
        let values = filled(values, &|number| number / width % length == first + number % width)?;
        let output = stream.download_tensor::<u8>(&attend([&queries, &keys, &values])?)?;
        for (number, element) in output.chunks(2).enumerate() {
            let (row, key) = (number / width, first + number % width);
            if key < length {
                bytes[row * length + key] = u8::from(element != [0, 0]);
            }
        }
    }
    Ok(HostTensor { layout, bytes })
}
