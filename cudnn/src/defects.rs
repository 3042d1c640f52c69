//! The problems inside the envelope that some version of cuDNN gets wrong or lacks on some GPU.

use std::ops::Range;

use cutwater_core::DType;
use cutwater_kernels::internal::Slide;
use cutwater_loader::Version;
use cutwater_planning::{Defect, Platform};

use crate::{
    attention::problem::{Pass, Problem, QUERIES, VALUES},
    convolution::geometry::{Geometry, X, Y},
    envelope,
    limits::count,
    sys::cudnnBackendKnobType_t as Knob,
};

const fn before(minor: u32, patch: u32) -> Range<Version> {
    Version::new(0, 0, 0)..Version::new(9, minor, patch)
}

const SEEN_ON_HOPPER: &str = "seen on Hopper";
const PLANNED: &str = "cuDNN's own ranking for that GPU";
const SUPPORT_SURFACE: &str = "https://github.com/NVIDIA/cudnn-frontend/blob/main/include/cudnn_frontend/node/sdpa_support_surface.h";
const FRONTEND_NODE: &str = "https://github.com/NVIDIA/cudnn-frontend/blob/main/include/cudnn_frontend/node/scaled_dot_product_flash_attention.h";
const TRANSFORMER_ENGINE: &str = "https://github.com/NVIDIA/TransformerEngine/blob/main/transformer_engine/common/fused_attn/fused_attn.cpp";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ForConvolution {
    /// Leave the epilogue to our own kernel.
    NoFusion,
    SkipEnginesWith(Knob),
    SkipEngine(i64),
    /// Give cuDNN copies in f32.
    Widen,
    Halve,
    OwnKernel,
}

pub(crate) const CONVOLUTION: &[Defect<Geometry, ForConvolution>] = &[
    Defect {
        symptom: "fused engines give wrong results with a stride above 8",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |geometry, _| geometry.slides.iter().any(|slide| slide.stride > 8),
        workaround: ForConvolution::NoFusion,
        source: SEEN_ON_HOPPER,
    },
    Defect {
        symptom: "an engine of thread block clusters hangs on strided, dilated input gradients",
        // It has been seen only before 9.19, and other engines serve such rare layers as well.
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |Geometry { operation, slides, .. }, _| {
            let any = |value: fn(&Slide) -> usize| slides.iter().any(|slide| value(slide) > 1);
            operation.written == X && any(|slide| slide.stride) && any(|slide| slide.dilation)
        },
        workaround: ForConvolution::SkipEnginesWith(Knob::CUDNN_KNOB_TYPE_TILE_CGA_M),
        source: SEEN_ON_HOPPER,
    },
    Defect {
        symptom: "an engine of thread block clusters faults on a padding that tensor copies cannot reach",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |geometry, _| !envelope::suits_tensor_copies(&geometry.slides),
        workaround: ForConvolution::SkipEnginesWith(Knob::CUDNN_KNOB_TYPE_TILE_CGA_M),
        source: SEEN_ON_HOPPER,
    },
    Defect {
        symptom: "with an odd number of groups of four halves, several engines write past the output",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |geometry, _| ends_in_half_a_pack(geometry),
        workaround: ForConvolution::OwnKernel,
        source: SEEN_ON_HOPPER,
    },
    Defect {
        symptom: "a fused engine leaves the last of very many positions unwritten",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |geometry, _| has_too_many_positions_to_fuse(geometry) && images(geometry) > 1,
        workaround: ForConvolution::Halve,
        source: SEEN_ON_HOPPER,
    },
    Defect {
        symptom: "a fused engine leaves the last position of a very large image unwritten",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |geometry, _| has_too_many_positions_to_fuse(geometry) && images(geometry) == 1,
        // Halves of an image are copied, which a small workspace limit would refuse.
        workaround: ForConvolution::NoFusion,
        source: SEEN_ON_HOPPER,
    },
    Defect {
        symptom: "where its tiles meet, an engine of input gradients adds sums rounded to 16 bits",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |geometry, _| geometry.operation.written == X && geometry.dtype() != DType::F32,
        workaround: ForConvolution::SkipEngine(2),
        source: SEEN_ON_HOPPER,
    },
    Defect {
        symptom: "wrong results for very large 3-D convolutions of halves",
        versions: &[Version::new(9, 8, 0)..Version::new(9, 15, 0)],
        gpus: Platform::EVERY_GPU,
        condition: |geometry, _| is_large_volume(geometry) && geometry.dtype() != DType::F32,
        workaround: ForConvolution::Halve,
        source: "https://github.com/pytorch/pytorch/issues/163539",
    },
    Defect {
        symptom: "wrong results for very large 3-D convolutions in TF32",
        versions: &[Version::new(9, 8, 0)..Version::new(9, 16, 0)],
        gpus: Platform::EVERY_GPU,
        condition: |geometry, settings| {
            is_large_volume(geometry) && geometry.dtype() == DType::F32 && settings.tf32
        },
        workaround: ForConvolution::Halve,
        source: "https://github.com/pytorch/pytorch/pull/167024",
    },
    Defect {
        symptom: "no engine for bf16",
        versions: Platform::EVERY_VERSION,
        gpus: 0..80,
        condition: |geometry, _| geometry.dtype() == DType::BF16,
        workaround: ForConvolution::Widen,
        source: PLANNED,
    },
];

