//! The problems that cuDNN is trusted with. It accepts others, and then gives wrong numbers, writes
//! out of bounds or stops the process.

use cutwater_core::DType;
use cutwater_kernels::internal::{Slide, byte_len};
use cutwater_planning::Settings;

use crate::{
    attention::problem::{Pass, Problem, QUERIES, TILE, VALUES},
    convolution::geometry::{FILTER, Geometry, X, Y},
    limits::{MOST_BYTES, count},
};

/// The most images, groups or heads. Engines give each its own layer of the launch grid, and CUDA
/// allows no more layers than this.
const MOST_LAYERS: usize = 65_535;
/// The most that any stride, dilation, padding or number of taps may be. Engines multiply them in 32
/// bits. It also bounds the product of the strides, since a gradient has that many phases.
const MOST_STEP: usize = 8192;
/// A padded image of more elements overflows cuDNN's counts.
const MOST_PADDED: usize = i32::MAX as usize;
/// The widest head that cuDNN's attention has been tried with.
const MOST_WIDTH: usize = 256;
/// The same with dropout or packed sequences, where the values must be as wide as the keys.
const MOST_TRAINING_WIDTH: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Inside,
    /// Outside the envelope, but smaller parts of it would be inside.
    TooLarge,
    Outside,
}

pub(crate) fn of_convolution(geometry: &Geometry) -> Verdict {
    let ([x, filter, y], slides) =
        ([X, FILTER, Y].map(|place| geometry.tensors[place].layout), &geometry.slides);
    let values =
        |slide: &Slide| [slide.taps, slide.stride, slide.dilation, slide.before, slide.after];
    let product =
        |value: fn(&Slide) -> usize| slides.iter().map(value).fold(1, usize::saturating_mul);
    if slides.iter().flat_map(values).any(|value| value > MOST_STEP)
        || product(|slide| slide.stride) > MOST_STEP
        || product(|slide| slide.stride * slide.dilation) > MOST_STEP * MOST_STEP
        || geometry.operation.groups > MOST_LAYERS
        || count(&filter) * filter.dtype().size() > MOST_BYTES
    {
        return Verdict::Outside;
    }
    // An image at its largest, once its channels are rounded up and its padding is made even.
    let image = |padding: fn(&Slide) -> usize| {
        let sizes = slides.iter().zip(&x.shape()[2..]).map(|(slide, size)| size + padding(slide));
        sizes.fold(x.shape()[1].next_multiple_of(8), usize::saturating_mul)
    };
    let is_padded_too_far = image(|slide| 2 * slide.before.max(slide.after)) > MOST_PADDED;
    let has_too_many_bytes =
        [x, y].iter().any(|data| count(data) * data.dtype().size() > MOST_BYTES);
    if is_padded_too_far && image(|_| 0) < MOST_PADDED / 16 {
        Verdict::Outside
    } else if is_padded_too_far || has_too_many_bytes || x.shape()[0] > MOST_LAYERS {
        Verdict::TooLarge
    } else {
        Verdict::Inside
    }
}

/// Whether the GPU's tensor copy engine, which has few bits for a window's corners, can read these
/// windows. cuDNN's fused engines and those of clusters use it, and do not check all its limits.
pub(crate) fn suits_tensor_copies(slides: &[Slide]) -> bool {
    let farthest = if slides.len() == 3 { 15 } else { 127 };
    slides.iter().all(|slide| slide.reach().max(slide.before).max(slide.after) <= farthest)
}

/// Whether Winograd engines may run, if the caller allows them. They lose too much in 16 bits, and
/// with the larger tiles that longer filters need. They transform each tensor into a larger one,
/// which has to stay inside the envelope too.
pub(crate) fn allows_winograd(geometry: &Geometry) -> bool {
    let [x, filter, y] = [X, FILTER, Y].map(|place| geometry.tensors[place].layout.shape());
    // The larger of the two ways to tile an axis: 4 elements for each 2, or 6 for each 4.
    let tiled = |size: usize| (4 * size.div_ceil(2)).max(6 * size.div_ceil(4));
    let bytes = |outer: [usize; 2], sides: Vec<usize>| {
        let sizes = outer.into_iter().chain(sides.into_iter().map(tiled));
        sizes.fold(size_of::<f32>(), usize::saturating_mul)
    };
    // Both images have the tiles of whichever is written, which the padded input bounds.
    let padded = |(slide, size): (&Slide, &usize)| size + 2 * slide.before.max(slide.after);
    let padded = geometry.slides.iter().zip(&x[2..]).map(padded).collect();
    geometry.dtype() == DType::F32
        && filter[2..].iter().all(|&taps| taps <= 3)
        && bytes([x[0], x[1].max(y[1])], padded) <= MOST_BYTES
        && bytes([filter[0], filter[1]], filter[2..].to_vec()) <= MOST_BYTES
}

