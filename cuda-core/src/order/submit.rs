//! How other CUDA code queues work on our streams and buffers.
#![allow(unsafe_code)]

use super::{Accesses, Mode, recording};
use crate::{Result, Slice, Stream, sys::CUstream};

impl Stream {
    /// Lets other CUDA code queue work on this stream and our buffers.
    ///
    /// The stream first waits for any conflicting work on other streams. Then `work` runs with
    /// the context current, and gets the raw stream and the address of each access. The memory
    /// stays allocated until what `work` queued on that stream has finished.
    ///
    /// `work` must use only the memory that it declared, only on the stream that it is given, and
    /// must not wait for another thread's calls to cutwater. It may launch a graph only if no other
    /// thread uses this stream, or memory that this stream has used: the driver would lose their
    /// order. Calls that queue work, this one included, return an error inside it. While it runs,
    /// other threads' replays on this stream wait, and so can their conflicting uses of the memory,
    /// so it should not wait for the GPU.
    ///
    /// Inside a [capture](Self::capture), the raw stream is a capturing one, and what `work` queues
    /// becomes part of the graph: it may run never or many times, and any memory or handle that it
    /// did not declare must last as long as the graph.
    ///
    /// ```no_run
    /// # use cutwater_core::{Device, sys};
    /// # let stream = Device::new(0)?.stream()?;
    /// let mut ones = stream.alloc::<f32>(1024)?;
    /// let status = stream.submit([ones.write()], |raw, [address]| {
    ///     // SAFETY: the buffer has 1024 four-byte elements.
    ///     unsafe { sys::cuMemsetD32Async(address, 1f32.to_bits(), 1024, raw) }
    /// })??;
    /// assert_eq!(status, sys::CUresult::CUDA_SUCCESS);
    /// # Ok::<(), cutwater_core::Error>(())
    /// ```
    pub fn submit<'a, A: Accesses<'a>, R>(
        &self,
        accesses: A,
        work: impl FnOnce(CUstream, A::Addresses) -> R,
    ) -> Result<R> {
        struct EndAbandonedCapture;
        impl Drop for EndAbandonedCapture {
            #[inline]
            fn drop(&mut self) {
                recording::end_if_abandoned();
            }
        }
        let _even_after_a_panic = EndAbandonedCapture;
        self.enqueue(accesses.as_ref().iter().map(|access| access.usage), |stream| {
            Mode::InSubmit.during(|| work(stream, accesses.addresses()))
        })
    }

    /// Marks that this stream is done with `memory` for now, so that its next user waits for the
    /// work queued so far and no more.
    ///
    /// Without this, the next stream to use the buffer waits for all that this one has queued by
    /// then. That is just as safe, but can stop a copy from overlapping with unrelated compute.
    pub fn hand_off<T>(&self, memory: &mut Slice<T>) -> Result<()> {
        let usage = memory.usage(true);
        // SAFETY: `enqueue_eager` gives a live stream, and has made it the memory's sole user.
        self.enqueue_eager("a hand-off", [usage], |stream| unsafe {
            usage.resource.settle(stream)
        })?
    }
}
