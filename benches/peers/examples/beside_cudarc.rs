//! Moving over one operation at a time: a cudarc program lends its context, its stream and its
//! buffers to cutwater for one product, and goes on with the result.

use std::{error::Error, sync::Arc};

use cudarc::driver::{CudaContext, CudaSlice, CudaStream, DevicePtr, DevicePtrMut};
use cutwater::{Buffer, DType, Device, Layout, Stream, Tensor, TensorMut, cublas::Gemm};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// One stream under both libraries' names.
struct Shared {
    /// Declared first, so that it is dropped while the stream lives.
    ours: Stream,
    theirs: Arc<CudaStream>,
}

impl Shared {
    fn new(theirs: Arc<CudaStream>) -> Outcome<Self> {
        // Both libraries open a GPU through its primary context.
        let gpu = Device::new(theirs.context().ordinal())?;
        // SAFETY: `theirs` keeps the stream alive for longer than `ours`, and never captures.
        let ours = unsafe { Stream::borrow_raw(&gpu, theirs.cu_stream().cast()) }?;
        Ok(Self { ours, theirs })
    }

    /// `square = matrix × matrix`, for a matrix of this side.
    fn square(&self, side: usize, matrix: &CudaSlice<f32>, square: &mut CudaSlice<f32>) -> Outcome {
        let lengths = (matrix.len(), square.len());
        // Each guard orders the stream after cudarc's work, and records our work when it is dropped.
        let (from, _read) = matrix.device_ptr(&self.theirs);
        let (to, _written) = square.device_ptr_mut(&self.theirs);
        // SAFETY: the borrows keep both slices alive and apart until these are dropped, before the guards.
        let (from, mut to) = unsafe {
            (
                Buffer::<f32>::borrow_raw(&self.ours, from, lengths.0)?,
                Buffer::<f32>::borrow_raw(&self.ours, to, lengths.1)?,
            )
        };
        let layout = Layout::contiguous(DType::F32, &[side, side])?;
        let matrix = Tensor::new(&from, layout)?;
        Ok(Gemm::new().run(&self.ours, &matrix, &matrix, &mut TensorMut::new(&mut to, layout)?)?)
    }
}

fn main() -> Outcome {
    let context = CudaContext::new(0)?;
    let stream = Shared::new(context.new_stream()?)?;
    assert_eq!(stream.ours.device().as_raw().addr(), context.cu_ctx().addr());

    let matrix = stream.theirs.clone_htod(&[1f32, 2.0, 3.0, 4.0])?;
    let mut square = stream.theirs.alloc_zeros(4)?;
    stream.square(2, &matrix, &mut square)?;
    drop(matrix);

    let other = context.new_stream()?;
    let result = other.clone_dtoh(&square)?;
    other.synchronize()?;
    assert_eq!(result, [7.0, 10.0, 15.0, 22.0]);
    println!("cudarc reads {result:?} from cutwater's product");
    Ok(())
}
