//! Looking up rows.

use cutwater_core::{DType::*, ErrorKind::*};
use cutwater_kernels::gather;
use cutwater_testing::{Outcome, assert_refused};
use rand::RngExt;

use cutwater_testing::sample::{Cases, Sample, tensor};

pub(crate) fn random_layouts_agree() -> Outcome {
    let mut cases = Cases::new(0)?;
    for _ in 0..30 {
        let (rows, width) =
            (cases.pick(&[0, 1, 50, 50, 300]), cases.pick(&[0, 1, 3, 8, 64, 100, 768]));
        let (dtype, key, mut shape) =
            (cases.pick(&[BF16, F32, U8, F64]), cases.pick(&[I64, I32, U32, I8]), cases.shape(300));
        let (table, layout) = (cases.any(dtype, &[rows, width])?, cases.layout(key, &shape)?);
        // The first would be row 0 if it were cut to 32 bits.
        let outside = [4294967296.0, -1.0, rows as f64, -9e18, 9e18];
        let rng = &mut cases.choices.rng;
        let index =
            |i: usize| if i % 3 == 1 { outside[i % 5] } else { rng.random_range(0..=rows) as f64 };
        let indices = Sample::new(&cases.stream, layout, 1, index)?;
        shape.push(width);
        let mut found = cases.any(dtype, &shape)?;
        gather(&cases.stream, tensor!(table), tensor!(indices), tensor!(mut found))?;
        let row = |&index: &f64| match (0.0..rows as f64).contains(&index) {
            true => table.values[index as usize * width..][..width].to_vec(),
            false => vec![0.0; width],
        };
        let expected: Vec<_> = indices.values.iter().flat_map(row).collect();
        assert!(found.read(&cases.stream)? == expected, "{table} by {indices} into {found}");
    }
    Ok(())
}

pub(crate) fn what_does_not_fit_is_refused() -> Outcome {
    let cases = Cases::new(0)?;
    for (table, key, dtype, shape, kind, word) in [
        (&[5][..], I32, F32, [3, 4], InvalidArgument, "two axes"),
        (&[5, 4], F32, F32, [3, 4], Unsupported, "integers"),
        (&[5, 4], I32, F16, [3, 4], Unsupported, "f16"),
        (&[5, 4], I32, F32, [4, 3], InvalidArgument, "[3, 4]"),
    ] {
        let (table, indices) = (cases.of(F32, table, &[0.0])?, cases.of(key, &[3], &[0.0])?);
        let mut found = cases.of(dtype, &shape, &[0.0])?;
        assert_refused(
            gather(&cases.stream, tensor!(table), tensor!(indices), tensor!(mut found)),
            kind,
            &[word],
        );
    }
    Ok(())
}