fn images(geometry: &Geometry) -> usize {
    geometry.tensors[X].layout.shape()[0]
}

/// The fault was seen at a count that f32 rounds down to whole tiles. f32 is exact up to 2²⁴, and a
/// route may add a few positions.
fn has_too_many_positions_to_fuse(geometry: &Geometry) -> bool {
    let written = geometry.tensors[geometry.operation.written].layout;
    geometry.has_epilogue() && count(&written) / written.shape()[1] > 1 << 23
}

/// Whether groups of halves are wide enough for cuDNN's kernels that move 8 channels at a time, while
/// all of them together leave 4 over.
fn ends_in_half_a_pack(geometry: &Geometry) -> bool {
    let groups = geometry.operation.groups;
    let widths = [X, Y].map(|place| geometry.tensors[place].layout.shape()[1] / groups);
    geometry.dtype() != DType::F32
        && groups > 1
        && widths.iter().all(|width| width.is_multiple_of(4))
        && widths.iter().any(|width| !(groups * width).is_multiple_of(8))
}

/// Whether a 3-D convolution is large enough for the reported wrong results. The reports give no
/// threshold, so this one is a seventh of the size that was shown to fail.
fn is_large_volume(geometry: &Geometry) -> bool {
    // A route may round the channels up.
    let padded = |shape: &[usize]| {
        shape[0] * shape[1].next_multiple_of(8) * shape[2..].iter().product::<usize>()
    };
    geometry.slides.len() == 3
        && [X, Y].iter().any(|&place| padded(geometry.tensors[place].layout.shape()) > 1 << 28)
}

/// Where several apply, the first in this order is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ForAttention {
    OwnKernel,
    /// Take the gradients of the keys past the last multiple of 128 in a second call.
    PartialTileApart,
    /// Take the gradients of the last 32 keys in a second call.
    LastKeysApart,
    /// Give cuDNN a second query, of zeroes, and drop its result.
    SecondQuery,
    NoNativeOperation,
}

