//! Tests of the fuzzer itself. All but the last need no GPU.

use std::{collections::HashSet, io, process, thread, time::Duration};

use cutwater::{DType, DType::*, Device, Result, TensorMut, kernels::copy};
use cutwater_testing::{Expected, HostTensor, Outcome, indices, tests};

use crate::{
    case::{Call, Case, Named, Operand, Operation, Options, Reference, Values},
    draw::Theme,
    gpu::Gpu,
    judge::{self, Finding},
    names::{self, Family},
    operations::gemm::Gemm,
    placement::{Excerpt, Placement},
    regressions,
    samples::{index_at, landmarks, scattered},
    trial,
    worker::{Verdict, Worker},
};

type Test = (&'static str, fn() -> Outcome);

pub(crate) const ALL: &[Test] = tests![
    a_name_repeats_its_case,
    the_draws_reach_every_oddity,
    every_reference_gives_numbers,
    planted_faults_are_found,
    the_samples_hold_the_ends_and_the_boundaries,
    cases_are_sized_to_the_gpu,
    a_crash_or_a_hang_costs_one_case,
];

fn a_name_repeats_its_case() -> Outcome {
    for family in Family::all() {
        let (name, case) = family.case(0xabc);
        let again = names::case(&name).ok_or("the name is unknown")?;
        assert_eq!(case.to_string(), again.to_string());
        assert_ne!(case.to_string(), family.case(0xabd).1.to_string());
        if family.theme == Theme::Awkward {
            let bytes = |case: &Case| case.hosts().0.swap_remove(0).1.bytes;
            assert!(bytes(&case) == bytes(&again), "{name}");
        }
    }
    for (name, cases) in regressions::ALL {
        assert_eq!(
            names::case(&format!("{name}/0")).ok_or(*name)?.to_string(),
            cases()[0].to_string()
        );
    }
    for name in ["", "gemm", "gemm/far", "gemm/far/x", "copy/tuned/1", "heads_may_pass_16_bits/9"] {
        assert!(names::case(name).is_none(), "{name}");
    }
    Ok(())
}

/// What is unusual about a case's operands and options.
fn oddities(case: &Case) -> impl Iterator<Item = &'static str> {
    let any = |test: &dyn Fn(&Operand) -> bool| case.operands.iter().any(test);
    let has_size = |test: &dyn Fn(usize) -> bool| {
        any(&|operand| operand.layout.shape().iter().any(|&size| test(size)))
    };
    let spans = |least: usize, is_dense: bool| {
        any(&|operand| operand.layout.extent() > least && (operand.count() > 1 << 30) == is_dense)
    };
    let Options { autotune, repeatable, tf32, winograd, workspace_limit, captured } = case.options;
    let all = [
        ("empty", has_size(&|size| size == 0)),
        ("single", has_size(&|size| size == 1)),
        ("thousands", has_size(&|size| (2000..10_000).contains(&size))),
        ("16 bits", has_size(&|size| size.abs_diff(1 << 16) < 3)),
        ("far past 31 bits", spans(1 << 31, false)),
        ("far past 32 bits", spans(1 << 32, false)),
        ("dense past 31 bits", spans(1 << 31, true)),
        ("dense past 32 bits", spans(1 << 32, true)),
        ("misaligned", any(&|operand| operand.skew % 2 == 1)),
        ("gaps", any(&|operand| operand.is_written() && operand.layout.extent() > operand.count())),
        ("captured", captured),
        ("repeatable", repeatable),
        ("broadcast", any(&|operand| operand.layout.extent() < operand.count())),
        (
            "shifted",
            any(&|operand| {
                operand.values().is_some_and(|values| values.centre.abs() > values.spread)
            }),
        ),
        ("tuned", autotune),
        ("tf32", tf32),
        ("winograd", winograd),
        ("little workspace", workspace_limit.is_some()),
    ];
    all.into_iter().filter(|oddity| oddity.1).map(|oddity| oddity.0)
}

fn the_draws_reach_every_oddity() -> Outcome {
    let mut text = String::new();
    for families in Family::all().chunk_by(|a, b| a.kind.name == b.kind.name) {
        let (kind, mut seen) = (families[0].kind, HashSet::new());
        for (_, case) in families.iter().flat_map(|family| (0..100).map(|seed| family.case(seed))) {
            seen.extend(oddities(&case));
            text += &format!("{case}\n");
        }
        let wanted = match kind.name {
            _ if kind.has_plans => 18,
            // It has no input to broadcast or to shift, and a copy does not sum.
            "random" => 12,
            "copy" => 13,
            _ => 14,
        };
        assert_eq!(seen.len(), wanted, "{}: {seen:?}", kind.name);
    }
    let words = "f8e4m3 f8e5m2 f64 i8 u64 relu gelu; gelu_tanh silu residual bias a_scale output_scale NaN -inf 46341 ArgMin Distance Bits Momentum Positions place";
    for word in words.split(' ') {
        assert!(text.contains(word), "no case has {word}");
    }
    for setting in ["stride [", "dilation [", "padding [", "groups "] {
        let first =
            |rest: &str| rest.split(|letter: char| !letter.is_ascii_digit()).next()?.parse().ok();
        let numbers: Vec<usize> = text.split(setting).skip(1).filter_map(first).collect();
        for range in [9..100, 1000..10_000, 40_000..70_000] {
            assert!(numbers.iter().any(|number| range.contains(number)), "{setting}{range:?}");
        }
    }
    Ok(())
}

