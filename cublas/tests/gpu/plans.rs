//! Caching, autotuning, captures, threads and refusals.
#![allow(unsafe_code)]

use std::{env, fs, process::Command, thread};

use cutwater_core::{
    Activation, Buffer, DType::*, Device, ErrorKind::*, Layout, PlanOptions, Stream, Tensor,
    TensorMut,
};
use cutwater_cublas::Gemm;
use cutwater_testing::{Library, Outcome, assert_refused, sample::Cases, tensor};

use crate::case::Case;

fn odd_layer(cases: &mut Cases, m: usize) -> Outcome<Case> {
    let mut case = Case::linear(cases, [BF16; 2], [m, 1001, 520])?;
    case.bias = Some(cases.random(Layout::contiguous(BF16, &[1001])?, 1)?);
    Ok(Case { activation: Some(Activation::Relu), ..case })
}

pub(crate) fn threads_and_captures_share_plans() -> Outcome {
    let mut cases = Cases::new(1)?;
    let (case, gpu) = (odd_layer(&mut cases, 1000)?, cases.stream.device());
    let work = |stream: Stream| {
        // The first thread here makes the plan inside its capture.
        let mut output = case.fresh_output(&stream)?;
        let (graph, ()) = stream.capture(|| case.run(&stream, &mut output))?;
        stream.replay(&graph)?;
        case.verify(&stream, &output)?;
        case.check(&stream)
    };
    let streams = [cases.stream.clone(), cases.stream.clone(), gpu.stream()?, gpu.stream()?];
    thread::scope(|scope| drop(streams.map(|stream| scope.spawn(|| work(stream).unwrap()))));
    Ok(())
}

pub(crate) fn a_graph_outlasts_its_plan_in_the_cache() -> Outcome {
    let mut cases = Cases::new(2)?;
    let case = Case::linear(&mut cases, [F32; 2], [9, 9, 1100])?;
    let (stream, mut output) = (&cases.stream, case.fresh_output(&cases.stream)?);
    let (graph, ()) = stream.capture(|| case.run(stream, &mut output))?;
    let (ones, mut sum) = (stream.upload(&[1f32; 1100])?, stream.zeros::<f32>(1)?);
    for len in 1..=ones.len() {
        let vector = Tensor::new(&ones, Layout::contiguous(F32, &[len])?)?;
        let total = &mut TensorMut::new(&mut sum, Layout::contiguous(F32, &[])?)?;
        Gemm::new().beta(1.0).run(stream, &vector, &vector, total)?;
    }
    assert_eq!(stream.download(&sum)?, [550.0 * 1101.0]);
    stream.replay(&graph)?;
    Ok(case.verify(stream, &output)?)
}

/// What the processes of the next test do. A capture can only use a winner from the disk.
pub(crate) fn tune_in_this_process(captures: bool) -> Outcome {
    let mut cases = Cases::new(3)?;
    // The output is also an input, so a trial on the caller's memory would show.
    let case = Case {
        beta: 1.0,
        options: PlanOptions::new().autotune(true),
        ..odd_layer(&mut cases, 900)?
    };
    let (stream, mut output) = (&cases.stream, case.fresh_output(&cases.stream)?);
    if captures {
        stream.replay(&stream.capture(|| case.run(stream, &mut output))?.0)?;
    } else {
        assert_refused(
            stream.capture(|| case.run(stream, &mut output)),
            NotCapturable,
            &["autotuning"],
        );
        case.run(stream, &mut output)?;
    }
    Ok(case.verify(stream, &output)?)
}

/// Without NVRTC no call could store a winner, so there is no call to ask for before the capture.
pub(crate) fn captured_tuned_products_need_no_kernels() -> Outcome {
    let mut cases = Cases::new(3)?;
    let mut case = Case::linear(&mut cases, [BF16; 2], [264, 392, 520])?;
    case.options = PlanOptions::new().autotune(true);
    let (stream, mut output) = (&cases.stream, case.fresh_output(&cases.stream)?);
    if cutwater_loader::load(Library::Nvrtc).is_ok() {
        case.check(stream)?;
    }
    stream.replay(&stream.capture(|| case.run(stream, &mut output))?.0)?;
    Ok(case.verify(stream, &output)?)
}

