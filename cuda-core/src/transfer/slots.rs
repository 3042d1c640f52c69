//! The pinned memory that copies of plain slices pass through, 128 MiB a device at most.
#![allow(unsafe_code)]

use std::{collections::VecDeque, ptr, sync::Mutex};

use crate::{
    Device, Event, Result,
    driver::{call_relaxed, log_failure},
    internal::{Handle, device_local, lock},
    sys::CUstream,
};

/// Page-locked host memory. It is made and dropped with its context current.
pub(super) struct HostBlock(Handle<u8>);

impl HostBlock {
    pub(super) fn new(bytes: usize) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // Not write-combined, which the host reads very slowly.
        // SAFETY: the pointer is valid for one address.
        unsafe { call_relaxed!(cuMemHostAlloc(&mut raw, bytes, 0)) }?;
        Ok(Self(Handle(raw.cast())))
    }

    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.0.0
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        // SAFETY: we own the memory, and its owners drop it only when no copy uses it.
        log_failure("freeing pinned memory", unsafe {
            call_relaxed!(cuMemFreeHost(self.as_ptr().cast()))
        });
    }
}

/// A piece of pinned memory, and the end of the last copy that used it. It is never freed, so one
/// whose copy cannot be proved over is simply not given back.
pub(super) struct Slot {
    memory: &'static HostBlock,
    pub(super) last_copy: Event,
}

impl Slot {
    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.memory.as_ptr()
    }

    /// # Safety
    ///
    /// `stream` is live, and of the slot's context, which is current.
    pub(super) unsafe fn mark_busy(self, stream: CUstream) -> Result<Self> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.last_copy.record_on(stream) }?;
        Ok(self)
    }
}

/// The slots of one size on one device.
pub(super) struct Slots {
    device: Device,
    pub(super) bytes: usize,
    most: usize,
    stock: &'static Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    /// The longest unused first.
    returned: VecDeque<Slot>,
    made: usize,
}

#[derive(Default)]
struct Stocks {
    small: Mutex<Stock>,
    large: Mutex<Stock>,
}

impl Slots {
    pub(super) const SMALL: usize = 64 << 10;

    pub(super) fn small(device: Device) -> Self {
        Self {
            device,
            bytes: Self::SMALL,
            most: 128,
            stock: &device_local::<Stocks>(&device).small,
        }
    }

    pub(super) fn large(device: Device) -> Self {
        Self { device, bytes: 2 << 20, most: 60, stock: &device_local::<Stocks>(&device).large }
    }

    /// A slot that no copy uses. It never waits for one, since the copy that holds it may be
    /// queued behind work that is waiting for the caller. The device's context must be current.
    pub(super) fn take(&self) -> Result<Option<Slot>> {
        let mut stock = lock(self.stock);
        if let Some(oldest) = stock.returned.front() {
            if oldest.last_copy.is_complete()? {
                return Ok(stock.returned.pop_front());
            }
            // One stalled stream must not hide the slots behind its own.
            stock.returned.rotate_left(1);
        }
        if stock.made == self.most {
            return Ok(None);
        }
        let last_copy = Event::untimed(self.device)?;
        // A host that will lock no more pages can still copy without slots.
        let Ok(memory) = HostBlock::new(self.bytes) else { return Ok(None) };
        stock.made += 1;
        Ok(Some(Slot { memory: Box::leak(Box::new(memory)), last_copy }))
    }

    pub(super) fn give_back(&self, slots: impl IntoIterator<Item = Slot>) {
        lock(self.stock).returned.extend(slots);
    }
}
