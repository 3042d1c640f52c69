//! Makes the input of a product readable, and launches its kernels.
#![allow(unsafe_code)]

use cutwater_core::{
    ArgumentList, Layout, Result, Slice, Stream, Swizzle, Tensor, TensorBuf, TensorMap, TensorMut,
    error, internal,
};

use super::{
    Addend, Factor, FewRows, FewRowsProblem, Weights,
    code::{NORM_THREADS, NormKernel},
    plan::{Dealing, Plan, has_aligned_rows},
};
use crate::{
    hardware::Hardware,
    packed::STEP,
    temporary::copy_of,
    tensor::contiguous,
    variant::{Variant, grid, words},
    walk::PACK_BYTES,
};

impl FewRows<'_> {
    pub fn problem(&self, output: &Layout) -> FewRowsProblem {
        FewRowsProblem {
            input: *self.input.layout(),
            gains: self.norm.map(|(gains, _)| *gains.layout()),
            weights: self.weights.factor(),
            gate: self.gate.map(Weights::factor),
            bias: self.bias.map(|bias| *bias.layout()),
            addend: match self.addend {
                Addend::Nothing => None,
                Addend::Residual(residual) => Some(*residual.layout()),
                Addend::Output => Some(*output),
            },
            output: *output,
            activation: self.activation,
        }
    }

    /// Fails for a problem that the kernel does not take. It takes all for which it `pays`.
    pub fn run(&self, stream: &Stream, output: &mut TensorMut<'_>) -> Result<()> {
        let problem = self.problem(output.layout());
        let Some(sizes) = problem.sizes() else {
            return Err(error!(Unsupported, "no kernel of few rows takes {problem:?}"));
        };
        let hardware = Hardware::of(&stream.device())?;
        let plan = problem.plan(sizes, &stream.device(), hardware);
        let readable = |tensor: Option<&Tensor<'_>>| {
            let awkward = tensor.filter(|own| !is_aligned(own) || !has_aligned_rows(own.layout()));
            awkward.map(|own| copy_of(stream, own)).transpose()
        };
        let (gains, epsilon) = self.norm.unzip();
        let copies = [readable(Some(self.input))?, readable(gains)?];
        let copies = copies.each_ref().map(|copy| copy.as_ref().map(TensorBuf::as_tensor));
        let input = copies[0].as_ref().unwrap_or(self.input);
        let norm = copies[1].as_ref().or(gains).zip(epsilon);
        // SAFETY: `sizes` has checked every type and shape, which the copies keep, and the input and
        // the gains now have dense and aligned rows. So has a new tensor of that width.
        unsafe {
            match plan.norm.as_ref().zip(norm) {
                Some((kernel, norm)) => {
                    let normed = normed(stream, kernel, hardware, input, norm)?;
                    let input = &normed.as_tensor();
                    FewRows { input, norm: None, ..*self }.launch(stream, &plan, sizes, output)
                }
                None => FewRows { input, norm, ..*self }.launch(stream, &plan, sizes, output),
            }
        }
    }

    /// # Safety
    ///
    /// The plan and the sizes are those of these tensors and of the stream's GPU. The input and any
    /// gains have dense and aligned rows.
    unsafe fn launch(
        &self,
        stream: &Stream,
        plan: &Plan,
        [rows, features, terms]: [usize; 3],
        output: &mut TensorMut<'_>,
    ) -> Result<()> {
        let (output_layout, own_address) = (*output.layout(), output.memory().as_raw());
        let factors = || [self.weights].into_iter().chain(self.gate);
        let is_early = factors().all(|own| own.is_settled(stream));
        let (input_map, mut maps);

        let mut arguments = ArgumentList::new();
        arguments.push(output.memory_mut()).push(self.bias.map(Tensor::memory));
        let (_, addend_strides, beta) = match self.addend {
            Addend::Nothing => (arguments.push(0u64), &[0; 2][..], 0.0),
            Addend::Residual(own) => {
                (arguments.push(own.memory()), own.layout().strides(), self.beta)
            }
            Addend::Output => (arguments.push(own_address), output_layout.strides(), self.beta),
        };
        // `struct Epilogue` of `epilogue.cuh`.
        arguments.push(words::<9>(&[
            output_layout.strides(),
            addend_strides,
            self.bias.map_or(&[0], |bias| bias.layout().strides()),
            &[rows, features],
            &[self.alpha, beta].map(|number| number.to_bits() as usize),
        ]));
        match plan.dealing {
            Dealing::ByWarps(own) => {
                let (gains, epsilon) = self.norm.unzip();
                arguments.push(self.input.memory()).push(gains.map(Tensor::memory));
                arguments.push(self.weights.memory()).push(self.gate.map(Weights::memory));
                let early_slots = if is_early { own.early_slots } else { 0 };
                // `struct Sizes` of `product.cu`.
                arguments.push(words::<11>(&[
                    &self.input.layout().strides()[..1],
                    &[self.weights.stride(), self.gate.map_or(0, Weights::stride)],
                    &[terms, own.panels, own.rounds, own.depth, early_slots, own.early_pace],
                    &[own.handover, epsilon.map_or(0, f32::to_bits) as usize],
                ]));
            }
            Dealing::InBulk(pipeline) => {
                let [of_input, of_weights] = pipeline.boxes();
                (input_map, maps) = (map(self.input, &of_input)?, Vec::new());
                for factor in factors() {
                    let Weights::Dense(matrix) = factor else {
                        return Err(error!(Other, "packed weights have no map"));
                    };
                    maps.push(map(matrix, &of_weights)?);
                }
                // Without a gate, the weights stand in for it.
                arguments.push(&input_map).push(&maps[0]).push(&maps[maps.len() - 1]);
                arguments.push(pipeline.encode(is_early));
            }
        }
        // SAFETY: the kernel or its maps compare each row, feature and term with its size, and the
        // tensors hold their layouts. One thread reads and writes each element of the output. Before it
        // waits for the work ahead it writes no global memory, and reads only weights that are settled.
        unsafe { stream.launch(plan.product.kernel(&stream.device())?, plan.grid, arguments) }
    }
}

