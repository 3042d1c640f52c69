//! Kernels that start early, in a graph with branches.

use cutwater_core::{DType::F32, Layout, TensorBuf};
use cutwater_kernels::{Expr, Rotary, map};
use cutwater_testing::{Outcome, sample::Cases};

/// Each read follows a short kernel on its own branch, and on the other a long kernel or a memset.
pub(crate) fn an_early_kernel_waits_for_the_other_branch() -> Outcome {
    const TOKENS: usize = 1 << 19;
    const VALUES: [f32; 4] = [3.0, 0.0, 5.0, 7.0];
    let stream = Cases::new(0)?.stream;
    let side = stream.device().stream()?;
    let tokens = |count| TensorBuf::alloc(&stream, Layout::contiguous(F32, &[1, 1, count, 64])?);
    let (mut long, mut short, mut found) = (tokens(TOKENS)?, tokens(1)?, tokens(VALUES.len())?);
    let frequencies = stream.upload_tensor(&[1f32; 32], &[32])?;
    // At position 0 a rotation is a copy.
    let position = stream.upload_tensor(&[0i32], &[1])?;
    let (frequencies, position) = (frequencies.as_tensor(), position.as_tensor());
    let rotary = Rotary::new(&frequencies);
    let (graph, ()) = stream.capture(|| {
        stream.fork(&side)?;
        VALUES.into_iter().enumerate().try_for_each(|(place, value)| {
            match value {
                0.0 => side.zero(long.as_tensor_mut()?.memory_mut()),
                _ => map(&side, Expr::from(value), &mut long.as_tensor_mut()?),
            }?;
            rotary.run_in_place(&stream, &position, &mut short.as_tensor_mut()?)?;
            let read = &mut found.as_tensor_mut()?.narrow(2, place, 1)?;
            rotary.run(&stream, &long.narrow(2, TOKENS - 1, 1)?, &position, read)
        })
    })?;
    for _ in 0..10 {
        stream.replay(&graph)?;
        assert_eq!(
            stream.download_tensor::<f32>(&found)?,
            VALUES.map(|value| [value; 64]).concat()
        );
    }
    Ok(())
}