pub(crate) const ATTENTION: &[Defect<Problem, ForAttention>] = &[
    Defect {
        symptom: "no engine before Ampere",
        versions: Platform::EVERY_VERSION,
        gpus: 0..80,
        condition: |_, _| true,
        workaround: ForAttention::OwnKernel,
        source: PLANNED,
    },
    Defect {
        symptom: "NVIDIA bans 9.10.0 and 9.10.1, and earlier versions lack masks and lengths",
        versions: &[before(10, 2)],
        gpus: Platform::EVERY_GPU,
        condition: |_, _| true,
        workaround: ForAttention::OwnKernel,
        source: TRANSFORMER_ENGINE,
    },
    Defect {
        symptom: "the native operation is missing or unfinished",
        versions: &[before(13, 1)],
        gpus: Platform::EVERY_GPU,
        condition: |_, _| true,
        workaround: ForAttention::NoNativeOperation,
        source: SUPPORT_SURFACE,
    },
    Defect {
        symptom: "NVIDIA does not use it on sm_120",
        versions: &[before(18, 1)],
        gpus: 120..130,
        condition: |_, _| true,
        workaround: ForAttention::OwnKernel,
        source: TRANSFORMER_ENGINE,
    },
    Defect {
        symptom: "no repeatable gradients on Blackwell",
        versions: &[before(18, 1)],
        gpus: 100..120,
        condition: |problem, settings| is_backward(problem) && settings.repeatable,
        workaround: ForAttention::OwnKernel,
        source: TRANSFORMER_ENGINE,
    },
    Defect {
        symptom: "no repeatable gradients on sm_120",
        versions: Platform::EVERY_VERSION,
        gpus: 120..130,
        condition: |problem, settings| is_backward(problem) && settings.repeatable,
        workaround: ForAttention::OwnKernel,
        source: TRANSFORMER_ENGINE,
    },
    Defect {
        symptom: "no repeatable gradients with dropout or packed sequences on Blackwell",
        versions: Platform::EVERY_VERSION,
        gpus: 100..120,
        condition: |problem, settings| {
            is_backward(problem) && settings.repeatable && !problem.operation.is_plain()
        },
        workaround: ForAttention::OwnKernel,
        source: SUPPORT_SURFACE,
    },
    Defect {
        symptom: "no dropout with a causal mask and more keys than queries",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |problem, _| {
            let [.., queries, keys] = problem.score_shape();
            problem.operation.dropout.is_some() && problem.is_masked && queries != keys
        },
        workaround: ForAttention::OwnKernel,
        source: SUPPORT_SURFACE,
    },
    Defect {
        symptom: "Ampere's kernels cannot keep their sums packed",
        versions: Platform::EVERY_VERSION,
        gpus: 80..90,
        condition: |problem, _| problem.packing.is_some(),
        workaround: ForAttention::OwnKernel,
        source: FRONTEND_NODE,
    },
    Defect {
        symptom: "sm_120 has Ampere's kernels, which cannot keep their sums packed",
        versions: Platform::EVERY_VERSION,
        gpus: 120..u32::MAX,
        condition: |problem, _| problem.packing.is_some(),
        workaround: ForAttention::OwnKernel,
        source: FRONTEND_NODE,
    },
    Defect {
        symptom: "wrong packed gradients for a width that is no multiple of 16",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |problem, _| {
            let is_odd = widths(problem).iter().any(|width| !width.is_multiple_of(16));
            is_backward(problem) && problem.packing.is_some() && is_odd
        },
        workaround: ForAttention::OwnKernel,
        source: FRONTEND_NODE,
    },
    Defect {
        symptom: "wrong gradients for unequal widths of 128 or more",
        versions: &[Version::new(9, 11, 0)..Platform::NEVER_MENDED],
        gpus: 90..100,
        condition: |problem, _| {
            let [width, value_width] = widths(problem);
            is_backward(problem)
                && width.min(value_width) >= 128
                && width != value_width
                && widths(problem) != LATENT
        },
        workaround: ForAttention::OwnKernel,
        source: TRANSFORMER_ENGINE,
    },
    Defect {
        symptom: "no gradients for widths above 128",
        versions: Platform::EVERY_VERSION,
        gpus: 80..90,
        condition: |problem, _| has_wide_gradients(problem),
        workaround: ForAttention::OwnKernel,
        source: TRANSFORMER_ENGINE,
    },
    Defect {
        symptom: "no gradients for widths above 128, but for 192 with 128",
        versions: Platform::EVERY_VERSION,
        gpus: 100..u32::MAX,
        condition: |problem, _| has_wide_gradients(problem) && widths(problem) != LATENT,
        workaround: ForAttention::OwnKernel,
        source: TRANSFORMER_ENGINE,
    },
    Defect {
        symptom: "wrong gradients for one key",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |problem, _| is_backward(problem) && problem.score_shape()[3] == 1,
        workaround: ForAttention::OwnKernel,
        source: "https://github.com/NVIDIA/cudnn-frontend/issues/1071",
    },
    Defect {
        symptom: "with one query and very low scores, the gradients of keys and values are NaN",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |problem, _| is_backward(problem) && problem.score_shape()[2] == 1,
        workaround: ForAttention::SecondQuery,
        source: "https://github.com/NVIDIA/cudnn-frontend/issues/1072",
    },
    Defect {
        symptom: "gradients need a whole number of tiles of 128 keys",
        versions: &[before(16, 0)],
        gpus: Platform::EVERY_GPU,
        condition: |problem, _| {
            is_backward(problem) && !problem.score_shape()[3].is_multiple_of(128)
        },
        workaround: ForAttention::PartialTileApart,
        source: "https://github.com/NVIDIA/cudnn-frontend/issues/160",
    },
    Defect {
        symptom: "with half a last tile of keys and very low scores, the queries' gradient is NaN",
        versions: &[before(26, 0)],
        gpus: 90..100,
        condition: |problem, _| {
            is_backward(problem) && !problem.is_masked && problem.score_shape()[3] % 128 == 64
        },
        workaround: ForAttention::LastKeysApart,
        source: "https://github.com/NVIDIA/cudnn-frontend/pull/628",
    },
    Defect {
        symptom: "the log sums of one query differ between runs",
        versions: Platform::EVERY_VERSION,
        gpus: Platform::EVERY_GPU,
        condition: |problem, settings| {
            let is_training = problem.operation.pass == Pass::Training;
            is_training && settings.repeatable && problem.score_shape()[2] == 1
        },
        workaround: ForAttention::OwnKernel,
        source: SEEN_ON_HOPPER,
    },
    Defect {
        symptom: "wrong results for one query",
        versions: &[
            Version::new(9, 19, 0)..Version::new(9, 24, 1),
            Version::new(9, 25, 0)..Version::new(9, 25, 1),
        ],
        gpus: 100..120,
        condition: |problem, _| problem.score_shape()[2] == 1,
        workaround: ForAttention::SecondQuery,
        source: "https://github.com/pytorch/pytorch/issues/193893",
    },
];

