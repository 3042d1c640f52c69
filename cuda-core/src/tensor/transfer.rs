//! Copies between tensors with any strides and row-major values on the host.
//!
//! Only a tensor's own elements cross the bus. Where it has gaps, pitched copies on the device
//! move them to or from a packed buffer. Putting them in row-major order is left to the host.

use std::ops::Range;

use super::{AsTensor, TensorBuf, TensorMut, check_element};
use crate::{Layout, Result, Rows, Scalar, Stream, error, order::check_device, transfer::host_vec};

impl Stream {
    /// A contiguous tensor of this `shape`, with a copy of the row-major values in `host`.
    #[doc(alias = "from_slice")]
    pub fn upload_tensor<T: Scalar>(&self, host: &[T], shape: &[usize]) -> Result<TensorBuf> {
        let layout = Layout::contiguous(T::DTYPE, shape)?;
        check_fills(host, &layout)?;
        Ok(TensorBuf::new(self.upload(host)?, layout)?)
    }

    /// Copies the row-major values in `host` into a tensor with any strides, and leaves its gaps
    /// alone. `T` is the tensor's type, or `u8` for the bytes of any type.
    pub fn upload_tensor_into<T: Scalar>(&self, host: &[T], to: &mut TensorMut<'_>) -> Result<()> {
        check_element::<T>(&to.layout)?;
        check_fills(host, &to.layout)?;
        let packing = Packing::of(&to.layout);
        let mut bytes: &[u8] = bytemuck::cast_slice(host);
        let mut reordered;
        if !packing.is_row_major() {
            reordered = host_vec(bytes.len())?;
            for (place, value) in packing.places().zip(bytes.chunks(packing.element_bytes)) {
                reordered[place].copy_from_slice(value);
            }
            bytes = &reordered;
        }
        if packing.has_no_gaps() {
            return self.upload_into(bytes, &mut *to.memory.slice_mut(..bytes.len())?);
        }
        let packed = self.upload(bytes)?;
        packing.copies().try_for_each(|([in_tensor, in_packed], rows)| {
            let rows = Rows { from_pitch: rows.to_pitch, to_pitch: rows.from_pitch, ..rows };
            self.copy_rows(
                &*packed.slice(in_packed..)?,
                &mut *to.memory.slice_mut(in_tensor..)?,
                rows,
            )
        })
    }

    /// Waits for the work that writes a tensor with any strides, and returns its values in
    /// row-major order. `T` is the tensor's type, or `u8` for the bytes of any type.
    #[doc(alias = "to_vec", alias = "tolist")]
    pub fn download_tensor<T: Scalar>(&self, from: &dyn AsTensor) -> Result<Vec<T>> {
        let from = from.as_input();
        check_element::<T>(&from.layout)?;
        self.require_eager("a download")?;
        check_device(self, from.memory.device())?;
        let mut host = host_vec(byte_count(&from.layout) / size_of::<T>())?;
        let (packing, bytes) = (Packing::of(&from.layout), bytemuck::cast_slice_mut(&mut host));

        let mut gathered = None;
        if !packing.has_no_gaps() {
            let packed = gathered.insert(self.alloc::<u8>(packing.packed_bytes)?);
            for ([in_tensor, in_packed], rows) in packing.copies() {
                let (from, mut to) =
                    (from.memory.slice(in_tensor..)?, packed.slice_mut(in_packed..)?);
                self.copy_rows(&from, &mut to, rows)?;
            }
        }
        let packed = gathered.as_deref().unwrap_or(&from.memory).slice(..packing.packed_bytes)?;
        if packing.is_row_major() {
            self.download_into(&packed, bytes)?;
        } else {
            let packed = self.download(&packed)?;
            for (place, value) in packing.places().zip(bytes.chunks_mut(packing.element_bytes)) {
                value.copy_from_slice(&packed[place]);
            }
        }
        Ok(host)
    }

    /// A vector of the integers in `range`, such as `0..512u32`. They are uploaded from the host.
    #[doc(alias = "iota")]
    pub fn arange<T: Scalar>(&self, range: Range<T>) -> Result<TensorBuf>
    where
        Range<T>: Iterator<Item = T>,
    {
        let mut host = host_vec(range.size_hint().0)?;
        host.iter_mut().zip(range).for_each(|(slot, number)| *slot = number);
        self.upload_tensor(&host, &[host.len()])
    }
}

/// The bytes of all elements, counting each repeat. A layout is checked to keep that in an `isize`.
fn byte_count(layout: &Layout) -> usize {
    layout.count() * layout.dtype().size()
}

fn check_fills<T: Scalar>(host: &[T], layout: &Layout) -> Result<()> {
    match byte_count(layout) / size_of::<T>() {
        needed if needed == host.len() => Ok(()),
        needed => Err(error!(
            InvalidArgument,
            "the shape {:?} takes {needed} values of {}, and the host has {}; correct one of them",
            layout.shape(),
            T::DTYPE,
            host.len()
        )),
    }
}

/// An axis of more than one element.
#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    /// In bytes: in the tensor, and in the packed form.
    strides: [usize; 2],
}

/// How a tensor corresponds to its packed form, which has the elements in the order of the
/// tensor's memory, with no gaps, and only once where a stride of 0 repeats them.
struct Packing {
    element_bytes: usize,
    packed_bytes: usize,
    /// The tensor's axes, the last one first.
    axes: Vec<Axis>,
    /// How many bytes at a time are neighbours in both forms.
    run_bytes: usize,
    /// The axes that lead from one such run to the others.
    between_runs: Vec<Axis>,
}

