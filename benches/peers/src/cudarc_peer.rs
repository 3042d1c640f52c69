//! The device work on cudarc, with its event tracking off, as its fastest users run it.

use std::{mem::ManuallyDrop, sync::Arc};

use bytemuck::Pod;
use cudarc::{
    cublas::{self, CudaBlas, Gemm, GemmConfig},
    cublaslt::{CudaBlasLT, Matmul, MatmulConfig},
    cudnn::{self, ConvForward, Cudnn},
    driver::{CudaContext, CudaSlice, CudaStream, DeviceRepr, ValidAsZeroBits},
};
use cutwater::{Buffer, bf16, f16};

use crate::{
    cases::{Case, Pass, Product},
    raw_graph::RawGraph,
    report::Outcome,
    work::{Memory, Work},
};

/// # Safety
///
/// `memory` is that of `work`, and has no work queued. It outlasts the graphs, which are ordered with
/// all other work on it.
pub(crate) unsafe fn replays(
    case: Case,
    work: &Work,
    memory: &Memory,
) -> Outcome<Vec<(&'static str, RawGraph<'static>)>> {
    let context = CudaContext::new(0)?;
    // SAFETY: each buffer is used on one stream.
    unsafe { context.disable_event_tracking() };
    let peer = Peer { stream: context.new_stream()?, case, work, memory };
    Ok(match case {
        Case::Gemm(Product::Plain | Product::Odd, sizes) => {
            vec![
                ("cudarc cuBLAS", peer.cublas(sizes)?),
                ("cudarc cuBLASLt", peer.cublas_lt(sizes)?),
            ]
        }
        Case::Conv(Pass::Forward, sizes) => vec![("cudarc cuDNN", peer.cudnn(sizes)?)],
        // The other rows are measured against PyTorch alone.
        _ => Vec::new(),
    })
}

struct Peer<'a> {
    stream: Arc<CudaStream>,
    case: Case,
    work: &'a Work,
    memory: &'a Memory,
}

impl Peer<'_> {
    /// Checks one `run` on the case's buffers, and captures more.
    fn replay<T: Pod + DeviceRepr + ValidAsZeroBits>(
        &self,
        mut run: impl FnMut(&CudaSlice<T>, &CudaSlice<T>, &mut CudaSlice<T>) -> Outcome + 'static,
    ) -> Outcome<RawGraph<'static>> {
        let borrow = |buffer: &Buffer<u8>| {
            let len = buffer.len() / size_of::<T>();
            // SAFETY: the caller of `replays` lends the memory, and cudarc never gets to free it.
            ManuallyDrop::new(unsafe { self.stream.upgrade_device_ptr::<T>(buffer.as_raw(), len) })
        };
        let Memory { read, written } = self.memory;
        let [first, second, mut output] = [&read[0], &read[1], &written[0]].map(borrow);
        self.stream.memset_zeros(&mut *output)?;
        run(&first, &second, &mut output)?;
        let result = self.stream.clone_dtoh(&*output)?;
        self.stream.synchronize()?;
        self.work.outputs[0].check(bytemuck::cast_slice(&result).to_vec());
        // SAFETY: the closure has run on this stream, and its buffers outlast the graph.
        unsafe {
            RawGraph::capture(self.stream.cu_stream().cast(), self.case.repeats(), move || {
                run(&first, &second, &mut output)
            })
        }
    }

    fn cublas(&self, sizes: [usize; 3]) -> Outcome<RawGraph<'static>> {
        use cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        let (blas, [m, n, k]) =
            (CudaBlas::new(self.stream.clone())?, sizes.map(|size| size as i32));
        let (alpha, beta) = (bf16::ONE, bf16::ZERO);
        let config = GemmConfig {
            transa: CUBLAS_OP_T,
            transb: CUBLAS_OP_N,
            m,
            n,
            k,
            alpha,
            lda: k,
            ldb: k,
            beta,
            ldc: m,
        };
        self.replay(move |input, weight, output| {
            // SAFETY: the sizes are the case's own.
            Ok(unsafe { blas.gemm(config, weight, input, output) }?)
        })
    }

    fn cublas_lt(&self, sizes: [usize; 3]) -> Outcome<RawGraph<'static>> {
        let (blas, [m, n, k]) =
            (CudaBlasLT::new(self.stream.clone())?, sizes.map(|size| size as u64));
        let config = MatmulConfig {
            transa: true,
            transb: false,
            transc: false,
            m,
            n,
            k,
            alpha: 1.0,
            lda: k as i64,
            ldb: k as i64,
            beta: 0.0,
            ldc: m as i64,
            stride_a: None,
            stride_b: None,
            stride_c: None,
            stride_bias: None,
            batch_size: None,
        };
        self.replay::<bf16>(move |input, weight, output| {
            // SAFETY: the sizes are the case's own.
            Ok(unsafe { blas.matmul(config, weight, input, output, None, None) }?)
        })
    }

    fn cudnn(&self, sizes: [usize; 6]) -> Outcome<RawGraph<'static>> {
        use cudnn::sys::{
            cudnnConvolutionMode_t, cudnnMathType_t, cudnnTensorFormat_t::CUDNN_TENSOR_NHWC,
        };
        let [batch, channels, side, features, taps, stride] = sizes.map(|size| size as i32);
        let output_side = (side - 1) / stride + 1;
        let dnn = Cudnn::new(self.stream.clone())?;
        let mut conv = dnn.create_conv2d::<f32>(
            [taps / 2; 2],
            [stride; 2],
            [1; 2],
            cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION,
        )?;
        conv.set_math_type(cudnnMathType_t::CUDNN_TENSOR_OP_MATH)?;
        let x = dnn.create_4d_tensor::<f16>(CUDNN_TENSOR_NHWC, [batch, channels, side, side])?;
        let w = dnn.create_4d_filter::<f16>(CUDNN_TENSOR_NHWC, [features, channels, taps, taps])?;
        let y = dnn.create_4d_tensor::<f16>(
            CUDNN_TENSOR_NHWC,
            [batch, features, output_side, output_side],
        )?;
        let forward = ConvForward { conv: &conv, x: &x, w: &w, y: &y };
        let algorithm = forward.pick_algorithm()?;
        let mut workspace =
            self.stream.alloc_zeros::<u8>(forward.get_workspace_size(algorithm)?.max(1))?;
        self.replay(move |input, filter, output| {
            let forward = ConvForward { conv: &conv, x: &x, w: &w, y: &y };
            // SAFETY: the descriptors are the case's own, and the workspace has the size asked for.
            Ok(unsafe {
                forward.launch(
                    algorithm,
                    Some(&mut workspace),
                    (f16::ONE, f16::ZERO),
                    input,
                    filter,
                    output,
                )
            }?)
        })
    }
}