/// The widths of multi-head latent attention, for which cuDNN has kernels of their own.
const LATENT: [usize; 2] = [192, 128];

fn widths(problem: &Problem) -> [usize; 2] {
    [QUERIES, VALUES].map(|place| problem.width(place))
}

fn is_backward(problem: &Problem) -> bool {
    problem.operation.pass == Pass::Gradients
}

fn has_wide_gradients(problem: &Problem) -> bool {
    is_backward(problem) && widths(problem).iter().any(|&width| width > 128)
}

#[cfg(test)]
mod tests {
    use cutwater_core::{ComputeCapability, Layout};
    use cutwater_planning::Settings;

    use super::{
        ForAttention::*,
        ForConvolution::{Halve, NoFusion, Widen},
        *,
    };
    use crate::{
        Convolution,
        attention::problem::{Pass::*, tests::sized},
        convolution::geometry::tests::forward,
    };

    fn platform([minor, patch]: [u32; 2], gpu: u32) -> Platform {
        let gpu = ComputeCapability::new(gpu / 10, gpu % 10);
        Platform { version: Version::new(9, minor, patch), gpu }
    }

    #[test]
    fn each_convolution_defect_is_met_only_where_it_was_found() {
        let around = |on: Platform, dtype, stride, [x, filter]: [&[usize]; 2]| {
            let [x, filter] = [x, filter].map(|shape| Layout::channels_last(dtype, shape).unwrap());
            let geometry = forward(Convolution::new().stride(&[stride]), x, filter).unwrap();
            on.workarounds(CONVOLUTION, &geometry, Settings { tf32: true, ..Settings::default() })
        };
        let (hopper, small) = (platform([19, 0], 90), [&[2, 16, 21][..], &[64, 16, 3]]);
        assert_eq!(around(hopper, DType::F16, 9, small), [NoFusion]);
        assert_eq!(around(hopper, DType::F16, 8, small), []);
        assert_eq!(around(platform([19, 0], 75), DType::BF16, 1, small), [Widen]);
        assert_eq!(around(platform([19, 0], 80), DType::BF16, 1, small), []);
        let volume = |minor, dtype| {
            around(
                platform([minor, 0], 90),
                dtype,
                1,
                [&[1, 16, 31, 1282, 722], &[16, 16, 1, 3, 3]],
            )
        };
        assert_eq!([7, 8, 14, 15].map(|minor| volume(minor, DType::BF16).len()), [0, 1, 1, 0]);
        assert_eq!([volume(15, DType::F32), volume(16, DType::F32)], [vec![Halve], vec![]]);
    }