pub(crate) fn of_attention(problem: &Problem, settings: Settings) -> Verdict {
    let [batch, heads, queries, keys] = problem.score_shape();
    let widest = problem.width(QUERIES).max(problem.width(VALUES));
    // The gradients are summed in f32, with a copy of the keys' for each head.
    let rows =
        problem.packing.map_or([batch, queries.max(keys)], |packing| [1, packing.tokens + TILE]);
    let sums = match problem.operation.pass {
        Pass::Gradients => {
            rows.into_iter().chain([heads, widest]).fold(size_of::<f32>(), usize::saturating_mul)
        }
        _ => 0,
    };
    // Repeatable gradients may keep every score, in 16 bits. Those of a single head cannot be halved.
    let keeps_scores = settings.repeatable
        && problem.operation.pass == Pass::Gradients
        && (batch * heads > 1 || problem.packing.is_some());
    let scores = problem
        .score_shape()
        .into_iter()
        .fold(2 * usize::from(keeps_scores), usize::saturating_mul);
    let spans = problem.tensors.iter().map(|tensor| byte_len(tensor.layout()));
    let is_untried = !problem.operation.is_plain()
        && (widest > MOST_TRAINING_WIDTH || problem.width(QUERIES) != problem.width(VALUES));
    if widest > MOST_WIDTH || is_untried {
        Verdict::Outside
    } else if batch * heads > MOST_LAYERS
        || spans.chain([sums, scores]).any(|bytes| bytes > MOST_BYTES)
    {
        // Packed sequences are not halved.
        if problem.packing.is_some() { Verdict::Outside } else { Verdict::TooLarge }
    } else {
        Verdict::Inside
    }
}

#[cfg(test)]
mod tests {
    use cutwater_core::Layout;

    use super::{Verdict::*, *};
    use crate::{
        Convolution,
        attention::problem::tests::sized,
        convolution::geometry::tests::{forward, last},
    };

    fn verdict(layer: Convolution<'_>, x: &[usize], filter: &[usize]) -> Verdict {
        of_convolution(&forward(layer, last(x), last(filter)).unwrap())
    }

    #[test]
    fn the_layers_of_real_networks_are_inside() {
        let plain = Convolution::new();
        assert_eq!(verdict(plain.stride(&[32]), &[256, 3, 384, 384], &[1024, 3, 32, 32]), Inside);
        assert_eq!(verdict(plain.stride(&[1024]), &[8, 1, 1 << 20], &[4098, 1, 4096]), Inside);
        let dilated = plain.dilation(&[4096]).padding(&[4096]);
        assert_eq!(verdict(dilated, &[4, 64, 160_000], &[64, 64, 3]), Inside);
        assert_eq!(verdict(plain.groups(16_384), &[8, 16_384, 2048], &[16_384, 1, 4]), Inside);
    }

    #[test]
    fn vast_steps_and_counts_never_reach_cudnn() {
        let plain = Convolution::new();
        let vast = |step| plain.stride(&[step]).dilation(&[step]).padding(&[step]);
        assert_eq!(verdict(vast(46_341), &[1, 1, 2], &[1, 1, 2]), Outside);
        assert_eq!(verdict(vast(300), &[1, 1, 2, 2], &[1, 1, 2, 2]), Outside);
        assert_eq!(verdict(plain.padding(&[4000]), &[1, 1, 2, 2, 2], &[1, 1, 1, 1, 1]), Outside);
        let grouped = |groups| verdict(plain.groups(groups), &[1, groups, 5], &[groups, 1, 3]);
        assert_eq!([65_535, 65_536, 65_537].map(grouped), [Inside, Outside, Outside]);
        let batched = |images| verdict(plain, &[images, 8, 5], &[8, 8, 3]);
        assert_eq!([65_535, 65_536].map(batched), [Inside, TooLarge]);
        assert_eq!(verdict(plain, &[1, 16, 124, 1282, 722], &[16, 16, 1, 3, 3]), TooLarge);
    }

    #[test]
    fn winograd_is_for_small_filters_in_f32_whose_transforms_fit() {
        let allows = |dtype, x: [usize; 4], taps, padding| {
            let [x, filter] =
                [x, [8, x[1], taps, taps]].map(|shape| Layout::contiguous(dtype, &shape).unwrap());
            allows_winograd(&forward(Convolution::new().padding(&[padding]), x, filter).unwrap())
        };
        assert!(allows(DType::F32, [256, 64, 56, 56], 3, 1));
        assert!(!allows(DType::F32, [1024, 64, 56, 56], 3, 1));
        assert!(!allows(DType::F32, [16_000, 512, 4, 4], 3, 2));
        assert!(!allows(DType::F32, [32, 64, 56, 56], 5, 2));
        assert!(!allows(DType::F16, [32, 64, 56, 56], 3, 1));
    }

    #[test]
    fn attention_ends_at_the_grids_limit_and_at_32_bits() {
        let verdict = |pass, sizes| of_attention(&sized(pass, false, sizes), Settings::default());
        let heads = |count| verdict(Pass::Inference, [1, count, 4, 4, 8, 8]);
        assert_eq!([65_535, 65_536].map(heads), [Inside, TooLarge]);
        assert_eq!(verdict(Pass::Inference, [64, 32, 1, 8192, 128, 128]), TooLarge);
        let long = [8, 32, 16_384, 16_384, 128, 128];
        assert_eq!(
            [Pass::Training, Pass::Gradients].map(|pass| verdict(pass, long)),
            [Inside, TooLarge]
        );
        assert_eq!(verdict(Pass::Inference, [1, 1, 64, 64, 512, 512]), Outside);
    }
}
