//! Checks the description of a convolution, and works out its output.

use cutwater_core::{DType, Layout, Result, error};

use crate::Convolution;

/// cuDNN keeps each size and stride in 32 bits, whatever its interface says.
const LARGEST: usize = i32::MAX as usize;

/// A checked convolution. Its three tensors are packed in the same order.
#[derive(Clone, Debug)]
pub(crate) struct Geometry {
    pub(crate) input: Layout,
    pub(crate) filter: Layout,
    pub(crate) output: Layout,
    pub(crate) stride: [usize; 2],
    pub(crate) padding: [usize; 2],
    pub(crate) dilation: [usize; 2],
}

type Packing = fn(DType, &[usize]) -> Result<Layout>;

impl Geometry {
    pub(crate) fn new(description: &Convolution) -> Result<Self> {
        let Convolution { input, filter, .. } = description;
        let dtype = input.dtype();
        if !matches!(dtype, DType::F32 | DType::F16 | DType::BF16) || filter.dtype() != dtype {
            return Err(error!(
                Unsupported,
                "cannot convolve {dtype} with {}; use one of f32, f16 and bf16 for both",
                filter.dtype()
            ));
        }
        let (&[batch, channels, height, width], &[features, filter_channels, rows, columns]) =
            (input.shape(), filter.shape())
        else {
            return Err(error!(
                InvalidArgument,
                "the input has shape {:?} and the filter {:?}; they must be [batch, channels, height, \
                 width] and [features, channels, height, width]",
                input.shape(),
                filter.shape()
            ));
        };
        if channels != filter_channels {
            return Err(error!(
                InvalidArgument,
                "the input has {channels} channels and the filter {filter_channels}; channels are axis \
                 1 of both shapes, in any memory order"
            ));
        }
        let stride = per_axis("stride", description.stride.as_deref(), 1)?;
        let padding = per_axis("padding", description.padding.as_deref(), 0)?;
        let dilation = per_axis("dilation", description.dilation.as_deref(), 1)?;
        let positions = |axis: usize, size: usize, taps: usize| {
            // Wider than `usize`, so that nothing wraps.
            let padded = size as u128 + 2 * padding[axis] as u128;
            let reach = taps.checked_sub(1).map(|gaps| gaps as u128 * dilation[axis] as u128 + 1);
            match reach.and_then(|reach| padded.checked_sub(reach)) {
                Some(room) if padded <= LARGEST as u128 => Ok(room as usize / stride[axis] + 1),
                _ => Err(error!(
                    InvalidArgument,
                    "a filter of {taps} taps with dilation {} does not fit a padded input of {padded}; \
                     it needs at least one tap, and an input that covers it and is at most {LARGEST}",
                    dilation[axis]
                )),
            }
        };
        let output_shape =
            [batch, features, positions(0, height, rows)?, positions(1, width, columns)?];

        let pack = shared_packing(input, filter)?;
        let [input, filter, output] = [input.shape(), filter.shape(), &output_shape].map(|shape| {
            let layout = pack(dtype, shape)?;
            if layout.extent() > LARGEST {
                return Err(error!(
                    Unsupported,
                    "{layout} has more than {LARGEST} elements; split the batch"
                ));
            }
            Ok(layout)
        });
        Ok(Self { input: input?, filter: filter?, output: output?, stride, padding, dilation })
    }
}

/// One value for each spatial axis, each at least `least`, which is also the default.
fn per_axis(name: &str, given: Option<&[usize]>, least: usize) -> Result<[usize; 2]> {
    let Some(given) = given else { return Ok([least; 2]) };
    match *given {
        [height, width] if given.iter().all(|value| (least..=LARGEST).contains(value)) => {
            Ok([height, width])
        }
        _ => Err(error!(
            InvalidArgument,
            "the {name} is {given:?}; give one value for the height and one for the width, each from \
             {least} to {LARGEST}"
        )),
    }
}

