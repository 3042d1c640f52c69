//! Sorts and top-k.

use std::thread;

use cutwater_core::{DType, DType::*, ErrorKind::*, Layout, Result};
use cutwater_kernels::{Expr, Sort, map};
use cutwater_testing::{
    Outcome, assert_refused,
    reference::argsort,
    sample::{Cases, Sample, tensor},
};
use rand::RngExt;

/// Many ties, and in a float type every special value.
fn with_ties(cases: &mut Cases, layout: Layout) -> Outcome<Sample> {
    let special = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1.0, 1e-40, -3e38];
    let rng = &mut cases.choices.rng;
    let value =
        |_| *special.get(rng.random_range(0..40)).unwrap_or(&rng.random_range(-300.0..300.0));
    Ok(Sample::new(&cases.stream, layout, 1, value)?)
}

fn check(cases: &mut Cases, input: &Sample, axis: usize, k: usize, position: DType) -> Outcome {
    let (descends, mut shape) = (cases.once_in(2), input.layout.shape().to_vec());
    let (len, step) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    shape[axis] = k;
    let mut values = cases.any(input.layout.dtype(), &shape)?;
    let mut positions = cases.any(position, &shape)?;
    let sort = if descends { Sort::descending(axis) } else { Sort::ascending(axis) };
    let sort = if k < len { sort.top_k(k) } else { sort };
    sort.run(&cases.stream, tensor!(input), tensor!(mut values), tensor!(mut positions))?;
    let case = format!("{sort:?} of {input} into {values} and {positions}");
    let (values, positions) = (values.read(&cases.stream)?, positions.read(&cases.stream)?);
    for line in 0..values.len() / k.max(1) {
        let number = |at: usize, len: usize| (line / step * len + at) * step + line % step;
        let elements: Vec<_> = (0..len).map(|at| input.values[number(at, len)]).collect();
        for (at, &from) in argsort(&elements, descends)[..k].iter().enumerate() {
            let (value, position) = (values[number(at, k)], positions[number(at, k)]);
            assert!(
                position == from as f64 && value.to_bits() == elements[from].to_bits(),
                "place {at} of line {line} is {value} from {position}, not {} from {from}: {case}",
                elements[from]
            );
        }
    }
    Ok(())
}

pub(crate) fn every_type_agrees_in_any_layout() -> Outcome {
    let mut cases = Cases::new(0)?;
    for dtype in [F32, F64, F16, BF16, F8E4M3, F8E5M2, I8, I16, I32, I64, U8, U16, U32, U64] {
        let shape = cases.shape(20_000);
        let (axis, layout) = (cases.rng.random_range(0..shape.len()), cases.layout(dtype, &shape)?);
        let k =
            if cases.once_in(3) { cases.rng.random_range(0..=shape[axis]) } else { shape[axis] };
        let (input, position) = (with_ties(&mut cases, layout)?, cases.pick(&[I64, I32, U32]));
        check(&mut cases, &input, axis, k, position)?;
    }
    Ok(())
}

/// Around the ends of teams and tiles, and with runs that have no partner.
pub(crate) fn lines_of_any_length_agree<const BYTES: usize>() -> Outcome {
    let mut cases = Cases::new(1)?;
    let dtype = [BF16, F32, F64][BYTES / 4];
    for len in [0, 1, 3, 17, 256, 257, 1024, 2049, 4096, 4097, 12_289, 70_001] {
        let input = with_ties(&mut cases, Layout::contiguous(dtype, &[2, len])?)?;
        check(&mut cases, &input, 1, len, I64)?;
    }
    Ok(())
}

/// These take a radix sort.
pub(crate) fn long_lines_agree() -> Outcome {
    let mut cases = Cases::new(3)?;
    for (dtype, shape, k) in [
        (I8, [40, 8193], 8193),
        (BF16, [3, 20_001], 20_001),
        (BF16, [2, 140_000], 70_001),
        (F32, [3, 131_073], 131_073),
    ] {
        let layout = cases.layout(dtype, &shape)?;
        let input = with_ties(&mut cases, layout)?;
        check(&mut cases, &input, 1, k, I32)?;
    }
    // Odd multiples make a permutation, with every byte in play.
    let (stream, len) = (&cases.stream, (1 << 18) + 5);
    let keys: Vec<_> = (0..len as i64).map(|i| i.wrapping_mul(0x1e37_79b9_7f4a_7c15)).collect();
    let [values, order] = Sort::ascending(0).eval(stream, &stream.upload_tensor(&keys, &[len])?)?;
    let (values, order) =
        (stream.download_tensor::<i64>(&values)?, stream.download_tensor::<i64>(&order)?);
    assert!(values.is_sorted_by(|a, b| a < b));
    assert!(order.into_iter().map(|from| keys[from as usize]).eq(values));
    Ok(())
}

