//! The shape of a launch.

/// How many blocks of how many threads a launch runs, and what they are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    pub(super) blocks: [u32; 3],
    pub(super) threads: [u32; 3],
    pub(super) shared_memory: u32,
}

impl Grid {
    /// `blocks` blocks of `threads` threads, each as x, y and z. With no blocks a launch succeeds
    /// and does nothing.
    pub const fn new(blocks: [u32; 3], threads: [u32; 3]) -> Self {
        Self { blocks, threads, shared_memory: 0 }
    }

    /// Enough blocks of 256 threads, along x, for one thread per item. The last block may have
    /// threads to spare, so the kernel must check its index.
    pub fn covering(items: usize) -> Self {
        // A count that does not fit stays too large for any GPU, and fails at the launch.
        let blocks = u32::try_from(items.div_ceil(256)).unwrap_or(u32::MAX);
        Self::new([blocks, 1, 1], [256, 1, 1])
    }

    /// Gives each block `bytes` of dynamic shared memory.
    #[must_use]
    pub const fn shared_memory(mut self, bytes: u32) -> Self {
        self.shared_memory = bytes;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn covering_rounds_up_and_never_wraps() {
        let blocks = [0, 1, 256, 257, 1 << 40].map(|items| Grid::covering(items).blocks[0]);
        assert_eq!(blocks, [0, 1, 1, 2, u32::MAX]);
    }
}