/// A reference of NaN, or an endless slack, would let anything pass.
fn every_reference_gives_numbers() -> Outcome {
    for family in Family::all().iter().filter(|family| family.theme == Theme::Awkward) {
        let is_plain = |operand: &Operand| {
            operand.count() < 5000 && operand.values().is_none_or(|values| values.special.is_none())
        };
        let cases = (0..)
            .map(|seed| family.case(seed))
            .filter(|(_, case)| case.operands.iter().all(is_plain));
        for (name, case) in cases.take(6) {
            let hosts = case.hosts();
            let mut reference = case.operation.reference(&hosts, case.options);
            for output in case.operands.iter().filter(|operand| operand.is_written()) {
                for index in landmarks(&output.layout, &case.operands) {
                    let Expected { value, slack } = reference(output.name, &index);
                    // A mask, an empty window, an empty mean and a wrong label have no finite result.
                    let may_lack = ["cross-entropy", "map", "pooling", "reduce"]
                        .contains(&family.kind.name)
                        || ["log_sums", "statistics"].contains(&output.name);
                    assert!(
                        (value + slack).is_finite() || may_lack && !value.is_finite(),
                        "{name} {index:?}: {case}"
                    );
                }
            }
        }
    }
    Ok(())
}

/// Stands in for the GPU: a product with gaps in its output, with `fault` applied to what it leaves.
fn judge_product(rows_apart: usize, fault: impl FnOnce(&mut Excerpt)) -> Finding {
    let output =
        Operand { skew: 1, ..Operand::output("output", F32, &[6, 5]).strided(&[rows_apart, 2]) };
    let input = |name, shape| Operand::input(name, F32, shape, Values::UNIT);
    let case = Case::new(Gemm::PLAIN, vec![input("a", &[6, 9]), input("b", &[9, 5]), output]);
    let (hosts, placement) = (case.hosts(), Placement::new(output));
    let mut excerpt = placement.excerpt(&[]);
    for index in indices(&[6, 5]) {
        let term = |k| hosts["a"].at(&[index[0], k]) as f32 * hosts["b"].at(&[k, index[1]]) as f32;
        let slot = excerpt.slot(placement.offset(&index));
        excerpt.bytes[slot].copy_from_slice(&(0..9).map(term).sum::<f32>().to_le_bytes());
    }
    fault(&mut excerpt);
    let reference = &mut case.operation.reference(&hosts, case.options);
    judge::canaries(&excerpt).or(judge::output(
        &excerpt,
        reference,
        &[],
        scattered(&[6, 5]),
        Duration::MAX,
    ))
}

#[track_caller]
fn assert_found(finding: Finding, words: &str) {
    assert!(finding.as_ref().is_some_and(|text| text.contains(words)), "{words:?}: {finding:?}");
}

fn planted_faults_are_found() -> Outcome {
    for rows_apart in [11, 1 << 30] {
        let slot = |excerpt: &Excerpt| excerpt.slot(4 * rows_apart + 6);
        let changed = |change: fn(f32) -> f32| {
            judge_product(rows_apart, |excerpt| {
                let slot = slot(excerpt);
                let value = change(bytemuck::pod_read_unaligned(&excerpt.bytes[slot.clone()]));
                excerpt.bytes[slot].copy_from_slice(&value.to_le_bytes());
            })
        };
        assert_eq!(changed(|value| value), None);
        assert_found(changed(|value| value + 1e-4), "output[4, 3] is");
        assert_found(changed(|_| f32::NAN), "output[4, 3] is NaN");
        assert_found(changed(|_| f32::from_bits(!0)), "output[4, 3] is unwritten");
        let in_gap = judge_product(rows_apart, |excerpt| {
            let byte = slot(excerpt).end;
            excerpt.bytes[byte] = 0;
        });
        assert_found(in_gap, &format!("gap of output, at offset {}", 4 * rows_apart + 7));
    }
    assert_found(judge_product(11, |excerpt| excerpt.bytes[4099] = 0), "1 bytes before output");
    assert_found(
        judge_product(11, |excerpt| excerpt.bytes[4100 + 64 * 4] = 0),
        "0 bytes after output",
    );

    let input = Operand::input("a", F16, &[7], Values::UNIT);
    let (hosts, mut excerpt) =
        (Case::new(Gemm::PLAIN, vec![input]).hosts(), Placement::new(input).excerpt(&[]));
    excerpt.fill(&hosts["a"]);
    assert_eq!(judge::input(&excerpt, &hosts["a"]), None);
    excerpt.bytes[4096 + 6] ^= 1;
    assert_found(judge::input(&excerpt, &hosts["a"]), "a write to a, at offset 3");
    Ok(())
}

