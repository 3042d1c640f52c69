//! The table through which one launch reaches any number of tensors. `chunk.cuh` reads it.
#![allow(unsafe_code)]

use std::ptr;

use cutwater_core::{Access, Buffer, DType, Kernel, Result, Stream, internal, sys};
use smallvec::SmallVec;

use super::parameter::{COPY, Parameter};
use crate::tensor::count;

/// The elements that a block takes.
pub(super) const CHUNK: usize = 4096;

/// The types of the gradients, each once and in a fixed order.
pub(super) type GradientTypes = SmallVec<[DType; 6]>;

/// The addresses and sizes of some parameters, on the device.
pub(super) struct Table {
    words: Buffer<u64>,
    entries: usize,
    pub(super) chunks: usize,
    pub(super) gradient_types: GradientTypes,
}

impl Table {
    /// Each parameter's tensors are dense, and agree in their order of axes. In a capture, the graph
    /// keeps the words and writes them anew in each replay.
    pub(super) fn upload(
        stream: &Stream,
        parameters: &[Parameter<'_>],
        weight_decay: f32,
    ) -> Result<Self> {
        let mut types = GradientTypes::new();
        for dtype in parameters.iter().map(|parameter| parameter.gradient.layout().dtype()) {
            if let Err(place) = types.binary_search_by_key(&(dtype as u8), |&known| known as u8) {
                types.insert(place, dtype);
            }
        }
        // The kernels need one even if there are no parameters.
        if types.is_empty() {
            types.push(DType::F32);
        }
        let (mut words, mut starts, mut chunks) = (Vec::new(), Vec::new(), 0);
        for parameter in parameters {
            let len = count(parameter.gradient.layout());
            if len > 0 {
                words.extend(entry(parameter, &types, weight_decay));
                starts.push(chunks as u64);
                chunks += len.div_ceil(CHUNK);
            }
        }
        let entries = starts.len();
        words.extend(starts);
        Ok(Self { words: stream.upload(&words)?, entries, chunks, gradient_types: types })
    }

    /// Queues a block for each chunk. The kernel takes the table, the number of its entries and the
    /// address of `own`.
    ///
    /// # Safety
    ///
    /// As for [`Stream::launch`]. `listed` declares all that the kernel does through the table.
    #[rustfmt::skip]
    pub(super) unsafe fn launch<'a>(
        &'a self,
        stream: &Stream,
        (kernel, threads): (&'static Kernel, usize),
        own: Access<'a>,
        listed: impl Iterator<Item = Access<'a>>,
    ) -> Result<()> {
        if self.chunks == 0 {
            return Ok(());
        }
        // `Stream::launch` would track only the kernel's own arguments.
        let accesses: Vec<_> = [self.words.read(), own].into_iter().chain(listed).collect();
        let blocks = u32::try_from(self.chunks).unwrap_or(u32::MAX);
        let outcome = stream.submit(accesses, |raw, addresses| {
            let mut arguments = [addresses[0], self.entries as u64, addresses[1]];
            let mut pointers = arguments.each_mut().map(|word| ptr::from_mut(word).cast());
            let (function, threads, pointers) =
                (kernel.as_raw(), threads as u32, pointers.as_mut_ptr());
            // SAFETY: the kernel stays loaded, the stream is live, and the driver has copied the three
            // arguments when it returns. The caller vouches for what the kernel does.
            unsafe { sys::cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, raw, pointers, ptr::null_mut()) }
        })?;
        internal::check_driver("cuLaunchKernel", outcome)
    }
}

/// `struct Entry`.
fn entry(parameter: &Parameter<'_>, types: &[DType], weight_decay: f32) -> [u64; 8] {
    let Parameter { gradient, outputs, rate_factor, .. } = parameter;
    let gradient_type =
        types.iter().take_while(|&&dtype| dtype != gradient.layout().dtype()).count();
    let copy_is_f16 =
        outputs[COPY].as_ref().is_some_and(|copy| copy.layout().dtype() == DType::F16);
    let [weight, first, second, copy] =
        outputs.each_ref().map(|output| output.as_ref().map_or(0, |own| own.memory().as_raw()));
    let [decay, factor] = [parameter.weight_decay.unwrap_or(weight_decay), *rate_factor]
        .map(|number| u64::from(number.to_bits()));
    [
        gradient.memory().as_raw(),
        weight,
        first,
        second,
        copy,
        count(gradient.layout()) as u64,
        decay | factor << 32,
        gradient_type as u64 | u64::from(copy_is_f16) << 32,
    ]
}
