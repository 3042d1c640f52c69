//! The one door through which all work reaches a stream.
#![allow(unsafe_code)]

use std::{cell::Cell, fmt, ptr, sync::Arc};

use super::{Fences, Resource};
use crate::{
    Device, Error, Event, Result, Slice, Stream, error,
    sealed::Sealed,
    sys::{CUdeviceptr, CUstream},
};

/// A declaration that work will read or write some device memory, made by [`Slice::read`] or
/// [`Slice::write`] for [`Stream::submit`].
#[must_use = "an access does nothing until it is submitted"]
pub struct Access<'a> {
    pub(crate) usage: Usage<'a>,
    pub(crate) address: CUdeviceptr,
}

#[derive(Clone, Copy)]
pub(crate) struct Usage<'a> {
    pub(crate) resource: &'a Arc<Resource>,
    pub(crate) writes: bool,
}

impl fmt::Debug for Access<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.usage.writes { "write" } else { "read" };
        write!(f, "Access({verb} at {:#x})", self.address)
    }
}

/// An array or a `Vec` of [`Access`]es.
pub trait Accesses<'a>: Sealed + AsRef<[Access<'a>]> {
    /// The device addresses, in the same order and in the same kind of collection.
    type Addresses;

    #[doc(hidden)]
    fn addresses(&self) -> Self::Addresses;
}

impl<const N: usize> Sealed for [Access<'_>; N] {}
impl<'a, const N: usize> Accesses<'a> for [Access<'a>; N] {
    type Addresses = [CUdeviceptr; N];

    fn addresses(&self) -> Self::Addresses {
        self.each_ref().map(|access| access.address)
    }
}

impl Sealed for Vec<Access<'_>> {}
impl<'a> Accesses<'a> for Vec<Access<'a>> {
    type Addresses = Vec<CUdeviceptr>;

    fn addresses(&self) -> Self::Addresses {
        self.iter().map(|access| access.address).collect()
    }
}

thread_local! {
    /// A `submit` closure may run under gates, so work queued from inside it could deadlock.
    static IN_SUBMIT: Cell<bool> = const { Cell::new(false) };
}

struct InSubmit;

impl Drop for InSubmit {
    fn drop(&mut self) {
        IN_SUBMIT.set(false);
    }
}

impl Stream {
    /// Lets other CUDA code queue work on this stream and our buffers.
    ///
    /// The stream first waits for any conflicting work on other streams. Then `work` runs with
    /// the context current, and gets the raw stream and the address of each access. The memory
    /// stays allocated until what `work` queued on that stream has finished.
    ///
    /// `work` must use only the memory that it declared, only on the stream that it is given, and
    /// must not wait for another thread's use of those buffers. Calls that queue work, this one
    /// included, return an error inside it.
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
        self.enqueue(accesses.as_ref().iter().map(|access| access.usage), |stream| {
            IN_SUBMIT.set(true);
            let _until_return_or_panic = InSubmit;
            work(stream, accesses.addresses())
        })
    }

    /// Marks that this stream is done with `memory` for now, so that its next user waits for the
    /// work queued so far and no more.
    ///
    /// Without this, a stream that takes a buffer over waits for all that the last one has queued
    /// by then. That is as safe, but can stop a copy from overlapping with unrelated compute.
    pub fn hand_off<T>(&self, memory: &mut Slice<T>) -> Result<()> {
        let usage = memory.write().usage;
        self.enqueue([usage], |stream| {
            let event = Event::untimed(self.device())?;
            // SAFETY: `enqueue` gives a live stream of the current context.
            unsafe { event.record_on(stream) }?;
            usage.resource.tracker.settle(event);
            Ok(())
        })?
    }

    /// Orders this stream after all that conflicts with `usages`, then runs `work` with the
    /// context current and the stream live.
    #[inline]
    pub(crate) fn enqueue<'a, R>(
        &self,
        usages: impl IntoIterator<Item = Usage<'a>, IntoIter: Clone>,
        work: impl FnOnce(CUstream) -> R,
    ) -> Result<R> {
        if IN_SUBMIT.get() {
            return Err(error!(
                InvalidArgument,
                "a stream was used inside a `submit` closure; do that before or after `submit`"
            ));
        }
        let usages = usages.into_iter();
        let context = self.0.lane.context;
        let mut gated = Vec::new();
        for Usage { resource, .. } in usages.clone() {
            if !ptr::eq(resource.context, context) {
                return Err(self.wrong_device(Device(resource.context)));
            }
            if resource.tracker.is_gated() {
                gated.push(&resource.tracker);
            }
        }
        // One order for all threads, so that they cannot deadlock.
        gated.sort_unstable_by_key(|tracker| ptr::from_ref(*tracker));
        gated.dedup_by_key(|tracker| ptr::from_ref(*tracker));
        let _gates: Vec<_> = gated.into_iter().map(|tracker| tracker.pass_gate()).collect();

        let _current = context.enter()?;
        let mut fences = Fences::on(&self.0);
        for Usage { resource, writes } in usages {
            match writes {
                true => resource.tracker.write(&mut fences)?,
                false => resource.tracker.read(&mut fences)?,
            }
        }
        Ok(work(self.as_raw()))
    }

    #[cold]
    pub(crate) fn wrong_device(&self, owner: Device) -> Error {
        error!(
            InvalidArgument,
            "a buffer, kernel or plan of {owner} (context {:?}) was used on a stream of {} \
             (context {:?}); use a stream of its own device",
            owner.as_raw(),
            self.device(),
            self.device().as_raw()
        )
    }
}
