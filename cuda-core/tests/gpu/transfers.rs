//! Copies of every kind, and fills.

use std::fmt::Debug;

use cutwater_core::{Pod, Rows, bf16, f16};
use cutwater_testing::{Float, Outcome, random};

use super::*;

pub(crate) fn copies_round_trip_at_any_length_and_alignment() -> Outcome {
    fn round_trips<T: Float>(stream: &Stream) -> Outcome {
        for (len, skew) in
            [(0, 0), (0, 1), (1, 0), (7, 1), (32769, 3), (1_000_001, 1), (19_000_003, 5)]
        {
            let host = random::<T>(1, skew + len);
            let uploaded = stream.upload(&host)?;
            let mut padded = stream.zeros::<T>(len + 2)?;
            stream.copy(&*uploaded.slice(skew..)?, &mut *padded.slice_mut(1..len + 1)?)?;
            let zero = [T::narrow(0.0)];
            assert!(
                stream.download(&padded)? == [&zero, &host[skew..], &zero].concat(),
                "{len} at {skew}"
            );
        }
        Ok(())
    }
    let stream = Device::new(0)?.stream()?;
    round_trips::<f32>(&stream).and(round_trips::<f16>(&stream)).and(round_trips::<bf16>(&stream))
}

pub(crate) fn uploads_behind_slow_work_keep_their_values() -> Outcome {
    let gpu = Device::new(0)?;
    let (slow_add, stream) = (SlowAdd::new(&gpu)?, gpu.stream()?);
    // More than the small slots hold, all from one place on the stack.
    const PIECE: usize = 3001;
    let (idle, mut numbers) = (stream.zeros(1)?, stream.zeros::<u32>(1000 * PIECE)?);
    slow_add.run(&stream, 10 * SLOW, &idle, 0, &mut numbers)?;
    for number in 0..1000 {
        stream.upload_into(
            &[number as u32; PIECE],
            &mut *numbers.slice_mut(number * PIECE..(number + 1) * PIECE)?,
        )?;
    }
    assert!(
        stream.download(&numbers)?.into_iter().eq((0..1000).flat_map(|number| [number; PIECE]))
    );
    Ok(())
}

pub(crate) fn fills_take_any_value_at_any_alignment() -> Outcome {
    fn fills<T: Pod + PartialEq + Debug>(stream: &Stream, value: T) -> Outcome {
        for len in [0, 1, 2, 3, 1000, 4097] {
            // One element of bytes in front, so that a byte array is not aligned to its size.
            let skew = align_of::<T>();
            let mut bytes = stream.zeros::<u8>(skew + (len + 1) * size_of::<T>())?;
            let mut shifted = bytes.slice_mut(skew..)?;
            let mut elements = shifted.cast_mut::<T>()?;
            stream.fill(&mut *elements.slice_mut(..len)?, value)?;
            assert_eq!(stream.download(&elements)?, [vec![value; len], vec![T::zeroed()]].concat());
        }
        Ok(())
    }
    let stream = Device::new(0)?.stream()?;
    fills(&stream, 7u8)
        .and(fills(&stream, f16::PI))
        .and(fills(&stream, 1.5f32))
        .and(fills(&stream, -1i64))?;
    fills(&stream, std::f64::consts::E)
        .and(fills(&stream, [1u8, 2, 3]))
        .and(fills(&stream, [1u8, 2, 3, 4]))
}

pub(crate) fn pitched_copies_move_rows_and_leave_gaps() -> Outcome {
    let stream = Device::new(0)?.stream()?;
    let (source, rows) =
        ([1u16, 2, 3, 4, 5, 6, 7, 8], Rows { count: 3, len: 2, from_pitch: 3, to_pitch: 4 });
    let expected = [1, 2, 9, 9, 4, 5, 9, 9, 7, 8];
    let (on_gpu, mut copied, mut uploaded, mut downloaded) =
        (stream.upload(&source)?, stream.upload(&[9; 10])?, stream.upload(&[9; 10])?, [9; 10]);
    stream.copy_rows(&on_gpu, &mut copied, rows)?;
    stream.upload_rows(&source, &mut uploaded, rows)?;
    stream.download_rows(&on_gpu, &mut downloaded, rows)?;
    assert_eq!(
        [stream.download(&copied)?, stream.download(&uploaded)?, downloaded.into()],
        [expected; 3]
    );

    stream.upload_rows(
        &source,
        &mut copied,
        Rows { count: 0, len: 99, from_pitch: 0, to_pitch: 0 },
    )?;
    stream.copy_rows(
        &on_gpu,
        &mut copied,
        Rows { count: 1, len: 3, from_pitch: usize::MAX, to_pitch: usize::MAX },
    )?;
    assert_eq!(stream.download(&copied.slice(..4)?)?, [1, 2, 3, 9]);
    Ok(())
}

pub(crate) fn pinned_and_managed_memory_wait_for_slow_work() -> Outcome {
    let gpu = Device::new(0)?;
    let (slow_add, copier, worker) = (SlowAdd::new(&gpu)?, gpu.stream()?, gpu.stream()?);
    let (mut pinned, mut input, mut output) =
        (gpu.pinned::<u32>(4)?, copier.zeros(2)?, copier.alloc_managed(2)?);
    pinned.as_mut_slice()?[..2].copy_from_slice(&[5, 6]);
    slow_add.run(&worker, SLOW, &input, 0, &mut output)?;
    copier.upload_pinned(&pinned, ..2, &mut input)?;
    pinned.as_mut_slice()?.fill(0);
    slow_add.run(&worker, SLOW, &input, 10, &mut output)?;
    copier.download_pinned(&output, &mut pinned, 1..3)?;
    assert_eq!(pinned.as_slice()?, [0, 15, 16, 0]);
    Ok(())
}

/// Two contexts of one GPU take the same path as two GPUs.
pub(crate) fn a_peer_copy_waits_for_and_outlives_its_source() -> Outcome {
    let (here, there) = (Device::new(0)?, private_context()?);
    let (local, remote, slow_add) = (here.stream()?, there.stream()?, SlowAdd::new(&there)?);
    for (addend, copier) in [(1, &local), (2, &remote)] {
        let (zeroes, mut from, mut to) =
            (remote.zeros(999)?, remote.zeros(999)?, local.zeros(999)?);
        slow_add.run(&remote, SLOW, &zeroes, addend, &mut from)?;
        copier.copy(&from, &mut to)?;
        drop(from);
        let _reuse = remote.zeros::<u32>(999)?;
        assert_eq!(local.download(&to)?, [addend; 999]);
    }
    Ok(())
}
