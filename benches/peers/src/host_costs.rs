//! What the host pays to launch and to allocate, by the wall clock over batches of calls.

use std::{cell::RefCell, hint::black_box, ptr, sync::Arc, time::Instant};

use cudarc::{
    cublas::{CudaBlas, GemmConfig, sys::cublasOperation_t},
    driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg},
};
use cutwater::{
    Buffer, DType, Grid, Kernel, Layout, Stream, Tensor, TensorMut,
    cublas::Gemm,
    kernels::{Expr, map},
    nvrtc::Program,
    sys,
};

use crate::{
    Timings,
    raw_graph::{RawGraph, check},
    report::{Outcome, Side, in_many_turns},
};

pub(crate) const SOURCE: &str = include_str!("../../../examples/vecadd.cu");
const BATCH: u32 = 200;
/// The elements that a launch adds.
const LEN: usize = 256;
/// The elements of an allocation: 1 MiB.
const BLOCK: usize = 1 << 18;
const ONE_BLOCK: LaunchConfig =
    LaunchConfig { grid_dim: (1, 1, 1), block_dim: (LEN as u32, 1, 1), shared_mem_bytes: 0 };

/// The time of one `call`. `drain` waits for the GPU between batches, outside the timing.
fn batched<'a>(
    name: &str,
    drain: impl Fn() -> Outcome + 'a,
    mut call: impl FnMut() -> Outcome + 'a,
) -> Side<'a> {
    Side::new(name, move || {
        let start = Instant::now();
        (0..BATCH).try_for_each(|_| call())?;
        let seconds = start.elapsed().as_secs_f64() / f64::from(BATCH);
        drain().map(|()| seconds)
    })
}

/// Every side of ours uses the same buffers, since a kernel's time depends on their addresses.
struct Ours {
    stream: Stream,
    add: Kernel,
    inputs: [Buffer<f32>; 2],
    sum: RefCell<Buffer<f32>>,
}

impl Ours {
    fn new(stream: &Stream) -> Outcome<Self> {
        let ours = Self {
            stream: stream.clone(),
            add: Program::new(SOURCE).load(&stream.device())?.kernel("add")?,
            inputs: [stream.upload(&[1f32; LEN])?, stream.upload(&[2f32; LEN])?],
            sum: RefCell::new(stream.zeros(LEN)?),
        };
        ours.launch(false)?;
        assert_eq!(stream.download(&ours.sum.borrow())?, [3.0; LEN]);
        Ok(ours)
    }

    fn side<'a>(&'a self, name: &str, call: impl FnMut() -> Outcome + 'a) -> Side<'a> {
        batched(name, || Ok(self.stream.synchronize()?), call)
    }

    /// Launches into the output that it owns, or into a new one.
    fn launch(&self, allocates: bool) -> cutwater::Result<()> {
        let ([a, b], grid) = (&self.inputs, Grid::covering(LEN));
        // SAFETY: the kernel touches `LEN` elements of each buffer, and writes only the first.
        let launch = |sum: &mut Buffer<f32>| unsafe {
            self.stream.launch(&self.add, grid, (sum, a, b, LEN))
        };
        if allocates {
            launch(&mut self.stream.alloc(BLOCK)?)
        } else {
            launch(&mut self.sum.borrow_mut())
        }
    }

    /// The same launch with nothing around it.
    fn bare_launcher(&self) -> impl FnMut() -> Outcome {
        let [a, b] = &self.inputs;
        let mut values = [self.sum.borrow().as_raw(), a.as_raw(), b.as_raw(), LEN as u64];
        let (function, stream, no_extra) =
            (self.add.as_raw(), self.stream.as_raw(), ptr::null_mut());
        move || {
            let mut pointers = values.each_mut().map(|value| ptr::from_mut(value).cast());
            let (threads, arguments) = (LEN as u32, pointers.as_mut_ptr());
            // SAFETY: as in `launch`, on the buffers' own stream, whose context is current.
            check(unsafe {
                sys::cuLaunchKernel(
                    function, 1, 1, 1, threads, 1, 1, 0, stream, arguments, no_extra,
                )
            })
        }
    }
}

struct Theirs {
    stream: Arc<CudaStream>,
    add: CudaFunction,
}

impl Theirs {
    fn new(safety: bool) -> Outcome<Self> {
        let context = CudaContext::new(0)?;
        if !safety {
            // SAFETY: each buffer is used on one stream.
            unsafe { context.disable_event_tracking() };
        }
        let add = context.load_module(cudarc::nvrtc::compile_ptx(SOURCE)?)?.load_function("add")?;
        Ok(Self { stream: context.new_stream()?, add })
    }

    fn side<'a>(&'a self, name: &str, call: impl FnMut() -> Outcome + 'a) -> Side<'a> {
        batched(name, || Ok(self.stream.synchronize()?), call)
    }

    fn launcher(&self, allocates: bool) -> Outcome<impl FnMut() -> Outcome> {
        let stream = &self.stream;
        let (a, b, mut kept) = (
            stream.clone_htod(&[1f32; LEN])?,
            stream.clone_htod(&[2f32; LEN])?,
            stream.alloc_zeros::<f32>(LEN)?,
        );
        let launch = move |sum: &mut cudarc::driver::CudaSlice<f32>| -> Outcome {
            // SAFETY: the kernel touches `LEN` elements of each buffer, and writes only the first.
            unsafe {
                stream
                    .launch_builder(&self.add)
                    .arg(sum)
                    .arg(&a)
                    .arg(&b)
                    .arg(&LEN)
                    .launch(ONE_BLOCK)
            }?;
            Ok(())
        };
        launch(&mut kept)?;
        assert_eq!(stream.clone_dtoh(&kept)?, [3.0; LEN]);
        // SAFETY: the new memory is only written.
        let fresh = || unsafe { stream.alloc(BLOCK) };
        Ok(move || if allocates { launch(&mut fresh()?) } else { launch(&mut kept) })
    }