fn the_samples_hold_the_ends_and_the_boundaries() -> Outcome {
    for shape in [&[][..], &[0, 3], &[1], &[4, 6], &[5, 1, 64]] {
        let mut all: Vec<_> = scattered(shape).collect();
        all.sort_unstable();
        assert_eq!(all, indices(shape).collect::<Vec<_>>());
    }
    let logits = Operand::output("output", BF16, &[40_000, 128_256]);
    let marks = landmarks(&logits.layout, &[logits]);
    for offset in [0, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 32, logits.count() - 1] {
        let index = index_at(&logits.layout, offset);
        assert!(
            Placement::new(logits).offset(&index) == offset && marks.contains(&index),
            "{offset}"
        );
    }
    // An input's boundary, in an output that is too small to have one.
    let sums = Operand::output("sums", F32, &[40_000, 1]);
    assert!(landmarks(&sums.layout, &[logits, sums]).contains(&vec![(1 << 31) / 128_256, 0]));
    // A wrapped offset lands among the canaries.
    assert!(Placement::new(logits).start > 2 << 31);
    Ok(())
}

fn cases_are_sized_to_the_gpu() -> Outcome {
    let (small, large) = (Gpu::new(6 << 30, 16), Gpu::new(78 << 30, 16));
    assert_eq!([small.seats.total, large.seats.total], [1, 16]);
    let dense = names::case("a_dense_factor_may_pass_32_bit_offsets/0").ok_or("no such case")?;
    assert!(large.holds(&dense) && !small.holds(&dense));
    for family in Family::all() {
        let mut cases = (0..10).map(|seed| family.case(seed).1);
        match family.theme {
            Theme::Far | Theme::Vast => {
                assert!(cases.any(|case| large.holds(&case)), "{}", family.name)
            }
            _ => assert!(cases.all(|case| trial::footprint(&case) < 1 << 30), "{}", family.name),
        }
    }
    Ok(())
}

/// A worker that does what its cases are called.
pub(crate) fn serve_badly() -> Outcome {
    for name in io::stdin().lines() {
        match &name?[..] {
            "crash" => process::exit(7),
            "hang" => thread::sleep(Duration::from_secs(600)),
            _ => println!("verdict: passed "),
        }
    }
    Ok(())
}

fn a_crash_or_a_hang_costs_one_case() -> Outcome {
    let mut worker = Worker::new(Duration::ZERO);
    worker.arguments = vec!["--unruly-worker".into()];
    assert!(matches!(worker.run("crash")?, Verdict::Fatal(text) if text.contains('7')));
    assert_eq!(worker.run("pass")?, Verdict::Passed);
    let patience = std::mem::replace(&mut worker.patience, Duration::from_millis(20));
    assert!(matches!(worker.run("hang")?, Verdict::Fatal(text) if text.contains("hung")));
    worker.patience = patience;
    assert_eq!(worker.run("pass")?, Verdict::Passed);
    Ok(())
}

/// A copy, after which one byte from the output's first on is overwritten.
#[derive(Debug)]
struct Spoilt {
    byte: usize,
    value: u8,
}

impl Operation for Spoilt {
    fn run(&self, call: Call<'_>, outputs: &mut [TensorMut<'_>]) -> Result<()> {
        copy(call.stream, &call.inputs["input"], &mut outputs[0])?;
        call.stream
            .fill(&mut *outputs[0].memory_mut().slice_mut(self.byte..=self.byte)?, self.value)
    }

    fn reference<'a>(&'a self, hosts: &'a Named<HostTensor>, _: Options) -> Reference<'a> {
        Box::new(|_, index| Expected::exactly(hosts["input"].at(index)))
    }
}

/// In buffers that are too large to fetch whole, where a kernel does the looking.
pub(crate) fn planted_faults_are_found_on_the_gpu() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let spoil = |dtype: DType, shape: [usize; 2], rows_apart, byte, value| {
        let input = Operand::input("input", dtype, &shape, Values::around(50.0, 40.0));
        let output = Operand::output("output", dtype, &shape).strided(&[rows_apart, 1]);
        trial::run(&stream, &Case::new(Spoilt { byte, value }, vec![input, output]), Duration::ZERO)
    };
    assert_eq!(spoil(F32, [3, 5], 1 << 23, 20_000_000, 0xff)?, None);
    assert_found(spoil(F32, [3, 5], 1 << 23, 20_000_000, 0)?, "gap of output, at offset 5000000");
    assert_found(
        spoil(U8, [40, 1 << 20], 1 << 20, 5 << 20 | 77, 0xff)?,
        "output[5, 77] is unwritten",
    );
    Ok(())
}