pub(crate) fn a_winner_serves_later_processes() -> Outcome {
    let cache = tempfile::tempdir()?;
    let succeeds = |mode| {
        let output = Command::new(env::current_exe()?)
            .arg(mode)
            .env("CUTWATER_CACHE", cache.path())
            .output()?;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Outcome::Ok(())
    };
    succeeds("--tune")?;
    succeeds("--capture-tuned")?;
    let file =
        fs::read_dir(cache.path().join("tuning/v1"))?.next().ok_or("nothing was kept")??.path();
    let kept = fs::read_to_string(&file)?;
    assert_eq!(kept.matches(" => ").count(), 1, "{kept}");
    // A winner that the library does not offer is raced for again.
    fs::write(&file, kept.lines().map(|line| format!("{line}f\n")).collect::<String>())?;
    succeeds("--tune")?;
    succeeds("--capture-tuned")
}

pub(crate) fn repeatable_products_give_the_same_bits() -> Outcome {
    let mut cases = Cases::new(4)?;
    let options = PlanOptions::new().repeatable(true).autotune(true);
    let case = Case { options, ..Case::linear(&mut cases, [F32; 2], [24, 16, 30_000])? };
    let result = || {
        let stream = cases.stream.device().stream()?;
        let mut output = case.fresh_output(&stream)?;
        // A race would be refused here.
        stream.replay(&stream.capture(|| case.run(&stream, &mut output))?.0)?;
        output.read(&stream)
    };
    let first = result()?;
    for _ in 0..9 {
        assert_eq!(result()?, first);
    }
    Ok(())
}

pub(crate) fn a_frameworks_own_stream_and_memory_work() -> Outcome {
    let gpu = Device::new(0)?;
    let owner = gpu.stream()?;
    let theirs = owner.upload(&[1f32, 2.0, 3.0, 4.0, 0.0, 0.0, 0.0, 0.0])?;
    // SAFETY: both outlive the imports, which alone use the memory until they are dropped.
    let (stream, mut memory) = unsafe {
        let stream = Stream::borrow_raw(&gpu, owner.as_raw())?;
        let memory = Buffer::<u8>::borrow_raw(&stream, theirs.as_raw(), 32)?;
        (stream, memory)
    };
    let ((input, mut output), square) =
        (memory.split_at_mut(16)?, Layout::contiguous(F32, &[2, 2])?);
    let input = Tensor::new(&input, square)?;
    Gemm::new().run(&stream, &input, &input, &mut TensorMut::new(&mut output, square)?)?;
    drop(memory);
    assert_eq!(owner.download(&theirs)?[4..], [7.0, 10.0, 15.0, 22.0]);
    Ok(())
}

pub(crate) fn a_refused_call_names_its_operands() -> Outcome {
    let mut cases = Cases::new(5)?;
    let Case { a, b, output, .. } = Case::linear(&mut cases, [F32; 2], [2, 3, 4])?;
    let mut output = cases.random(output, 0)?;
    let swapped = Gemm::new().run(&cases.stream, tensor!(b), tensor!(a), tensor!(mut output));
    assert_refused(swapped, InvalidArgument, &["product of f32 [4, 3], f32 [2, 4]", "[.., m, k]"]);
    let sparse = cases.random(Layout::strided(F32, &[2, 4], &[9, 2])?, 0)?;
    let cramped = Gemm::new().options(PlanOptions::new().workspace_limit(8));
    let repacked = cramped.run(&cases.stream, tensor!(sparse), tensor!(b), tensor!(mut output));
    assert_refused(repacked, Unsupported, &["32 bytes", "limit is 8", "workspace_limit"]);
    assert_eq!(output.read(&cases.stream)?, output.values);
    Ok(())
}
