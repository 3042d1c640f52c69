//! The launches of candle's whose 32-bit indices would wrap, so that they would write too little or
//! never end.

/// Whether an element-wise kernel cannot take `count` elements. Its threads step by the grid's size,
/// and from 2³¹ on that step wraps and they repeat their work: up to this limit, at most 16 times.
#[inline]
pub(super) fn count_wraps(count: usize) -> bool {
    count > (1 << 32) - (1 << 28)
}

/// Whether `copy2d` cannot count the elements of these rows, or reach the end of the last.
pub(super) fn copy_wraps([rows, width, source_stride, target_stride]: [u32; 4]) -> bool {
    let last_row = rows.saturating_sub(1).checked_mul(source_stride.max(target_stride));
    let last = last_row.and_then(|start| start.checked_add(width.saturating_sub(1)));
    // Rows of the target overlap only if its stride was cut to 32 bits.
    last.is_none() || rows.checked_mul(width).is_none() || rows > 1 && target_stride < width
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_thread_of_an_accepted_count_goes_round_more_than_16_times() {
        let rounds = |count: u32| {
            let next = |index: &u32| Some(index.wrapping_add(count)).filter(|&next| next < count);
            std::iter::successors(Some(count - 1), next).count()
        };
        for count in [1 << 31, 3 << 30, 15 << 28, 31 << 27, 4095 << 20] {
            assert_eq!(count_wraps(count as usize), rounds(count) > 16, "{count}");
        }
    }

    #[test]
    fn a_copy_may_reach_the_last_32_bit_offset_and_no_further() {
        const SIDE: u32 = 1 << 16;
        assert!(!copy_wraps([SIDE, SIDE - 1, SIDE - 1, SIDE]));
        assert!(!copy_wraps([2, 1, 1, u32::MAX]));
        assert!(copy_wraps([2, 2, 2, u32::MAX]));
        assert!(copy_wraps([2, 2, 2, 0]));
        assert!(copy_wraps([SIDE, 9, 2 * SIDE, 9]));
        assert!(copy_wraps([SIDE, SIDE, SIDE, SIDE]));
    }
}
