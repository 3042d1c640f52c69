//! `cargo bench`: the device time and throughput of each operation.

use std::{
    cell::LazyCell,
    fmt::{Debug, Display},
    time::Duration,
};

use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use cutwater::{DType, Device, Graph, PlanOptions, Stream};
use cutwater_benches::{
    cases::{self, Amount, Case, Pass, Product},
    decode, gradients, order, resnet, serving,
    streaming::{self, Inputs},
    timing, train, updates,
};
use cutwater_resnet::weights::Outcome;
use cutwater_testing::{Library, Need, Version};

fn main() -> Outcome {
    if !can_run("all benchmarks", &[Need::Gpu])? {
        return Ok(());
    }
    let mut criterion = Criterion::default()
        .sample_size(10)
        .nresamples(10_000)
        .warm_up_time(Duration::from_millis(100))
        .measurement_time(Duration::from_millis(300))
        .configure_from_args();
    let stream = Device::new(0)?.stream()?;
    for case in cases::cases() {
        if can_run(&format!("{}/{case}", case.row()), &needs(case))? {
            let capture = || {
                let (work, tuned) = (case.prepare()?, PlanOptions::new().autotune(true));
                work.capture(&stream, &mut work.upload(&stream)?, tuned, case.repeats())
            };
            measure(
                &mut criterion,
                &stream,
                (case.row(), case),
                case.amount(),
                case.repeats(),
                capture,
            );
        }
    }
    if can_run("the other kernels", &[Need::Library(Library::Nvrtc)])? {
        let inputs = LazyCell::new(|| Inputs::new(&stream).unwrap());
        for case in streaming::cases() {
            let (bytes, capture) =
                (Amount::Bytes(case.least_bytes()?), || case.capture(&stream, &inputs));
            measure(&mut criterion, &stream, (case.row, case), bytes, streaming::REPEATS, capture);
        }
        for case in order::cases() {
            let (bytes, capture) = (Amount::Bytes(case.input_bytes()), || case.capture(&stream));
            measure(&mut criterion, &stream, (case.row, case), bytes, order::REPEATS, capture);
        }
        for case in gradients::cases() {
            let (bytes, capture) = (Amount::Bytes(case.least_bytes()), || case.capture(&stream));
            measure(&mut criterion, &stream, (case.row, case), bytes, gradients::REPEATS, capture);
        }
        for case in updates::cases() {
            let (bytes, capture) = (Amount::Bytes(case.least_bytes()), || case.capture(&stream));
            measure(&mut criterion, &stream, (case.row, case), bytes, updates::REPEATS, capture);
        }
        for case in updates::sums() {
            let (bytes, capture) = (Amount::Bytes(case.source_bytes()), || case.capture(&stream));
            measure(&mut criterion, &stream, (case.row, case), bytes, updates::REPEATS, capture);
        }
    }
    if can_run("cached attention", &[Need::Library(Library::Nvrtc)])? {
        for case in serving::cases() {
            let (name, capture) = ((case.row, &case), || case.capture(&stream));
            measure(&mut criterion, &stream, name, case.amount(), serving::REPEATS, capture);
        }
    }
    if can_run("ResNet", &[Library::CublasLt, Library::Cudnn, Library::Nvrtc].map(Need::Library))? {
        for (row, batch) in resnet::ROWS {
            let amount = Amount::Operations(batch * resnet::OPERATIONS);
            measure(&mut criterion, &stream, (row, "f16"), amount, 1, || {
                checked_resnet(&stream, batch)
            });
        }
    }
    if can_run("decoding", &[Library::CublasLt, Library::Nvrtc].map(Need::Library))? {
        for case in decode::cases()? {
            let (name, bytes) = ((case.row, &case), Amount::Bytes(case.least_bytes()));
            measure(&mut criterion, &stream, name, bytes, 1, || case.capture(&stream));
        }
    }
    if can_run("training", &[Library::CublasLt, Library::Cudnn, Library::Nvrtc].map(Need::Library))?
    {
        let case = train::case()?;
        let (amount, capture) =
            (Amount::Operations(case.operations()), || case.capture().map(|(graph, _)| graph));
        measure(&mut criterion, &stream, (train::ROW, "bf16"), amount, 1, capture);
    }
    criterion.final_summary();
    Ok(())
}

fn checked_resnet(stream: &Stream, batch: usize) -> Outcome<Graph> {
    let (weights, images) = (resnet::seeded_weights(), resnet::seeded_images(batch));
    let (_, exact) = resnet::capture(stream, &weights, &images, DType::F32, PlanOptions::new())?;
    let (graph, logits) =
        resnet::capture(stream, &weights, &images, DType::F16, PlanOptions::new().autotune(true))?;
    resnet::compare(&logits, &exact).map(|_| graph)
}

fn needs(case: Case) -> Vec<Need> {
    let more = match case {
        Case::Gemm(Product::Fp8 | Product::Fp8Rows, _) => vec![Need::Hopper],
        Case::Conv(Pass::Fused, _) | Case::GemvQ4(_) => vec![Need::Library(Library::Nvrtc)],
        Case::Attention(_) => {
            vec![Need::Hopper, Need::Recent(Library::Cudnn, Version::new(9, 13, 0))]
        }
        _ => Vec::new(),
    };
    [vec![Need::Library(case.library())], more].concat()
}

fn can_run(what: &str, needs: &[Need]) -> Outcome<bool> {
    match Need::unmet(needs) {
        Some(reason) if Need::required(needs) => Err(format!("cannot run {what}: {reason}").into()),
        Some(reason) => {
            println!("Skipping {what}: {reason}");
            Ok(false)
        }
        None => Ok(true),
    }
}

fn measure<E: Debug>(
    criterion: &mut Criterion,
    stream: &Stream,
    (row, case): (&str, impl Display),
    amount: Amount,
    repeats: u32,
    capture: impl Fn() -> Result<Graph, E>,
) {
    let mut group = criterion.benchmark_group(row);
    group.sampling_mode(SamplingMode::Flat).throughput(match amount {
        Amount::Bytes(bytes) => Throughput::BytesDecimal(bytes as u64),
        // Shown as elements per second, which here are floating-point operations.
        Amount::Operations(operations) => Throughput::Elements(operations as u64),
    });
    // Made at the first sample, so that a case which the filter skips costs nothing.
    let graph = LazyCell::new(|| capture().unwrap());
    group.bench_function(BenchmarkId::from_parameter(case), |bencher| {
        let graph = &*graph;
        bencher.iter_custom(|runs| {
            let seconds = timing::device_seconds(stream, runs.div_ceil(repeats.into()), || {
                stream.replay(graph)
            });
            Duration::from_secs_f64(seconds.unwrap() / f64::from(repeats) * runs as f64)
        });
    });
    group.finish();
}
