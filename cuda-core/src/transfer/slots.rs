//! Slots: the pieces of host memory that copies of plain slices pass through. They are pinned,
//! except those for the shortest uploads. A device has at most 128 MiB of pinned ones and 8 MiB of
//! others, plus one of each kind for each stream.
#![allow(unsafe_code)]

use std::{collections::VecDeque, mem::ManuallyDrop, ptr};

use crate::{
    Device, Event, Result,
    driver::{call_relaxed, log_failure},
    handle::Handle,
    locks::{Mutex, rank},
    order::{Lane, Lanes},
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

/// A piece of host memory, with an event that follows the last copy to use it. Its memory is
/// never freed, so if a copy cannot be shown to have finished, it is safe just to drop the slot
/// instead of giving it back.
pub(super) struct Slot {
    memory: Handle<u8>,
    pub(super) last_copy: Event,
}

impl Slot {
    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.memory.0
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

/// The slots of one kind on one device.
pub(super) struct Slots {
    device: Device,
    kind: Kind,
    stock: &'static Mutex<rank::SlotStock, Stock>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Not pinned. The driver puts a short copy of such memory straight into its queue of commands,
    /// which takes a fifth less time than a copy of pinned memory, and does not wait either.
    Pageable,
    Small,
    Large,
}

/// Gives pageable memory the alignment that pinned memory has.
#[repr(C, align(4096))]
struct Page([u8; 4096]);

impl Kind {
    #[inline]
    pub(super) fn bytes(self) -> usize {
        match self {
            Self::Pageable => 256 << 10,
            Self::Small => Slots::SMALL,
            Self::Large => Slots::LARGE,
        }
    }

    /// Memory that is never freed.
    fn allocate(self) -> Result<*mut u8> {
        Ok(match self {
            Self::Pageable => {
                let pages = Box::<[Page]>::new_uninit_slice(self.bytes() / size_of::<Page>());
                Box::leak(pages).as_mut_ptr().cast()
            }
            Self::Small | Self::Large => ManuallyDrop::new(HostBlock::new(self.bytes())?).as_ptr(),
        })
    }
}

#[derive(Default)]
struct Stock {
    idle: Vec<Slot>,
    /// The slots whose last copy may be unfinished, the least recently used first.
    busy: VecDeque<Slot>,
    made: usize,
}

#[derive(Default)]
struct Stocks([Mutex<rank::SlotStock, Stock>; 3]);

impl Slots {
    pub(super) const SMALL: usize = 64 << 10;
    pub(super) const LARGE: usize = 2 << 20;

    pub(super) fn of(device: Device, kind: Kind) -> Self {
        Self { device, kind, stock: &device.0.locals.get::<Stocks>().0[kind as usize] }
    }

    /// The smallest pinned slots that hold `bytes`, or else the large ones.
    pub(super) fn fitting(device: Device, bytes: usize) -> Self {
        Self::of(device, if bytes <= Self::SMALL { Kind::Small } else { Kind::Large })
    }

    /// How many slots of this kind may exist.
    fn max_slots(&self) -> usize {
        match self.kind {
            // Each stream keeps one for its small uploads, so those come on top of the shared ones.
            Kind::Pageable => 32 + Lanes::of(self.device.0).count(),
            Kind::Small => 128 + Lanes::of(self.device.0).count(),
            Kind::Large => 60,
        }
    }

    /// Takes a slot that no copy is using, or returns `None` if there is none and no more can be
    /// made. It never waits for a slot: the copy that holds one may be queued behind work that is
    /// itself waiting for the caller. The device's context must be current.
    pub(super) fn take(&self) -> Result<Option<Slot>> {
        if let Some(slot) = self.stock.lock().idle.pop() {
            return Ok(Some(slot));
        }
        let max_slots = self.max_slots();
        let mut stock = self.stock.lock();
        let may_make = stock.made < max_slots;
        for _ in 0..stock.busy.len().min(if may_make { 1 } else { max_slots }) {
            if stock.busy[0].last_copy.is_complete()? {
                return Ok(stock.busy.pop_front());
            }
            // Try another next, so that a stalled stream's slot does not hide finished ones behind
            // it.
            stock.busy.rotate_left(1);
        }
        if !may_make {
            return Ok(None);
        }
        let last_copy = Event::untimed(self.device)?;
        stock.made += 1;
        // Unlock first: pinning memory is slow, and may wait for the GPU.
        drop(stock);
        // If the host refuses to pin more memory, the caller can still copy without a slot.
        let Ok(memory) = self.kind.allocate() else {
            self.stock.lock().made -= 1;
            return Ok(None);
        };
        Ok(Some(Slot { memory: Handle(memory), last_copy }))
    }

    /// As [`take`](Self::take), but if all are busy it waits for `lane`, which may free some.
    pub(super) fn take_or_wait_for(&self, lane: &Lane) -> Result<Option<Slot>> {
        match self.take()? {
            None => lane.mark_end()?.synchronize().and_then(|()| self.take()),
            slot => Ok(slot),
        }
    }

    /// Takes back slots that copies may still be using. The `last_copy` of each must have been
    /// recorded after all those copies.
    pub(super) fn give_back(&self, slots: impl IntoIterator<Item = Slot>) {
        self.stock.lock().busy.extend(slots);
    }

    /// Takes back a slot that no copy uses.
    pub(super) fn give_back_idle(&self, slot: Slot) {
        self.stock.lock().idle.push(slot);
    }
}