/// # Safety
///
/// The kernel is for these types. The input is a matrix whose rows have the length of the gains,
/// which is a multiple of 8 and below 2³⁰, and all are dense and aligned.
unsafe fn normed(
    stream: &Stream,
    kernel: &NormKernel,
    hardware: Hardware,
    input: &Tensor<'_>,
    (gains, epsilon): (&Tensor<'_>, f32),
) -> Result<TensorBuf> {
    let layout = input.layout();
    let mut normed = TensorBuf::alloc(stream, contiguous(layout)?)?;
    let grid = grid(layout.shape()[0], [NORM_THREADS, 1]).dependent(hardware.overlaps_launches);
    let (stride, terms) = (layout.strides()[0], layout.shape()[1] as u32);
    let mut output = normed.as_tensor_mut()?;
    let arguments = (output.memory_mut(), input.memory(), gains.memory(), stride, terms, epsilon);
    // SAFETY: a block reaches one row of each matrix, and only after it has waited for the work ahead.
    unsafe { stream.launch(kernel.kernel(&stream.device())?, grid, arguments) }?;
    Ok(normed)
}

/// A matrix of whole steps, as `rings.cuh` copies it.
fn map(matrix: &Tensor<'_>, copied: &[u32; 3]) -> Result<TensorMap> {
    let layout = matrix.layout();
    let [rows, terms] = [0, 1].map(|axis| layout.shape()[axis]);
    // That of a single row may be anything.
    let pitch = if rows == 1 { terms } else { layout.strides()[0] };
    let by_steps = Layout::strided(layout.dtype(), &[terms / STEP, rows, STEP], &[STEP, pitch, 1])?;
    TensorMap::reading(&Tensor::new(matrix.memory(), by_steps)?, copied, Swizzle::Bytes128)
}

fn is_aligned(tensor: &Tensor<'_>) -> bool {
    tensor.memory().as_raw() % PACK_BYTES as u64 == 0
}

impl Weights<'_> {
    fn factor(&self) -> Factor {
        match self {
            Self::Dense(own) => {
                Factor::Dense { layout: *own.layout(), is_aligned: is_aligned(own) }
            }
            Self::Packed(own) => Factor::Packed { format: own.format(), shape: own.shape() },
        }
    }

    /// Whether no kernel that may still be running when the next one starts can write them.
    fn is_settled(&self, stream: &Stream) -> bool {
        match self {
            Self::Dense(tensor) => internal::is_settled(stream, tensor.memory()),
            // They were complete when they were made, and nothing can write them.
            Self::Packed(_) => true,
        }
    }

    fn memory(&self) -> &Slice<u8> {
        match self {
            Self::Dense(tensor) => tensor.memory(),
            Self::Packed(packed) => packed.memory(),
        }
    }

    /// The elements from one row to the next, or the bytes from one tile to the next.
    fn stride(&self) -> usize {
        match self {
            // That of a single row may be anything, and would misalign the addresses that are skipped.
            Self::Dense(tensor) if tensor.layout().shape()[0] == 1 => 0,
            Self::Dense(tensor) => tensor.layout().strides()[0],
            Self::Packed(packed) => packed.format().tile_bytes(packed.shape()[1]),
        }
    }
}
