//! Freed blocks, kept by size for the lane that used them last. That lane may reuse one at once,
//! because its own order protects the block.

use crate::sys::CUdeviceptr;

/// Rounding larger blocks up would waste too much.
const LARGEST: usize = 32 << 20;
const SMALLEST: usize = 512;
/// Sizes per doubling, so rounding wastes at most a sixteenth.
const STEPS: usize = 16;
const CLASSES: usize = STEPS * (1 + (LARGEST / (SMALLEST * STEPS)).ilog2() as usize);

/// One of the sizes that requests are rounded up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SizeClass(usize);

impl SizeClass {
    #[inline]
    pub(super) fn fitting(bytes: usize) -> Option<Self> {
        let units = (bytes.checked_sub(1).filter(|_| bytes <= LARGEST)?) / SMALLEST;
        let doublings = (units | STEPS).ilog2() - STEPS.ilog2();
        Some(Self(doublings as usize * STEPS + (units >> doublings)))
    }

    #[inline]
    pub(super) fn bytes(self) -> usize {
        let doublings = (self.0 / STEPS).saturating_sub(1);
        ((self.0 - doublings * STEPS + 1) << doublings) * SMALLEST
    }
}

#[derive(Default)]
pub(super) struct Cache {
    /// `CLASSES` bins for each lane.
    bins: Vec<Vec<CUdeviceptr>>,
    /// The bin that gave up a block last. Taking turns keeps any one size from staying for ever.
    hand: usize,
    bytes: usize,
}

impl Cache {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub(super) fn take(&mut self, lane: usize, class: SizeClass) -> Option<CUdeviceptr> {
        let address = self.bins.get_mut(lane * CLASSES + class.0)?.pop()?;
        self.bytes -= class.bytes();
        Some(address)
    }

    #[inline]
    pub(super) fn put(&mut self, lane: usize, class: SizeClass, address: CUdeviceptr) {
        let bin = lane * CLASSES + class.0;
        if bin >= self.bins.len() {
            self.bins.resize_with((lane + 1) * CLASSES, Vec::new);
        }
        self.bins[bin].push(address);
        self.bytes += class.bytes();
    }

    /// Removes blocks until at most `bytes` are left, and returns each with its lane.
    pub(super) fn shrink_to(&mut self, bytes: usize) -> Vec<(usize, CUdeviceptr)> {
        let mut evicted = Vec::new();
        while self.bytes > bytes {
            self.hand = (self.hand + 1) % self.bins.len();
            let lane = self.hand / CLASSES;
            evicted
                .extend(self.take(lane, SizeClass(self.hand % CLASSES)).map(|block| (lane, block)));
        }
        evicted
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_size_gets_the_smallest_class_that_holds_it() {
        let mut below = 0;
        for class in (0..CLASSES).map(SizeClass) {
            assert_eq!(SizeClass::fitting(below + 1), Some(class));
            assert_eq!(SizeClass::fitting(class.bytes()), Some(class));
            assert!(class.bytes() - below <= SMALLEST.max(below / STEPS));
            below = class.bytes();
        }
        assert_eq!(below, LARGEST);
        assert_eq!([0, LARGEST + 1, usize::MAX].map(SizeClass::fitting), [None; 3]);
    }

    #[test]
    fn a_block_returns_to_its_own_lane_only() {
        let (mut cache, class) = (Cache::default(), SizeClass(3));
        cache.put(1, class, 0x100);
        assert_eq!(
            [0, 2, 1, 1].map(|lane| cache.take(lane, class)),
            [None, None, Some(0x100), None]
        );
    }

    #[test]
    fn shrinking_names_the_lane_of_each_block() {
        let mut cache = Cache::default();
        cache.put(0, SizeClass(5), 0x100);
        cache.put(2, SizeClass(0), 0x200);
        assert_eq!(cache.shrink_to(SMALLEST), [(0, 0x100)]);
        assert_eq!(cache.shrink_to(0), [(2, 0x200)]);
        assert_eq!(cache.bytes(), 0);
    }
}