    #[test]
    fn many_positions_stay_fused_in_halves_of_the_batch() {
        let around = |layer: Convolution<'_>, images: usize, positions: usize| {
            let layout = |shape: &[usize]| Layout::channels_last(DType::BF16, shape).unwrap();
            let geometry = forward(layer, layout(&[images, 8, positions]), layout(&[8, 8, 1]));
            platform([19, 0], 90).workarounds(CONVOLUTION, &geometry.unwrap(), Settings::default())
        };
        let fused = || Convolution::new().activation(cutwater_core::Activation::Relu);
        assert_eq!(around(fused(), 1024, 112 * 112), [Halve]);
        assert_eq!(around(fused(), 1, (1 << 23) + 1), [NoFusion]);
        assert_eq!(around(fused(), 2, 1 << 22), []);
        assert_eq!(around(Convolution::new(), 1024, 112 * 112), []);
    }

    #[test]
    fn only_groups_that_end_in_half_a_pack_avoid_cudnn() {
        let avoids = |[groups, from, to]: [usize; 3]| {
            let layout = |shape: &[usize]| Layout::channels_last(DType::BF16, shape).unwrap();
            let (x, filter) = (layout(&[2, groups * from, 9]), layout(&[groups * to, from, 3]));
            let geometry = forward(Convolution::new().groups(groups), x, filter).unwrap();
            let all =
                platform([19, 0], 80).workarounds(CONVOLUTION, &geometry, Settings::default());
            all.contains(&ForConvolution::OwnKernel)
        };
        assert_eq!([[3, 4, 4], [19, 4, 8], [7, 8, 12]].map(avoids), [true; 3]);
        assert_eq!([[1, 4, 4], [32, 4, 4], [19, 8, 8], [3, 1, 4]].map(avoids), [false; 4]);
    }

    fn around(
        on: Platform,
        pass: Pass,
        [queries, keys, width, value_width]: [usize; 4],
    ) -> Option<ForAttention> {
        let problem = sized(pass, false, [2, 4, queries, keys, width, value_width]);
        on.workarounds(ATTENTION, &problem, Settings::default()).into_iter().min()
    }

    #[test]
    fn attention_goes_to_cudnn_from_9_10_2_and_ampere_on() {
        let forward = |version, gpu| around(platform(version, gpu), Inference, [256, 256, 64, 64]);
        assert_eq!(
            [forward([10, 1], 86), forward([19, 0], 75), forward([18, 0], 120)],
            [Some(OwnKernel); 3]
        );
        assert_eq!([forward([10, 2], 86), forward([13, 0], 90)], [Some(NoNativeOperation); 2]);
        assert_eq!([forward([13, 1], 80), forward([18, 1], 120)], [None; 2]);
    }

    #[test]
    fn one_query_is_doubled_on_the_blackwell_versions_that_get_it_wrong() {
        let decode = |version, gpu| around(platform(version, gpu), Inference, [1, 500, 128, 128]);
        assert_eq!(
            [decode([19, 0], 100), decode([20, 0], 103), decode([25, 0], 110)],
            [Some(SecondQuery); 3]
        );
        assert_eq!([decode([18, 1], 100), decode([24, 1], 100), decode([19, 0], 90)], [None; 3]);
    }

    #[test]
    fn gradients_avoid_the_shapes_that_nvidia_avoids() {
        let backward = |minor, gpu, sizes| around(platform([minor, 0], gpu), Gradients, sizes);
        for (gpu, widths, is_own) in [
            (90, [256, 128], true),
            (90, [128, 192], true),
            (90, [192, 128], false),
            (90, [256, 256], false),
            (100, [192, 128], false),
            (100, [256, 256], true),
            (86, [192, 128], true),
        ] {
            assert_eq!(
                backward(19, gpu, [256, 256, widths[0], widths[1]]),
                is_own.then_some(OwnKernel)
            );
        }
        assert_eq!(
            [[1, 128, 64, 64], [128, 1, 64, 64]].map(|sizes| backward(26, 90, sizes)),
            [SecondQuery, OwnKernel].map(Some)
        );
        let keys = |minor, keys| backward(minor, 90, [256, keys, 64, 64]);
        assert_eq!([64, 192, 320].map(|count| keys(19, count)), [Some(LastKeysApart); 3]);
        assert_eq!([keys(26, 192), keys(19, 200), keys(14, 256)], [None; 3]);
        assert_eq!([keys(14, 192), keys(15, 200)], [Some(PartialTileApart); 2]);

        let repeatable = Settings { repeatable: true, ..Settings::default() };
        let problem = sized(Gradients, true, [2, 4, 256, 256, 64, 64]);
        let is_own = |gpu| {
            platform([19, 0], gpu).workarounds(ATTENTION, &problem, repeatable) == [OwnKernel]
        };
        assert_eq!([90, 100, 120].map(is_own), [false, false, true]);
    }
}