pub(crate) fn the_top_k_are_the_start_of_the_sort() -> Outcome {
    let mut cases = Cases::new(2)?;
    for (dtype, shape, k) in [
        (F32, [2, 64], 8),
        (F32, [2, 4100], 50),
        (F32, [2, 40_000], 1024),
        (F32, [2, 20_000], 1025),
        (F32, [2, 30_000], 9000),
        // These go by groups, of which the last are short.
        (BF16, [900, 300], 3),
        (F32, [2, 140_003], 1),
        (F32, [2, 140_033], 50),
        (F64, [2, 140_000], 2100),
    ] {
        let input = with_ties(&mut cases, Layout::contiguous(dtype, &shape)?)?;
        check(&mut cases, &input, 1, k, I64)?;
    }
    Ok(())
}

/// The best group is the last, whose missing elements must not count.
pub(crate) fn the_top_k_may_lie_together() -> Outcome {
    let stream = Cases::new(0)?.stream;
    for k in [3, 2000] {
        let top =
            Sort::descending(0).top_k(k).eval_argsort(&stream, &stream.arange(0..300_001i32)?)?;
        assert!(stream.download_tensor::<i64>(&top)?.into_iter().eq((0..300_001).rev().take(k)));
    }
    Ok(())
}

pub(crate) fn a_replay_sorts_anew_and_keeps_every_bit() -> Outcome {
    let stream = Cases::new(0)?.stream;
    let mut input = stream.upload_tensor(&[0f32; 5], &[5])?;
    let (graph, ([values, _], order)) = stream.capture(|| {
        let sort = Sort::ascending(0);
        Ok::<_, cutwater_core::Error>((
            sort.eval(&stream, &input)?,
            sort.eval_argsort(&stream, &input)?,
        ))
    })?;
    let bits = [0xffc0_0001, 0, 0x7f80_0002, 0x8000_0000, 0x8000_0001u32];
    stream.upload_tensor_into(&bits.map(f32::from_bits), &mut input.as_tensor_mut()?)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download_tensor::<i64>(&order)?, [4, 1, 3, 0, 2]);
    let sorted = stream.download_tensor::<f32>(&values)?.into_iter().map(f32::to_bits);
    assert_eq!(sorted.collect::<Vec<_>>(), [4, 1, 3, 0, 2].map(|from| bits[from]));
    Ok(())
}

/// A radix sort counts its input in one launch and moves it in the next, and a replay needs no borrow.
pub(crate) fn another_threads_replays_leave_a_permutation() -> Outcome {
    const LEN: usize = 1 << 16;
    let stream = Cases::new(0)?.stream;
    let mut input = stream.upload_tensor(&vec![1f32; LEN], &[LEN])?;
    let (flip, ()) = stream.capture(|| {
        // The two values differ in their lowest byte.
        let other = Expr::<f32>::from(2.0 + 2.0 * f32::EPSILON) - Expr::previous();
        map(&stream, other, &mut input.as_tensor_mut()?)
    })?;
    let sorts = || -> Result<()> {
        for _ in 0..200 {
            // The last sort's scratch memory would hold the right answer already.
            let mut blocks = (0..4).map(|_| stream.alloc(LEN)).collect::<Result<Vec<_>>>()?;
            blocks.iter_mut().try_for_each(|block| stream.fill(block, u64::MAX))?;
            drop(blocks);
            let [_, positions] = Sort::ascending(0).eval(&stream, &input)?;
            // All elements are equal at any moment, and the sort is stable.
            assert!(stream.download_tensor::<i64>(&positions)?.into_iter().eq(0..LEN as i64));
        }
        Ok(())
    };
    thread::scope(|scope| {
        let sorter = scope.spawn(sorts);
        while !sorter.is_finished() {
            (0..20).try_for_each(|_| stream.replay(&flip))?;
            stream.synchronize()?;
        }
        Ok(sorter.join().unwrap()?)
    })
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let cases = Cases::new(0)?;
    let (stream, input) = (&cases.stream, cases.of(F32, &[2, 3], &[0.0])?);
    for (sort, value, position, kind, word) in [
        (Sort::ascending(2), F32, I64, InvalidArgument, "no axis 2"),
        (Sort::ascending(1).top_k(4), F32, I64, InvalidArgument, "at most 3"),
        (Sort::ascending(1).top_k(2), F32, I64, InvalidArgument, "[2, 2]"),
        (Sort::ascending(1), F16, I64, Unsupported, "must be f32"),
        (Sort::ascending(1), F32, U8, Unsupported, "32 or 64 bits"),
    ] {
        let mut values = cases.of(value, &[2, 3], &[0.0])?;
        let mut positions = cases.of(position, &[2, 3], &[0.0])?;
        let outcome = sort.run(stream, tensor!(input), tensor!(mut values), tensor!(mut positions));
        assert_refused(outcome, kind, &[word]);
    }
    let one = stream.upload_tensor(&[0f32], &[1])?;
    let outcome = Sort::ascending(0).top_k(1).eval(stream, &one.broadcast(&[1 << 41])?);
    assert_refused(outcome, InvalidArgument, &["2^40"]);
    Ok(())
}
