//! Cases that NVIDIA's libraries get wrong or refuse when they are asked directly.

use std::fs;

use cutwater::{Activation::*, DType, DType::*, Device, loader};
use cutwater_testing::{
    Library, Need, Outcome, Suite,
    reference::{Correlation, Slide},
    tests,
};

use crate::{
    NEEDS, THOROUGH,
    case::{Case, Operand, Options, Values},
    gpu::Gpu,
    names::repeating_line,
    operations::{
        attention::{self, Attention},
        convolution::{Convolution, Pass},
        gemm::Gemm,
    },
    trial::footprint,
    worker::{Verdict, Worker},
};

/// A test's name, and its cases.
type Regression = (&'static str, fn() -> Vec<Case>);

macro_rules! regressions {
    ($($cases:ident),* $(,)?) => { &[$((stringify!($cases), $cases)),*] };
}

pub(crate) const ALL: &[Regression] = regressions![
    a_products_output_rows_may_be_far_apart,
    a_factors_rows_may_be_far_apart,
    rows_may_be_as_far_apart_as_the_envelope_allows,
    a_dense_factor_may_pass_32_bit_offsets,
    an_epilogue_covers_a_long_output,
    an_epilogue_follows_a_long_stride,
    tuning_picks_no_wrong_engine,
    a_window_may_pass_the_root_of_32_bits,
    an_input_gradient_is_rounded_once_where_tiles_meet,
    winograd_is_right_at_the_edges,
    heads_may_pass_16_bits,
    groups_may_pass_16_bits,
    narrow_groups_may_be_odd_in_number,
    a_volumes_padding_may_pass_the_tensor_copies,
    an_epilogue_reaches_the_last_of_many_positions,
    every_engine_reaches_the_last_position,
    log_sums_of_one_query_are_repeatable,
    a_strided_dilated_input_gradient_ends,
    gradients_survive_low_scores,
    one_query_attends_to_a_cache,
    gradients_take_unequal_widths,
    gradients_take_one_query_or_key,
    training_is_repeatable,
    packed_gradients_may_have_strides_of_their_own,
    a_very_large_volume_is_convolved,
    a_very_large_volume_is_convolved_in_tf32,
];

pub(crate) fn add_to(suite: Suite) -> Suite {
    let suite = suite.needing(&NEEDS, tests![a_stored_wrong_winner_is_passed_over]);
    ALL.iter().fold(suite, |suite, &(name, cases)| {
        // Other tests' workers hold up to a third of the memory.
        let bytes = cases().iter().map(footprint).max().unwrap_or(0) * 3 / 2;
        let test = move || expect_to_pass(Worker::new(THOROUGH), numbered(name, cases()));
        suite.needing_each(&[&NEEDS[..], &[Need::Memory(bytes)]].concat(), [(name, test)])
    })
}

fn numbered(name: &str, cases: Vec<Case>) -> impl Iterator<Item = (String, Case)> {
    cases.into_iter().enumerate().map(move |(number, case)| (format!("{name}/{number}"), case))
}

/// Not even a refusal at a limit will do.
pub(crate) fn expect_to_pass(
    mut worker: Worker,
    cases: impl IntoIterator<Item = (String, Case)>,
) -> Outcome {
    let (gpu, mut failures) = (Gpu::get()?, Vec::new());
    gpu.seats.with(1, move || {
        for (name, case) in cases {
            match gpu.run(&mut worker, &name, &case)? {
                Verdict::Passed => {}
                verdict => {
                    failures.push(format!("{}\n    {verdict:?}", repeating_line(&name, &case)))
                }
            }
        }
        if failures.is_empty() { Ok(()) } else { Err(failures.join("\n").into()) }
    })
}

/// In bf16, with these distances between the rows of A and of the output.
fn product([m, k, n]: [usize; 3], [a_rows, output_rows]: [usize; 2]) -> Vec<Case> {
    let operands = vec![
        Operand::input("a", BF16, &[m, k], Values::UNIT).strided(&[a_rows, 1]),
        Operand::input("b", BF16, &[k, n], Values::UNIT),
        Operand::output("output", BF16, &[m, n]).strided(&[output_rows, 1]),
    ];
    vec![Case::new(Gemm::PLAIN, operands)]
}

fn a_products_output_rows_may_be_far_apart() -> Vec<Case> {
    product([33, 5, 1], [5, 150_994_944])
}

fn a_factors_rows_may_be_far_apart() -> Vec<Case> {
    product([3, 64, 32], [1_342_177_280, 32])
}

/// With the rows of each matrix in turn spread over as many bytes as cuBLAS is given in one call.
fn rows_may_be_as_far_apart_as_the_envelope_allows() -> Vec<Case> {
    const MOST_BYTES: usize = (1 << 31) - (1 << 20);
    let mut cases = Vec::new();
    for (dtype, rows) in [(BF16, 2), (BF16, 9), (F16, 130), (F32, 3), (F32, 1000), (F64, 33)] {
        let stride = MOST_BYTES / dtype.size() / rows.min(512) / 8 * 8;
        for far in 0..3 {
            let [m, k] = if far == 1 { [3, rows] } else { [rows, 64] };
            let mut operands = vec![
                Operand::input("a", dtype, &[m, k], Values::UNIT),
                Operand::input("b", dtype, &[k, 32], Values::UNIT),
                Operand::output("output", dtype, &[m, 32]),
            ];
            operands[far] = operands[far].strided(&[stride, 1]);
            cases.push(Case::new(Gemm::PLAIN, operands));
        }
    }
    cases
}

fn a_dense_factor_may_pass_32_bit_offsets() -> Vec<Case> {
    product([1, 3, 1_466_666_664], [3, 1_466_666_664])
}

/// At the longest side and the farthest rows that cuBLAS is given, and far past them.
fn an_epilogue_covers_a_long_output() -> Vec<Case> {
    let case = |dtype, [m, k, n]: [usize; 3]| {
        let operands = vec![
            Operand::input("a", dtype, &[m, k], Values::UNIT),
            Operand::input("b", dtype, &[k, n], Values::UNIT),
            Operand::input("bias", dtype, &[n], Values::UNIT),
            Operand::output("output", dtype, &[m, n]),
        ];
        Case::new(Gemm::RELU, operands)
    };
    let sizes = [
        [2, 72, 524_279],
        [524_280, 72, 1],
        [524_279, 72, 3],
        [1, 72, 2_200_001],
        [2, 255, 4_194_303],
        [2, 1100, 1_000_001],
        [2, 72, 14_913_081],
    ];
    [BF16, F32].into_iter().flat_map(|dtype| sizes.map(|size| case(dtype, size))).collect()
}

/// With the same stride, dilation and padding along each of `axes`.
fn layer(pass: Pass, axes: usize, [stride, dilation, padding]: [usize; 3]) -> Convolution {
    let slides = vec![Slide { stride, dilation, before: padding, after: padding }; axes];
    Convolution {
        pass,
        is_transposed: false,
        window: Correlation { slides, groups: 1 },
        activation: None,
    }
}

/// The shapes are those of x and of the filter, and `terms` names those of the epilogue.
fn convolution(
    layer: Convolution,
    dtype: DType,
    shapes: [&[usize]; 2],
    is_last: bool,
    terms: &[&str],
) -> Case {
    let mut operands = layer.operands(dtype, shapes, is_last, Values::UNIT);
    let y = operands[2].layout;
    let residual =
        Operand::input("residual", dtype, y.shape(), Values::UNIT).channels_last(is_last);
    let bias = Operand::input("bias", dtype, &y.shape()[1..2], Values::UNIT);
    operands.extend([residual, bias].into_iter().filter(|term| terms.contains(&term.name)));
    Case::new(layer, operands)
}

fn an_epilogue_follows_a_long_stride() -> Vec<Case> {
    let patches = Convolution { activation: Some(GeluTanh), ..layer(Pass::Forward, 2, [16, 1, 0]) };
    let signal = |activation, terms| {
        let layer = Convolution { activation, ..layer(Pass::Forward, 1, [9, 1, 1]) };
        convolution(layer, F16, [&[2, 16, 21], &[64, 16, 3]], true, terms)
    };
    vec![
        convolution(patches, F16, [&[8, 16, 224, 224], &[768, 16, 16, 16]], true, &["bias"]),
        signal(Some(GeluTanh), &[]),
        signal(None, &["residual"]),
    ]
}

fn tuning_picks_no_wrong_engine() -> Vec<Case> {
    let case = |is_last| {
        let layer =
            Convolution { activation: Some(GeluTanh), ..layer(Pass::Forward, 1, [256, 1, 2]) };
        let case = convolution(layer, BF16, [&[3, 8, 516], &[16, 8, 3]], is_last, &["residual"]);
        Case { options: Options { autotune: true, ..Options::default() }, ..case }
    };
    vec![case(true), case(false)]
}

/// The same cases, with tuning results that hold the winner which cuDNN 9.19 gets wrong on Hopper.
fn a_stored_wrong_winner_is_passed_over() -> Outcome {
    let problems = [["4128,1,8", "24,1,8", "48,1,16"], ["4128,516,1", "24,3,1", "48,3,1"]].map(|[x, filter, y]| {
        format!(
            "convolution (stride [256], padding [2] and [2], dilation [1], groups 1) with gelu_tanh \
             0=bf16[3,8,516:{x}]@256 1=bf16[16,8,3:{filter}]@256 3=bf16[3,16,3:{y}]@256 \
             out=bf16[3,16,3:{y}]@256"
        )
    });
    let (gpu, version) = (Device::new(0)?, loader::load(Library::Cudnn)?.version());
    let name = format!(
        "{} {} cuDNN {version}.txt",
        gpu.properties().name,
        gpu.properties().multiprocessors
    );
    let name = name.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
    let cache = tempfile::tempdir()?;
    let folder = cache.path().join("tuning/v1");
    fs::create_dir_all(&folder)?;
    let lines =
        problems.each_ref().map(|problem| format!("\n{problem} => channels last: engine 4 24=39"));
    fs::write(folder.join(&name), lines.concat())?;

    let mut worker = Worker::new(THOROUGH);
    worker.cache = Some(cache.path().into());
    expect_to_pass(
        worker,
        numbered("tuning_picks_no_wrong_engine", tuning_picks_no_wrong_engine()),
    )?;
    // New winners under other names would mean that the planted ones were never looked up.
    assert_eq!(fs::read_dir(&folder)?.count(), 1, "the results are not kept in {name}");
    for line in fs::read_to_string(folder.join(&name))?.lines().filter(|line| !line.is_empty()) {
        assert!(problems.iter().any(|problem| line.contains(problem)), "{line}");
    }
    Ok(())
}

fn a_window_may_pass_the_root_of_32_bits() -> Vec<Case> {
    let case = |all| {
        convolution(layer(Pass::InputGradient, 1, [all; 3]), F16, [&[1, 1, 2]; 2], false, &[])
    };
    vec![case(46_340), case(46_341)]
}

fn an_input_gradient_is_rounded_once_where_tiles_meet() -> Vec<Case> {
    let case = |dtype, window, shapes| {
        convolution(layer(Pass::InputGradient, 2, window), dtype, shapes, false, &[])
    };
    let cases = |dtype| {
        [
            case(dtype, [1, 1, 1], [&[3, 4, 9, 32], &[8, 4, 1, 7]]),
            case(dtype, [3, 1, 0], [&[2, 5, 23, 86], &[8, 5, 5, 5]]),
        ]
    };
    [F16, BF16].into_iter().flat_map(cases).collect()
}

/// cuDNN does not rank these engines, so nothing says that it has checked their limits.
fn winograd_is_right_at_the_edges() -> Vec<Case> {
    let mut cases = Vec::new();
    for (x, features, padding) in [
        ([32, 64, 14, 14], 64, 1),
        ([7, 65, 19, 23], 67, 0),
        ([3, 64, 33, 30], 70, 3),
        ([65_535, 64, 1, 1], 64, 1),
        ([1, 64, 1, 300_000], 64, 1),
        ([1, 64, 300_000, 1], 64, 1),
        ([1, 64, 1100, 1100], 64, 1),
        ([1, 66_000, 46, 46], 64, 1),
        ([1, 64, 46, 46], 66_000, 1),
    ] {
        for pass in [Pass::Forward, Pass::InputGradient, Pass::FilterGradient] {
            let shapes: [&[usize]; 2] = [&x, &[features, x[1], 3, 3]];
            let case = convolution(layer(pass, 2, [1, 1, padding]), F32, shapes, false, &[]);
            cases.push(Case { options: Options { winograd: true, ..Options::default() }, ..case });
        }
    }
    cases
}

fn narrow_groups_may_be_odd_in_number() -> Vec<Case> {
    let mut volume = layer(Pass::FilterGradient, 3, [2, 1, 0]);
    volume.window.groups = 3;
    for (slide, [stride, padding]) in volume.window.slides.iter_mut().zip([[2, 4], [2, 2], [1, 3]])
    {
        *slide = Slide { stride, dilation: 1, before: padding, after: padding };
    }
    let mut cases =
        vec![convolution(volume, BF16, [&[2, 12, 56, 14, 29], &[12, 4, 7, 5, 7]], true, &[])];
    for (pass, groups, shapes) in [
        (Pass::FilterGradient, 19, [&[2, 76, 1, 5][..], &[76, 4, 1, 3]]),
        (Pass::Forward, 7, [&[1, 28, 7, 7], &[28, 4, 7, 7]]),
    ] {
        let mut layer = layer(pass, 2, [1, 1, 0]);
        layer.window.groups = groups;
        cases.push(convolution(layer, F16, shapes, true, &[]));
    }
    for (groups, width, dtype) in [(3, 4, BF16), (19, 8, F16), (5, 16, F16), (3, 32, BF16)] {
        for pass in [Pass::Forward, Pass::InputGradient, Pass::FilterGradient] {
            for autotune in [false, true] {
                let mut layer = layer(pass, 2, [1, 1, 3]);
                layer.window.groups = groups;
                let (channels, side) =
                    (groups * width, if pass == Pass::FilterGradient { 56 } else { 7 });
                let shapes: [&[usize]; 2] = [&[2, channels, side, side], &[channels, width, 7, 7]];
                let case = convolution(layer, dtype, shapes, true, &[]);
                cases.push(Case { options: Options { autotune, ..Options::default() }, ..case });
            }
        }
    }
    cases
}

fn a_volumes_padding_may_pass_the_tensor_copies() -> Vec<Case> {
    let case = |padding| {
        let layer = layer(Pass::FilterGradient, 3, [2, 16, padding]);
        let case = convolution(layer, BF16, [&[1, 16, 7, 111, 15], &[1, 16, 1, 1, 1]], false, &[]);
        Case { options: Options { repeatable: true, ..Options::default() }, ..case }
    };
    [15, 16, 17].map(case).into()
}

/// Half of the positions are one more than a whole number of tiles, which f32 cannot tell.
fn an_epilogue_reaches_the_last_of_many_positions() -> Vec<Case> {
    let layer = || Convolution { activation: Some(GeluTanh), ..layer(Pass::Forward, 1, [2, 1, 2]) };
    let of = |x: [usize; 3]| convolution(layer(), BF16, [&x, &[1, 3, 4]], true, &["bias"]);
    [[1, 3, 395_968_512], [3, 3, 1 << 25], [1025, 3, 1 << 15]].map(of).into()
}

/// What cuDNN is still given: as many positions with no epilogue, and the most that are fused.
fn every_engine_reaches_the_last_position() -> Vec<Case> {
    let plain = |pass| layer(pass, 1, [1, 1, 1]);
    let fused = || Convolution { activation: Some(Relu), ..plain(Pass::Forward) };
    let mut cases = Vec::new();
    for (channels, autotune) in [(3, false), (8, false), (8, true)] {
        for (layer, positions, extras) in [
            (plain(Pass::Forward), (1 << 25) + 1, &[][..]),
            (plain(Pass::InputGradient), (1 << 25) + 1, &[]),
            (fused(), 1 << 23, &["bias"]),
            (fused(), (1 << 23) - 255, &["bias"]),
        ] {
            let shapes: [&[usize]; 2] = [&[1, channels, positions], &[channels, channels, 3]];
            let case = convolution(layer, BF16, shapes, true, extras);
            cases.push(Case { options: Options { autotune, ..Options::default() }, ..case });
        }
    }
    cases
}

fn log_sums_of_one_query_are_repeatable() -> Vec<Case> {
    let (attention, spread) =
        (Attention::plain(attention::Pass::Training, true), Values::around(0.0, 4.0));
    let case = attention.case(F16, [49, 1, 3, 1, 129, 72, 72], [spread, spread, Values::UNIT]);
    vec![Case { options: Options { repeatable: true, ..Options::default() }, ..case }]
}

fn a_strided_dilated_input_gradient_ends() -> Vec<Case> {
    let mut layer = layer(Pass::InputGradient, 2, [3, 3, 4]);
    layer.window.slides[1] = Slide { stride: 7, dilation: 2, before: 6, after: 6 };
    vec![convolution(layer, BF16, [&[3, 4, 13, 9], &[5, 4, 5, 7]], false, &[])]
}

fn groups_may_pass_16_bits() -> Vec<Case> {
    let case = |(dtype, is_last)| {
        let mut layer = layer(Pass::InputGradient, 2, [1, 1, 1]);
        layer.window.groups = 65_537;
        convolution(layer, dtype, [&[1, 65_537, 4, 4], &[65_537, 1, 3, 3]], is_last, &[])
    };
    [(F16, true), (F16, false), (F32, true), (F32, false)].map(case).into()
}

/// In bf16, with the sizes of [`Attention::case`].
fn attend(pass: attention::Pass, is_causal: bool, sizes: [usize; 7]) -> Case {
    let spread = Values::around(0.0, 2.0);
    Attention::plain(pass, is_causal).case(BF16, sizes, [spread, spread, Values::UNIT])
}

fn heads_may_pass_16_bits() -> Vec<Case> {
    vec![
        attend(attention::Pass::Inference, false, [1, 65_536, 1, 2, 4, 8, 8]),
        attend(attention::Pass::Inference, true, [1, 1, 65_536, 2, 4, 8, 8]),
        attend(attention::Pass::Training, true, [1, 1, 65_536, 2, 4, 8, 8]),
        attend(attention::Pass::Gradients, false, [1, 65_536, 1, 2, 4, 8, 8]),
    ]
}

fn gradients_survive_low_scores() -> Vec<Case> {
    let case = |[queries, keys]: [usize; 2]| {
        let attention = Attention::plain(attention::Pass::Gradients, false);
        let values = attention.scoring(-100.0, 64);
        attention.case(BF16, [1, 2, 1, queries, keys, 64, 64], values)
    };
    [[192, 192], [320, 320], [64, 64], [1, 128], [1, 192]].map(case).into()
}

/// It has been reported wrong with fewer than 8 key heads.
fn one_query_attends_to_a_cache() -> Vec<Case> {
    let sizes =
        [[64, 2, 7, 1, 257, 64, 64], [4, 4, 8, 1, 1537, 128, 128], [2, 8, 1, 1, 129, 128, 128]];
    // Only training takes one query to cuDNN.
    let passes = [attention::Pass::Inference, attention::Pass::Training];
    passes.into_iter().flat_map(|pass| sizes.map(|sizes| attend(pass, true, sizes))).collect()
}

fn gradients_take_unequal_widths() -> Vec<Case> {
    let case = |[width, value_width]: [usize; 2]| {
        attend(attention::Pass::Gradients, true, [1, 2, 2, 128, 128, width, value_width])
    };
    [[192, 128], [256, 128], [128, 256], [128, 192], [136, 128]].map(case).into()
}

fn gradients_take_one_query_or_key() -> Vec<Case> {
    let case = |[queries, keys]: [usize; 2]| {
        attend(attention::Pass::Gradients, false, [2, 2, 2, queries, keys, 64, 64])
    };
    [[1, 128], [1, 77], [128, 1], [1, 1]].map(case).into()
}

fn training_is_repeatable() -> Vec<Case> {
    let case = attend(attention::Pass::Gradients, true, [2, 2, 2, 384, 384, 64, 64]);
    vec![Case { options: Options { repeatable: true, ..Options::default() }, ..case }]
}

/// The tensors' tokens are closer together than their gradients', further apart, or as far.
fn packed_gradients_may_have_strides_of_their_own() -> Vec<Case> {
    let mut cases = Vec::new();
    for (longest, [pitch, of_gradients]) in
        [(1, [128, 384]), (1, [128, 128]), (64, [128, 384]), (64, [384, 128]), (64, [384, 384])]
    {
        for (is_causal, repeatable) in [(false, true), (false, false), (true, true)] {
            let attention = Attention::plain(attention::Pass::Gradients, is_causal).packed(longest);
            let spread = Values::around(0.0, 8.0);
            let mut case =
                attention.case(F16, [1, 2, 1, 33, 33, 64, 64], [spread, spread, Values::UNIT]);
            for operand in case.operands.iter_mut().filter(|operand| operand.name != "log_sums") {
                let is_gradient = operand.name.ends_with("gradient") || operand.name == "upstream";
                let pitch = if is_gradient { of_gradients } else { pitch };
                *operand = operand.strided(&[33 * pitch, 64, pitch, 1]);
            }
            case.operands.push(Operand::input("steps", I64, &[4], Values::around(9.0, 3.0)));
            cases.push(Case { options: Options { repeatable, ..Options::default() }, ..case });
        }
    }
    cases
}

/// The shapes of <https://github.com/pytorch/pytorch/issues/163539>.
fn volume(dtype: DType, is_last: bool) -> Case {
    let shapes: [&[usize]; 2] = [&[1, 16, 124, 1282, 722], &[16, 16, 1, 3, 3]];
    let case = convolution(layer(Pass::Forward, 3, [1, 1, 0]), dtype, shapes, is_last, &[]);
    // With room to transpose both tensors, which the tensor cores' engines need for channels first.
    let workspace_limit = (!is_last).then(|| case.dense_bytes() + (1 << 30));
    Case { options: Options { tf32: dtype == F32, workspace_limit, ..Options::default() }, ..case }
}

fn a_very_large_volume_is_convolved() -> Vec<Case> {
    vec![volume(BF16, false), volume(BF16, true)]
}

fn a_very_large_volume_is_convolved_in_tf32() -> Vec<Case> {
    vec![volume(F32, false)]
}
