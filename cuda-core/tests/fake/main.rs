//! The safety promise, checked on a driver that notices races, overruns and leaks.
#![allow(unsafe_code)]

mod allocator;
mod arguments;
mod awaiting;
mod branches;
mod exchange;
mod foreign;
mod graphs;
mod growable;
mod held_back;
mod lifetimes;
mod limit;
mod locks;
mod ordering;
mod peers;
mod processes;
mod random_programs;
mod shared_temporaries;
mod stream_reuse;
mod tensors;
mod transfers;
mod turns;

use std::{sync::mpsc, thread, time::Duration};

use cutwater_core::{Device, Grid, Kernel, Module, Result, Slice, Stream};
use cutwater_fake_driver::{FakeGpu, Model};

const GRID: Grid = Grid::new([1; 3], [1; 3]);
const MIB: usize = 1 << 20;
/// A thread that has not answered by then is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(60);

fn open(model: Model) -> (FakeGpu, Device) {
    let fake = FakeGpu::new(model);
    let gpu = Device::new(fake.ordinal).unwrap();
    (fake, gpu)
}

/// Runs `test` on a GPU with memory pools, then on one without.
fn with_and_without_pools(test: impl Fn(&FakeGpu, Device) -> Result<()>) -> Result<()> {
    [true, false].into_iter().try_for_each(|pools| {
        let (fake, gpu) = open(Model { pools, ..Model::default() });
        test(&fake, gpu)
    })
}

fn streams<const N: usize>(gpu: &Device) -> [Stream; N] {
    std::array::from_fn(|_| gpu.stream().unwrap())
}

fn kernel(gpu: &Device, signature: &str) -> Result<Kernel> {
    // SAFETY: the fake driver does not read the image.
    unsafe { Module::load(gpu, b"") }?.kernel(signature)
}

/// Queues a read of all of `memory` with an `r` kernel. Unlike a download, it does not wait.
fn read<T>(stream: &Stream, reader: &Kernel, memory: &Slice<T>) -> Result<()> {
    // SAFETY: the kernel reads as many bytes as it is told.
    unsafe { stream.launch(reader, GRID, (memory, memory.byte_len())) }
}

/// Runs `work` on another thread, and fails instead of hanging if that gets stuck.
fn without_blocking(what: &str, work: impl FnOnce() -> Result<()> + Send + 'static) {
    let (finish, finished) = mpsc::channel();
    thread::spawn(move || finish.send(work()));
    finished.recv_timeout(PATIENCE).unwrap_or_else(|fault| panic!("{what}: {fault}")).unwrap();
}

fn count(calls: &[&str], function: &str) -> usize {
    calls.iter().filter(|call| **call == function).count()
}