/// The memory order that both tensors have. Axes of size 1 can make a tensor fit either order;
/// where both do, the input's own strides decide.
fn shared_packing(input: &Layout, filter: &Layout) -> Result<Packing> {
    let mut packings: [Packing; 2] = [Layout::contiguous, Layout::channels_last];
    if *input != Layout::contiguous(input.dtype(), input.shape())? {
        packings.reverse();
    }
    let fits = |pack: Packing, tensor: &Layout| {
        pack(tensor.dtype(), tensor.shape()).is_ok_and(|packed| {
            let same = |axis: usize| {
                tensor.shape()[axis] == 1 || tensor.strides()[axis] == packed.strides()[axis]
            };
            tensor.extent() == 0 || (0..tensor.shape().len()).all(same)
        })
    };
    packings.into_iter().find(|&pack| fits(pack, input) && fits(pack, filter)).ok_or_else(|| {
        error!(
            Unsupported,
            "the input is {input} and the filter {filter}; both must be `Layout::contiguous` (NCHW) \
             or both `Layout::channels_last` (NHWC)"
        )
    })
}

#[cfg(test)]
mod tests {
    use cutwater_core::ErrorKind::*;
    use cutwater_testing::assert_refused;

    use super::*;

    fn nchw(shape: [usize; 4]) -> Layout {
        Layout::contiguous(DType::F16, &shape).unwrap()
    }

    fn nhwc(shape: [usize; 4]) -> Layout {
        Layout::channels_last(DType::F16, &shape).unwrap()
    }

    fn output(description: Convolution) -> Result<Layout> {
        Geometry::new(&description).map(|geometry| geometry.output)
    }

    #[test]
    fn the_output_has_the_usual_size() {
        let stem = Convolution::new(nhwc([2, 3, 224, 224]), nhwc([64, 3, 7, 7]));
        assert_eq!(output(stem.stride(&[2, 2]).padding(&[3, 3])).unwrap(), nhwc([2, 64, 112, 112]));
        let uneven = Convolution::new(nchw([1, 2, 10, 11]), nchw([5, 2, 3, 2]));
        assert_eq!(
            output(uneven.stride(&[1, 3]).padding(&[0, 1]).dilation(&[2, 4])).unwrap(),
            nchw([1, 5, 6, 3])
        );
    }

    #[test]
    fn axes_of_size_one_fit_either_order() {
        let order = |input, filter| output(Convolution::new(input, filter)).unwrap();
        assert_eq!(order(nhwc([2, 8, 5, 5]), nchw([4, 8, 1, 1])), nhwc([2, 4, 5, 5]));
        assert_eq!(order(nhwc([2, 1, 5, 5]), nchw([4, 1, 3, 3])), nhwc([2, 4, 3, 3]));
        assert_eq!(order(nchw([2, 1, 5, 5]), nhwc([4, 1, 3, 3])), nchw([2, 4, 3, 3]));
    }

    #[test]
    fn bad_descriptions_are_refused_with_their_numbers() {
        let with = |filter| Convolution::new(nchw([1, 2, 5, 5]), filter);
        let valid = || with(nchw([3, 2, 3, 3]));
        assert_refused(
            output(with(nchw([3, 4, 3, 3]))),
            InvalidArgument,
            &["2 channels", "filter 4"],
        );
        assert_refused(
            output(with(nchw([3, 2, 6, 3]))),
            InvalidArgument,
            &["6 taps", "input of 5"],
        );
        assert_refused(output(with(nchw([3, 2, 3, 0]))), InvalidArgument, &["0 taps"]);
        assert_refused(output(with(nhwc([3, 2, 3, 3]))), Unsupported, &["NCHW", "[18, 1, 6, 2]"]);
        assert_refused(
            output(with(Layout::contiguous(DType::F32, &[3, 2, 3, 3]).unwrap())),
            Unsupported,
            &["f16 with f32"],
        );
        assert_refused(
            output(with(Layout::contiguous(DType::F16, &[3, 2, 3]).unwrap())),
            InvalidArgument,
            &["[3, 2, 3]"],
        );
        assert_refused(output(valid().stride(&[0, 1])), InvalidArgument, &["stride is [0, 1]"]);
        assert_refused(output(valid().dilation(&[1])), InvalidArgument, &["dilation is [1]"]);
        assert_refused(output(valid().padding(&[usize::MAX, 0])), InvalidArgument, &["padding"]);
        assert_refused(output(valid().padding(&[LARGEST, 0])), InvalidArgument, &["4294967299"]);
        assert_refused(output(valid().padding(&[1 << 20; 2])), Unsupported, &["split the batch"]);
    }
}