    fn allocate(&self) -> Outcome {
        // SAFETY: the memory is never read.
        black_box(unsafe { self.stream.alloc::<f32>(BLOCK) }?);
        Ok(())
    }
}

pub(crate) fn launch_raw(stream: &Stream) -> Outcome<Timings> {
    let ours = Ours::new(stream)?;
    in_many_turns(vec![
        ours.side("cutwater", || Ok(ours.launch(false)?)),
        ours.side("cuLaunchKernel", ours.bare_launcher()),
    ])
}

pub(crate) fn launch(stream: &Stream) -> Outcome<Timings> {
    launch_beside_cudarc(stream, false)
}

/// Checks the tensors, builds the expression and finds its kernel at every call.
pub(crate) fn launch_map(stream: &Stream) -> Outcome<Timings> {
    let (ours, theirs) = (Ours::new(stream)?, Theirs::new(true)?);
    let layout = Layout::contiguous(DType::F32, &[LEN])?;
    let add = || {
        let (a, b) = (Tensor::new(&ours.inputs[0], layout)?, Tensor::new(&ours.inputs[1], layout)?);
        let sum = Expr::<f32>::load(&a) + Expr::load(&b);
        Ok(map(stream, sum, &mut TensorMut::new(&mut ours.sum.borrow_mut(), layout)?)?)
    };
    in_many_turns(vec![
        ours.side("cutwater", add),
        theirs.side("cudarc", theirs.launcher(false)?),
        ours.side("cuLaunchKernel", ours.bare_launcher()).for_comparison(),
    ])
}

/// Checks the tensors and finds the plan at every call.
pub(crate) fn launch_gemm(stream: &Stream) -> Outcome<Timings> {
    const SIDE: i32 = LEN.isqrt() as i32;
    let (ours, theirs) = (Ours::new(stream)?, Theirs::new(true)?);
    let layout = Layout::contiguous(DType::F32, &[SIDE as usize; 2])?;
    let multiply = || {
        let (a, b) = (Tensor::new(&ours.inputs[0], layout)?, Tensor::new(&ours.inputs[1], layout)?);
        Ok(Gemm::new().run(
            stream,
            &a,
            &b,
            &mut TensorMut::new(&mut ours.sum.borrow_mut(), layout)?,
        )?)
    };
    let (blas, plain) = (CudaBlas::new(theirs.stream.clone())?, cublasOperation_t::CUBLAS_OP_N);
    let (factor, mut product) =
        (theirs.stream.clone_htod(&[1f32; LEN])?, theirs.stream.alloc_zeros(LEN)?);
    let [m, n, k, lda, ldb, ldc] = [SIDE; 6];
    let config =
        GemmConfig { transa: plain, transb: plain, m, n, k, alpha: 1.0, lda, ldb, beta: 0.0, ldc };
    let their_product = move || {
        // SAFETY: each buffer holds a square of that side.
        Ok(unsafe { cudarc::cublas::Gemm::gemm(&blas, config, &factor, &factor, &mut product) }?)
    };
    in_many_turns(vec![ours.side("cutwater", multiply), theirs.side("cudarc", their_product)])
}

pub(crate) fn eager(stream: &Stream) -> Outcome<Timings> {
    launch_beside_cudarc(stream, true)
}

fn launch_beside_cudarc(stream: &Stream, allocates: bool) -> Outcome<Timings> {
    let (ours, safe, unchecked) = (Ours::new(stream)?, Theirs::new(true)?, Theirs::new(false)?);
    in_many_turns(vec![
        ours.side("cutwater", || Ok(ours.launch(allocates)?)),
        safe.side("cudarc", safe.launcher(allocates)?),
        unchecked.side("cudarc, safety off", unchecked.launcher(allocates)?).for_comparison(),
    ])
}

pub(crate) fn alloc(stream: &Stream) -> Outcome<Timings> {
    let (ours, safe, unchecked) = (Ours::new(stream)?, Theirs::new(true)?, Theirs::new(false)?);
    // Like any program, each side holds some memory; an empty pool would be given back at each wait.
    let _held = (unchecked.stream.alloc_zeros::<f32>(LEN)?, stream.zeros::<f32>(LEN)?);
    in_many_turns(vec![
        ours.side("cutwater", || Ok(black_box(stream.alloc::<f32>(BLOCK)).map(drop)?)),
        unchecked.side("cudarc, safety off", || unchecked.allocate()),
        safe.side("cudarc", || safe.allocate()).for_comparison(),
    ])
}

/// The time per kernel from the call to the end of the work, which counts host and device alike.
pub(crate) fn replay(stream: &Stream) -> Outcome<Timings> {
    const REPLAYS: u32 = 10;
    let ours = Ours::new(stream)?;
    let (graph, ()) = stream.capture(|| (0..BATCH).try_for_each(|_| ours.launch(false)))?;
    // SAFETY: `ours` outlives the graph, and the closure only launches on this stream.
    let bare = unsafe { RawGraph::capture(stream.as_raw(), BATCH, ours.bare_launcher()) }?;
    let time = |replay: &dyn Fn() -> Outcome| {
        let start = Instant::now();
        (0..REPLAYS).try_for_each(|_| replay())?;
        stream.synchronize()?;
        Ok(start.elapsed().as_secs_f64() / f64::from(REPLAYS * BATCH))
    };
    in_many_turns(vec![
        Side::new("cutwater", || time(&|| Ok(stream.replay(&graph)?))),
        Side::new("cuGraphLaunch", || time(&|| bare.launch(stream))),
    ])
}
