//! Elementwise addition.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use cutwater_core::{
    DType, Device, Grid, Kernel, Module, Result, Scalar, Slice, Stream, error, internal,
};
use cutwater_loader::Library;
use cutwater_nvrtc::Program;

use crate::{sample::Sample, variant, walk::PACK_BYTES};

const DTYPES: [DType; 3] = [DType::F32, DType::F16, DType::BF16];
const THREADS: usize = 256;

/// One kernel for each of `DTYPES`.
#[derive(Default)]
struct Loaded(OnceLock<Vec<Kernel>>);

/// One program has the kernel for each type.
pub fn sample() -> Sample {
    Sample { source: "#include \"add.cu\"".into(), files: &[], program: program(), target: None }
}

fn program() -> Program {
    variant::program(include_str!("add.cu"), &[]).name("add.cu")
}

fn module(device: &Device) -> Result<Module> {
    if cutwater_loader::load(Library::Nvrtc).is_ok() {
        return program().load(device);
    }
    // SAFETY: PTX is text, which the driver parses.
    unsafe { Module::load(device, include_bytes!("generated/add.ptx")) }
}

fn kernels(device: &Device) -> Result<&'static [Kernel]> {
    let Loaded(loaded) = internal::device_local(device);
    if let Some(kernels) = loaded.get() {
        return Ok(kernels);
    }
    let module = module(device)?;
    let kernels =
        DTYPES.iter().map(|dtype| module.kernel(&format!("add_{dtype}"))).collect::<Result<_>>()?;
    Ok(loaded.get_or_init(|| kernels))
}

/// Queues `sum = a + b` for f32, f16 or bf16 vectors of one length, at any alignment.
///
/// On a host with no NVRTC it runs from shipped PTX, which needs driver 520 (CUDA 11.8) or later.
///
/// ```no_run
/// let stream = cutwater_core::Device::new(0)?.stream()?;
/// let (a, b) = (stream.upload(&[1.0f32, 2.0])?, stream.upload(&[10.0f32, 20.0])?);
/// let mut sum = stream.alloc(2)?;
/// cutwater_kernels::add(&stream, &a, &b, &mut sum)?;
/// assert_eq!(stream.download(&sum)?, [11.0, 22.0]);
/// # Ok::<(), cutwater_core::Error>(())
/// ```
pub fn add<T: Scalar>(
    stream: &Stream,
    a: &Slice<T>,
    b: &Slice<T>,
    sum: &mut Slice<T>,
) -> Result<()> {
    let len = sum.len();
    if a.len() != len || b.len() != len {
        let (a, b) = (a.len(), b.len());
        return Err(error!(
            InvalidArgument,
            "cannot add {a} and {b} elements into {len}; slice all three to one length"
        ));
    }
    let Some(place) = DTYPES.iter().position(|&dtype| dtype == T::DTYPE) else {
        return Err(error!(
            Unsupported,
            "`add` takes f32, f16 or bf16, not {}; convert the vectors",
            T::DTYPE
        ));
    };
    let kernel = &kernels(&stream.device())?[place];
    // SAFETY: the kernel touches `len` elements of each slice, writes only `sum`, and gives each
    // element to one thread.
    unsafe { stream.launch(kernel, grid(sum.as_raw(), sum.byte_len()), (sum, a, b, len)) }
}

/// One thread for each aligned pack that the output touches.
fn grid(address: u64, bytes: usize) -> Grid {
    let packs = (address as usize % PACK_BYTES + bytes).div_ceil(PACK_BYTES);
    variant::grid(packs.div_ceil(THREADS), [THREADS, 1])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grid_covers_a_skewed_output() {
        let blocks = |count| Grid::new([count, 1, 1], [THREADS as u32, 1, 1]);
        let one_block = THREADS * PACK_BYTES;
        assert_eq!(grid(0, 0), blocks(0));
        assert_eq!(grid(0x100, one_block), blocks(1));
        assert_eq!(grid(0x104, one_block), blocks(2));
    }
}
