//! `cargo bench`: the device time and throughput of each operation.

mod cases;
mod timing;

use std::time::Duration;

use cases::{Amount, CASES, Case};
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};
use cutwater::Device;
use cutwater_testing::Need;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn main() -> Outcome {
    if !can_run("all benchmarks", &[Need::Gpu])? {
        return Ok(());
    }
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    for case in CASES {
        if can_run(&format!("{}/{case}", case.row()), &[Need::Library(case.library())])? {
            measure(&mut criterion, case)?;
        }
    }
    criterion.final_summary();
    Ok(())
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

fn measure(criterion: &mut Criterion, case: Case) -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let mut group = criterion.benchmark_group(case.row());
    group.sampling_mode(SamplingMode::Flat).throughput(match case.amount() {
        Amount::Bytes(bytes) => Throughput::BytesDecimal(bytes as u64),
        // Shown as elements per second, which here are floating-point operations.
        Amount::Operations(operations) => Throughput::Elements(operations as u64),
    });
    // Made at the first sample, so that a case which the filter skips costs nothing.
    let (mut graph, repeats) = (None, case.repeats());
    group.bench_function(BenchmarkId::from_parameter(case), |bencher| {
        let graph = graph.get_or_insert_with(|| {
            case.prepare(&stream).unwrap().capture(&stream, repeats).unwrap()
        });
        bencher.iter_custom(|runs| {
            let seconds = timing::device_seconds(&stream, runs.div_ceil(repeats.into()), || {
                stream.replay(graph)
            });
            Duration::from_secs_f64(seconds.unwrap() / f64::from(repeats) * runs as f64)
        });
    });
    group.finish();
    Ok(())
}