impl Packing {
    fn of(layout: &Layout) -> Self {
        let element_bytes = layout.dtype().size();
        let is_empty = layout.extent() == 0;
        let mut axes: Vec<_> = (layout.shape().iter().zip(layout.strides()).rev())
            .filter(|&(&size, _)| size > 1 && !is_empty)
            .map(|(&size, &stride)| Axis { size, strides: [stride * element_bytes, 0] })
            .collect();
        let mut fastest_first: Vec<_> =
            axes.iter_mut().filter(|axis| axis.strides[0] > 0).collect();
        fastest_first.sort_by_key(|axis| axis.strides[0]);

        let mut packed_bytes = if is_empty { 0 } else { element_bytes };
        let (mut run_bytes, mut between_runs) = (packed_bytes, Vec::<Axis>::new());
        for axis in fastest_first {
            axis.strides[1] = packed_bytes;
            packed_bytes *= axis.size;
            match between_runs.last_mut() {
                None if axis.strides[0] == run_bytes => run_bytes = packed_bytes,
                Some(inner) if axis.strides[0] == inner.strides[0] * inner.size => {
                    inner.size *= axis.size;
                }
                _ => between_runs.push(*axis),
            }
        }
        Self { element_bytes, packed_bytes, axes, run_bytes, between_runs }
    }

    /// Whether the tensor's memory is its own packed form.
    fn has_no_gaps(&self) -> bool {
        self.between_runs.is_empty()
    }

    /// Whether the packed form has every element, in row-major order.
    fn is_row_major(&self) -> bool {
        let step = |stride, axis: &Axis| (axis.strides[1] == stride).then(|| stride * axis.size);
        self.axes.iter().try_fold(self.element_bytes, step).is_some()
    }

    /// Each element's bytes in the packed form, in row-major order.
    fn places(&self) -> impl Iterator<Item = Range<usize>> {
        offsets(self.axes.clone()).map(|[_, start]| start..start + self.element_bytes)
    }

    /// The pitched copies from the tensor to its packed form, with where each starts in both.
    fn copies(&self) -> impl Iterator<Item = ([usize; 2], Rows)> {
        let (mut others, len) = (self.between_runs.clone(), self.run_bytes);
        // One copy covers one axis, so the longest saves the most. Its rows must not overlap.
        let longest = (0..others.len())
            .filter(|&axis| others[axis].strides[0] >= len)
            .max_by_key(|&axis| others[axis].size);
        let Axis { size: count, strides: [from_pitch, to_pitch] } =
            longest.map_or(Axis { size: 1, strides: [len; 2] }, |axis| others.remove(axis));
        offsets(others).map(move |starts| (starts, Rows { count, len, from_pitch, to_pitch }))
    }
}

/// The offsets in both forms of every position along `axes`, of which the first varies fastest.
fn offsets(axes: Vec<Axis>) -> impl Iterator<Item = [usize; 2]> {
    let mut position = vec![0; axes.len()];
    std::iter::successors(Some([0; 2]), move |&previous: &[usize; 2]| {
        let mut offsets = previous;
        for (index, Axis { size, strides }) in position.iter_mut().zip(&axes) {
            if *index + 1 < *size {
                *index += 1;
                return Some([0, 1].map(|form| offsets[form] + strides[form]));
            }
            offsets = [0, 1].map(|form| offsets[form] - *index * strides[form]);
            *index = 0;
        }
        None
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::DType;

    #[test]
    fn packing_reaches_the_elements_of_any_layout_and_nothing_else() {
        let mut rng = StdRng::seed_from_u64(1);
        for _ in 0..3000 {
            let axes = (0..rng.random_range(0..5)).map(|_| {
                (
                    rng.random_range(1..5usize),
                    [0, 1, 2, 3, 4, 6, 12, 40][rng.random_range(0..8usize)],
                )
            });
            let (shape, strides): (Vec<usize>, Vec<usize>) = axes.unzip();
            let packing = Packing::of(&Layout::strided(DType::U16, &shape, &strides).unwrap());
            // Each packed byte holds the place in the tensor that it came from.
            let mut packed = vec![None; packing.packed_bytes];
            for ([from, to], rows) in packing.copies() {
                assert!(rows.from_pitch.min(rows.to_pitch) >= rows.len);
                for (row, byte) in (0..rows.count * rows.len).map(|n| (n / rows.len, n % rows.len))
                {
                    let source = from + row * rows.from_pitch + byte;
                    assert_eq!(packed[to + row * rows.to_pitch + byte].replace(source), None);
                }
            }
            let starts = shape.iter().zip(&strides).fold(vec![0], |starts, (&size, &stride)| {
                starts
                    .iter()
                    .flat_map(|start| (0..size).map(move |i| start + 2 * i * stride))
                    .collect()
            });
            let expected: Vec<_> = starts.iter().flat_map(|&at| [Some(at), Some(at + 1)]).collect();
            let found: Vec<_> = packing.places().flat_map(|place| packed[place].to_vec()).collect();
            assert_eq!(found, expected, "{shape:?} {strides:?}");
            assert!(!packing.is_row_major() || packed == expected);
            assert!(
                !packing.has_no_gaps() || packed.iter().copied().eq((0..packed.len()).map(Some))
            );
        }
    }

    #[test]
    fn columns_of_a_batch_of_matrices_take_one_copy() {
        let columns = Layout::strided(DType::F32, &[8, 100, 512], &[307_200, 3072, 1]).unwrap();
        assert_eq!(Packing::of(&columns).copies().count(), 1);
    }
}
